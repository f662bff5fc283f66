"""Finds listed terms in text. Dictionaries, entity lists and lexicons all match through it."""

from __future__ import annotations

import re
from array import array
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, count, repeat
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chaincrf.engine import structs
from chaincrf.tagger.text.numbering import Integers, KeyTable, code_points, pack_gram
from chaincrf.tagger.text.rules import TextRules
from chaincrf.tagger.text.units import Units

Match = tuple[int, int, int]
"""A term's start and stop in a sentence, and its value in `Matcher.terms`."""
Numbers = NDArray[np.int32]

_LATIN_OR_DIGITS = re.compile("[A-Za-z]{2}|[0-9]{2}")
_ODD_SPACE = re.compile(r"[^\S \n]|  ")
_CHARACTERS_AT_ONCE = 2**16


class Matcher:
    """A trie over units, as a sorted array with a key for each node but the root.

    A key is the number of the node's parent and that of its last unit. A library's automaton would
    not do: a model folder stores these arrays, and csrc/tagger/layers.h walks them too.
    """

    def __init__(self, units: Iterable[str], keys: Integers, terms: NDArray[Any]) -> None:
        self.units = dict(zip(units, count(1)))
        self.table = KeyTable(keys)
        self.terms: Numbers = terms.astype(np.int32, copy=False)
        """For each node, the value of the term that ends there, or 0."""

    @cached_property
    def trie(self) -> bytes:
        """The struct `Trie`, which points into this object."""
        return self.pack(self.terms)

    def pack(self, kinds: Numbers, column: int = 0) -> bytes:
        edges = structs.flat(pack_gram(column, self.table))
        return structs.Trie.pack(edges=edges, kinds=kinds.ctypes.data)

    def numbers(self, units: Iterable[str]) -> Integers:
        """Each unit's number in the trie, or 0 if no term has it."""
        return np.fromiter(map(self.units.get, units, repeat(0)), np.int64)

    @cached_property
    def number_of_point(self) -> Numbers:
        """For a trie over characters, each code point's number."""
        numbers = np.zeros(0x110000, np.int32)  # Only the pages that are written take memory.
        numbers[[*map(ord, self.units)]] = [*self.units.values()]
        return numbers

    def packed_numbers(self, units: Units) -> bytes:
        """The `numbers` of one sentence, as the native library takes them."""
        if isinstance(units, str):
            return self.number_of_point.take(code_points(units)).tobytes()
        return array("i", [*map(self.units.get, units, repeat(0))]).tobytes()

    def walk(self, numbers: Integers) -> Iterator[tuple[int, Integers, Integers]]:
        """For each length, yield it with the starts and nodes of the term prefixes in the text.

        `numbers` must have a 0 after each sentence. The walks from all units advance together.
        """
        starts = numbers.nonzero()[0]
        keys = numbers[starts]
        for length in count(1):
            nodes = self.table.find(keys).astype(np.int64)
            going = nodes.nonzero()[0]
            if not len(going):
                return
            starts, nodes = starts[going], nodes[going]
            yield length, starts, nodes
            keys = nodes << 32 | numbers[length:][starts]

    def nodes_in(self, other: Matcher) -> Integers:
        """For each node, the other trie's node for the same units, or 0."""
        parents, units = np.divmod(self.table.keys, 1 << 32)
        numbers = np.append(0, other.numbers(self.units))
        nodes, level = np.zeros(len(self.terms), np.int64), (parents == 0).nonzero()[0]
        while len(level):
            nodes[level + 1] = other.table.find(nodes[parents[level]] << 32 | numbers[units[level]])
            level = ((parents > level[0]) & (parents <= level[-1] + 1)).nonzero()[0]
            level = level[nodes[parents[level]] > 0]
        return nodes

    def find(self, sentences: Sequence[Units]) -> list[list[Match]]:
        """Each sentence's matches, shortest first."""
        firsts = list(accumulate([len(units) + 1 for units in sentences], initial=0))
        numbers = self.numbers(chain.from_iterable([(*units, "") for units in sentences]))
        found: list[list[Match]] = [[] for _ in sentences]
        for length, starts, nodes in self.walk(numbers):
            for start, term in zip(starts.tolist(), self.terms[nodes].tolist(), strict=True):
                if term:
                    row = bisect(firsts, start) - 1
                    found[row].append((start - firsts[row], start - firsts[row] + length, term))
        return found


