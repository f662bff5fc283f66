"""Feature templates, and the tables that give each unit a feature number for each template.

Python code runs once for each distinct unit. The work for each position is done in NumPy.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, reduce
from itertools import chain, count, pairwise, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from chaincrf.tagger.arrays import narrowest, read_arrays
from chaincrf.tagger.features.attributes import ATTRIBUTES, describe
from chaincrf.tagger.features.recipe import MOST_FEATURES
from chaincrf.tagger.terms.lexicon import TERM_ATTRIBUTES, Lexicon
from chaincrf.tagger.text.numbering import Integers, KeyTable, distinct, lengths_of
from chaincrf.tagger.text.rarity import (
    LEAST_SENTENCES,
    common_keys,
    is_long_number,
    sentence_numbers,
)
from chaincrf.tagger.text.units import Columns, Units

_UNSEEN, _OUTSIDE, _FIRST_VALUE = range(3)
_MOST_VALUES = 2**20
"""The most values of one attribute. Three of them must fit in a 64-bit key."""
_MOST_REACH = 64
_COLUMN = re.compile("feature[1-9][0-9]*")


class Template(NamedTuple):
    """An attribute of the units at these offsets: ("lower", (-1, 0)) is the left bigram."""

    attribute: str
    offsets: tuple[int, ...] = (0,)

    @property
    def gram(self) -> Template:
        """The template shifted to start at 0. Templates with the same gram share one table."""
        return Template(self.attribute, tuple(at - self.offsets[0] for at in self.offsets))

    def __str__(self) -> str:
        return " ".join([self.attribute, *map(str, self.offsets)])

    @classmethod
    def parse(cls, text: str) -> Template:
        """Read a template that is written like "lower -1 0"."""
        attribute, *offsets = text.split()
        distances = tuple(map(int, offsets))
        is_rising = list(distances) == sorted({at for at in distances if abs(at) <= _MOST_REACH})
        is_known = attribute in (*ATTRIBUTES, *TERM_ATTRIBUTES) or _COLUMN.fullmatch(attribute)
        if not is_known or not 1 <= len(offsets) <= 3 or not is_rising:
            raise ValueError(f"{text!r} is no feature template")
        return cls(attribute, distances)


UNIT = Template("lower")


class _Table(KeyTable):
    """The keys of one gram's features, the commonest first, and how many sentences held each."""

    def __init__(self, keys: Integers, counts: Integers) -> None:
        super().__init__(keys)
        self.counts = counts

    @classmethod
    def commonest(cls, keys: Integers, counts: Integers, most: int) -> _Table:
        """Add up the counts of equal keys, and keep the `most` commonest."""
        different, which = np.unique(keys, return_inverse=True)
        counts = np.bincount(which, counts).astype(np.int64)
        order = np.argsort(-counts, kind="stable")[:most]
        return cls(different[order], counts[order])


class _Text:
    """Sentences end to end, with `margin` empty places around each, so that no window spans two."""

    def __init__(self, sentences: Sequence[Units], columns: Columns, margin: int) -> None:
        self.units, self.which = distinct(sentences)
        self.margin = margin
        self._spelling, self._columns = describe(self.units), by_column(columns)
        self.places = np.arange(len(self.which)) + margin * np.repeat(
            np.arange(1, len(sentences) + 1), lengths_of(sentences)
        )
        self.size = len(self.which) + margin * (len(sentences) + 1)

    def read(self, attribute: str) -> tuple[Sequence[str], Integers]:
        """A list of the attribute's values, and each unit's index into it."""
        if attribute in self._columns:
            return distinct([self._columns[attribute]])
        return self._spelling(attribute), self.which

    def spread(self, numbers: Integers, outside: int = _OUTSIDE) -> Integers:
        """Put each unit's number at its place, and `outside` in the margins."""
        spread = np.full(self.size, outside, np.int64)
        spread[self.places] = numbers
        return spread

    def common_values(self, attribute: str, numbers: Integers, most: int) -> list[str]:
        """The `most` commonest values that are not rare, given each unit's `sentence_numbers`."""
        values, which = self.read(attribute)
        different, index = distinct([tuple(values)])
        table = _Table.commonest(*common_keys(index[which], numbers), most)
        return [different[key] for key in table.keys]


