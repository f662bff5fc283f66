"""Parses a file with a term on each line, and its type or frequency after it.

The separator is chosen once, from the whole file.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from chaincrf.corpus.notices import note, quote, quote_first
from chaincrf.corpus.readers import cells
from chaincrf.corpus.readers.columns import plain_name
from chaincrf.corpus.readers.json_values import looks_like_json, looks_like_strings
from chaincrf.corpus.readers.options import Options
from chaincrf.corpus.readers.source import Source
from chaincrf.corpus.readers.tags import is_known_pos
from chaincrf.corpus.text_files import load_list
from chaincrf.tagger.terms.entry import Entry
from chaincrf.text.tokens import count_unspaced

Rows = list[tuple[int, list[str]]]
"""Each row's line number and cells."""

# jieba's tags are lower-case letters. HanLP also has such as nr1 and Ng.
_TAG = re.compile("[a-z]+[0-9]?|[A-Z]g")
# A frequency, with any thousands separators or exponent that a spreadsheet gave it.
_NUMBER = re.compile(r"\d+(?:[.,' \xa0\u202f]\d{3})*(?:[.,]\d*)?(?:[eE][-+]?\d+)?")
_LAST_WORD = re.compile(r"(?:\s?[,，:：]\s*|\s+(?:[-=>–—]+\s+)?)([^\s,，:：]+)$")
_QUOTED = re.compile(r""""([^"]+)"|'([^']+)'|“([^”]+)”""")
_TERM_NAME = re.compile(
    "(entity|实体)?(term|word|name|text|pattern|phrase|mention|[词詞][语語条]?|名[称稱])s?|entity|实体"
)
_TYPE_NAME = re.compile(
    "(entity|ner|实体)?(type|label|tag|class|category|[类類][型别別]|标签)s?|pos|词性"
)
_FREQUENCY_NAME = re.compile("freq(uency)?|count|[词詞][频頻]")


def read_file(path: str, known: Collection[str], *, is_dictionary: bool) -> list[Entry]:
    """Read a list. `known` has the model's types. A dictionary is a table, or in jieba's format."""
    text, _, guess = load_list(path)
    if guess:
        note(f"{guess.rpartition(';')[0]}; if that is wrong, save the file as UTF-8", path)
    text = re.sub("(?m)^\u200b+|\u200b+$", "", text)  # Text from web pages has these.
    source = Source(path, text, Options())
    if looks_like_json(text) or looks_like_strings(text):
        raise source.error(None, "this is JSON. Write a term a line, then a tab and its type")
    rows, is_table = _rows(source, known, is_dictionary)
    if is_dictionary and not path.lower().endswith(".csv"):
        rows = [(n, row if row[1:] else _as_in_jieba(row[0], known)) for n, row in rows]
    elif not is_table and not is_dictionary:
        rows = _cut_at_spaces(rows, known, source)
    entries = [_entry(line, row, known, source) for line, row in _below_header(rows, source)]
    if not is_dictionary:
        entries = [_unquoted(entry, source) for entry in entries]
    _check(entries, known, source, is_dictionary)
    for notice in source.log.notices():
        note(notice, path)
    return entries


