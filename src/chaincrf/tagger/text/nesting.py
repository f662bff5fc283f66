"""How a model's entities nest, and the flat layers in which it learns and finds them.

The first layer holds the outermost entities. In each further one, an entity of the layer before is
replaced by those inside it, or stays if there are none. So every layer labels the whole sentence,
and learns from all entities, and not only from the few inner ones.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cmp_to_key
from typing import Any, NamedTuple

from chaincrf.corpus.sentence import Entity, Sentence, are_apart

_LEAST_SHARE = 0.005
"""A depth gets a layer if it has this share of all entities. Rarer ones are likely mistakes."""

Pair = tuple[str, str, bool]
"""An outer type, the type directly inside it, and whether the two have the same span."""


class Nesting(NamedTuple):
    """The number of layers, and the pairs of types that nested in the training data."""

    layers: int = 1
    pairs: frozenset[Pair] = frozenset()

    @classmethod
    def of(cls, sentences: Iterable[Sentence], earlier: Sequence[Nesting] = ()) -> Nesting:
        """The nesting of these sentences and of the `earlier` models together."""
        found = [x for sentence in sentences for x in _paths(sentence.entities or ())]
        depths = Counter(map(len, found))
        common = [depth for depth, count in depths.items() if count >= _LEAST_SHARE * len(found)]
        layers = max([1, *common, *(nesting.layers for nesting in earlier)])
        pairs = {pair for nesting in earlier for pair in nesting.pairs}
        counts = Counter(_pair(*path[-2:]) for path in found if 1 < len(path) <= layers)
        for (outer, inner, is_same), _ in counts.most_common():
            # Two types on one span always take their layers in the commoner order.
            if not is_same or (inner, outer, True) not in pairs:
                pairs.add((outer, inner, is_same))
        return cls(layers, frozenset(pairs))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Nesting:
        layers, pairs = saved["layers"], frozenset(map(tuple, saved["pairs"]))
        has_pairs = all([*map(type, pair)] == [str, str, bool] for pair in pairs)
        if type(layers) is not int or layers < 1 or not has_pairs:
            raise ValueError("the nesting of entities is not valid")
        return cls(layers, pairs)

    def select(self, entities: Sequence[Entity]) -> list[Entity]:
        """The entities that fit this nesting, sorted by their start and with the longer first."""
        if are_apart(entities):
            return list(entities)
        return [path[-1] for path in self._paths(entities)]

    def learnable(self, sentence: Sentence) -> Sentence:
        """The sentence with only the entities that the layers can hold."""
        if self.layers == 1 or not sentence.entities:
            return sentence.flat()
        return replace(sentence, entities=tuple(self.select(sentence.entities)))

    def layer(self, sentence: Sentence, number: int) -> Sentence:
        """The sentence with the entities of one layer, counted from 0."""
        if self.layers == 1 or not sentence.entities:
            return sentence.flat()
        paths = [path for path in self._paths(sentence.entities) if len(path) <= number + 1]
        parents = {path[-2] for path in paths if len(path) > 1}
        return replace(sentence, entities=tuple(x[-1] for x in paths if x[-1] not in parents))

    def _paths(self, entities: Sequence[Entity]) -> Iterator[tuple[Entity, ...]]:
        def fits(around: Sequence[Entity], entity: Entity) -> bool:
            return len(around) < self.layers and _pair(around[-1], entity) in self.pairs

        @cmp_to_key
        def outer_first(a: str, b: str) -> int:
            return ((b, a, True) in self.pairs) - ((a, b, True) in self.pairs)

        return _paths(sorted(entities, key=lambda x: (x.start, -x.stop, outer_first(x.type))), fits)


FLAT = Nesting()


def _pair(outer: Entity, inner: Entity) -> Pair:
    return outer.type, inner.type, outer[:2] == inner[:2]


def _paths(
    entities: Iterable[Entity], fits: Callable[[Sequence[Entity], Entity], bool] = lambda *_: True
) -> Iterator[tuple[Entity, ...]]:
    """For each sorted entity, those that hold it and then itself. Crossing ones are left out."""
    around: list[Entity] = []
    for entity in entities:
        while around and around[-1].stop <= entity.start:
            around.pop()
        if not around or (entity.stop <= around[-1].stop and fits(around, entity)):
            around.append(entity)
            yield tuple(around)
