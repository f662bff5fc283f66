"""From views of texts to their best words, POS tags and entities, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from chaincrf.corpus import Entity, Sentence
from chaincrf.errors import InputError, argument
from chaincrf.tagger.batching import sorted_batches
from chaincrf.tagger.devices import memory_errors
from chaincrf.tagger.dictionary import Dictionary
from chaincrf.tagger.encoders import Batch
from chaincrf.tagger.heads import BEGIN, END, MIDDLE, OFF, SINGLE, CharacterPosHead, places
from chaincrf.tagger.model import Model
from chaincrf.tagger.units import View
from chaincrf.text.tokens import Offsets, split_characters
from chaincrf.torch.distribution import LinearChain

MAX_TOP_K = 1000
"""Decoding holds k paths for each position and tag of a batch."""

# Positions a batch. Larger batches fall out of a CPU's cache and run slower.
_BUDGET = {"cpu": 8192, "cuda": 16384}

_IS_SPACE = np.array([chr(point).isspace() for point in range(0x3002)])


@dataclass(slots=True)
class Prediction:
    """What the model makes of one text. All offsets are code points of that text."""

    text: str
    words: Offsets | None = None
    pos: tuple[str, ...] | None = None
    entities: tuple[Entity, ...] | None = None
    confidence: dict[str, list[float]] = field(default_factory=dict)
    """Where asked for: by task, the probability of each word, or of it and its tag."""
    alternatives: list[tuple[str, float, Prediction]] = field(default_factory=list)
    """Where asked for: (task, probability, that task's result), best first within a task."""

    def sentence(self, line: int = 0) -> Sentence:
        offsets = split_characters(self.text) if self.words is None else self.words
        tokens = tuple([self.text[start:stop] for start, stop in offsets])
        has_words = self.words is not None
        return Sentence(self.text, tokens, offsets, self.entities, self.pos, has_words, line)


@dataclass(frozen=True)
class Query:
    """What is wanted beyond the best reading."""

    dictionary: Dictionary | None = None
    top_k: int | None = None
    confidence: bool = False


def decode(model: Model, views: Sequence[View], query: Query | None = None) -> list[Prediction]:
    """The reading of each view, in order. The model must be in evaluation mode."""
    predictions = [_empty_prediction(model, view) for view in views]
    query = query or Query()
    # The k best paths take k times the memory of one.
    budget = _BUDGET.get(model.device.type, _BUDGET["cpu"]) // (1 + (query.top_k or 0) // 16)
    work = [
        (view, prediction)
        for view, prediction in zip(views, predictions, strict=True)
        if view.units
    ]
    prepared = model.encoder.prepare([view.units for view, _ in work]) if work else []
    in_float32 = torch.autocast("cuda" if model.device.type == "cuda" else "cpu", enabled=False)
    with torch.inference_mode(), in_float32:
        for indices in sorted_batches([len(view.units) for view, _ in work], budget):
            chosen = [work[index][0] for index in indices]
            with memory_errors(partial(_too_long, chosen[0], query)):
                batch = model.encoder.collate([prepared[i] for i in indices]).to(model.device)
                _BatchDecoder(model, chosen, batch, query).fill([work[i][1] for i in indices])
    return predictions


def _too_long(longest: View, query: Query) -> str:
    remedy = f"Lower {argument('top_k')}, or split" if query.top_k else "Split"
    return (
        f"while tagging texts of up to {len(longest.units):,} units. {remedy} long texts into "
        "paragraphs or sentences"
    )


def _empty_prediction(model: Model, view: View) -> Prediction:
    words: Offsets | None = () if "cws" in model.tasks else None
    if model.unit == "word":
        words = view.offsets
    elif view.words is not None:
        words = tuple(view.locate(*word) for word in view.words)
    pos, entities = (() if task in model.tasks else None for task in ("pos", "ner"))
    return Prediction(view.text, words, pos, entities)


class _BatchDecoder:
    def __init__(self, model: Model, views: Sequence[View], batch: Batch, query: Query) -> None:
        self.model, self.views, self.batch, self.query = model, views, batch, query
        self.hidden: Tensor = model.encoder(batch)

    def fill(self, predictions: Sequence[Prediction]) -> None:
        place = None
        if "cws" in self.model.tasks:
            place = self._segment(predictions)
        if "pos" in self.model.tasks:
            self._tag_words(predictions, place)
        if "ner" in self.model.tasks:
            self._find_entities(predictions)

    @cached_property
    def _space(self) -> Tensor:
        """(B, L), true at the characters that are white space."""
        text = "".join(cast(str, view.units) for view in self.views)
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        found = torch.from_numpy(_IS_SPACE.take(points, mode="clip")).to(self.hidden.device)
        return torch.zeros_like(self.batch.mask).masked_scatter_(self.batch.mask, found)

    def _chain(self, task: str, allowed: Tensor | None = None) -> LinearChain:
        head = self.model.head(task)
        emissions = head.emissions(self.hidden, self.batch)
        return head.crf.distribution(emissions, self.batch.mask, allowed=allowed)

    def _segment(self, predictions: Sequence[Prediction]) -> Tensor:
        """Put in the words, and give each character's place in them."""
        chain = self._chain("cws", self._allowed_places())
        tags = self._best("cws", chain, predictions, self._put_words)
        place = self._without_spaces(tags)
        if self.query.confidence:
            spans = _spans(place)
            probabilities = chain.span_log_probs(tags, spans).exp().tolist()
            for prediction, row in zip(
                predictions, self._by_row(spans, probabilities), strict=True
            ):
                prediction.confidence["cws"] = list(row)
        return place

    def _allowed_places(self) -> Tensor:
        fixed = np.full(tuple(self.batch.mask.shape), OFF)
        for row, view in enumerate(self.views):
            length = len(view.units)
            if view.words is not None:
                fixed[row, :length] = places(view.words, length, between=SINGLE)
            elif self.query.dictionary is not None:
                words = self.query.dictionary.find(cast(str, view.units))
                fixed[row, :length] = places(words, length)
        given = torch.from_numpy(fixed).to(self.hidden.device)[:, :, None]
        tags = torch.arange(4, device=given.device)
        on_space = (tags == SINGLE) | ((tags == MIDDLE) & self.model.spaces_in_words)
        return torch.where(given == OFF, on_space | ~self._space[:, :, None], given == tags)

    def _without_spaces(self, tags: Tensor) -> Tensor:
        return tags.masked_fill(self._space & (tags == SINGLE), OFF)

    def _put_words(self, predictions: Sequence[Prediction], tags: Tensor) -> None:
        spans = _spans(self._without_spaces(tags))
        rows = self._by_row(spans, zip(spans[:, 1].tolist(), spans[:, 2].tolist(), strict=True))
        for prediction, view, words in zip(predictions, self.views, rows, strict=True):
            located = words if view.offsets is None else (view.locate(*word) for word in words)
            prediction.words = tuple(located)

    def _tag_words(self, predictions: Sequence[Prediction], place: Tensor | None) -> None:
        head = self.model.head("pos")
        if isinstance(head, CharacterPosHead) and place is not None:
            emissions, opens = head.by_word(head.emissions(self.hidden, self.batch), place)
            chain = head.crf.distribution(emissions, opens)
        else:
            chain = self._chain("pos")
        tags = self._best("pos", chain, predictions, self._put_pos)
        if self.query.confidence:
            chosen = chain.marginals().gather(2, tags.clamp(min=0)[:, :, None]).squeeze(2)
            for prediction, row, on in zip(predictions, chosen, tags >= 0, strict=True):
                # A tag is only as sure as the word that it was chosen for.
                of_words = row.new_tensor(prediction.confidence.get("cws", 1.0))
                prediction.confidence["pos"] = (row[on] * of_words).tolist()

    def _put_pos(self, predictions: Sequence[Prediction], tags: Tensor) -> None:
        on = tags >= 0
        labels = map(self.model.head("pos").labels.__getitem__, tags[on].tolist())
        for prediction, count in zip(predictions, on.sum(1).tolist(), strict=True):
            prediction.pos = tuple(islice(labels, count))

    def _find_entities(self, predictions: Sequence[Prediction]) -> None:
        allowed = None
        if self.model.unit == "char" and bool(self._space.any()):
            # White space may lie inside an entity, but at neither end.
            tags = torch.arange(len(self.model.head("ner").tags), device=self.hidden.device)
            allowed = ~self._space[:, :, None] | (tags == 0) | ((tags - 1) % 4 == MIDDLE)
        chain = self._chain("ner", allowed)
        self._best("ner", chain, predictions, partial(self._put_entities, chain))

    def _put_entities(
        self, chain: LinearChain, predictions: Sequence[Prediction], tags: Tensor
    ) -> None:
        spans = _spans(torch.where(tags > 0, (tags - 1) % 4, OFF))
        labels = self.model.head("ner").labels
        types = ((tags[spans[:, 0], spans[:, 1]] - 1) // 4).tolist()
        # BIOES marks both ends, so a span's own tags settle that it is whole.
        scores = chain.span_log_probs(tags, spans).exp().tolist() if types else []
        rows = self._by_row(spans, zip(spans.tolist(), types, scores, strict=True))
        for prediction, view, row in zip(predictions, self.views, rows, strict=True):
            prediction.entities = tuple(
                Entity(*view.locate(start, stop), labels[index], _rounded(score))
                for (_, start, stop), index, score in row
            )

    def _best(
        self,
        task: str,
        chain: LinearChain,
        predictions: Sequence[Prediction],
        put: Callable[[Sequence[Prediction], Tensor], None],
    ) -> Tensor:
        """Let `put` write the best path into the readings, and the k best into alternatives."""
        tags, scores = chain.viterbi()
        if not bool(scores.isfinite().all()):
            raise InputError(
                f"The model's {task} scores are not finite: its weights are damaged or have "
                "diverged. Train it again."
            )
        put(predictions, tags)
        if self.query.top_k is not None:
            paths, scores = chain.top_k(self.query.top_k)
            log_probs = (scores - chain.log_partition()[:, None]).clamp(max=0).double()
            for path, column in zip(paths.unbind(1), log_probs.unbind(1), strict=True):
                others = [
                    Prediction(r.text, r.words if task == "pos" else None) for r in predictions
                ]
                put(others, path)
                for prediction, other, value in zip(
                    predictions, others, column.tolist(), strict=True
                ):
                    if value > -np.inf:
                        prediction.alternatives.append((task, _rounded(np.exp(value)), other))
        return tags

    def _by_row(self, spans: Tensor, items: Any) -> Iterator[Iterator[Any]]:
        """One item a span, dealt out to the rows. Each row must be used up before the next."""
        remaining = iter(items)
        for count in torch.bincount(spans[:, 0], minlength=len(self.views)).tolist():
            yield islice(remaining, count)


def _spans(place: Tensor) -> Tensor:
    """(N, 3): row, start and stop of each span. The constraints pair up starts and stops."""
    single = place == SINGLE
    opens = (single | (place == BEGIN)).nonzero()
    closes = (single | (place == END)).nonzero()
    return torch.cat([opens, closes[:, 1:] + 1], dim=1)


def _rounded(probability: float) -> float:
    """Float32 is good for six digits; more would be noise."""
    return float(f"{probability:.6g}")
