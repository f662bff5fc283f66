"""`Tagger`: train, load, tag and evaluate. The commands are thin shells over it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chaincrf.corpus.notices import note
from chaincrf.corpus.tasks import parse_tasks
from chaincrf.errors import InputError, argument
from chaincrf.tagger import native
from chaincrf.tagger.dictionary import Dictionaries, DictionarySource
from chaincrf.tagger.documents import MAX_TOP_K, predict
from chaincrf.tagger.folder import Stored, open_model
from chaincrf.tagger.predictor import Prediction, Predictor, Query
from chaincrf.tagger.recipe import BUILT_IN
from chaincrf.tagger.results import as_json
from chaincrf.tagger.units import view_text
from chaincrf.text.tokens import is_unspaced

# Training, scoring and torch are imported where they are needed, so that tagging starts at once.
if TYPE_CHECKING:
    from chaincrf.corpus.readers.options import Labels
    from chaincrf.tagger.datasets import Files
    from chaincrf.tagger.devices import Device
    from chaincrf.tagger.model import Model

Texts = Iterable[str | Sequence[str]]


class Tagger:
    """A trained model for entities, word segmentation and POS. Get one from `train` or `load`."""

    def __init__(self, model: Model | Predictor) -> None:
        if not isinstance(model, Predictor):
            from chaincrf.tagger.on_torch import predictor_of

            model = predictor_of(model)
        self._predictor = model
        self._dictionaries = Dictionaries(model.labels.get("pos", ()))
        self._warned_of_script = False

    def __getstate__(self) -> dict[str, Any]:
        return {"_model": self._predictor}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Tagger.__init__(self, state["_model"])

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: Device = None) -> Tagger:
        """Load a model folder. No code in it is run.

        By default a built-in encoder runs on the CPU, without torch, and a pretrained one on the
        GPU where there is one.
        """

        def build(stored: Stored) -> Model | Predictor:
            if stored.kind in BUILT_IN and device in (None, "cpu") and native.runs():
                return native.NativePredictor.of(stored)
            from chaincrf.tagger.storage import build_model

            return build_model(stored)

        model = open_model(Path(folder), build)
        if not isinstance(model, Predictor):
            from chaincrf.tagger.devices import choose_device

            model = model.to(choose_device(device))
        return cls(model)

    @classmethod
    def train(
        cls,
        files: Files,
        out: str | os.PathLike[str],
        *,
        dev: Files = (),
        resume: bool = False,
        overwrite: bool = False,
        progress: bool = False,
        device: Device = None,
        format: str | None = None,
        encoding: str | None = None,
        columns: str | None = None,
        labels: Labels | None = None,
        **options: Any,
    ) -> Tagger:
        """Train a model, keep its best epoch in the folder `out`, and return that.

        `files` and `dev` are each a path or several. `"PATH:ner,cws"` names the heads that a file
        feeds, and a list of `chaincrf.corpus.Sentence` may stand for a file. `options` are those
        of `chaincrf train`, as in `tasks=["ner", "cws"], epochs=20, loss_weights={"ner": 2}`.
        """
        from chaincrf.corpus.readers.options import Options
        from chaincrf.tagger.devices import choose_device
        from chaincrf.tagger.train.options import TrainingOptions
        from chaincrf.tagger.train.run import train

        model = train(
            files,
            dev or (),
            Path(out),
            TrainingOptions.from_keywords(options),
            reading=Options.parse(format, encoding, columns, labels),
            device=choose_device(device),
            resume=resume,
            overwrite=overwrite,
            progress=progress,
        )
        return cls(model)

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

    def tag(
        self,
        texts: Texts,
        *,
        pretokenized: bool = False,
        dictionary: DictionarySource | None = None,
        top_k: int | None = None,
        tasks: str | Iterable[str] | None = None,
    ) -> list[dict[str, Any]]:
        """For each text, the object that `chaincrf tag` prints: `text`, `entities` and `tokens`.

        A text is a string, or a list of words. With `pretokenized`, white space in a string
        separates its words. `dictionary`, a file or a collection of words, holds the segmenter to
        them. `top_k` adds each head's k most probable results as `alternatives`. `tasks` picks some
        of the model's heads.
        """
        predictions = self._predict(texts, pretokenized, dictionary, top_k, tasks)
        return [as_json(found, alternatives=top_k is not None) for found in predictions]

    def segment(self, text: str, *, dictionary: DictionarySource | None = None) -> list[str]:
        """The words of one text. White space between them is left out."""
        if not isinstance(text, str):
            raise InputError(f"`segment` takes one string, and `tag` takes many; got {text!r:.80}.")
        if dictionary is None and (words := self._predictor.segment(text)):
            return words
        (found,) = self._predict([text], False, dictionary, None, "cws")
        return [text[start:stop] for start, stop in found.words or ()]

    def evaluate(
        self,
        files: Files,
        *,
        pretokenized: bool = False,
        strict: bool = False,
        relaxed: bool = False,
        report: str | os.PathLike[str] | None = None,
        format: str | None = None,
        encoding: str | None = None,
        columns: str | None = None,
        labels: Labels | None = None,
    ) -> dict[str, Any]:
        """The scores of each head that the files have labels for, and their `joint` score.

        A character model works from the raw text, or with `pretokenized` from the files' words.
        `relaxed` also scores entities by overlap and by boundary alone. `report` names an HTML
        page to write. The other options go to `chaincrf.corpus.read`.
        """
        from chaincrf.corpus.output import text_output
        from chaincrf.corpus.readers.options import Options
        from chaincrf.tagger.datasets import assign, read_datasets
        from chaincrf.tagger.evaluation import Evaluation

        tasks = [task for task in self.tasks if task != "cws" or not pretokenized]
        if not tasks:
            raise InputError(
                f"With {argument('pretokenized', True)} a segmenter has nothing to do: "
                "leave it out."
            )
        reading = Options.parse(format, encoding, columns, labels, strict=strict)
        datasets = assign(
            read_datasets(files, replace(reading, tasks=self.tasks)), tasks, self.unit
        )
        if not datasets:
            raise InputError("Give at least one file to evaluate on.")
        evaluation = Evaluation(
            self._predictor, datasets, keep_words=pretokenized, strict=strict, relaxed=relaxed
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

    def _predict(
        self,
        texts: Texts,
        pretokenized: bool,
        dictionary: DictionarySource | None,
        top_k: int | None,
        tasks: str | Iterable[str] | None,
    ) -> list[Prediction]:
        if isinstance(texts, str | bytes):
            raise InputError("Give a list of texts, such as tagger.tag([text]), not one string.")
        if top_k is not None and not (isinstance(top_k, int) and 1 <= top_k <= MAX_TOP_K):
            raise InputError(
                f"{argument('top_k')} must be a whole number from 1 to {MAX_TOP_K}, not {top_k}."
            )
        tasks, words = self.tasks if tasks is None else self._some_of(parse_tasks(tasks)), None
        if dictionary is not None:
            if "cws" not in self.tasks:
                raise InputError(
                    "A dictionary guides the segmenter, and this model has none (its tasks: "
                    f"{', '.join(self.tasks)}). Train one for the task cws."
                )
            if pretokenized:
                raise InputError(
                    f"{argument('pretokenized', True)} fixes the words already: "
                    f"leave out {argument('dictionary')}."
                )
            if "cws" not in tasks:
                raise InputError(
                    f"A dictionary guides the segmenter: add cws to {argument('tasks')}."
                )
            words = self._dictionaries.get(dictionary)
        texts = list(texts)
        if self.unit == "word" and not pretokenized:
            self._warn_of_unspaced(texts)
        views = [view_text(text, self.unit, pretokenized=pretokenized) for text in texts]
        return predict(self._predictor, views, Query(tasks, words, top_k))

    def _some_of(self, tasks: tuple[str, ...]) -> tuple[str, ...]:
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
