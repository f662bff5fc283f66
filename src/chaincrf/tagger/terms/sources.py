"""Gets the entries of a user's list from a file or a collection, checks them, and caches lists."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import deepcopy
from typing import Any, Generic, TypeVar

from chaincrf.corpus.notices import Notice, error_at, note, quote
from chaincrf.corpus.sentence import Entry
from chaincrf.tagger.text.units import fold
from chaincrf.text.sentences import LINE_BREAKS

WordList = (
    str | os.PathLike[str] | Iterable[str | tuple[str, str | None]] | Mapping[str, str | None]
)
"""A file, a collection of words, or words with their tags, as pairs or a dict."""

_NO_WORD = re.compile(rf"\A\s|\s\Z|\A\Z|[\t{LINE_BREAKS}]")
_MOST_KEPT, _LONGEST_TERM, _FEW_TYPES, _MOST_TYPES = 4, 200, 100, 1000

T = TypeVar("T")


class Compiled(Generic[T]):
    """A cache of the last few compiled lists. A list is compiled again when its source changes."""

    def __init__(self, build: Callable[[WordList], T]) -> None:
        self._build = build
        self._kept: list[tuple[object, T]] = []

    def get(self, source: WordList) -> T:
        state: object
        if isinstance(source, str | os.PathLike):
            status = os.stat(source)
            state = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, str(source)
        elif isinstance(source, list | tuple | set | frozenset | dict):
            state = source
        else:
            state = source = dict(source) if isinstance(source, Mapping) else list(source)
        for known, compiled in self._kept:
            if known is state or known == state:
                return compiled
        compiled = self._build(source)
        self._kept = [(deepcopy(state), compiled), *self._kept[: _MOST_KEPT - 1]]
        return compiled


def read_dictionary(source: WordList, known_tags: Collection[str]) -> list[Entry]:
    words = list(source) if isinstance(source, Mapping) else source
    entries = _entries(words, known_tags, is_dictionary=True)
    if not entries and isinstance(source, str | os.PathLike):
        note("this dictionary has no words", name_of(source))
    return entries


def read_terms(source: WordList, known_types: Collection[str]) -> list[Entry]:
    """Read terms and their optional types. A known type may be in any letter case and width."""
    known = {name.casefold(): name for name in known_types} | {x: x for x in known_types}
    name, entries = name_of(source), _entries(source, known, is_dictionary=False)
    # As in a dictionary, the frequency 0 says that it is no word.
    if lines := tuple(x.line for x in entries if x.frequency == 0):
        note(Notice("zero", "terms of frequency 0, left out", len(lines), lines[:5]), name)
    if not (terms := [entry for entry in entries if entry.frequency != 0]):
        raise error_at(name, None, "it has no terms. Give a term on each line")
    if len((longest := max(terms, key=lambda entry: len(entry.word))).word) > _LONGEST_TERM:
        fault = f"{quote(longest.word)} has over {_LONGEST_TERM} characters"
        raise error_at(name, longest.line, f"{fault}. Put each term on a line of its own")
    lines_of = {entry.tag: entry.line for entry in reversed(terms) if entry.tag}
    new = lines_of.keys() - known.keys()
    is_reversed = new and 2 * sum(entry.word in known for entry in terms) > len(terms)
    if is_reversed or len(new) > min(_MOST_TYPES, max(_FEW_TYPES, len(terms) // 2)):
        fault = f"its second column holds no types, but {len(new):,} values like {quote(min(new))}"
        raise error_at(name, None, f"{fault}. Name the columns term and type in a header")
    types: dict[str | None, str] = {
        x: known.get(x) or known.get(fold(x).casefold(), x) for x in lines_of
    }
    for tag in sorted(lines_of, key=lines_of.__getitem__):
        is_tag = re.fullmatch("[O?]|[BI][-_].+", tag) or (tag[1:2] == "-" and tag[2:] in known)
        if is_tag and types[tag] not in known:
            fault = f"{quote(tag)} is a token's tag, not a type"
            raise error_at(name, lines_of[tag], f"{fault}. List whole terms, with types like LOC")
    return [Entry(word, None, types.get(tag), line) for word, _, tag, line in terms]


def name_of(source: WordList) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the list"


def _entries(source: WordList, known: Collection[str], *, is_dictionary: bool) -> list[Entry]:
    if isinstance(source, str | os.PathLike):
        from chaincrf.corpus.terms import read_term_file  # The readers are slow to import.

        entries = read_term_file(os.fspath(source), known, is_dictionary=is_dictionary)
    else:
        items: Iterable[Any] = source.items() if isinstance(source, Mapping) else source
        pairs = (x if isinstance(x, tuple | list) and len(x) == 2 else (x, None) for x in items)
        entries = [Entry(word, None, tag) for word, tag in pairs]
    kind = "dictionary word" if is_dictionary else "term"
    for word, _, tag, line in entries:
        if not isinstance(word, str) or _NO_WORD.search(word):
            fault = "must be text with no white space at its ends, and no tab or line break"
        elif not isinstance(tag, str | None):
            fault = f"takes one name as its tag, not {quote(tag)}"
        else:
            continue
        raise error_at(name_of(source), line, f"the {kind} {quote(word)} {fault}")
    return entries