class Features:
    """The features that are not rare in a training text, and their look-up in any other."""

    def __init__(
        self,
        templates: Sequence[Template],
        values: Mapping[str, Sequence[str]],
        tables: Mapping[Template, _Table],
        lexicon: Lexicon | None,
    ) -> None:
        self.templates = tuple(templates)
        self._grams = [template.gram for template in templates]
        self._values = {
            attribute: dict(zip(listed, count(_FIRST_VALUE)))
            for attribute, listed in values.items()
        }
        self.tables, self.lexicon = dict(tables), lexicon

    @classmethod
    def collect(
        cls,
        templates: Sequence[Template],
        sentences: Sequence[Units],
        columns: Columns = None,
        lexicon: Lexicon | None = None,
        *,
        most: int = MOST_FEATURES,
        earlier: Features | None = None,
    ) -> Features:
        """The `most` commonest features of each gram, with those of `earlier`. None is rare."""
        text = _Text(sentences, columns, _margin(templates))
        numbers, lengths = sentence_numbers(sentences), lengths_of(sentences)
        # Earlier releases kept rare features.
        earlier = earlier and earlier.pruned(LEAST_SENTENCES)
        known = earlier._values if earlier else {}
        values = {}
        for name in dict.fromkeys(
            x.attribute for x in templates if x.attribute not in TERM_ATTRIBUTES
        ):
            own = text.common_values(name, numbers.repeat(lengths), most)
            # The earlier values keep their numbers, which the earlier keys are made of.
            listed = dict.fromkeys([*known.get(name, ()), *own])
            values[name] = list(listed)[: _MOST_VALUES - _FIRST_VALUE]
        features = cls(templates, values, {}, lexicon)
        # A gram that starts in a margin reaches into the sentence after it.
        by_place = np.append(numbers.repeat(lengths + text.margin), [0] * text.margin)
        for gram, found in features._keys(text, to_train=True).items():
            keys, counts = common_keys(found, by_place[: len(found)].astype(np.int64))
            is_known = (_unpack(keys, gram) != _UNSEEN).all(1)
            keys, counts, room = keys[is_known], counts[is_known], most
            if earlier and (old := earlier.tables.get(gram)):
                keys, counts = np.append(keys, old.keys), np.append(counts, old.counts)
                room = max(most, len(old.keys))
            features.tables[gram] = _Table.commonest(keys, counts, room)
        return features.pruned(LEAST_SENTENCES)

    def pruned(self, least: int) -> Features:
        """Without the features whose count is below `least`, long numbers, and unused values.

        The values are sorted, so that no order shows which of them stood together in the text.
        """
        kept = {gram: table.counts >= least for gram, table in self.tables.items()}
        used: dict[str, set[int]] = {attribute: set() for attribute in self._values}
        for gram, table in self.tables.items():
            if known := self._values.get(gram.attribute):
                numbers = _unpack(table.keys, gram)
                banned = [n for value, n in known.items() if is_long_number(value)]
                kept[gram] &= ~np.isin(numbers, banned).any(1)
                used[gram.attribute].update(numbers[kept[gram]].ravel().tolist())
        values = {
            attribute: sorted(value for value, n in known.items() if n in used[attribute])
            for attribute, known in self._values.items()
        }
        features = Features(self.templates, values, {}, self.lexicon)
        for gram, table in self.tables.items():
            keys, counts = features._keys_from(self, gram)[kept[gram]], table.counts[kept[gram]]
            features.tables[gram] = _Table.commonest(keys, counts, len(keys))
        return features

    def _keys_from(self, other: Features, gram: Template) -> Integers:
        """The keys of the other's table, remade of our numbers for their values."""
        keys, name = other.tables[gram].keys, gram.attribute
        if name in TERM_ATTRIBUTES:
            return keys
        ours = np.append([_UNSEEN, _OUTSIDE], self.numbers(name, other._values[name]))
        return _pack(ours[_unpack(keys, gram)].T)

    def with_lexicon(self, lexicon: Lexicon) -> Features:
        other = copy(self)
        other.lexicon = lexicon
        return other

    @cached_property
    def column_count(self) -> int:
        return sum(attribute not in ATTRIBUTES for attribute in self._values)

    def counts(self, template: Template) -> Integers:
        """How many sentences held each of the template's features, the commonest first."""
        return self.tables[template.gram].counts

    def listed(self, gram: Template) -> list[tuple[list[str], int]]:
        """Each feature's values, with "" for a place outside the sentence, and its count."""
        table, values = self.tables[gram], [""] * _FIRST_VALUE + self.values(gram.attribute)
        features = ([values[n] for n in numbers] for numbers in _unpack(table.keys, gram).tolist())
        return list(zip(features, table.counts.tolist(), strict=True))

    def rows(self, template: Template) -> int:
        """The number of the template's embeddings. The first is for unknown features.

        Versions 1 and 2 kept features that were seen once, with a row only for the unit itself.
        """
        return 1 + int((self.counts(template) > (template != UNIT)).sum())

    @property
    def attributes(self) -> list[str]:
        return list(self._values)

    def values(self, attribute: str) -> list[str]:
        """The attribute's values, in the order of their numbers."""
        return list(self._values[attribute])

    def numbers(self, attribute: str, values: Iterable[str]) -> Integers:
        return np.fromiter(map(self._values[attribute].get, values, repeat(_UNSEEN)), np.int64)

    def earlier_rows(self, template: Template, earlier: Features) -> NDArray[np.int32]:
        """For each of a template's rows, the same feature's row among the earlier ones, or 0."""
        found = earlier.tables[template.gram].find(earlier._keys_from(self, template.gram))
        return np.append(0, found * (found < earlier.rows(template)))

    def extract(
        self, sentences: Sequence[Units], columns: Columns = None, *, to_train: bool = False
    ) -> NDArray[np.int32]:
        """The feature numbers (units of all sentences, templates). An unseen feature is 0."""
        text = _Text(sentences, columns, _margin(self.templates))
        keys = self._keys(text, to_train=to_train)
        found = {gram: self.tables[gram].find(keys[gram]) for gram in keys}
        rows = np.empty((len(self.templates), len(text.places)), np.int32)
        for row, template, gram in zip(rows, self.templates, self._grams, strict=True):
            row[:] = found[gram].take(text.places + template.offsets[0])
        return np.ascontiguousarray(rows.T)

    def _keys(self, text: _Text, *, to_train: bool) -> dict[Template, Integers]:
        """Each gram's key at each place. A key packs the numbers of the gram's values."""
        numbers = {}
        for attribute in self._values:
            values, which = text.read(attribute)
            numbers[attribute] = text.spread(self.numbers(attribute, values)[which])
        if self.lexicon is not None:
            units = text.spread(self.lexicon.numbers(text.units)[text.which], outside=0)
            terms = self.lexicon.attributes(units, to_train=to_train) + _FIRST_VALUE
            terms[:, np.delete(np.arange(text.size), text.places)] = _OUTSIDE
            numbers |= zip(TERM_ATTRIBUTES, terms, strict=True)
        keys = {}
        for gram in dict.fromkeys(self._grams):
            fits = text.size - gram.offsets[-1]
            keys[gram] = _pack([numbers[gram.attribute][at : at + fits] for at in gram.offsets])
        return keys

    def save(self, folder: Path) -> None:
        listed = {
            "templates": [str(template) for template in self.templates],
            "values": {attribute: list(known) for attribute, known in self._values.items()},
        }
        (folder / "features.json").write_text(json.dumps(listed), encoding="ascii")
        arrays = {}
        for gram, table in self.tables.items():
            arrays[f"{gram}/keys"] = narrowest(_unpack(table.keys, gram))
            arrays[f"{gram}/counts"] = narrowest(table.counts)
        (folder / "features.safetensors").write_bytes(save(arrays))
        if self.lexicon is not None:
            self.lexicon.save(folder)

    @classmethod
    def load(cls, folder: Path) -> Features:
        listed = json.loads((folder / "features.json").read_text(encoding="utf-8"))
        templates = [Template.parse(text) for text in listed["templates"]]
        arrays = read_arrays(folder / "features.safetensors")
        tables = {}
        for gram in dict.fromkeys(template.gram for template in templates):
            keys, counts = arrays[f"{gram}/keys"], arrays[f"{gram}/counts"]
            if keys.ndim > 1:
                keys = _pack(keys.astype(np.int64).T)
            elif gram != UNIT:  # Versions 1 and 2 packed the keys. Version 1 stored unused ones.
                keys, counts = keys[counts > 1], counts[counts > 1]
            tables[gram] = _Table(keys.astype(np.int64), counts.astype(np.int64))
        has_lexicon = any(template.attribute in TERM_ATTRIBUTES for template in templates)
        return cls(
            templates, listed["values"], tables, Lexicon.load(folder) if has_lexicon else None
        )


