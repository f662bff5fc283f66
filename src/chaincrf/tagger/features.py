"""Window features: from sentences to a row of feature numbers for each unit.

Python touches each distinct unit once. All that is done for each position is NumPy.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, count, pairwise, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from chaincrf.tagger.attributes import ATTRIBUTES, describe
from chaincrf.tagger.units import Units

Integers = NDArray[np.int64]

_UNSEEN, _OUTSIDE, _FIRST_VALUE = range(3)
_MOST_VALUES = 2**20
"""Of one attribute, so that three of them make a 64-bit key."""
_MOST_FEATURES = 200_000
"""Of one template. The rarest are left out: a step's cost grows with the tables."""
_MOST_REACH = 64
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Template(NamedTuple):
    """An attribute of the units at these distances: ("lower", (-1, 0)) is the left bigram."""

    attribute: str
    offsets: tuple[int, ...] = (0,)

    @property
    def gram(self) -> Template:
        """The same pattern, starting at 0. Templates with one gram share its table and look-up."""
        return Template(self.attribute, tuple(at - self.offsets[0] for at in self.offsets))

    def __str__(self) -> str:
        return " ".join([self.attribute, *map(str, self.offsets)])

    @classmethod
    def parse(cls, text: str) -> Template:
        """The template written as "lower -1 0"."""
        attribute, *offsets = text.split()
        distances = tuple(map(int, offsets))
        is_rising = list(distances) == sorted({at for at in distances if abs(at) <= _MOST_REACH})
        if attribute not in ATTRIBUTES or not 1 <= len(offsets) <= 3 or not is_rising:
            raise ValueError(f"{text!r} is no feature template")
        return cls(attribute, distances)


UNIT = Template("lower")


class _Table:
    """The keys of one gram, numbered from 1 by falling frequency. 0 stands for all others.

    It is a hash table with linear probing, in which all the queries take each probe together. That
    is several times faster than `np.searchsorted`. csrc/tagger/layers.h probes it in the same way.
    """

    def __init__(self, keys: Integers, counts: Integers) -> None:
        self.keys, self.counts = keys, counts
        self._bits = max(1, (8 * len(keys)).bit_length())
        self._key_of = np.append(-1, keys)
        self._slots = np.zeros(2**self._bits, np.int32)
        numbers, at = np.arange(1, len(keys) + 1), self._first_slot(keys)
        while len(numbers):
            free = self._slots[at] == 0
            self._slots[at[free]] = numbers[free]
            waiting = self._slots[at] != numbers
            numbers, at = numbers[waiting], (at[waiting] + 1) % len(self._slots)

    @classmethod
    def count(cls, keys: Integers) -> _Table:
        distinct, counts = np.unique(keys, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_FEATURES]
        return cls(distinct[commonest], counts[commonest])

    def hashed(self) -> tuple[int, NDArray[np.int32], Integers]:
        """The bits of a slot's index, each slot's number, and each number's key."""
        return self._bits, self._slots, self._key_of

    def find(self, keys: Integers) -> NDArray[np.int32]:
        at = self._first_slot(keys)
        found = self._slots.take(at)
        clashes = np.flatnonzero((found != 0) & (self._key_of.take(found) != keys))
        while len(clashes):
            at[clashes] = (at[clashes] + 1) % len(self._slots)
            found[clashes] = met = self._slots[at[clashes]]
            clashes = clashes[(met != 0) & (self._key_of[met] != keys[clashes])]
        return found

    def _first_slot(self, keys: Integers) -> Integers:
        mixed = keys.view(np.uint64) * _GOLDEN_RATIO
        return (mixed >> np.uint64(64 - self._bits)).view(np.int64)


class _Text:
    """Sentences end to end, with `margin` empty places around each, so that no window spans two."""

    def __init__(self, sentences: Sequence[Units], margin: int) -> None:
        distinct, self.which = _distinct(sentences)
        self.values = describe(distinct)
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        self.places = np.arange(len(self.which)) + margin * np.repeat(
            np.arange(1, len(sentences) + 1), lengths
        )
        self.size = len(self.which) + margin * (len(sentences) + 1)

    def spread(self, numbers: Integers, outside: int) -> Integers:
        """From a number for each distinct unit to one for each place."""
        spread = np.full(self.size, outside, np.int64)
        spread[self.places] = numbers[self.which]
        return spread

    def commonest(self, attribute: str) -> list[str]:
        counts: Counter[str] = Counter()
        for value, times in zip(self.values(attribute), np.bincount(self.which), strict=True):
            counts[value] += int(times)
        return [value for value, _ in counts.most_common(_MOST_VALUES - _FIRST_VALUE)]


