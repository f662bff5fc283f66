"""`predict`: cuts texts into passages, decodes those in batches, and joins the results."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from chaincrf.corpus.notices import quote
from chaincrf.corpus.sentence import Entity
from chaincrf.errors import InputError, argument
from chaincrf.tagger.predict.chance_entities import undo_chance_entities
from chaincrf.tagger.predict.listed_entities import with_listed_entities
from chaincrf.tagger.predict.predictor import LAYER_OF, Prediction, Predictor, Query
from chaincrf.tagger.predict.windows import decode_passages, split_between_spans
from chaincrf.tagger.text.composing import Typed
from chaincrf.tagger.text.units import View

# The units decoded in one call. This bounds the memory, and the wait after Ctrl-C.
_UNITS_AT_ONCE = 32768
# The units that one CRF runs over. Its memory grows with them and with `top_k`.
_UNITS_A_CHAIN, _UNITS_A_CHAIN_OF_MANY_PATHS, _MANY_PATHS = 8192, 2048, 16

# One alternative for each passage so far, as a linked list: the total log-probability, the last
# passage's alternative, and the `_Choices` before it.
_Choices = tuple[float, Prediction | None, Any]


def predict(model: Predictor, views: Sequence[View], query: Query) -> list[Prediction]:
    """The prediction for each view, in order."""
    _check_columns(model, views)
    # Words bear on entities, which must not depend on the tasks that are asked for.
    hides_words = "cws" not in query.tasks and "cws" in model.tasks
    if hides_words:
        query = query._replace(tasks=("cws", *query.tasks))
    if query.entities and "ner" in query.tasks:
        wholes = with_listed_entities(_predict, model, views, query)
    else:
        wholes = _predict(model, views, query)
    for whole, view in zip(wholes, views, strict=True):
        if least := query.min_score:
            whole.entities = [x for x in whole.entities or () if (x.score or 0.0) >= least]
        if hides_words:
            whole.words = _given_words(model, view)
            for by_task in (whole.confidence, whole.alternatives, whole.entropy or {}):
                by_task.pop("cws", None)
        if view.typed:
            _restore(whole, view.typed)
    return wholes


def _restore(prediction: Prediction, typed: Typed) -> None:
    """Move a prediction, and its alternatives, from the composed text to the text as typed."""
    prediction.text = typed.text
    if prediction.words:
        prediction.words = [typed.span(*word) for word in prediction.words]
    if prediction.entities:
        prediction.entities = [Entity(*typed.span(*x[:2]), *x[2:]) for x in prediction.entities]
    for ranked in prediction.alternatives.values():
        for _, other in ranked:
            _restore(other, typed)


def _predict(model: Predictor, views: Sequence[View], query: Query) -> list[Prediction]:
    """The model's own predictions, with calibrated scores."""
    found: dict[int, Prediction] = {}
    ranked: dict[tuple[int, str], list[_Choices]] = {}
    for owners, passages in _batches(model, views, query):
        parts = decode_passages(model, passages, query)
        if model.passages.heeds_words and "cws" in query.tasks:
            undo_chance_entities(model, passages, parts, query)
        for index, passage, part in zip(owners, passages, parts, strict=True):
            if passage is views[index]:
                found[index] = part
                continue
            if index not in found:
                found[index] = _empty(passage.text, query)
            found[index].extend(part)
            for task, options in part.alternatives.items():
                earlier = ranked.get((index, task), [(0.0, None, None)])
                ranked[index, task] = _best_pairs(earlier, options, query.top_k or 1)
    for (index, task), best in ranked.items():
        text = views[index].text
        found[index].alternatives[task] = [(x[0], _joined(x, text, task)) for x in best]
    wholes = []
    for index, view in enumerate(views):
        wholes.append(whole := found.get(index) or _empty(view.text, query))
        if "cws" not in query.tasks:
            whole.words = _given_words(model, view)
        for _, other in whole.alternatives.get("pos", ()):
            other.words = whole.words
        if "ner" in query.tasks:
            _finish_entities(whole, model)
    return wholes


def _check_columns(model: Predictor, views: Sequence[View]) -> None:
    needed = model.column_count
    columns = "column" if needed == 1 else "columns"
    for view in views:
        if (given := len(view.values[0]) if view.values else 0) != needed and view.units:
            raise InputError(
                f"This model reads {needed or 'no'} feature {columns} beside each token, and "
                f"{quote(view.text)} comes with {given or 'none'}. Name the same "
                f"ones as in training with {argument('columns')}; a text in Python is then a list "
                "of (word, [values])."
            )


def _finish_entities(prediction: Prediction, model: Predictor) -> None:
    """Merge the entities of all layers, and calibrate their scores."""
    entities = prediction.entities or []
    if model.nesting.layers > 1:
        entities = model.nesting.select(entities)
    if calibrated := model.calibration:
        entities = [Entity(a, b, label, calibrated(p or 0.0)) for a, b, label, p in entities]
    prediction.entities = entities
    for _, other in prediction.alternatives.get("ner", ()):
        _finish_entities(other, model)


def _given_words(model: Predictor, view: View) -> list[tuple[int, int]] | None:
    """The words that a view has without a segmenter."""
    if model.unit == "word":
        return list(view.offsets or ())
    return None if view.words is None else [view.locate(*word) for word in view.words]


def _empty(text: str, query: Query) -> Prediction:
    """A prediction to add passages to."""
    empty = Prediction(text, entropy=dict.fromkeys(query.tasks, 0.0) if query.entropy else None)
    for task in query.tasks:
        setattr(empty, LAYER_OF[task], [])
    return empty


def _batches(
    model: Predictor, views: Iterable[View], query: Query
) -> Iterator[tuple[list[int], list[View]]]:
    """Yield some passages at a time, with the index of the view that each is from."""
    straddles = query.dictionary.straddles if query.dictionary else None
    size = _UNITS_A_CHAIN if (query.top_k or 1) <= _MANY_PATHS else _UNITS_A_CHAIN_OF_MANY_PATHS
    owners, passages, room = [], [], 0
    for index, view in enumerate(views):
        for passage in model.passages.cut(view, straddles):
            for part in split_between_spans(model, passage, query, size):
                owners.append(index)
                passages.append(part)
                if (room := room + len(part.units) * (query.top_k or 1)) >= _UNITS_AT_ONCE:
                    yield owners, passages
                    owners, passages, room = [], [], 0
    if passages:
        yield owners, passages


def _best_pairs(
    earlier: list[_Choices], options: list[tuple[float, Prediction]], k: int
) -> list[_Choices]:
    """The k best ways to extend an earlier choice by an option. Both lists come best first."""
    # At least i * j - 1 pairs beat the i-th choice with the j-th option, so i * j <= k suffices.
    pairs = (
        (before[0] + log_prob, option, before)
        for rank, before in enumerate(earlier, 1)
        for log_prob, option in options[: k // rank]
    )
    return heapq.nlargest(k, pairs, key=lambda pair: pair[0])


def _joined(choices: _Choices, text: str, task: str) -> Prediction:
    """One alternative for the whole text, from the alternatives chosen for its passages."""
    parts = []
    while choices[1] is not None:
        parts.append(choices[1])
        choices = choices[2]
    joined = _empty(text, Query((task,)))
    for part in reversed(parts):
        joined.extend(part)
    return joined
