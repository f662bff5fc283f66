"""`Tagger`: train, load, tag and evaluate. The commands are thin shells over it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from chaincrf.corpus.notices import note
from chaincrf.corpus.output import text_output
from chaincrf.corpus.readers.options import Labels, Options
from chaincrf.errors import InputError, argument
from chaincrf.tagger.datasets import Files, assign, read_datasets
from chaincrf.tagger.decoding import MAX_TOP_K, Prediction, Query, decode
from chaincrf.tagger.devices import Device, choose_device
from chaincrf.tagger.dictionary import Dictionary, DictionarySource
from chaincrf.tagger.evaluation import Evaluation
from chaincrf.tagger.model import Model
from chaincrf.tagger.results import as_json
from chaincrf.tagger.storage import load_model
from chaincrf.tagger.train.options import TrainingOptions
from chaincrf.tagger.units import view_text
from chaincrf.text.tokens import is_unspaced

Texts = Iterable[str | Sequence[str]]


class Tagger:
    """A trained model for entities, word segmentation and POS. Get one from `train` or `load`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._warned_of_script = False

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, device: Device = None) -> Tagger:
        """Load a model folder, onto the GPU where there is one. No code in the folder is run."""
        return cls(load_model(Path(folder)).to(choose_device(device)))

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
        return self._model.tasks

    @property
    def unit(self) -> str:
        """What gets a tag: each "char" or each "word"."""
        return self._model.unit

    def __repr__(self) -> str:
        return (
            f"Tagger(tasks={self.tasks}, unit={self.unit!r}, encoder={self._model.encoder.kind!r})"
        )

    def tag(
        self,
        texts: Texts,
        *,
        pretokenized: bool = False,
        dictionary: DictionarySource | None = None,
        top_k: int | None = None,
    ) -> list[dict[str, Any]]:
        """For each text, the object that `chaincrf tag` prints: `text`, `entities` and `tokens`.

        A text is a string, or a list of words. With `pretokenized`, white space in a string
        separates its words. `dictionary`, a file or a collection of words, holds the segmenter to
        them. `top_k` adds each head's k most probable results as `alternatives`.
        """
        predictions = self._read(texts, pretokenized, dictionary, top_k)
        return [as_json(found, alternatives=top_k is not None) for found in predictions]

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
            self._model, datasets, keep_words=pretokenized, strict=strict, relaxed=relaxed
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

    def _read(
        self,
        texts: Texts,
        pretokenized: bool,
        dictionary: DictionarySource | None,
        top_k: int | None,
    ) -> list[Prediction]:
        if isinstance(texts, str | bytes):
            raise InputError("Give a list of texts, such as tagger.tag([text]), not one string.")
        if top_k is not None and not (isinstance(top_k, int) and 1 <= top_k <= MAX_TOP_K):
            raise InputError(
                f"{argument('top_k')} must be a whole number from 1 to {MAX_TOP_K}, not {top_k}."
            )
        query = Query(top_k=top_k)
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
            query = replace(query, dictionary=Dictionary.of(dictionary))
        texts = list(texts)
        if self.unit == "word" and not pretokenized:
            self._warn_of_unspaced(texts)
        views = [view_text(text, self.unit, pretokenized=pretokenized) for text in texts]
        return decode(self._model, views, query)

    def _warn_of_unspaced(self, texts: Texts) -> None:
        if not self._warned_of_script and any(isinstance(t, str) and is_unspaced(t) for t in texts):
            self._warned_of_script = True
            note(
                "this model tags words, and some of the text has no spaces between its words, so "
                "each character is taken for one. Segment it first and use "
                f"{argument('pretokenized', True)}."
            )