class Features:
    """The features seen in a training text, and their look-up in any other."""

    def __init__(
        self,
        templates: Sequence[Template],
        values: Mapping[str, Sequence[str]],
        tables: Mapping[Template, _Table],
    ) -> None:
        self.templates = tuple(templates)
        self._grams = [template.gram for template in templates]
        self._values = {
            attribute: dict(zip(listed, count(_FIRST_VALUE)))
            for attribute, listed in values.items()
        }
        self._tables = dict(tables)

    @classmethod
    def collect(cls, templates: Sequence[Template], sentences: Sequence[Units]) -> Features:
        text = _Text(sentences, _margin(templates))
        attributes = dict.fromkeys(template.attribute for template in templates)
        features = cls(templates, {name: text.commonest(name) for name in attributes}, {})
        features._tables = {gram: _Table.count(keys) for gram, keys in features._keys(text).items()}
        return features

    def counts(self, template: Template) -> Integers:
        """How often the template's features 1, 2 and so on were seen; never rising."""
        return self._tables[template.gram].counts

    def rows(self, template: Template) -> int:
        """How many vectors a table has for the template, of which the first is for the unknown.

        A feature seen only once counts as unknown, unless it is the unit itself: that leaves out
        most of the rows, and with them most of the optimiser's work.
        """
        return 1 + int((self.counts(template) > (template != UNIT)).sum())

    def table(self, gram: Template) -> _Table:
        return self._tables[gram]

    @property
    def attributes(self) -> list[str]:
        return list(self._values)

    def values(self, attribute: str) -> list[str]:
        """Those that were seen, the commonest first."""
        return list(self._values[attribute])

    def numbers(self, values: Callable[[str], Sequence[str]]) -> dict[str, Integers]:
        """For each attribute, the numbers of the `values` that `describe` gives for some units."""
        return {
            attribute: np.fromiter(map(known.get, values(attribute), repeat(_UNSEEN)), np.int64)
            for attribute, known in self._values.items()
        }

    def extract(self, sentences: Sequence[Units]) -> NDArray[np.int32]:
        """(all the sentences' units, templates): each feature's number, 0 for one never seen."""
        text = _Text(sentences, _margin(self.templates))
        found = {gram: self._tables[gram].find(keys) for gram, keys in self._keys(text).items()}
        rows = np.empty((len(self.templates), len(text.places)), np.int32)
        for row, template, gram in zip(rows, self.templates, self._grams, strict=True):
            row[:] = found[gram].take(text.places + template.offsets[0])
        return np.ascontiguousarray(rows.T)

    def _keys(self, text: _Text) -> dict[Template, Integers]:
        """For each gram, one integer for what it sees from each place where it fits."""
        numbers = {name: text.spread(x, _OUTSIDE) for name, x in self.numbers(text.values).items()}
        keys = {}
        for gram in dict.fromkeys(self._grams):
            fits = text.size - gram.offsets[-1]
            key = np.zeros(fits, np.int64)
            for offset in gram.offsets:
                key = key * _MOST_VALUES + numbers[gram.attribute][offset : offset + fits]
            keys[gram] = key
        return keys

    def save(self, folder: Path) -> None:
        listed = {
            "templates": [str(template) for template in self.templates],
            "values": {attribute: list(known) for attribute, known in self._values.items()},
        }
        (folder / "features.json").write_text(json.dumps(listed), encoding="ascii")
        arrays = {
            f"{gram}/{part}": array
            for gram, table in self._tables.items()
            for part, array in (("keys", table.keys), ("counts", table.counts))
        }
        (folder / "features.safetensors").write_bytes(save(arrays))

    @classmethod
    def load(cls, folder: Path, *, with_rare: bool = True) -> Features:
        """Tagging is faster without the rare features, which have no vectors of their own."""
        listed = json.loads((folder / "features.json").read_text(encoding="utf-8"))
        templates = [Template.parse(text) for text in listed["templates"]]
        arrays = load_file(folder / "features.safetensors")
        tables = {}
        for gram in dict.fromkeys(template.gram for template in templates):
            keys, counts = arrays[f"{gram}/keys"], arrays[f"{gram}/counts"]
            kept = slice(None if with_rare or gram == UNIT else int((counts > 1).sum()))
            tables[gram] = _Table(keys[kept].astype(np.int64), counts[kept].copy())
        return cls(templates, listed["values"], tables)


def vector_rows(rows: Mapping[str, int], units: Iterable[str]) -> NDArray[np.int32]:
    """Each unit's row among pretrained vectors: its own, or else its lower case's, or else 0."""
    return np.fromiter((rows.get(unit) or rows.get(unit.lower(), 0) for unit in units), np.int32)


def by_sentence(rows: NDArray[np.int32], sentences: Sequence[Units]) -> list[NDArray[np.int32]]:
    """Cut the rows of all units into one view for each sentence."""
    ends = np.cumsum([0, *map(len, sentences)]).tolist()
    return [rows[start:stop] for start, stop in pairwise(ends)]


def _distinct(sentences: Sequence[Units]) -> tuple[Sequence[str], Integers]:
    """The distinct units, and for each unit of the sentences which of them it is."""
    strings = [sentence for sentence in sentences if isinstance(sentence, str)]
    if strings and len(strings) == len(sentences):  # characters need no Python object each
        points = np.frombuffer("".join(strings).encode("utf-32-le", "surrogatepass"), "<u4")
        present = np.unique(points)
        index = np.empty(points.max(initial=0) + 1, np.int64)
        index[present] = np.arange(len(present))
        return list(map(chr, present.tolist())), index.take(points)
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    which = np.fromiter(map(numbers.__getitem__, chain.from_iterable(sentences)), np.int64)
    return list(numbers), which


def _margin(templates: Sequence[Template]) -> int:
    return max(abs(offset) for template in templates for offset in template.offsets)
