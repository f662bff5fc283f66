"""Reading a list of terms: a term on each line, then any type and frequency."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, takewhile

from chaincrf.corpus.containers import cells
from chaincrf.corpus.containers.records import keyed_rows
from chaincrf.corpus.containers.source import Source, open_source
from chaincrf.corpus.formats.words import is_phrase
from chaincrf.corpus.guess.delimiters import is_quoted_tsv
from chaincrf.corpus.guess.sample import first_lines, later_lines
from chaincrf.corpus.notices import note, quote, quote_first
from chaincrf.corpus.sentence import Entry
from chaincrf.text.tokens import count_unspaced

Rows = Iterator[tuple[int, list[str]]]  # each row's line and cells
Split = Callable[[str], list[str]]

# A frequency, with any thousands separators or exponent that a spreadsheet gave it.
_NUMBER = re.compile(r"\d+(?:[,' \xa0\u202f]\d{3})*(?:\.\d*)?(?:[eE][-+]?\d+)?")
_LAST_WORD = re.compile(r"(.+?)(?:\s*[,;|:，；：]\s*|\s+(?:-\s+)?)([^\s,;|:，；：]+)")
_HANLP = re.compile(r"\S+(?:\s+[^\s\d]\S*\s+\d+)+")
_JIEBA = re.compile(r"(.+?)(?:\s+(\d+))?(?:\s+([^\s\d]\S*))?")
_HEADER = [
    re.compile(names, re.IGNORECASE)
    for names in (
        "(entity.?|实体)?(term|word|name|text|pattern|phrase|[词詞][语語条]?|名[称稱])s?|entity|实体",
        "(entity.?|ner.?|实体)?(type|label|tag|class|category|[类類][型别別]|标签)s?|pos|词性",
        "freq(uency)?|count|[词詞][频頻]",
    )
]
# Comments, Excel's line that names the delimiter, and the invisible spaces of web pages.
_SKIPPED = re.compile(r'^"?#+ +[^\d\s].*|^```.*|\A"?sep=.*|^\u200b+|\u200b+$', re.MULTILINE)
_SKIPPED_MARKS = ("# ", "```", "sep=", "\u200b")
_NAMES_A_LIST = re.compile(
    r"\b(list|dictionary|lexicon|glossary|terms|words)\b|[词詞][典表库庫]|名[单單]|列表",
    re.IGNORECASE,
)
_MOST_TITLES, _SAMPLE_SIZE, _MOST_CACHED = 4, 1000, 2**14
_LONGEST_SPLIT = 1000  # The patterns take quadratic time, and no term is this long.


def read_term_file(path: str, known: Collection[str], *, is_dictionary: bool) -> Iterator[Entry]:
    """The file's entries, by the rules of docs/little-data.md. `known` has the model's types."""
    source = open_source(path)
    source.clean_text()
    is_csv, split = path.lower().endswith(".csv"), None
    if rows := keyed_rows(source):
        keys = next(rows)
        if not any(map(_HEADER[0].fullmatch, keys[1])):
            fault = "its records have no key such as term. Give each a term and a type"
            raise source.error(None, fault)
        rows = _below_header(chain([keys], rows), source, is_table=True)
    else:
        if any(mark in source.text for mark in _SKIPPED_MARKS):
            source.text = _SKIPPED.sub("", source.text)
        is_table = is_csv or source.format is not None
        rows = _below_header(_rows(source, is_csv=is_csv), source, is_table=is_table)
        if not is_table:
            split = _splitter(source, known, is_dictionary=is_dictionary)
    entries = _entries(rows, split, source)
    first = list(islice(entries, _SAMPLE_SIZE))
    titles = _count_titles(first, is_dictionary=is_dictionary) if first else 0
    for word, _, _, line in first[:titles]:
        source.note_title(line, word)
    yield from chain(first[titles:], entries)
    for notice in source.log.notices():
        # No option names a list's encoding.
        note(re.sub("if that is wrong, pass .*", "if not, save it as UTF-8", str(notice)), path)


def _count_titles(entries: Sequence[Entry], *, is_dictionary: bool) -> int:
    """How many of a list's first entries are a title, or a header that was not split."""
    words, frequencies, tags, lines = zip(*entries, strict=True)
    names = re.split(r"[\s:：]+", words[0])
    is_named = all(any(role.fullmatch(name) for role in _HEADER[1:]) for name in names[1:])
    if not tags[0] and names[1:] and is_named and _HEADER[0].fullmatch(names[0]):
        return 1
    are_bare = [fields == (None, None) for fields in zip(frequencies, tags, strict=True)]
    if not are_bare[0] or len(entries) == 1:
        return 0
    count = len(list(takewhile(bool, are_bare)))
    stand_out = count == sum(are_bare) <= _MOST_TITLES and 2 * count < len(entries)
    count = count if stand_out else 1
    is_set_apart = lines[count] > lines[count - 1] + 1
    # A phrase at the very top, above the only gap in the list, is a heading.
    is_heading = lines[0] == 1 and is_phrase(words[0]) and lines[-1] - lines[1] == len(lines) - 2
    signs = [
        stand_out,
        stand_out and not is_dictionary,  # There, it is common for only some words to have fields.
        is_set_apart,
        is_set_apart and is_heading and len(lines) > _MOST_TITLES,
        bool(_NAMES_A_LIST.search(words[0])),
    ]
    return count if sum(signs) > 1 or words[0].endswith((":", "：")) else 0


