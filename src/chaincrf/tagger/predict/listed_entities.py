"""Adds the matches of an entity list to a model's own entities."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import cast

from chaincrf.corpus.sentence import Entity
from chaincrf.tagger.predict.predictor import Prediction, Predictor, Query
from chaincrf.tagger.terms.entity_list import EntityList
from chaincrf.tagger.text.nesting import Nesting
from chaincrf.tagger.text.units import View

Predict = Callable[[Predictor, Sequence[View], Query], list[Prediction]]


def with_listed_entities(
    predict: Predict, model: Predictor, views: Sequence[View], query: Query
) -> list[Prediction]:
    """The predictions, with the entities of the query's list.

    The model's words and entities decide which matches are kept. The text is tagged again around
    those if one takes part of a model's entity, or for its alternatives or entropy.
    """
    terms = cast(EntityList, query.entities)
    found = predict(model, views, query)
    matches = model.find(terms.matcher, [view.units for view in views])
    again: list[tuple[View, Prediction, list[Entity]]] = []
    for view, result, candidates in zip(views, found, matches, strict=True):
        own = result.entities or []
        if listed := candidates and terms.choose(view, candidates, result.words, own):
            if query.top_k or query.entropy or _splits_any(own, listed):
                again.append((_around(view, listed), result, listed))
            else:
                result.entities = model.nesting.select(listed + own)
    if again:
        seconds = predict(model, [view for view, _, _ in again], query)
        for (_, result, listed), second in zip(again, seconds, strict=True):
            _merge(result, second, listed, model.nesting)
    return found


def _merge(first: Prediction, second: Prediction, listed: list[Entity], nesting: Nesting) -> None:
    """Give the first prediction the listed entities, and what the second found around them."""
    own = first.entities or []
    inner = [entity for entity in own if _is_in(entity, listed)]
    # An entity keeps its first score, so that the list does not change it.
    scored = {entity[:3]: entity for entity in own}

    def with_listed(entities: list[Entity] | None) -> list[Entity]:
        others = [scored.get(x[:3], x) for x in entities or () if not _is_in(x, listed)]
        return nesting.select(listed + inner + others)

    first.entities = with_listed(second.entities if _splits_any(own, listed) else own)
    if ranked := second.alternatives.get("ner"):
        first.alternatives["ner"] = ranked
        for _, other in ranked:
            other.entities = with_listed(other.entities)
    if first.entropy and second.entropy:
        first.entropy["ner"] = second.entropy["ner"]


def _splits_any(entities: Iterable[Entity], listed: Sequence[Entity]) -> bool:
    return any(_overlaps(x, listed) and not _is_in(x, listed) for x in entities)


def _overlaps(entity: Entity, listed: Sequence[Entity]) -> bool:
    before = bisect_left(listed, (entity.stop,))
    return before > 0 and listed[before - 1].stop > entity.start


def _is_in(entity: Entity, listed: Sequence[Entity]) -> bool:
    before = bisect_left(listed, (entity.start + 1,))
    return before > 0 and listed[before - 1].stop >= entity.stop


def _around(view: View, listed: Sequence[Entity]) -> View:
    """The view in which the model's entities must not cross the ends of these."""
    return replace(
        view, listed=tuple([(view.unit_at(x.start), view.unit_at(x.stop)) for x in listed])
    )
