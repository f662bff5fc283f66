"""The spaCy component `chaincrf`: a tagger that is run, scored and saved with its pipeline."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import srsly  # type: ignore[import-untyped]
from spacy.parts_of_speech import IDS
from spacy.scorer import Scorer, get_ner_prf
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import minibatch, raise_error

from chaincrf.errors import InputError, MissingExtraError
from chaincrf.spacy.annotating import annotate, sentence_views
from chaincrf.tagger.api import Tagger
from chaincrf.tagger.model_folder import read_manifest
from chaincrf.tagger.model_names import locate
from chaincrf.tagger.model_writer import replace_model
from chaincrf.tagger.pickling import pack, unpack
from chaincrf.tagger.predict.pipeline import predict
from chaincrf.tagger.storage import write_predictor


class Component:
    """Sets a `Doc`'s entities and POS tags and, with `segment`, its words.

    A folder is loaded on first use. spaCy makes the component before it restores a saved model, and
    by then the folder that the config names may be gone.
    """

    def __init__(self, model: str, name: str, device: str | None, *, segment: bool) -> None:
        self.name, self._device, self._segment = name, device, segment
        self._folder = os.path.abspath(model) if os.path.isdir(model) else model
        self._on_error: Callable[..., Any] = raise_error

    @cached_property
    def tagger(self) -> Tagger:
        return Tagger.load(self._folder, device=self._device)

    @property
    def labels(self) -> tuple[str, ...]:
        """The entity types, and then the POS tags."""
        # spaCy also asks while it restores a pipeline, which must not load the original folder.
        if "tagger" in vars(self):
            labels = self.tagger._predictor.labels
        else:
            try:
                heads = read_manifest(locate(self._folder, may_download=False))["heads"]
            except (InputError, MissingExtraError):
                return ()
            labels = {task: head["labels"] for task, head in heads.items()}
        return (*labels.get("ner", ()), *labels.get("pos", ()))

    def __call__(self, doc: Doc) -> Doc:
        self._tag([doc])
        return doc

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        for batch in minibatch(docs, batch_size):  # type: ignore[no-untyped-call]
            try:
                self._tag(batch)
            except Exception as error:
                self._on_error(self.name, self, batch, error)
            else:
                yield from batch

    def set_error_handler(self, handler: Callable[..., Any]) -> None:
        self._on_error = handler

    def _tag(self, docs: Sequence[Doc]) -> None:
        model = self.tagger._predictor
        if self._segment and "cws" not in model.tasks:
            raise InputError(
                f"`segment` needs a model with the task cws, not only {', '.join(model.tasks)}."
            )
        sentences = [sentence_views(doc, model) for doc in docs]
        views = [view for own in sentences for view in own.values()]
        found = iter(predict(model, views, model.query))
        for doc, own in zip(docs, sentences, strict=True):
            placed = [(offset, next(found)) for offset in own]
            annotate(doc, placed, self.name, segment=self._segment)

    def score(self, examples: Iterable[Example], **settings: Any) -> dict[str, Any]:
        """spaCy's own scores for the heads that the model has."""
        examples, labels = list(examples), self.tagger._predictor.labels
        scores = get_ner_prf(examples) if "ner" in labels else {}
        if "pos" in labels:
            scores |= Scorer.score_token_attr(examples, "tag")
        if any(tag in IDS for tag in labels.get("pos", ())):
            scores |= Scorer.score_token_attr(examples, "pos")
        return scores

    def to_disk(self, path: str | os.PathLike[str], *, exclude: Iterable[str] = ()) -> None:
        """Write a model folder, from memory."""
        model = self.tagger._predictor
        Path(path).mkdir(parents=True, exist_ok=True)
        replace_model(Path(path), partial(write_predictor, model))

    def from_disk(
        self, path: str | os.PathLike[str], *, exclude: Iterable[str] = ()
    ) -> "Component":
        # A pipeline that was saved with no model holds only the path in its config.
        folder = path if os.path.exists(path) else self._folder
        self.tagger = Tagger.load(folder, device=self._device)
        return self

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        """The model folder's files, and not a pickle, so that loading them runs no code."""
        return bytes(srsly.msgpack_dumps(pack(self.tagger._predictor)["files"]))

    def from_bytes(self, data: bytes, *, exclude: Iterable[str] = ()) -> "Component":
        files = srsly.msgpack_loads(data)
        if any(Path(name).anchor or ".." in Path(name).parts for name in files):
            raise InputError("The saved component is damaged: it names a file outside its model.")
        self.tagger = Tagger(unpack({"files": files, "device": self._device}))
        return self

    def __getstate__(self) -> dict[str, Any]:
        """The model itself, and not the path that it came from."""
        return {**vars(self), "tagger": self.tagger, "_folder": ""}
