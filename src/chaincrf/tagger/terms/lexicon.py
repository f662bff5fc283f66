"""A lexicon: a list of terms whose matches are features, which the model learns to weigh."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from chaincrf.tagger.arrays import narrowest, read_arrays
from chaincrf.tagger.terms.matcher import Matcher, matcher_of
from chaincrf.tagger.terms.sources import WordList, read_terms
from chaincrf.tagger.text.numbering import Integers, distinct, lengths_of
from chaincrf.tagger.text.rules import TextRules
from chaincrf.tagger.text.units import Units

TERM_ATTRIBUTES = ("term_start", "term_stop", "term_inside", "term_lengths")
"""The attributes that a lexicon gives each unit. csrc/tagger/layers.h computes the same.

The first three are the length and kind of the longest term that starts at the unit, stops at it,
or holds it. The last has a bit for each length of term that starts there, for each that stops
there, and for lying inside any.
"""

UNTYPED = 1
"""The kind of a term that has no type. Type n is the kind n + 2."""

_LONG = 4  # Terms of this many units or more all count as equally long.
_KIND_BITS = 16


class Lexicon:
    def __init__(self, matcher: Matcher, types: Sequence[str], kinds: NDArray[Any]) -> None:
        self.matcher, self.types = matcher, list(types)
        self.kinds = kinds.astype(np.int32, copy=False)
        """For each of the matcher's nodes, the kind of the term that ends there, or 0."""

    @classmethod
    def read(
        cls,
        source: WordList,
        unit: str,
        rules: TextRules,
        labels: Sequence[str],
        earlier: Lexicon | None = None,
    ) -> Lexicon:
        """Read a lexicon, in lower case. A term of several types gets a joint one, as in LOC+PER.

        The types of an `earlier` lexicon keep their numbers, by which a model knows them.
        """
        types = earlier.types if earlier else []
        terms = read_terms(source, [*labels, *types])
        matcher, winners = matcher_of(terms.text.lower(), unit, rules)
        tags, tag_of = list(terms.tags), terms.tag_of.copy()
        joint: dict[int, set[str | None]] = {}
        for index in (tag_of != tag_of[winners]).nonzero()[0].tolist():
            winner = int(winners[index])
            joint.setdefault(winner, {tags[tag_of[winner]]}).add(tags[tag_of[index]])
        for winner, names in joint.items():
            tag_of[winner] = len(tags)
            tags.append("+".join(sorted(filter(None, names))))
        used = (tags[index] for index in np.unique(tag_of[winners]).tolist())
        types = [*types, *sorted({*filter(None, used)}.difference(types))][: 2**_KIND_BITS - 2]
        kind_of: dict[str | None, int] = dict(zip(types, count(UNTYPED + 1)))
        kinds = np.array([kind_of.get(tag, UNTYPED) for tag in tags], np.int32)
        return cls(matcher, types, np.insert(kinds[tag_of[winners]], 0, 0)[matcher.terms])

    @property
    def has_untyped(self) -> bool:
        return bool((self.kinds == UNTYPED).any())

    def numbers(self, units: Iterable[str]) -> Integers:
        return self.matcher.numbers(map(str.lower, units))

    def count_terms(self, sentences: Sequence[Units]) -> tuple[int, int]:
        """How many terms there are, and how many of them occur in these sentences."""
        (units, which), terms = distinct(sentences), self.matcher.terms
        times = self._times_met(
            np.insert(self.numbers(units)[which], lengths_of(sentences).cumsum(), 0)
        )
        return len(np.unique(terms[terms > 0])), len(np.unique(terms[times > 0]))

    def attributes(self, numbers: Integers, *, to_train: bool) -> Integers:
        """The values (4, units) of `TERM_ATTRIBUTES`. `numbers` has a 0 after each sentence."""
        kinds = self._with_some_hidden(self._times_met(numbers)) if to_train else self.kinds
        values = np.zeros((len(TERM_ATTRIBUTES), len(numbers)), np.int64)
        start, stop, inside, bits = values
        for length, starts, nodes in self.matcher.walk(numbers):
            found, size = kinds[nodes], min(length, _LONG)
            whole = found.nonzero()[0]
            first, value = starts[whole], size << _KIND_BITS | found[whole]
            last = first + length - 1
            start[first] = np.maximum(start[first], value)
            stop[last] = np.maximum(stop[last], value)
            bits[first] |= 1 << size - 1
            bits[last] |= 16 << size - 1
            for step in range(1, length - 1):
                inside[first + step] = np.maximum(inside[first + step], value)
                bits[first + step] |= 256
        return values

    def _times_met(self, numbers: Integers) -> Integers:
        """For each node, how often the term that ends there occurs."""
        times = np.zeros(len(self.kinds), np.int64)
        for _, _, nodes in self.matcher.walk(numbers):
            np.add.at(times, nodes, 1)
        return times * (self.kinds > 0)

    def _with_some_hidden(self, times: Integers) -> Integers:
        """The kinds, without some of the terms that the training text has only once.

        A list that was drawn from the training text has all of its names, and few of another
        text's, so the model must learn to do without. The more of the list the text holds, the
        more is hidden.
        """
        share = np.count_nonzero(times) / np.count_nonzero(self.kinds)
        draws = np.random.default_rng(0).random(len(times))
        return np.where((times == 1) & (draws < share), 0, self.kinds)

    def fingerprint(self) -> str:
        parts = (
            ascii((self.matcher.units, self.types)).encode(),
            self.matcher.table.keys,
            self.kinds,
        )
        return hashlib.sha256(b"".join(map(bytes, parts))).hexdigest()[:12]

    def save(self, folder: Path) -> None:
        listed = {"units": list(self.matcher.units), "types": self.types}
        (folder / "lexicon.json").write_text(json.dumps(listed), encoding="ascii")
        keys = self.matcher.table.keys
        # The keys are sorted, so each node's count of children says which are its own.
        parts = {"children": np.bincount(keys >> 32), "units": keys % 2**32, "kinds": self.kinds}
        arrays = {name: narrowest(part) for name, part in parts.items()}
        (folder / "lexicon.safetensors").write_bytes(save(arrays))

    @classmethod
    def load(cls, folder: Path) -> Lexicon:
        listed = json.loads((folder / "lexicon.json").read_bytes())
        arrays = read_arrays(folder / "lexicon.safetensors")
        kinds = arrays["kinds"].astype(np.uint16)
        if "keys" in arrays:  # version 2
            keys = arrays["keys"].astype(np.int64)
        else:
            children = arrays["children"]
            keys = (np.arange(len(children), dtype=np.int64) << 32).repeat(children)
            keys |= arrays["units"]
        if keys.ndim != 1 or kinds.shape != (len(keys) + 1,):  # The native tagger trusts them.
            raise ValueError("the lexicon's keys and kinds do not match")
        terms = np.arange(len(kinds), dtype=np.int32) * (kinds > 0)
        return cls(Matcher(listed["units"], keys, terms), listed["types"], kinds)
