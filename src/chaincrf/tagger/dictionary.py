"""A user's own words, which the segmenter must keep whole."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import NamedTuple

from chaincrf.corpus.notices import error_at, note, quote, quote_first
from chaincrf.errors import InputError
from chaincrf.tagger.units import fold
from chaincrf.text.sentences import LINE_BREAKS
from chaincrf.text.tokens import count_unspaced

DictionarySource = str | os.PathLike[str] | Iterable[str]

_LATIN_OR_DIGITS = re.compile("[A-Za-z]{2}|[0-9]{2}")
# jieba's tags are lower-case letters. HanLP also has such as nr1 and Ng.
_TAG = re.compile("[a-z]+[0-9]?|[A-Z]g")
# As a spreadsheet may write a frequency.
_NUMBER = re.compile(r"\d+(?:\.\d*)?(?:[eE][-+]?\d+)?")
_NO_WORD = re.compile(rf"\A\s|\s\Z|\A\Z|[\t{LINE_BREAKS}]")
_MOST_KEPT = 4


class Entry(NamedTuple):
    word: str
    frequency: float | None = None
    tag: str | None = None


class Dictionary:
    """Finds words from left to right, taking the longest at each place.

    `never` has the words of frequency 0, and `tags` each word's POS tag, if the model has that.
    """

    def __init__(self, entries: Iterable[Entry], known_tags: Collection[str] = ()) -> None:
        self._words: set[str] = set()
        self.never: set[str] = set()
        self.tags: dict[str, str] = {}
        for word, frequency, tag in entries:  # a later entry overrules an earlier one
            if not isinstance(word, str) or _NO_WORD.search(word):
                raise InputError(
                    f"The dictionary word {quote(word)} must be text with no white space at its "
                    "ends, and no tab or line break."
                )
            word = fold(word)
            (self.never if frequency == 0 else self._words).add(word)
            (self._words if frequency == 0 else self.never).discard(word)
            if tag in known_tags and frequency != 0:
                self.tags[word] = str(tag)
        lengths: dict[str, set[int]] = {}
        for word in self._words:
            lengths.setdefault(word[0], set()).add(len(word))
        self._lengths = {first: sorted(sizes, reverse=True) for first, sizes in lengths.items()}
        self._longest = max(map(len, self._words), default=0)

    def find(self, text: str, fits: Callable[[int, int], bool]) -> Iterator[tuple[int, int]]:
        """The spans of the words in folded text that `fits` accepts. They do not overlap."""
        free = 0
        for start, first in enumerate(text):
            if start < free or first not in self._lengths or _inside_run(text, start):
                continue
            for length in self._lengths[first]:
                stop = start + length
                is_word = stop <= len(text) and text[start:stop] in self._words
                if is_word and not _inside_run(text, stop) and fits(start, stop):
                    yield start, stop
                    free = stop
                    break

    def straddles(self, text: str, at: int) -> bool:
        """Whether a word holds both the character at this offset and the one before."""
        before = min(at, self._longest)
        near = fold(text[at - before : at + self._longest])
        return any(
            start + length > before and near[start : start + length] in self._words
            for start in range(before)
            for length in self._lengths.get(near[start], ())
            if start + length <= len(near)
        )


class Dictionaries:
    """The last few that one tagger compiled. Each serves until its file or collection changes."""

    def __init__(self, known_tags: Collection[str]) -> None:
        self._tags = frozenset(known_tags)
        self._kept: list[tuple[object, Dictionary]] = []

    def get(self, source: DictionarySource) -> Dictionary:
        state: object
        if isinstance(source, str | os.PathLike):
            status = os.stat(source)
            state = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, str(source)
            entries = _read(Path(source), self._tags)
        else:
            state = source if isinstance(source, list | tuple | set | frozenset) else list(source)
            entries = map(Entry, state)
        for known, dictionary in self._kept:
            if known is state or known == state:
                return dictionary
        dictionary = Dictionary(entries, self._tags)
        self._kept = [(copy(state), dictionary), *self._kept[: _MOST_KEPT - 1]]
        return dictionary


def _inside_run(text: str, at: int) -> bool:
    """Whether a cut here would split Latin letters or digits: `AI` is no word of `RAID`."""
    return at > 0 and _LATIN_OR_DIGITS.match(text, at - 1) is not None


def _read(path: Path, known_tags: Collection[str]) -> Iterator[Entry]:
    from chaincrf.corpus.text_files import stream_blocks

    with path.open("rb") as file:
        lines = [line.strip() for block in stream_blocks(file, str(path)) for line in block]
    if path.suffix.lower() == ".csv":  # as HanLP reads it
        entries = _parse_table(lines, str(path))
    else:
        entries = [_parse(line, known_tags) for line in lines if line]
    # A title or a row of column names has no frequency, in a file where every word has one.
    uncounted = [n for n, entry in enumerate(entries) if entry.frequency is None]
    if uncounted in ([0], [0, 1]) and len(entries) > 2 * len(uncounted):
        firsts = quote_first([entries[n].word for n in uncounted], 2)
        note(
            f"read as words, though only they have no frequency: {firsts}. Delete any heading",
            str(path),
        )
    if not entries:
        note("this dictionary has no words", str(path))
    # Such a line is more often two words, or a word and a tag that we do not know for one.
    if odd := [word for word, _, _ in entries if " " in word and count_unspaced(word)]:
        note(
            f"these are each read as one word that holds a space: {quote_first(odd, 3)}", str(path)
        )
    yield from entries


def _parse_table(lines: list[str], name: str) -> list[Entry]:
    import csv

    # In much of Europe a spreadsheet writes semicolons.
    delimiter = ";" if all(";" in line for line in lines if line) else ","
    rows = csv.reader((line + "\n" for line in lines), delimiter=delimiter)
    try:
        return [_entry(row[0], " ".join(row[1:]).split()) for row in rows if "".join(row).strip()]
    except csv.Error as error:
        raise error_at(name, rows.line_num, f"{error}. Check the quotation marks") from None


def _parse(line: str, known_tags: Collection[str]) -> Entry:
    """jieba has `word [frequency] [tag]`, and HanLP `word tag frequency [tag frequency ...]`."""
    if "\t" in line:
        word, _, rest = line.partition("\t")
        return _entry(word, rest.split())
    parts = line.split()
    count = _count_fields(parts, known_tags)
    return _entry(line.rsplit(None, count)[0], parts[len(parts) - count :])


def _entry(word: str, fields: list[str]) -> Entry:
    numbers = [float(field) for field in fields if _NUMBER.fullmatch(field)]
    tags = [field for field in fields if not _NUMBER.fullmatch(field)]
    commonest = numbers.index(max(numbers)) if len(numbers) == len(tags) > 1 else 0
    return Entry(word.strip(), max(numbers, default=None), tags[commonest] if tags else None)


def _count_fields(parts: list[str], known_tags: Collection[str]) -> int:
    """How many of a line's last parts are not the word's own."""

    def is_tag(part: str) -> bool:
        return part in known_tags or _TAG.fullmatch(part) is not None

    most, count = len(parts) - 1, 0
    while count + 2 <= most and parts[-count - 1].isdecimal() and is_tag(tag := parts[-count - 2]):
        if len(tag) > 3 and tag not in known_tags and parts[-count - 3].isascii():
            break  # as in `hong kong 10`
        count += 2
    if count or not most:
        return count
    if most >= 2 and parts[-2].isdecimal():
        # After a Chinese word and a number, capitals too are a tag; not so in `Windows 10 Pro`.
        is_plain = parts[-1].isascii() and parts[-1].isalpha() and not parts[-3].isascii()
        if is_plain or is_tag(parts[-1]):
            return 2
    return int(parts[-1].isdecimal() or is_tag(parts[-1]))
