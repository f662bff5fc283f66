"""The reference decoder: from any model's emissions to words, POS tags and entities.

csrc/tagger/results.h is a faster one for the usual queries, and is tested against this.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from chaincrf.corpus.sentence import Entity
from chaincrf.tagger.predict.predictor import (
    Array,
    Prediction,
    Predictor,
    Query,
    not_finite,
    rounded,
)
from chaincrf.tagger.predict.word_chain import PENALTY, word_chain
from chaincrf.tagger.terms.dictionary import BANNED, IN_LEXICON, UNTAGGED
from chaincrf.tagger.terms.matcher import splits_run
from chaincrf.tagger.text import allowed_tags
from chaincrf.tagger.text.allowed_tags import BEGIN, END, SINGLE
from chaincrf.tagger.text.units import View
from chaincrf.text.batching import padded, sorted_batches

_OUTSIDE = -1  # the place of a unit that is in no word, or no entity
# For each place in an entity and then for none: the places of an entity inside it, as bits.
_PLACES_INSIDE = np.array(
    [1 << BEGIN | 1 << SINGLE, 0b1111, 1 << END | 1 << SINGLE, 1 << SINGLE, 0], np.uint16
)


def decode(
    model: Predictor,
    views: Sequence[View],
    query: Query,
    known: Sequence[Mapping[str, Array]] | None = None,
) -> list[Prediction]:
    """The prediction for each view, which must not be empty. `known` gives their emissions."""
    predictions = [Prediction(view.text) for view in views]
    # The k best paths take k times the memory of one.
    budget = model.budget // (1 + (query.top_k or 0) // 16)
    for indices in sorted_batches([len(view.units) for view in views], budget):
        with model.memory_errors(views[indices[0]], query):
            some = [views[i] for i in indices]
            if known is None:
                emissions = model.emissions(some, query.tasks)
            else:
                emissions = {
                    task: padded([known[i][task] for i in indices]).astype(np.float32)
                    for task in query.tasks
                }
            _Batch(model, some, query, emissions).fill([predictions[i] for i in indices])
    return predictions


class _Batch:
    """Decodes the heads of one batch, and writes the results into its predictions."""

    def __init__(
        self, model: Predictor, views: Sequence[View], query: Query, emissions: Mapping[str, Array]
    ) -> None:
        self.model, self.views, self.query, self.emissions = model, views, query, emissions
        lengths = np.array([len(view.units) for view in views])
        self.mask = np.arange(lengths.max()) < lengths[:, None]
        self.allowed = np.zeros(self.mask.shape, np.uint16)
        self.allowed[self.mask] = model.allowed_tags(views, query)
        self.matches: dict[tuple[int, int, int], int] = {}
        """The kind of each of the dictionary's matches, by its row, start and stop."""
        if query.dictionary:
            found = model.find(query.dictionary.matcher, [view.units for view in views])
            self.matches = {
                (row, start, stop): kind
                for row, matches in enumerate(found)
                for start, stop, kind in matches
                if not splits_run(views[row].units, start, stop)
            }

    def fill(self, predictions: Sequence[Prediction]) -> None:
        places = self._segment(predictions) if "cws" in self.query.tasks else None
        if "pos" in self.query.tasks:
            self._tag_words(predictions, places)
        if "ner" in self.query.tasks:
            self._find_entities(predictions)

    def _segment(self, predictions: Sequence[Prediction]) -> Array:
        """Find the words, and return each character's place in its word."""
        emissions, moves = self.emissions["cws"], self.model.moves["cws"]
        allowed = self.allowed[:, :, None] >> np.arange(4) & 1 != 0
        weighed = [
            (*span, kind)
            for span, kind in self.matches.items()
            if self.views[span[0]].words is None
            and (kind == BANNED or not self.query.force_dictionary)
        ]
        if weighed:
            matches = np.array(weighed)
            emissions, moves, place_of = word_chain(emissions, moves, self.mask, allowed, matches)
        else:
            place_of = np.arange(4)
        chain = self.model.chain(moves, emissions, self.mask, None if weighed else allowed)
        tags = self._best("cws", chain, predictions, partial(self._put_words, place_of))
        places = self._places(place_of, tags)
        if self.query.confidence:
            spans = _spans(places)
            probabilities = np.exp(chain.span_log_probs(tags, spans))
            for prediction, row in zip(
                predictions, self._by_row(spans, probabilities), strict=True
            ):
                prediction.confidence["cws"] = row
        return places

    def _places(self, place_of: Array, tags: Array) -> Array:
        """The places of the segmenter's tags. Padding and spaces between words are outside."""
        places = place_of[tags]
        is_space = (self.allowed & allowed_tags.SPACE != 0) & (places == SINGLE)
        return np.where(is_space | (tags < 0), _OUTSIDE, places)

    def _put_words(self, place_of: Array, predictions: Sequence[Prediction], tags: Array) -> None:
        spans = _spans(self._places(place_of, tags))
        rows = zip(self._by_row(spans, spans[:, 1]), self._by_row(spans, spans[:, 2]), strict=True)
        for prediction, view, (starts, stops) in zip(predictions, self.views, rows, strict=True):
            prediction.words = view.locate_all(starts, stops)

    def _tag_words(self, predictions: Sequence[Prediction], places: Array | None) -> None:
        emissions, mask, allowed = self.emissions["pos"], self.mask, None
        if places is not None:
            emissions, mask = _by_word(emissions, places)
            allowed = self._dictionary_tags(places, emissions.shape)
        chain = self.model.chain(self.model.moves["pos"], emissions, mask, allowed)
        tags = self._best("pos", chain, predictions, self._put_pos)
        if self.query.confidence:
            chosen = np.take_along_axis(chain.marginals(), tags[:, :, None], 2)[:, :, 0]
            for prediction, row, on in zip(predictions, chosen, mask, strict=True):
                # A tag is only as sure as the word that it was chosen for.
                prediction.confidence["pos"] = (
                    row[on] * prediction.confidence.get("cws", 1)
                ).tolist()

    def _dictionary_tags(self, places: Array, shape: tuple[int, ...]) -> Array | None:
        if not (self.query.dictionary and self.query.dictionary.has_tags):
            return None
        allowed = np.ones(shape, bool)
        for row, start, stop in _spans(places).tolist():
            kind = self.matches.get((row, start, stop), 0)
            if (tag := (kind & ~IN_LEXICON) - UNTAGGED - 1) >= 0:
                allowed[row, start] = np.arange(shape[2]) == tag
        return allowed

    def _put_pos(self, predictions: Sequence[Prediction], tags: Array) -> None:
        labels = self.model.labels["pos"]
        for prediction, row in zip(predictions, tags.tolist(), strict=True):
            prediction.pos = [labels[tag] for tag in row if tag >= 0]

    def _find_entities(self, predictions: Sequence[Prediction]) -> None:
        chain = self._entity_chain(0, self.allowed >> 4)
        if (is_listed := self.allowed & allowed_tags.LISTED != 0).any():
            fixed = np.where(is_listed, _top_k(chain, 1)[0][:, 0], -1)
            chain = self._entity_chain(0, self.allowed >> 4, fixed[:, :, None])
        self._best("ner", chain, predictions, partial(self._put_layers, chain))

    def _entity_chain(self, layer: int, places: Array, fixed: Array | None = None) -> Any:
        """One layer's distribution. `places` has a bit for each place that a unit may take.

        `fixed` (B, L, 1) has the only tag of some units, and -1 for the others.
        """
        emissions = np.split(self.emissions["ner"], self.model.nesting.layers, 2)[layer]
        tags = np.arange(emissions.shape[2])
        allowed = (tags == 0) | (places[:, :, None] & (1 << (tags - 1) % 4).astype(np.uint16) != 0)
        if fixed is not None:
            allowed &= (fixed < 0) | (fixed == tags)
        return self.model.chain(self.model.moves["ner"], emissions, self.mask, allowed)

    def _put_layers(self, chain: Any, predictions: Sequence[Prediction], tags: Array) -> None:
        """Write the entities of these outermost tags, and then the best ones inside them."""
        for prediction in predictions:
            prediction.entities = []
        places = self._add_entities(chain, predictions, tags)
        for layer in range(1, self.model.nesting.layers):
            chain = self._entity_chain(layer, self.allowed >> 4 & _PLACES_INSIDE[places])
            places = self._add_entities(chain, predictions, _top_k(chain, 1)[0][:, 0])
            self._add_entropy("ner", chain, predictions)

    def _add_entities(self, chain: Any, predictions: Sequence[Prediction], tags: Array) -> Array:
        """Append the entities of one layer's tags, and return each unit's place in them."""
        places = np.where(tags > 0, (tags - 1) % 4, _OUTSIDE)
        spans = _spans(places)
        # BIOES marks both ends, so the probability of a span's tags is that of the entity.
        log_probs = chain.span_log_probs(tags, spans).tolist() if len(spans) else []
        for (row, start, stop), log_prob in zip(spans.tolist(), log_probs, strict=True):
            label = self.model.labels["ner"][(tags[row, start] - 1) // 4]
            start, stop = self.views[row].locate(start, stop)
            entity = Entity(start, stop, label, rounded(log_prob))
            cast(list[Entity], predictions[row].entities).append(entity)
        return places

    def _best(
        self,
        task: str,
        chain: Any,
        predictions: Sequence[Prediction],
        put: Callable[[Sequence[Prediction], Array], None],
    ) -> Array:
        """Find and return the best paths. `put` writes them, and any alternatives, as results."""
        paths, scores = _top_k(chain, self.query.top_k or 1)
        put(predictions, paths[:, 0])
        self._add_entropy(task, chain, predictions)
        if self.query.top_k:
            log_probs = np.minimum(scores - chain.log_partition()[:, None], 0).T.tolist()
            for rank, column in enumerate(log_probs):
                others = [Prediction(x.text) for x in predictions]
                put(others, paths[:, rank])
                for prediction, other, value in zip(predictions, others, column, strict=True):
                    if value > -PENALTY / 2:  # Below that, it is one that is forbidden.
                        prediction.alternatives.setdefault(task, []).append((value, other))
        return cast(Array, paths[:, 0])

    def _add_entropy(self, task: str, chain: Any, predictions: Sequence[Prediction]) -> None:
        if self.query.entropy:
            for prediction, value in zip(predictions, chain.entropy().tolist(), strict=True):
                known = prediction.entropy or {}
                prediction.entropy = {**known, task: known.get(task, 0.0) + value}

    def _by_row(self, spans: Array, values: Array) -> list[Any]:
        """Split an array with a value for each span into a list for each row."""
        ends = np.bincount(spans[:, 0], minlength=len(self.views)).cumsum()
        return [part.tolist() for part in np.split(values, ends[:-1])]


def _top_k(chain: Any, k: int) -> tuple[Array, Array]:
    paths, scores = chain.top_k(k)
    if not np.isfinite(scores[:, 0]).all():
        raise not_finite()
    return paths, scores


def _by_word(emissions: Array, places: Array) -> tuple[Array, Array]:
    """Sum each word's POS scores at its first character, and give the mask of those characters."""
    opens, inside = (places == BEGIN) | (places == SINGLE), places != _OUTSIDE
    scores = emissions.reshape(*places.shape, -1, 4)
    own = scores[(*inside.nonzero(), slice(None), places[inside])]
    summed = np.zeros(scores.shape[:3], np.float32)
    summed[opens] = np.add.reduceat(own, np.flatnonzero(opens[inside]))
    return summed, opens


def _spans(places: Array) -> Array:
    """(N, 3): row, start and stop of each span. The constraints pair up starts and stops."""
    opens, closes = (np.argwhere((places == SINGLE) | (places == end)) for end in (BEGIN, END))
    return np.column_stack([opens, closes[:, 1] + 1])
