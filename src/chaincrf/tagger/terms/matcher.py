"""Finds listed terms in text. Dictionaries, entity lists and lexicons all match through it."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain, count, repeat
from operator import itemgetter

import numpy as np

from chaincrf.tagger.text.numbering import Integers, KeyTable, distinct, lengths_of
from chaincrf.tagger.text.units import Units, fold
from chaincrf.text.tokens import tokenize

Match = tuple[int, int, int]
"""A term's start and stop in a sentence, and the term's number."""

_FEW_KEYS = 500  # For fewer, a binary search takes less time than the hash table's NumPy calls.
_LATIN_OR_DIGITS = re.compile("[A-Za-z]{2,}|[0-9]{2,}")


class Matcher:
    """A trie over units, as a sorted array with a key for each node but the root.

    A key is the number of the node's parent and that of its last unit. A library's automaton would
    not do: a model folder stores these arrays, and csrc/tagger/layers.h walks them too.
    """

    def __init__(self, units: Sequence[str], keys: Integers, terms: Integers) -> None:
        self.units = dict(zip(units, count(1)))
        self.keys, self._key_of = keys, np.append(-1, keys)
        self.terms = terms
        """For each node, the number of the term that ends there, or 0."""

    @classmethod
    def of(cls, terms: Mapping[Units, int]) -> Matcher:
        """Build the trie a level at a time. `terms` gives each spelling a number above 0."""
        (units, which), lengths = distinct(list(terms)), lengths_of(list(terms))
        starts, nodes = lengths.cumsum() - lengths, np.zeros(len(terms), np.int64)
        keys, longer = [np.zeros(0, np.int64)], np.arange(len(terms))
        for depth in range(lengths.max(initial=0)):
            longer = longer[lengths[longer] > depth]
            steps = nodes[longer] << 32 | which[starts[longer] + depth] + 1
            new, numbers = np.unique(steps, return_inverse=True)
            nodes[longer] = 1 + sum(map(len, keys)) + numbers
            keys.append(new)
        by_node = np.zeros(1 + sum(map(len, keys)), np.int64)
        by_node[nodes] = list(terms.values())
        return cls(units, np.concatenate(keys), by_node)

    @cached_property
    def table(self) -> KeyTable:
        return KeyTable(self.keys)

    def numbers(self, units: Iterable[str]) -> Integers:
        """Each unit's number in the trie, or 0 if no term has it."""
        return np.fromiter(map(self.units.get, units, repeat(0)), np.int64)

    def walk(self, numbers: Integers) -> Iterator[tuple[int, Integers, Integers]]:
        """For each length, yield it with the starts and nodes of the term prefixes in the text.

        `numbers` must have a 0 after each sentence. The walks from all units advance together.
        """
        starts = numbers.nonzero()[0]
        keys = numbers[starts]
        for length in count(1):
            if len(keys) > _FEW_KEYS:
                nodes = self.table.find(keys).astype(np.int64)
            else:
                nodes = self.keys.searchsorted(keys, "right")
            going = (self._key_of[nodes] == keys).nonzero()[0]
            if not len(going):
                return
            starts, nodes = starts[going], nodes[going]
            yield length, starts, nodes
            keys = nodes << 32 | numbers[length:][starts]

    def find(self, sentences: Sequence[Units]) -> dict[int, list[Match]]:
        """All matches, shortest first, by the index of their sentence."""
        firsts = list(accumulate([len(units) + 1 for units in sentences], initial=0))
        numbers = self.numbers(chain.from_iterable([(*units, "") for units in sentences]))
        found = defaultdict(list)
        for length, starts, nodes in self.walk(numbers):
            for start, term in zip(starts.tolist(), self.terms[nodes].tolist(), strict=True):
                if term:
                    row = bisect(firsts, start) - 1
                    found[row].append((start - firsts[row], start - firsts[row] + length, term))
        return found


def matcher_of(terms: Iterable[str], unit: str) -> Matcher:
    """A matcher for the terms' usual spellings. Terms count from 1, and a later one wins."""
    numbered = enumerate(map(fold, terms), 1)
    return Matcher.of({units: n for n, term in numbered for units in _spellings(term, unit)})


def leftmost_longest(
    units: Units, matches: Sequence[Match], fits: Callable[[int, int], bool]
) -> list[Match]:
    """Choose among what `find` gave: from left to right, the longest match that `fits` accepts.

    No match may split a run of Latin letters or of digits, so `AI` is not found in `RAID`.
    """
    runs = _LATIN_OR_DIGITS.finditer(units) if isinstance(units, str) else ()
    inside = {at for run in runs for at in range(run.start() + 1, run.end())}
    chosen, free = [], 0
    longest_first = reversed(matches)
    for start, stop, term in sorted(longest_first, key=itemgetter(0)):
        if start >= free and start not in inside and stop not in inside and fits(start, stop):
            chosen.append((start, stop, term))
            free = stop
    return chosen


def _spellings(term: str, unit: str) -> Sequence[Units]:
    """The term as given, and with plain spaces, composed accents and either apostrophe.

    For a word model, each of those is split both at its spaces and by the tokeniser.
    """
    plain = " ".join(unicodedata.normalize("NFC", term).split())
    forms = list(dict.fromkeys([term, plain.replace("’", "'"), plain.replace("'", "’")]))
    if unit == "char":
        return forms
    tokenized = [tuple(form[start:stop] for start, stop in tokenize(form)) for form in forms]
    return [tuple(form.split()) for form in forms] + tokenized