def matcher_of(
    text: str, unit: str, rules: TextRules, values: Numbers | None = None
) -> tuple[Matcher, Numbers]:
    """A matcher for the usual spellings of some terms, each of which ends with a line feed.

    The terms' `values` count from 1 by default. Of terms with one spelling the last wins, and for
    each term the winner's index is returned too.
    """
    size, text = text.count("\n"), rules.normal(text)
    units, numbers, owners = _characters(text, size) if unit == "char" else _words(text, rules)
    del text  # Each `del` lowers the peak memory of a large list.
    keys, nodes = _trie(numbers)
    del numbers
    by_node = np.zeros(len(keys) + 1, np.int32)
    np.maximum.at(by_node, nodes, owners + 1)
    winners = np.zeros(size, np.int32)
    np.maximum.at(winners, owners, by_node[nodes] - 1)
    del nodes, owners
    if values is not None:
        by_node = np.insert(values, 0, 0)[by_node]
    return Matcher(units, keys, by_node), winners


def splits_run(units: Units, start: int, stop: int) -> bool:
    """Whether a span ends inside a run of Latin letters or of digits, as `AI` does in `RAID`."""
    if not isinstance(units, str):
        return False
    at_start = start and _LATIN_OR_DIGITS.match(units, start - 1)
    return bool(at_start or _LATIN_OR_DIGITS.match(units, stop - 1))


def leftmost_longest(
    units: Units, matches: Sequence[Match], fits: Callable[[int, int], bool]
) -> list[Match]:
    """Choose among what `find` gave: from left to right, the longest match that `fits` accepts."""
    chosen, free = [], 0
    longest_first = reversed(matches)
    for start, stop, term in sorted(longest_first, key=itemgetter(0)):
        if start >= free and fits(start, stop) and not splits_run(units, start, stop):
            chosen.append((start, stop, term))
            free = stop
    return chosen


def _trie(numbers: Numbers) -> tuple[Integers, Numbers]:
    """The keys of a trie, and each spelling's node. `numbers` has a 0 after each spelling."""
    at = np.flatnonzero(np.roll(numbers == 0, 1)).astype(np.int32)
    nodes, going = np.zeros(len(at), np.int32), np.arange(len(at), dtype=np.int32)
    # Only the pages that are written take memory.
    keys, steps, size = np.empty(len(numbers), np.int64), np.empty(len(at), np.int64), 0
    while len(going):
        steps = np.left_shift(nodes[going], 32, out=steps[: len(going)], dtype=np.int64)
        steps |= numbers[at]
        order = steps.argsort()
        going, at = going[order], at[order] + 1
        del order
        steps.sort()
        is_new = np.append(True, steps[1:] != steps[:-1])
        nodes[going] = size + is_new.cumsum(dtype=np.int32)
        keys[size : (size := size + int(np.count_nonzero(is_new)))] = steps[is_new]
        is_longer = numbers[at] != 0
        going, at = going[is_longer], at[is_longer]
    return keys[:size], nodes


# These two give the distinct units; the units' numbers, with a 0 after each spelling; and for each
# spelling, the index of its term.


def _characters(text: str, size: int) -> tuple[Iterable[str], Numbers, Numbers]:
    others: dict[str, int] = {}
    if _ODD_SPACE.search(text):
        for index, found in enumerate(re.finditer(".+", text)):
            if (plain := " ".join(found[0].split())) != found[0]:
                others[f"{plain}\n"] = index
    text = "".join([text, *others])

    def pieces() -> Iterator[NDArray[np.uint32]]:
        for at in range(0, len(text), _CHARACTERS_AT_ONCE):
            yield code_points(text[at : at + _CHARACTERS_AT_ONCE])

    is_used = np.zeros(0x110000, bool)
    for points in pieces():
        is_used[points] = points != ord("\n")
    (used,) = is_used.nonzero()
    table = np.zeros(len(is_used), np.min_scalar_type(len(used)))
    table[used] = np.arange(1, len(used) + 1)
    numbers = np.concatenate([table[:0], *map(table.take, pieces())])
    owners = np.append(np.arange(size, dtype=np.int32), np.array([*others.values()], np.int32))
    return map(chr, used.tolist()), numbers, owners


def _words(text: str, rules: TextRules) -> tuple[Iterable[str], Numbers, Numbers]:
    """Each term is split both at its spaces and by the tokeniser."""
    number_of: defaultdict[str, int] = defaultdict(count(1).__next__)
    numbers, owners = array("i"), array("i")
    for index, found in enumerate(re.finditer(".+", text)):
        spellings = [found[0].split()]
        if rules.cutter.joins or not (found[0].isascii() and "".join(spellings[0]).isalpha()):
            spellings.append([found[0][start:stop] for start, stop in rules.tokenize(found[0])])
        for spelling in spellings:
            numbers.extend(map(number_of.__getitem__, spelling))
            numbers.append(0)
            owners.append(index)
    return number_of, np.asarray(numbers), np.asarray(owners)
