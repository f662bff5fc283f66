"""Adds the matches of an entity list to a model's own entities."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import cast

from chaincrf.corpus.sentence import Entity
from chaincrf.tagger.predict.predictor import Prediction, Predictor, Query
from chaincrf.tagger.terms.entity_list import EntityList
from chaincrf.tagger.text.units import View

Predict = Callable[[Predictor, Sequence[View], Query], list[Prediction]]


def with_listed_entities(
    predict: Predict, model: Predictor, views: Sequence[View], query: Query
) -> list[Prediction]:
    """The predictions, with the entities of the query's list.

    The model's words and entities decide which matches are kept. The text is tagged again around
    those if one takes part of a model's entity, or if more than the best path is wanted.
    """
    terms = cast(EntityList, query.entities)
    needs_words = "cws" in model.tasks and "cws" not in query.tasks
    is_plain = not (query.top_k or query.entropy or query.confidence)
    first = query if is_plain else query._replace(top_k=None, entropy=False, confidence=False)
    found = predict(model, views, first._replace(tasks=("cws", "ner")) if needs_words else first)
    matches = model.find(terms.matcher, [view.units for view in views])
    again: dict[int, list[Entity]] = {}
    for index, (view, result) in enumerate(zip(views, found, strict=True)):
        own = result.entities or []
        listed = terms.choose(view, matches[index], result.words, own) if matches[index] else []
        if needs_words and view.words is None:
            result.words = None
        if is_plain and not listed:
            continue
        if is_plain and not _splits_any(own, listed):
            result.entities = model.nesting.select(listed + own)
        else:
            again[index] = listed
    if again:
        around = [_around(views[index], listed) for index, listed in again.items()]
        results = predict(model, around, query)
        for (index, listed), result in zip(again.items(), results, strict=True):
            # An entity keeps its first score, so that the list does not change it.
            scored = {entity[:3]: entity for entity in found[index].entities or ()}
            inner = [entity for entity in scored.values() if _is_in(entity, listed)]
            if not query.top_k and not _splits_any(scored.values(), listed):
                # Asking for entropy or confidence must not change the entities.
                result.entities = [x for x in scored.values() if not _is_in(x, listed)]
            for one in (result, *(other for _, other in result.alternatives.get("ner", ()))):
                others = [scored.get(x[:3], x) for x in one.entities or ()]
                one.entities = model.nesting.select(listed + inner + others)
            found[index] = result
    return found


def _splits_any(entities: Iterable[Entity], listed: Sequence[Entity]) -> bool:
    return any(_overlaps(x, listed) and not _is_in(x, listed) for x in entities)


def _overlaps(entity: Entity, listed: Sequence[Entity]) -> bool:
    before = bisect_left(listed, (entity.stop,))
    return before > 0 and listed[before - 1].stop > entity.start


def _is_in(entity: Entity, listed: Sequence[Entity]) -> bool:
    before = bisect_left(listed, (entity.start + 1,))
    return before > 0 and listed[before - 1].stop >= entity.stop


def _around(view: View, listed: Sequence[Entity]) -> View:
    """The view in which the model's entities must avoid these."""
    return replace(
        view, listed=tuple([(view.unit_at(x.start), view.unit_at(x.stop)) for x in listed])
    )
