"""Tagging texts of any length: their passages go to the model in batches, and are joined again."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from chaincrf.corpus.notices import quote
from chaincrf.corpus.sentence import Entity
from chaincrf.errors import InputError, argument
from chaincrf.tagger.calibration import Calibration
from chaincrf.tagger.predict.predictor import Prediction, Predictor, Query
from chaincrf.tagger.text.units import View

# This bounds the memory, and the wait after Ctrl-C.
_UNITS_AT_ONCE = 32768

# A choice for each passage so far: their log-probability, the last one's, and the choices before.
_Choices = tuple[float, Prediction | None, Any]


def predict(model: Predictor, views: Sequence[View], query: Query) -> list[Prediction]:
    """The prediction for each view, in order."""
    check_columns(model, views)
    wholes = [_empty(model, view, query) for view in views]
    listed = query.entities.mark(views) if query.entities else [[]] * len(views)
    ranked: dict[tuple[int, str], list[_Choices]] = {}
    for owners, passages in _batches(model, views, query):
        parts = model.best(passages, query)
        if parts is None:
            from chaincrf.tagger.predict.decoding import decode

            parts = decode(model, passages, query)
        for index, part in zip(owners, parts, strict=True):
            wholes[index].extend(part)
            for task, options in part.alternatives.items():
                earlier = ranked.get((index, task), [(0.0, None, None)])
                ranked[index, task] = _best_pairs(earlier, options, query.top_k or 1)
    for (index, task), best in ranked.items():
        wholes[index].alternatives[task] = [(x[0], _joined(x, wholes[index], task)) for x in best]
    if "ner" in query.tasks:
        for whole, own in zip(wholes, listed, strict=True):
            _settle_entities(whole, own, model.calibration, query.min_score)
            for _, other in whole.alternatives.get("ner", ()):
                _settle_entities(other, own, model.calibration, 0.0)
    return wholes


def check_columns(model: Predictor, views: Sequence[View]) -> None:
    needed = model.column_count
    for view in views:
        if (given := len(view.values[0]) if view.values else 0) != needed and view.units:
            raise InputError(
                f"This model reads {needed or 'no'} feature column{'s' * (needed != 1)} beside "
                f"each token, and {quote(view.text)} comes with {given or 'none'}. Name the same "
                f"ones as in training with {argument('columns')}; a text in Python is then a list "
                "of (word, [values])."
            )


def _settle_entities(
    prediction: Prediction, listed: list[Entity], calibrated: Calibration | None, least: float
) -> None:
    entities = prediction.entities or []
    if calibrated:
        entities = [Entity(a, b, label, calibrated(p or 0.0)) for a, b, label, p in entities]
    if least:
        entities = [entity for entity in entities if (entity.score or 0.0) >= least]
    prediction.entities = sorted(entities + listed) if listed else entities


def _empty(model: Predictor, view: View, query: Query) -> Prediction:
    """With its words already, where those are not the segmenter's to find."""
    words: list[tuple[int, int]] | None = None
    if "cws" in (tasks := query.tasks):
        words = []
    elif model.unit == "word":
        words = list(view.offsets or ())
    elif view.words is not None:
        words = [view.locate(*word) for word in view.words]
    empty = Prediction(
        view.text, words, [] if "pos" in tasks else None, [] if "ner" in tasks else None
    )
    if query.entropy:
        empty.entropy = dict.fromkeys(tasks, 0.0)
    return empty


def _batches(
    model: Predictor, views: Iterable[View], query: Query
) -> Iterator[tuple[list[int], list[View]]]:
    """Passages, and the index of the view that each is from."""
    straddles = query.dictionary.straddles if query.dictionary else None
    owners, passages, room = [], [], 0
    for index, view in enumerate(views):
        for passage in model.passages.cut(view, straddles):
            owners.append(index)
            passages.append(passage)
            if (room := room + len(passage.units) * (query.top_k or 1)) >= _UNITS_AT_ONCE:
                yield owners, passages
                owners, passages, room = [], [], 0
    if passages:
        yield owners, passages


def _best_pairs(
    earlier: list[_Choices], options: list[tuple[float, Prediction]], k: int
) -> list[_Choices]:
    """Both lists come best first, so the pair of their i-th and j-th has i j - 1 better ones."""
    pairs = (
        (before[0] + log_prob, option, before)
        for rank, before in enumerate(earlier, 1)
        for log_prob, option in options[: k // rank]
    )
    return heapq.nlargest(k, pairs, key=lambda pair: pair[0])


def _joined(choices: _Choices, whole: Prediction, task: str) -> Prediction:
    parts = []
    while choices[1] is not None:
        parts.append(choices[1])
        choices = choices[2]
    joined = Prediction(whole.text)
    setattr(joined, {"cws": "words", "pos": "pos", "ner": "entities"}[task], [])
    for part in reversed(parts):
        joined.extend(part)
    if task == "pos":
        joined.words = whole.words
    return joined
