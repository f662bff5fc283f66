"""Reading a user's lists: a segmenter's dictionary, a lexicon, and terms that are entities."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from chaincrf.corpus.notices import error_at, note, quote, quote_first
from chaincrf.errors import InputError
from chaincrf.text.sentences import LINE_BREAKS
from chaincrf.text.tokens import count_unspaced

WordList = str | os.PathLike[str] | Iterable[str] | Mapping[str, str | None]
"""A file, a collection of words, or words with their tags."""

# jieba's tags are lower-case letters. HanLP also has such as nr1 and Ng.
_TAG = re.compile("[a-z]+[0-9]?|[A-Z]g")
# As a spreadsheet may write a frequency.
_NUMBER = re.compile(r"\d+(?:\.\d*)?(?:[eE][-+]?\d+)?")
_NO_WORD = re.compile(rf"\A\s|\s\Z|\A\Z|[\t{LINE_BREAKS}]")
_HEADING = re.compile(
    r"(terms?|words?|names?|entity|text|词语?|名称|实体) "
    r"(types?|labels?|tags?|category|类[型别]|标签)",
    re.IGNORECASE,
)
_MOST_KEPT, _LONGEST_TERM, _MOST_TYPES = 4, 200, 1000

T = TypeVar("T")


class Entry(NamedTuple):
    word: str
    frequency: float | None = None
    tag: str | None = None


class Compiled(Generic[T]):
    """The last few lists that one tagger compiled. Each serves until its source changes."""

    def __init__(self, build: Callable[[WordList], T]) -> None:
        self._build = build
        self._kept: list[tuple[object, T]] = []

    def get(self, source: WordList) -> T:
        state: object
        if isinstance(source, str | os.PathLike):
            status = os.stat(source)
            state = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, str(source)
        else:
            state = source = source if isinstance(source, Collection) else list(source)
            if not isinstance(source, list | tuple | set | frozenset | dict):
                state = source = dict(source) if isinstance(source, Mapping) else list(source)
        for known, compiled in self._kept:
            if known is state or known == state:
                return compiled
        compiled = self._build(source)
        self._kept = [(copy(state), compiled), *self._kept[: _MOST_KEPT - 1]]
        return compiled


def read_dictionary(source: WordList, known_tags: Collection[str]) -> list[Entry]:
    if not isinstance(source, str | os.PathLike):
        return _checked([*map(Entry, source)], "dictionary word")
    path, lines = Path(source), _lines(Path(source))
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
    return _checked(entries, "dictionary word")


def read_terms(source: WordList, known_types: Collection[str]) -> list[Entry]:
    """A term a line, with or without a type. A known type may be in any letter case."""
    known = {name.casefold(): name for name in known_types} | {x: x for x in known_types}
    if isinstance(source, str | os.PathLike):
        entries = _terms_in(Path(source), known)
    else:
        types = source if isinstance(source, Mapping) else {}
        entries = [Entry(term, None, types[term] if types else None) for term in source]
    terms = [
        Entry(word, None, tag and (known.get(tag) or known.get(tag.casefold(), tag)))
        for word, frequency, tag in _checked(entries, "term")
        if frequency != 0  # as in a dictionary, that says it is no word
    ]
    if not terms:
        raise InputError(f"{name_of(source)} has no terms.")
    if len(longest := max((entry.word for entry in terms), key=len)) > _LONGEST_TERM:
        raise InputError(
            f"{name_of(source)}: {quote(longest)} has over {_LONGEST_TERM} characters. "
            "Put each term on a line of its own."
        )
    if (count := len({entry.tag for entry in terms} - {None})) > _MOST_TYPES:
        raise InputError(
            f"{name_of(source)} has {count:,} different types, and the most is {_MOST_TYPES}. "
            "Keep only the column of terms, or follow it with a column of types."
        )
    return terms


def name_of(source: WordList) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "The list"


def _terms_in(path: Path, known: Mapping[str, str]) -> list[Entry]:
    from chaincrf.corpus.readers.json_values import looks_like_json

    lines = _lines(path)
    filled = [line for line in lines if line]
    if looks_like_json("\n".join(filled[:100])):
        raise error_at(
            str(path), None, "this is JSON. Write a term a line, then a tab and its type"
        )

    def most(test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(line)) for line in filled[:1000]) > len(filled[:1000])

    def is_type(field: str) -> bool:
        return field.casefold() in known or (field.isupper() and len(field) > 1)

    if path.suffix.lower() == ".csv" or most(lambda x: "\t" not in x and re.search("[,;]\\S", x)):
        entries = _parse_table(lines, str(path))
    else:
        # In spaced text, the last word of `new york` or `Apollo 11` belongs to the term, unless
        # most lines end with a type or a frequency.
        typed = most(lambda line: any(map(is_type, line.split()[1:][-1:])))
        counted = most(lambda line: any(map(str.isdecimal, line.split()[1:][-2:])))
        entries = []
        for line in filled:
            first, *rest = line.split()
            if "\t" in line or not rest:
                entries.append(_parse(line, ()))
            elif typed or (rest[-1].isupper() and rest[-1] in known):
                has_count = len(rest) > 1 and rest[-2].isdecimal() and count_unspaced(first)
                entries.append(_parse(line, rest[-1:]) if has_count else _last_is_type(line))
            elif count_unspaced(first):
                entries.append(_parse(line, () if rest[-1].isdecimal() else rest[-1:]))
            else:
                entries.append(_parse(line, known) if counted else Entry(line))
    if entries and _HEADING.fullmatch(" ".join(filter(None, entries[0][::2]))):
        del entries[0]
    if most(lambda line: re.split("[\t ,;]", line)[0].casefold() in known):
        raise error_at(str(path), None, "the types come first. Put each after its term")
    return entries


def _last_is_type(line: str) -> Entry:
    term, type_ = line.rsplit(None, 1)
    return Entry(term, None, type_)


def _checked(entries: list[Entry], kind: str) -> list[Entry]:
    for word, _, tag in entries:
        if not isinstance(word, str) or _NO_WORD.search(word):
            raise InputError(
                f"The {kind} {quote(word)} must be text with no white space at its ends, and no "
                "tab or line break."
            )
        if not isinstance(tag, str | None):
            raise InputError(
                f"The {kind} {quote(word)} takes one name as its tag, not {quote(tag)}."
            )
    return entries


def _lines(path: Path) -> list[str]:
    from chaincrf.corpus.text_files import stream_blocks

    with path.open("rb") as file:
        return [line.strip() for block in stream_blocks(file, str(path)) for line in block]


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
