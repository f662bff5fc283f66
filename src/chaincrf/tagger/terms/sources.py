"""Gets the entries of a user's list from a file or a collection, checks them, and caches lists."""

from __future__ import annotations

import os
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from copy import copy, deepcopy
from itertools import count, islice
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from chaincrf.corpus.notices import Notice, error_at, note, quote
from chaincrf.corpus.sentence import Entry
from chaincrf.errors import InputError
from chaincrf.tagger.text.passages import BREAK
from chaincrf.tagger.text.rules import PLAIN

WordList = (
    str | os.PathLike[str] | Iterable[str | tuple[str, str | None]] | Mapping[str, str | None]
)
"""A file, a collection of words, or words with their tags, as pairs or a dict."""

LONGEST_TERM = 200
_MOST_KEPT, _FEW_TYPES, _MOST_TYPES = 4, 100, 1000
_ENTRIES_AT_ONCE = 512

T = TypeVar("T")


class Terms(NamedTuple):
    """A list's entries. A million of them as objects would take ten times the memory."""

    text: str
    """The terms, each followed by a line feed."""
    tags: list[str | None]
    """The distinct tags."""
    tag_of: NDArray[np.int32]
    """For each term, its index in `tags`, or -1 if its frequency is 0."""
    lines: NDArray[np.int32]
    name: str

    def words(self) -> Iterator[str]:
        return (found[0] for found in re.finditer(".+", self.text))

    def error(self, index: int, fault: str) -> InputError:
        """An error at the term of this index, which `fault` follows."""
        word = next(islice(self.words(), index, None))
        return error_at(self.name, int(self.lines[index]), f"{quote(word)} {fault}")


class Compiled(Generic[T]):
    """A cache of the last few compiled lists. A list is compiled again when its source changes.

    So a collection that can change is compared with a copy on each call.
    """

    def __init__(self, build: Callable[[WordList], T]) -> None:
        self._build = build
        self._kept: list[tuple[object, T]] = []

    def get(self, source: WordList | None) -> T | None:
        if source is None:
            return None
        for known, compiled in self._kept:
            if known is source:  # Only an immutable source is kept without a copy.
                return compiled
        state: Collection[Any]
        if isinstance(source, str | os.PathLike):
            status = os.stat(source)
            state = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, str(source)
        elif isinstance(source, list | tuple | set | frozenset | dict):
            state = source
        else:
            state = source = dict(source) if isinstance(source, Mapping) else list(source)
        for known, compiled in self._kept:
            if type(known) is type(state) and known == state:
                return compiled
        compiled = self._build(source)
        holds_lists = any(issubclass(kind, list) for kind in set(map(type, state)))
        kept = deepcopy(state) if holds_lists else copy(state)
        self._kept = [(kept, compiled), *self._kept[: _MOST_KEPT - 1]]
        return compiled


def read_dictionary(source: WordList, known_tags: Collection[str]) -> Terms:
    words = source.keys() if isinstance(source, Mapping) else source
    terms = _read(words, known_tags, is_dictionary=True)
    if not terms.text and isinstance(source, str | os.PathLike):
        note("this dictionary has no words", terms.name)
    return terms


def read_terms(source: WordList, known_types: Collection[str]) -> Terms:
    """Read terms and their optional types. A known type may be in any letter case and width."""
    known = {name.casefold(): name for name in known_types} | {x: x for x in known_types}
    terms = _read(source, known, is_dictionary=False)
    if not terms.text:
        raise error_at(terms.name, None, "it has no terms. Give a term on each line")
    new, size = {*filter(None, terms.tags)} - known.keys(), len(terms.lines)
    first = list(islice(terms.words(), _MOST_TYPES))
    is_reversed = new and 2 * sum(word in known for word in first) > len(first)
    if is_reversed or len(new) > min(_MOST_TYPES, max(_FEW_TYPES, size // 2)):
        fault = f"its second column holds no types, but {len(new):,} values like {quote(min(new))}"
        raise error_at(terms.name, None, f"{fault}. Name the columns term and type in a header")
    types = [x and (known.get(x) or known.get(PLAIN.fold(x).casefold(), x)) for x in terms.tags]
    for index, tag in enumerate(x or "" for x in terms.tags):
        is_tag = re.fullmatch("[O?]|[BI][-_].+", tag) or (tag[1:2] == "-" and tag[2:] in known)
        if is_tag and types[index] not in known:
            line = int(terms.lines[terms.tag_of == index][0])
            fault = f"{quote(tag)} is a token's tag, not a type"
            raise error_at(terms.name, line, f"{fault}. List whole terms, with types like LOC")
    return terms._replace(tags=types)


def name_of(source: WordList) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the list"


def _read(source: WordList, known: Collection[str], *, is_dictionary: bool) -> Terms:
    name = name_of(source)
    if isinstance(source, str | os.PathLike):
        from chaincrf.corpus.terms import read_term_file  # The readers are slow to import.

        entries = read_term_file(name, known, is_dictionary=is_dictionary)
    else:
        items: Iterable[Any] = source.items() if isinstance(source, Mapping) else source
        entries = map(_entry, items)
    if not is_dictionary:
        entries = _without_zeros(entries, name)
    numbers: defaultdict[str | None, int] = defaultdict(count().__next__)
    texts, tag_of, line_of = [], array("i"), array("i")
    while some := list(islice(entries, _ENTRIES_AT_ONCE)):
        words, frequencies, tags, lines = zip(*some, strict=True)
        if _fault(words, tags):
            word, _, tag, line = next(x for x in some if _fault((x[0],), (x[2],)))
            kind = "dictionary word" if is_dictionary else "term"
            raise error_at(name, line, f"the {kind} {quote(word)} {_fault((word,), (tag,))}")
        texts.append("\n".join(words) + "\n")
        indices = [*map(numbers.__getitem__, tags)]
        if 0.0 in frequencies:
            indices = [-1 if x == 0 else n for n, x in zip(indices, frequencies, strict=True)]
        tag_of.fromlist(indices)
        line_of.fromlist([*lines])
    tag_names = [tag or None for tag in numbers]
    return Terms("".join(texts), tag_names, np.asarray(tag_of), np.asarray(line_of), name)


def _entry(item: Any) -> Entry:
    is_pair = isinstance(item, (tuple, list)) and len(item) == 2
    return (item[0], None, item[1], 0) if is_pair else (item, None, None, 0)


def _without_zeros(entries: Iterator[Entry], name: str) -> Iterator[Entry]:
    """As in a dictionary, the frequency 0 says that an entry is no word."""
    lines = []
    for entry in entries:
        if entry[1] == 0:
            lines.append(entry[3])
        else:
            yield entry
    if lines:
        note(Notice("zero", "terms of frequency 0, left out", len(lines), tuple(lines[:5])), name)


def _fault(words: tuple[Any, ...], tags: tuple[Any, ...]) -> str | None:
    """What is wrong with any of these words or tags."""
    try:
        are_words = all(words) and tuple(map(str.strip, words)) == words
    except TypeError:
        are_words = False
    if not are_words or BREAK.search("".join(words)):
        return "must be text with no white space at its ends, and no tab or line break"
    if max(map(len, words)) > LONGEST_TERM:
        return f"has over {LONGEST_TERM} characters. Put each term on a line of its own"
    if not all(issubclass(kind, str | None) for kind in set(map(type, tags))):
        return f"takes one name as its tag, not {quote(tags[0])}"
    return None
