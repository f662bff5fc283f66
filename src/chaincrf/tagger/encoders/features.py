"""Window features: from sentences to a row of feature numbers for each unit.

Python touches each distinct unit once. All that is done for each position is NumPy.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from chaincrf.tagger.encoders.attributes import ATTRIBUTES, describe
from chaincrf.tagger.encoders.base import Units

Integers = NDArray[np.int64]

_UNSEEN, _OUTSIDE, _FIRST_VALUE = range(3)
_MOST_VALUES = 2**20
"""Of one attribute, so that three of them make a 64-bit key."""
_MOST_FEATURES = 200_000
"""Of one template. The rarest are left out: a step's cost grows with the tables."""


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
        if attribute not in ATTRIBUTES or not 1 <= len(offsets) <= 3:
            raise ValueError(f"{text!r} is no feature template")
        return cls(attribute, tuple(map(int, offsets)))


@dataclass(frozen=True)
class _Table:
    """The values of one gram, numbered from 1 by falling frequency. 0 stands for all others."""

    keys: Integers
    """Sorted."""
    numbers: Integers
    """Of each key."""
    counts: Integers
    """In the training text, of numbers 1, 2 and so on."""

    @classmethod
    def count(cls, keys: Integers) -> _Table:
        distinct, counts = np.unique(keys, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_FEATURES]
        by_key = np.argsort(commonest)
        return cls(distinct[commonest[by_key]], by_key + 1, counts[commonest])

    def find(self, keys: Integers) -> Integers:
        # A binary search is several times faster when its queries come in order.
        order = np.argsort(keys)
        ordered = keys[order]
        at = np.minimum(np.searchsorted(self.keys, ordered), len(self.keys) - 1)
        found = np.empty_like(keys)
        found[order] = self.numbers[at] * (self.keys[at] == ordered)
        return found


class _Text:
    """Sentences end to end, with `margin` empty places around each, so that no window spans two."""

    def __init__(self, sentences: Sequence[Units], margin: int) -> None:
        units = list(chain.from_iterable(sentences))
        self.distinct = list(dict.fromkeys(units))
        self.values = describe(self.distinct)
        index = dict(zip(self.distinct, range(len(self.distinct)), strict=True))
        self.which = np.fromiter(map(index.__getitem__, units), np.int64, len(units))
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        self.places = np.arange(len(units)) + margin * np.repeat(
            np.arange(1, len(sentences) + 1), lengths
        )
        self.size = len(units) + margin * (len(sentences) + 1)

    def spread(self, numbers: Integers, outside: int) -> Integers:
        """From a number for each distinct unit to one for each place."""
        spread = np.full(self.size, outside, np.int64)
        spread[self.places] = numbers[self.which]
        return spread

    def commonest(self, attribute: str) -> list[str]:
        counts: Counter[str] = Counter()
        for value, count in zip(self.values(attribute), np.bincount(self.which), strict=True):
            counts[value] += int(count)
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
        self._values = {
            attribute: {value: number for number, value in enumerate(listed, _FIRST_VALUE)}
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

    def extract(self, sentences: Sequence[Units]) -> NDArray[np.int32]:
        """(all the sentences' units, templates): each feature's number, 0 for one never seen."""
        text = _Text(sentences, _margin(self.templates))
        found = {gram: self._tables[gram].find(keys) for gram, keys in self._keys(text).items()}
        rows = np.empty((len(self.templates), len(text.places)), np.int32)
        for row, template in zip(rows, self.templates, strict=True):
            row[:] = found[template.gram][text.places + template.offsets[0]]
        return np.ascontiguousarray(rows.T)

    def _keys(self, text: _Text) -> dict[Template, Integers]:
        """For each gram, one integer for what it sees from each place where it fits."""
        numbers = {}
        for attribute, known in self._values.items():
            distinct = np.fromiter(
                map(known.get, text.values(attribute), repeat(_UNSEEN)), np.int64
            )
            numbers[attribute] = text.spread(distinct, _OUTSIDE)
        keys = {}
        for gram in dict.fromkeys(template.gram for template in self.templates):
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
            for part, array in vars(table).items()
        }
        (folder / "features.safetensors").write_bytes(save(arrays))

    @classmethod
    def load(cls, folder: Path) -> Features:
        listed = json.loads((folder / "features.json").read_text(encoding="utf-8"))
        templates = [Template.parse(text) for text in listed["templates"]]
        arrays = load_file(folder / "features.safetensors")
        tables = {
            gram: _Table(*(arrays[f"{gram}/{part}"] for part in ("keys", "numbers", "counts")))
            for gram in (template.gram for template in templates)
        }
        return cls(templates, listed["values"], tables)


def by_sentence(rows: NDArray[np.int32], sentences: Sequence[Units]) -> list[NDArray[np.int32]]:
    """Cut the rows of all units into one view for each sentence."""
    ends = np.cumsum([0, *map(len, sentences)]).tolist()
    return [rows[start:stop] for start, stop in pairwise(ends)]


def _margin(templates: Sequence[Template]) -> int:
    return max(abs(offset) for template in templates for offset in template.offsets)