def _most(lines: Sequence[str], test: Callable[[str], object]) -> bool:
    """Whether at least half of a sample of the lines pass the test."""
    sample = lines[:: 1 + len(lines) // 1000]
    return 2 * sum(bool(test(line)) for line in sample) >= len(sample) > 0


def _rows(source: Source, known: Collection[str], is_dictionary: bool) -> tuple[Rows, bool]:
    """The rows, and whether the file is a table. If not, each row is one cell."""
    named = re.match(r'"?sep=([^"\w\s]|\t).*', source.text)
    lines = source.text[named.end() if named else 0 :].split("\n")
    for index, line in enumerate(lines):
        if line[:1] in '#"`' and re.match(r'"?#+ +[^\d\s]|```', line):
            source.log.add("comment", "comment lines, which were skipped", index + 1)
            lines[index] = ""
    source.text, lines = "\n".join(lines), [x.strip() for x in lines if x.strip()]
    is_csv = source.name.lower().endswith(".csv")

    def cuts(mark: str, line: str) -> bool:
        head, found, last = line.rpartition(mark)
        if is_csv or mark == "\t" or not found:
            return bool(found)
        if is_dictionary:  # a proverb has a comma too
            return not head.isdecimal() and _is_field(last.strip(), known)
        return mark != "," or last[:1] != " " or '",' in line  # unlike `Paris, Texas`

    mark = next((x for x in "\t;|,；，" if _most(lines, partial(cuts, x))), None)
    if named:
        mark = named[1]
    elif is_csv and not mark:
        mark = max(",;\t", key=source.text.count)
    elif not mark and any("\t" in line for line in lines):
        mark = "\t"
    quoted = mark not in ("\t", None) or (mark == "\t" and cells.is_quoted_tsv(source))
    cut = cells.cut_lines(source, mark or "\n", quoted)
    rows = [(number, [cell.strip() for cell in row]) for number, _, row in cut]
    if is_dictionary and not is_csv:
        rows = [(number, [*filter(None, row)]) for number, row in rows]
    return [(number, row) for number, row in rows if any(row)], mark is not None


def _cut_at_spaces(rows: Rows, known: Collection[str], source: Source) -> Rows:
    """Split lines such as `Bern LOC` or `Bern: LOC`, if most lines clearly end with a type."""

    def is_jiebas(line: str) -> bool:
        word, *fields = _as_in_jieba(line, ())
        is_plain = all(x.isdecimal() or (x.islower() and is_known_pos(x)) for x in fields)
        return is_plain and len(fields) > (not count_unspaced(word)) and word[-1] not in ",，:："

    def with_type(line: str) -> list[str] | None:
        if not (last := _LAST_WORD.search(line[-300:])):
            return None
        term, type_ = line[: -len(last[0])].strip(), last[1]
        is_type = type_ in known or re.fullmatch("O|[BI]-[A-Z]+", type_) or count_unspaced(term)
        return _as_in_jieba(line, known) if is_jiebas(line) else [term, type_] if is_type else None

    names = re.split(r"[\s,:：]+", rows[0][1][0]) if rows else []
    if names[1:] and _columns(names) == [*range(len(names))]:
        source.note_title(rows[0][0], " ".join(names))
        rows = rows[1:]
    lines = [line for _, (line,) in rows]
    if _most(lines, is_jiebas):
        return [(number, _as_in_jieba(line, known)) for number, (line,) in rows]
    if not _most(lines, with_type):
        return rows
    for number, (line,) in rows:
        if not with_type(line) and (last := _LAST_WORD.search(line[-300:])):
            raise source.error(
                number,
                f"other lines end with a type, but {quote(last[1])} is none of the model's. Put a "
                "tab before each type, and `# ` before a title",
            )
    return [(number, with_type(line) or [line]) for number, (line,) in rows]


def _columns(names: list[str], *, may_be_one: bool = False) -> list[int]:
    """If this row is a header, the columns of the term and then of its type and frequency."""
    plain = [*map(plain_name, names)]
    terms = [n for n, name in enumerate(plain) if _TERM_NAME.fullmatch(name)]
    types = [n for n, name in enumerate(plain) if _TYPE_NAME.fullmatch(name)]
    types += [n for n in terms[1:] if plain[n] == "entity"]
    fields = types[:1] + [n for n, name in enumerate(plain) if _FREQUENCY_NAME.fullmatch(name)]
    return [terms[0], *sorted(fields)] if terms and (fields or "id" in plain or may_be_one) else []


def _below_header(rows: Rows, source: Source) -> Iterator[tuple[int, list[str]]]:
    """The rows below a header, with only the columns that it names; or all rows, with no header."""
    for index, (_, names) in enumerate(rows[:5]):
        is_alone = not index and source.name.lower().endswith(".csv") and not any(names[1:])
        if used := _columns(names, may_be_one=is_alone):
            for number, row in rows[: index + 1]:
                source.note_title(number, " ".join(row).strip())
            if unused := [name for n, name in enumerate(names) if name and n not in used]:
                source.log.add("columns", f"columns that are not used: {quote_first(unused, 5)}")
            for number, row in rows[index + 1 :]:
                if any(row[len(names) :]):
                    raise source.error(number, "more cells than the header has. Quote the term")
                if row != names:
                    yield number, [row[n] for n in used if n < len(row)] or [""]
            return
    yield from rows


def _entry(line: int, row: list[str], known: Collection[str], source: Source) -> Entry:
    """Read jieba's `word [frequency] [tag]`, or HanLP's `word tag frequency [tag frequency]`."""
    numbers, tags = [], []
    for cell in filter(None, row[1:]):
        parts = [cell] if " " in cell and _NUMBER.fullmatch(cell) else cell.split()
        if parts[1:] and not (re.search(r"\b\d", cell) and all(_is_field(x, known) for x in parts)):
            parts = [" ".join(parts)]
        for part in parts:
            if part.isdecimal():
                numbers.append(float(part))
            elif _NUMBER.fullmatch(part):
                numbers.append(float(re.sub(r"[,' \xa0\u202f]|\.(?=.*\.)", "", part)))
            else:
                tags.append(part)
    if tags[1:] and len(tags) != len(numbers):
        raise source.error(
            line,
            f"{quote(row[0])} is followed by {quote_first(tags, 3)}, and a term has one type. Keep "
            "two columns, or name them term and type in a header",
        )
    tag = tags[numbers.index(max(numbers)) if tags[1:] else 0] if tags else None
    return Entry(row[0], max(numbers, default=None), tag, line)


def _unquoted(entry: Entry, source: Source) -> Entry:
    if not (word := _QUOTED.fullmatch(entry.word)):
        return entry
    source.log.add("quotes", "terms whose quotation marks were taken off", entry.line)
    tag = entry.tag and entry.tag.strip("\"'“”")
    return entry._replace(word=word[0][1:-1].strip(), tag=tag)


def _check(
    entries: list[Entry], known: Collection[str], source: Source, is_dictionary: bool
) -> None:
    """Refuse a list whose columns cannot be terms and types, and note lines that are doubtful."""
    words, bare = [x.word for x in entries], [x for x in entries if x[1:3] == (None, None)]
    new = {x for x in {entry.tag for entry in entries} if x and not is_known_pos(x)} - {*known}
    has_ids = len(new) > 1 and _most(words, str.isdecimal)
    if 2 * len(new) > len(entries) and (has_ids or (len(new) > 100 and not is_dictionary)):
        raise source.error(
            entries[0].line,
            "the second column seldom repeats, so it holds no types. Keep only the terms and "
            "their types, or name the columns term and type in a header",
        )
    if not is_dictionary and _most(words, lambda x: re.split(r"[\s,:：]", x)[0] in known):
        raise source.error(entries[0].line, "the types come first. Put each after its term")
    if 0 < 2 * len(bare) < len(entries) and bare == entries[:2][: len(bare)]:
        firsts = quote_first([entry.word for entry in bare], 2)
        source.log.add("title", f"only {firsts} has no type or frequency. Delete it if a title")
    unsure = r"[,;|:/，；：、]\s*\S+$|\s\d+$|[a-z]\s+[A-Z_]{2,}$"
    is_usual = _most(words, re.compile(unsure).search)
    for word, _, _, line in bare:
        last = re.search(r"\w\W+(\w+)\W?$", word[-99:])
        is_spaced = is_dictionary and " " in word and count_unspaced(word)
        if last and (is_spaced or last[1] in known or (is_usual and re.search(unsure, word))):
            message = "lines read as one term, though a type may end them; a tab would set it apart"
            source.log.add("whole", message, line)
    if not is_dictionary:
        for entry in entries:
            if entry.frequency:
                source.log.add("number", "numbers taken for frequencies, and not used", entry.line)


def _is_field(text: str, known: Collection[str]) -> bool:
    return bool(text in known or _TAG.fullmatch(text) or _NUMBER.fullmatch(text))


def _as_in_jieba(line: str, known_tags: Collection[str]) -> list[str]:
    count = _count_fields(line.split(), known_tags)
    return line.rsplit(None, count)


def _count_fields(parts: list[str], known_tags: Collection[str]) -> int:
    """How many of a line's last parts are tags and frequencies, and not part of the word."""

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