def _rows(source: Source, *, is_csv: bool) -> Rows:
    """Split the lines at the mark that most of them have, or else at tabs."""
    lines = first_lines(source)
    # A comma with a space after it is part of a name, as in `Paris, Texas`. So is a number's.
    sample = lines if is_csv else [re.sub(r', (?![\d"])|\d,\d{3} ', "", x) for x in lines]
    marks = (x for x in "\t;|,；，" if 2 * sum(x in line for line in sample) > len(sample))
    mark = cells.TAB if source.format == "xlsx" else next(marks, "," if is_csv else cells.TAB)
    quoted = mark != cells.TAB or source.format == "xlsx" or is_quoted_tsv(source.text, lines)
    rows = cells.rows(source, mark, quoted=quoted)
    return ((line, row) for line, _, row in rows if row[0].strip() or "".join(row).strip())


def _below_header(rows: Rows, source: Source, *, is_table: bool) -> Rows:
    """The rows below a table's header, with only the columns that it names; or else all rows."""
    first = list(islice(rows, _MOST_TITLES + 1))
    for index, (_, names) in enumerate(first):
        found = [[n for n, x in enumerate(names) if role.fullmatch(x.strip())] for role in _HEADER]
        may_be_header = found[0] and (names[1:] or (is_table and not index))
        if not may_be_header or any(_NUMBER.fullmatch(x.strip()) for x in names):
            continue
        used = [columns[0] for columns in found if columns]
        read = quote_first([names[n] for n in used], len(used))
        source.log.add("columns", f"the columns named {read} were read")
        return _columns(chain(first[index + 1 :], rows), names, used, source)
    return chain(first, rows)


def _columns(rows: Rows, names: list[str], used: list[int], source: Source) -> Rows:
    for line, row in rows:
        if any(row[len(names) :]):
            raise source.error(line, "more cells than the header has. Quote the term")
        if row != names:
            yield line, [row[n] if n < len(row) else "" for n in used]


def _splitter(source: Source, known: Collection[str], *, is_dictionary: bool) -> Split:
    """A function that splits a row of one cell: after a known type, or as jieba and HanLP do."""
    lines = first_lines(source)
    lines += filter(str.strip, later_lines(source.text, sum(map(len, lines)), _SAMPLE_SIZE))
    untabbed = (x.strip() for x in lines if cells.TAB not in x)
    chinese = [x for x in untabbed if (words := x.split())[1:] and count_unspaced(words[0])]
    has_fields = is_dictionary or 2 * len(chinese) >= len(lines)
    is_hanlp = any(map(_HANLP.fullmatch, chinese))

    def split(line: str) -> list[str]:
        if len(line) > _LONGEST_SPLIT:
            return [line]
        if not is_dictionary and (last := _LAST_WORD.fullmatch(line)) and last[2] in known:
            return [*last.groups()]
        if has_fields and _HANLP.fullmatch(line) and (is_hanlp or count_unspaced(line.split()[0])):
            return line.split()
        if not has_fields or not (fields := _JIEBA.fullmatch(line)):
            return [line]
        word, frequency, tag = fields.groups("")
        is_tag = tag in known or (frequency and tag.islower()) or count_unspaced(word)
        return [word, frequency, tag] if is_tag or not tag else [line]

    return split


def _entries(rows: Rows, split: Split | None, source: Source) -> Iterator[Entry]:
    """Each row's entry. What follows the terms seldom differs, so it is parsed through caches."""
    fields_of = lru_cache(_MOST_CACHED)(_fields)

    def parse(line: str) -> tuple[str, float | None, str | None]:
        word, *fields = split(line) if split else [line]
        return word.strip(), *fields_of(*fields)

    @lru_cache(_MOST_CACHED)
    def parse_after_word(rest: str, is_unspaced: bool) -> tuple[str, float | None, str | None]:
        # Of a first word, only the script matters. So one letter stands in for it.
        word, frequency, tag = parse(f"字 {rest}" if is_unspaced else f"a {rest}")
        return word[1:], frequency, tag

    for line, row in rows:
        word = row[0].strip()
        try:
            if len(row) > 1:
                frequency, tag = fields_of(*row[1:])
                yield word, frequency, tag, line
                continue
            first, _, rest = word.partition(" ")
            if not first.isalnum():
                yield *parse(word), line
            elif rest:
                is_unspaced = "\u4e00" <= first < "\ua000" or count_unspaced(first) > 0
                rest, frequency, tag = parse_after_word(rest, is_unspaced)
                yield first + rest, frequency, tag, line
            else:
                yield word, None, None, line
        except ValueError as error:
            raise source.error(line, f"{quote(word)} {error}") from None


def _fields(*fields: str) -> tuple[float | None, str | None]:
    """A term's frequency and tag. Of several tags with frequencies, the commonest counts."""
    numbers, tags = [], []
    for field in filter(None, map(str.strip, fields)):
        if field.isdecimal() or _NUMBER.fullmatch(field):
            numbers.append(float(field if field.isdecimal() else re.sub(r"[,'\s]", "", field)))
        else:
            tags.append(field)
    if tags[1:] and len(tags) != len(numbers):
        raise ValueError(
            f"is followed by {quote_first(tags, 3)}, and a term has one type. Keep two columns, or "
            "name them term and type in a header"
        )
    tag = tags[numbers.index(max(numbers)) if tags[1:] else 0] if tags else None
    return max(numbers, default=None), tag
