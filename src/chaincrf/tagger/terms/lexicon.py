"""A list of terms, and the marks that its matches leave on a text for the model to weigh."""

from __future__ import annotations

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file, save

from chaincrf.tagger.terms.sources import WordList, read_terms
from chaincrf.tagger.text.numbering import Integers, KeyTable, distinct, lengths_of
from chaincrf.tagger.text.units import Units, fold
from chaincrf.text.tokens import tokenize

MARKS = ("term_start", "term_stop", "term_inside", "term_lengths")
"""The first three are the length and kind of the longest term that starts at a unit, stops at it,
or holds it. The last has a bit for each length and place. csrc/tagger/layers.h makes the same."""

UNTYPED = 1
"""A term's kind, if it has no type. Type n is the kind n + 2."""

_LONG = 4  # units, from which on all terms count as equally long
_KIND_BITS = 16


class Matches(NamedTuple):
    """All those of one length. They start at these units of the sentences laid end to end."""

    length: int
    starts: Integers
    nodes: Integers


class Lexicon:
    """A trie over units, in one hash table: a node's key is its parent's number and its last unit.

    Unlike an automaton from a library, it is stored as it is, and the native tagger can walk it.
    """

    def __init__(
        self, units: Sequence[str], types: Sequence[str], keys: Integers, kinds: Integers
    ) -> None:
        self._units, self.types = dict(zip(units, count(1))), list(types)
        self.trie = KeyTable(keys)
        self.kinds = kinds.astype(np.int32)
        """By node: 0 where no term ends."""
        self._terms = np.arange(len(kinds))
        """By node: which term it is. A term may have several spellings. This is not stored."""

    @classmethod
    def of(
        cls, terms: Iterable[tuple[str, str | None]], unit: str, types: Sequence[str]
    ) -> Lexicon:
        """A term whose type is not among `types` has none. A later term overrules an earlier."""
        kind_of: dict[str | None, int] = dict(zip(types, count(UNTYPED + 1)))
        spelt: dict[Units, tuple[int, int]] = {}
        for number, (term, type_) in enumerate(terms):
            for units in _spellings(fold(term), unit):
                spelt[units] = kind_of.get(type_, UNTYPED), number
        (units, which), lengths = distinct(list(spelt)), lengths_of(list(spelt))
        starts, nodes = lengths.cumsum() - lengths, np.zeros(len(spelt), np.int64)
        keys, going = [np.zeros(0, np.int64)], np.arange(len(spelt))
        for depth in range(lengths.max(initial=0)):
            going = going[lengths[going] > depth]
            steps = nodes[going] << 32 | which[starts[going] + depth] + 1
            new, numbers = np.unique(steps, return_inverse=True)
            nodes[going] = 1 + sum(map(len, keys)) + numbers
            keys.append(new)
        by_node = np.zeros((1 + sum(map(len, keys)), 2), np.int64)
        by_node[nodes] = np.reshape(list(spelt.values()), (-1, 2))
        lexicon = cls(units, types, np.concatenate(keys), by_node[:, 0])
        lexicon._terms = by_node[:, 1]
        return lexicon

    @classmethod
    def as_evidence(
        cls, source: WordList, unit: str, labels: Sequence[str], earlier: Lexicon | None = None
    ) -> Lexicon:
        """In lower case. A term of several types has them all as one, such as LOC+PER.

        A model knows a type by its number, so that of an `earlier` lexicon's types stays.
        """
        types = earlier.types if earlier else []
        terms: dict[str, str | None] = {}
        for word, _, tag, _ in read_terms(source, [*labels, *types]):
            if (other := terms.get(term := word.lower())) and tag:
                tag = "+".join(sorted({*other.split("+"), tag}))
            terms[term] = tag or other
        new = sorted({*filter(None, terms.values())}.difference(types))
        return cls.of(terms.items(), unit, [*types, *new][: 2**_KIND_BITS - 2])

    @property
    def has_untyped(self) -> bool:
        return bool((self.kinds == UNTYPED).any())

    def count_terms(self, sentences: Sequence[Units]) -> tuple[int, int]:
        """How many terms there are, and how many of them occur in these sentences."""
        units, which = distinct(sentences)
        matches = self.matches(self.numbers(map(str.lower, units))[which], lengths_of(sentences))
        met = self._terms[_nodes_of(matches)]
        return len(np.unique(self._terms[self.kinds > 0])), len(np.unique(met))

    def numbers(self, units: Iterable[str]) -> Integers:
        """0 for a unit that is in no term."""
        return np.fromiter(map(self._units.get, units, repeat(0)), np.int64)

    def matches(self, numbers: Integers, lengths: Integers) -> Iterator[Matches]:
        """In sentences of these lengths, whose units have these numbers. The shortest first."""
        ends, starts = np.repeat(lengths.cumsum(), lengths), np.flatnonzero(numbers)
        nodes = np.zeros(len(starts), np.int64)
        for length in count(1):
            if not len(starts):
                return
            nodes = self.trie.find(nodes << 32 | numbers[starts + length - 1]).astype(np.int64)
            if (is_term := self.kinds[nodes] > 0).any():
                yield Matches(length, starts[is_term], nodes[is_term])
            going = (nodes > 0) & (starts + length < ends[starts])
            starts, nodes = starts[going], nodes[going]

    def marks(self, numbers: Integers, lengths: Integers, *, to_train: bool) -> Integers:
        """(4, units), as `MARKS` names them."""
        matches = list(self.matches(numbers, lengths))
        kinds = self._with_some_hidden(matches) if to_train else self.kinds
        start, stop, inside, bits = marks = np.zeros((len(MARKS), len(numbers)), np.int64)
        for length, starts, nodes in matches:
            starts, size = starts[kinds[nodes] > 0], min(length, _LONG)
            mark, last = size << _KIND_BITS | kinds[nodes][kinds[nodes] > 0], starts + length - 1
            start[starts] = np.maximum(start[starts], mark)
            stop[last] = np.maximum(stop[last], mark)
            bits[starts] |= 1 << size - 1
            bits[last] |= 16 << size - 1
            for step in range(1, length - 1):
                inside[starts + step] = np.maximum(inside[starts + step], mark)
                bits[starts + step] |= 256
        return marks

    def _with_some_hidden(self, matches: Sequence[Matches]) -> Integers:
        """A list that was drawn from the training text has all of its names, and few of another
        text's. So that the model learns to do without, a term that it meets once is hidden, with
        a probability that is the share of the list that it meets at all."""
        times = np.bincount(_nodes_of(matches), minlength=len(self.kinds))
        share = np.count_nonzero(times) / np.count_nonzero(self.kinds)
        draws = np.random.default_rng(0).random(len(times))
        return np.where((times == 1) & (draws < share), 0, self.kinds)

    def fingerprint(self) -> str:
        parts = ascii((self._units, self.types)).encode(), self.trie.keys, self.kinds
        return hashlib.sha256(b"".join(map(bytes, parts))).hexdigest()[:12]

    def save(self, folder: Path) -> None:
        listed = {"units": list(self._units), "types": self.types}
        (folder / "lexicon.json").write_text(json.dumps(listed), encoding="ascii")
        arrays: dict[str, Any] = {"keys": self.trie.keys, "kinds": self.kinds.astype(np.uint16)}
        (folder / "lexicon.safetensors").write_bytes(save(arrays))

    @classmethod
    def load(cls, folder: Path) -> Lexicon:
        listed = json.loads((folder / "lexicon.json").read_bytes())
        arrays = load_file(folder / "lexicon.safetensors")
        keys, kinds = arrays["keys"].astype(np.int64), arrays["kinds"].astype(np.uint16)
        if keys.ndim != 1 or kinds.shape != (len(keys) + 1,):  # the native tagger trusts it
            raise ValueError("the lexicon's keys and kinds do not match")
        return cls(listed["units"], listed["types"], keys, kinds.astype(np.int64))


def _nodes_of(matches: Iterable[Matches]) -> Integers:
    return np.concatenate([np.zeros(0, np.int64), *(found.nodes for found in matches)])


def _spellings(term: str, unit: str) -> set[Units]:
    """As given, and with plain spaces, composed accents and either apostrophe. Words are as the
    tokeniser cuts them, and as a corpus may have them."""
    plain = " ".join(unicodedata.normalize("NFC", term).split())
    forms = {term, plain.replace("’", "'"), plain.replace("'", "’")}
    if unit == "char":
        return {*forms}
    return {tuple(x.split()) for x in forms} | {
        tuple(x[start:stop] for start, stop in tokenize(x)) for x in forms
    }
