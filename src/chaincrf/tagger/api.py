"""`Tagger`: train, load, tag and evaluate. The commands call it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from operator import is_
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chaincrf.corpus.notices import note
from chaincrf.corpus.tasks import parse_tasks
from chaincrf.errors import InputError, argument
from chaincrf.keywords import checked, with_keywords
from chaincrf.options import (
    EvaluationOptions,
    ExportOptions,
    ReadingOptions,
    TaggingOptions,
    TrainingOptions,
)
from chaincrf.tagger import lists, sending
from chaincrf.tagger.model_names import locate
from chaincrf.tagger.predict.pipeline import predict
from chaincrf.tagger.predict.predictor import Prediction, Predictor
from chaincrf.tagger.predict.results import all_as_json, words_as_json
from chaincrf.tagger.predict.search import search_spans
from chaincrf.tagger.storage import load_predictor
from chaincrf.tagger.terms.sources import Compiled, WordList
from chaincrf.tagger.text.given import list_texts
from chaincrf.tagger.text.units import Text, View, view_text
from chaincrf.text.tokens import is_unspaced
from chaincrf.text.tokens import locate as locate_words

# Training, scoring and torch are imported where they are needed, so that tagging starts at once.
if TYPE_CHECKING:
    from typing_extensions import Unpack

    from chaincrf.tagger.datasets import Dataset, Files
    from chaincrf.tagger.network.devices import Device
    from chaincrf.tagger.network.model import Model

Texts = Iterable[Text]

_DEFAULTS = checked(TaggingOptions, {})


class Tagger:
    """A trained model for entities, word segmentation and POS. Get one from `train` or `load`."""

    def __init__(self, model: Model | Predictor) -> None:
        if not isinstance(model, Predictor):
            from chaincrf.tagger.predict.on_torch import predictor_of

            model = predictor_of(model)
        self._predictor = model
        self._dictionaries = Compiled(partial(lists.dictionary_for, model))
        self._entity_lists = Compiled(partial(lists.entity_list_for, model))
        self._with_lexicons = Compiled(lambda source: Tagger(lists.with_lexicon(model, source)))
        self._warned_of_script = False
        sending.register(self)

    def __getstate__(self) -> dict[str, Any]:
        from chaincrf.tagger.pickling import pack

        return pack(self._predictor)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from chaincrf.tagger.pickling import unpack

        Tagger.__init__(self, unpack(state))

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: Device = None) -> Tagger:
        """Load a model: a folder, the installed `zh`, or `hf://ORG/NAME[@REVISION]`.

        By default a built-in encoder runs on the CPU, without torch, and a pretrained one on a GPU
        if there is one. Tagging is always in float32.
        """
        return cls(load_predictor(locate(folder), device))

    @classmethod
    @with_keywords(TrainingOptions)
    def train(
        cls,
        files: Files,
        out: str | os.PathLike[str],
        *,
        progress: bool = False,
        on_epoch: Callable[[dict[str, Any]], object] | None = None,
        **options: Unpack[TrainingOptions],
    ) -> Tagger:
        """Train a model, save its best epoch in the folder `out`, and return it.

        The options are the flags of `chaincrf train`. One whose default is None gets its value from
        the encoder and the data. Give several values as in `tasks=["ner", "cws"]` and
        `loss_weights={"ner": 2}`.

        Args:
            files, dev: a path or several, with the same suffixes as in `chaincrf train`. A list of
                `Sentence` objects or of records, a DataFrame or a `Dataset` may stand for a file.
            unlabelled: may be a list of texts.
            lexicon: may be a collection of terms or of (term, type) pairs, or a dict of types.
            progress: whether to print progress.
            on_epoch: is called with each new line of `metrics.jsonl`, as a dict. If it returns
                True, the run ends there with its best model so far.
        """
        from chaincrf.tagger.train.run import train

        files = () if files is None else files
        return cls(train(files, Path(out), options, progress=progress, on_epoch=on_epoch))

    @property
    def tasks(self) -> tuple[str, ...]:
        """The model's heads, among "cws", "pos" and "ner"."""
        return self._predictor.tasks

    @property
    def unit(self) -> str:
        """What gets a tag: each "char" or each "word"."""
        return self._predictor.unit

    def __repr__(self) -> str:
        return f"Tagger(tasks={self.tasks}, unit={self.unit!r}, encoder={self._predictor.kind!r})"

    @with_keywords(TaggingOptions)
    def tag(self, texts: Texts, **options: Unpack[TaggingOptions]) -> list[dict[str, Any]]:
        """A dict for each text, as `chaincrf tag` prints it: see docs/tagger.md#tagging.

        Args:
            texts: a list, an Arrow array or a series. Each is a string or a list of words, or for a
                model with feature columns, a list of (word, [values]).
            dictionary, lexicon, entities: a file, a collection of terms or of (term, type) pairs,
                or a dict of types.
        """
        model, texts = self._predictor, list_texts(texts)
        if not all(map(is_, options.values(), _DEFAULTS.values())):
            return all_as_json(self._predict(texts, options), alternatives=bool(options["top_k"]))
        # The pipeline costs more than a short text's words do, unless a network gains from batches.
        if model.tasks != ("cws",) or (len(texts) > 1 and model.kind != "linear"):
            return all_as_json(predict(model, self._views(texts), model.query))
        results: list[dict[str, Any]] = [{}] * len(texts)
        others = {}
        for index, text in enumerate(texts):
            if isinstance(text, str) and (words := model.segment(text, model.query)):
                results[index] = words_as_json(text, words)
            else:
                others[index] = text
        if others:
            found = predict(model, self._views([*others.values()]), model.query)
            for index, result in zip(others, all_as_json(found), strict=True):
                results[index] = result
        return results

    def segment(
        self,
        text: str,
        *,
        dictionary: WordList | None = None,
        force_dictionary: bool = False,
        search: bool = False,
    ) -> list[str]:
        """The words of one text, as a list of strings. It needs a `cws` head.

        With `search`, it adds the shorter words inside them and the longer words that they make up,
        from the model's known words, its lexicon and the dictionary.
        """
        if not isinstance(text, str):
            raise InputError(f"`segment` takes one string, and `tag` takes many; got {text!r:.80}.")
        model = self._predictor
        query = model.query.with_lists(self._dictionaries.get(dictionary), force=force_dictionary)
        words = model.segment(text, query)
        if words and not search:
            return words
        view = view_text(text, self.unit, model.rules)
        if words:
            spans: Sequence[tuple[int, int]] = locate_words(text, words)
        else:
            query = query._replace(tasks=self._some_of(("cws",)))
            spans = predict(model, [replace(view, typed=None)], query)[0].words or []
        if search:
            spans = search_spans(model, view, spans, query.dictionary)
        if view.typed:
            spans = [view.typed.span(*span) for span in spans]
        return [text[start:stop] for start, stop in spans]

    def with_terms(
        self,
        *,
        dictionary: WordList | None = None,
        entities: WordList | None = None,
        lexicon: WordList | None = None,
        force_dictionary: bool = False,
    ) -> Tagger:
        """A tagger that shares this one's weights, and uses these lists as `tag` would.

        The lists are read once, so later changes to them have no effect. They go with the tagger
        into a pickle, an export or a spaCy pipeline. A list that is given here, or to a call, takes
        the place of the one of its kind that the tagger holds.
        """
        own = self._predictor
        model = copy(own) if lexicon is None else lists.with_lexicon(own, lexicon)
        model.query = model.query.with_lists(
            None if dictionary is None else lists.dictionary_for(model, dictionary),
            None if entities is None else lists.entity_list_for(model, entities),
            force=force_dictionary,
        )
        return Tagger(model)

    @with_keywords(EvaluationOptions)
    def evaluate(self, files: Files, **options: Unpack[EvaluationOptions]) -> dict[str, Any]:
        """Score the model on labelled files. For the resulting dict, see docs/scoring.md#json."""
        from chaincrf.corpus.output import text_output
        from chaincrf.tagger.evaluate import Evaluation

        pretokenized, strict, report = options["pretokenized"], options["strict"], options["report"]
        tasks = [task for task in self.tasks if task != "cws" or not pretokenized]
        if not tasks:
            raise InputError(
                f"With {argument('pretokenized', True)} a segmenter has nothing to do: "
                "leave it out."
            )
        datasets = self._datasets(files, tasks, options, strict=strict)
        if (other := options["against"]) is not None and not isinstance(other, Tagger):
            other = Tagger.load(other)
        evaluation = Evaluation(
            self._predictor,
            datasets,
            against=None if other is None else other._predictor,
            keep_words=pretokenized,
            flat=options["flat"],
            strict=strict,
            relaxed=options["relaxed"],
        )
        if unscored := [task for task in tasks if task not in evaluation.tasks]:
            note(f"not scored, for want of labels: {', '.join(unscored)}")
        if report is None:
            return evaluation.scores()
        with text_output(Path(report), [dataset.corpus for dataset in datasets]) as stream:
            scores, page = evaluation.report(
                ", ".join(Path(dataset.name).name for dataset in datasets)
            )
            stream.write(page)
        return scores

    @with_keywords(ExportOptions)
    def export(
        self, out: str | os.PathLike[str], **options: Unpack[ExportOptions]
    ) -> dict[str, Any]:
        """Write a model folder that tags without torch.

        The result gives its `precision` and `megabytes`. Under `dev`, each precision that was tried
        has its `f1` by task, its `milliseconds` a text and its `megabytes`.
        """
        from chaincrf.tagger.export.run import export

        files = options["dev"]
        has_dev = not (isinstance(files, tuple) and not files)
        dev = self._datasets(files, self.tasks, options) if has_dev else []
        return export(self._predictor, Path(out), dev, options["precision"])

    def _datasets(
        self, files: Files, tasks: Sequence[str], options: ReadingOptions, *, strict: bool = False
    ) -> list[Dataset]:
        """Read labelled files to score these heads on."""
        from chaincrf.corpus.spec import Spec
        from chaincrf.tagger.datasets import assign, read_datasets

        spec = replace(Spec.parse(options, strict=strict), tasks=self.tasks)
        datasets = assign(read_datasets(files, spec), tasks, self.unit)
        if not datasets:
            raise InputError("Give at least one file to evaluate on.")
        for dataset in datasets:
            dataset.check_types(self._predictor.labels.get("ner", ()))
            dataset.note_other_labels(self._predictor.labels)
        return datasets

    def _predict(self, texts: Texts, options: TaggingOptions) -> list[Prediction]:
        """The predictions, for options whose values have been checked."""
        if other := self._with_lexicons.get(options.get("lexicon")):
            return other._predict(texts, {**options, "lexicon": None})
        model, texts = self._predictor, list_texts(texts)
        dictionary, entities = options.get("dictionary"), options.get("entities")
        min_score = options.get("min_score")
        pretokenized, asked = options.get("pretokenized", False), options.get("tasks")
        tasks = self.tasks if asked is None else self._some_of(parse_tasks(asked))
        if dictionary is not None:
            lists.require_task("dictionary", "cws", tasks)
            if pretokenized:
                raise InputError(
                    f"{argument('pretokenized', True)} fixes the words already: "
                    f"leave out {argument('dictionary')}."
                )
        if entities is not None or min_score is not None:
            lists.require_task("min_score" if entities is None else "entities", "ner", tasks)
        query = model.query.with_lists(
            self._dictionaries.get(dictionary),
            self._entity_lists.get(entities),
            force=options.get("force_dictionary", False),
        )._replace(
            tasks=tasks,
            top_k=options.get("top_k"),
            min_score=min_score or 0.0,
            entropy=options.get("entropy", False),
        )
        return predict(model, self._views(texts, pretokenized=pretokenized), query)

    def _views(self, texts: list[Text], *, pretokenized: bool = False) -> list[View]:
        unit, rules = self._predictor.unit, self._predictor.rules
        if unit == "word" and not pretokenized:
            self._warn_of_unspaced(texts)
        return [view_text(text, unit, rules, pretokenized=pretokenized) for text in texts]

    def _some_of(self, tasks: tuple[str, ...]) -> tuple[str, ...]:
        """The heads to run for these tasks, which must be the model's."""
        if not tasks or not {*tasks} <= {*self.tasks}:
            raise InputError(
                f"This model's tasks are {', '.join(self.tasks)}, but it was asked for "
                f"{', '.join(tasks) or 'none'}."
            )
        # On characters, POS tags go on the words that the segmenter finds.
        return parse_tasks([*tasks, "cws"]) if "pos" in tasks and self.unit == "char" else tasks

    def _warn_of_unspaced(self, texts: Texts) -> None:
        if not self._warned_of_script and any(isinstance(t, str) and is_unspaced(t) for t in texts):
            self._warned_of_script = True
            note(
                "this model tags words, and some of the text has no spaces between its words, so "
                "each character is taken for one. Segment it first and use "
                f"{argument('pretokenized', True)}."
            )