def by_column(columns: Columns) -> dict[str, Sequence[str]]:
    """Each column's attribute, and its values for all the sentences' units."""
    values = zip(*chain.from_iterable(columns or ()), strict=True)
    return {f"feature{number}": column for number, column in enumerate(values, 1)}


def by_sentence(rows: NDArray[np.int32], sentences: Sequence[Units]) -> list[NDArray[np.int32]]:
    """Cut the rows of all units into one view for each sentence."""
    ends = np.cumsum([0, *map(len, sentences)]).tolist()
    return [rows[start:stop] for start, stop in pairwise(ends)]


def _pack(numbers: Iterable[Integers]) -> Integers:
    """The keys of a gram's features, from the numbers of their first values, second, and so on."""
    return reduce(lambda keys, more: keys * _MOST_VALUES + more, numbers)


def _unpack(keys: Integers, gram: Template) -> Integers:
    """The numbers (keys, offsets) of the values that make up the keys."""
    return keys[:, None] // _MOST_VALUES ** np.arange(len(gram.offsets))[::-1] % _MOST_VALUES


def _margin(templates: Sequence[Template]) -> int:
    """How far the templates reach. A lexicon also needs a place between sentences."""
    reach = max(abs(offset) for template in templates for offset in template.offsets)
    return max(reach, 1) if any(x.attribute in TERM_ATTRIBUTES for x in templates) else reach
