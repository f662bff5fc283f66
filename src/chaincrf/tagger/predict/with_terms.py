"""What term lists add to a model's own result: listed entities, and more words for an index."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from chaincrf.corpus.sentence import Entity
from chaincrf.tagger.predict.predictor import Prediction, Predictor, Query
from chaincrf.tagger.terms.dictionary import BANNED, Dictionary
from chaincrf.tagger.terms.entity_list import EntityList
from chaincrf.tagger.terms.matcher import splits_run
from chaincrf.tagger.text.units import View, is_inside

Predict = Callable[[Predictor, Sequence[View], Query], list[Prediction]]


def with_listed_entities(
    predict: Predict, model: Predictor, views: Sequence[View], query: Query
) -> list[Prediction]:
    """The predictions, with the entities of the query's list.

    The model's own words and entities decide which matches stand. Where one takes a part of its
    entity, or more than the best path is wanted, the model tags the text again around them.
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
        if is_plain and not any(_overlaps(x, listed) and not _is_in(x, listed) for x in own):
            result.entities = model.nesting.select(listed + own)
        else:
            again[index] = listed
    if again:
        around = [_around(views[index], listed) for index, listed in again.items()]
        results = predict(model, around, query)
        for (index, listed), result in zip(again.items(), results, strict=True):
            # An entity keeps its score, so that it has one whichever way it was found.
            scored = {entity[:3]: entity for entity in found[index].entities or ()}
            inner = [entity for entity in scored.values() if _is_in(entity, listed)]
            for one in (result, *(other for _, other in result.alternatives.get("ner", ()))):
                others = [scored.get(x[:3], x) for x in one.entities or ()]
                one.entities = model.nesting.select(listed + inner + others)
            found[index] = result
    return found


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


def search_spans(
    model: Predictor, view: View, words: Sequence[tuple[int, int]], dictionary: Dictionary | None
) -> list[tuple[int, int]]:
    """The words, each known or listed word that is made of several, and each inside any of those.

    Any other match takes only a part of a word and runs on into the next, and is there by chance.
    """
    units = view.units
    (matches,) = model.find(model.word_matcher, [units])
    if lexicon := model.features and model.features.lexicon:
        matches += model.find(lexicon.matcher, [[*map(str.lower, units)]])[0]
    banned = set()
    if dictionary:
        matches += model.find(dictionary.matcher, [units])[0]
        banned = {(start, stop) for start, stop, kind in matches if kind == BANNED}
    candidates = {
        view.locate(first, after)
        for first, after in {match[:2] for match in matches} - banned
        if after - first > 1 and not splits_run(units, first, after)
    }
    spans, reach = [], 0
    for start, stop in sorted(candidates.union(words), key=lambda span: (span[0], -span[1])):
        if stop <= reach or not (is_inside(words, start) or is_inside(words, stop)):
            spans.append((start, stop))
            reach = max(reach, stop)
    return sorted(spans)
