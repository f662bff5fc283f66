"""Reading a list of terms: a term on each line, then any type and frequency."""

import csv
import re
from collections.abc import Collection
from typing import NamedTuple

from chaincrf.corpus.notices import NoticeLog, error_at, note, quote, quote_first
from chaincrf.text.tokens import count_unspaced

Rows = list[tuple[int, list[str]]]  # each row's line and cells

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
_MOST_TITLES = 4
_LONGEST_SPLIT = 1000  # The patterns take quadratic time, and no term is this long.


class Entry(NamedTuple):
    word: str
    frequency: float | None = None
    tag: str | None = None
    line: int = 0


def read_term_file(path: str, known: Collection[str], *, is_dictionary: bool) -> list[Entry]:
    """The file's entries, by the rules of docs/little-data.md. `known` has the model's types."""
    from chaincrf.corpus.text_files import load_list  # here, since it is slow to import

    text, _, guess = load_list(path)
    if guess:
        note(f"{guess.rpartition(';')[0]}; if that is wrong, save the file as UTF-8", path)
    if re.match(r'\s*(?:\[\s*)?[\[{]\s*"', text):
        raise error_at(path, None, "this is JSON. Write a term a line, then a tab and its type")
    log = NoticeLog()
    rows = _below_header(_rows(_SKIPPED.sub("", text), path), path, log)
    if not path.lower().endswith(".csv"):
        rows = _split_at_spaces(rows, known, is_dictionary=is_dictionary)
    entries = [_entry(row, line, path) for line, row in rows]
    for notice in log.notices():
        note(notice, path)
    return entries


def _rows(text: str, path: str) -> Rows:
    """Split the lines at the mark that most of them have, or else at tabs."""
    lines, is_csv = text.split("\n"), path.lower().endswith(".csv")
    sample = [line for line in lines[:: 1 + len(lines) // 1000] if line.strip()]

    def has(line: str, mark: str) -> bool:
        # A comma with a space after it is part of a name, as in `Paris, Texas`.
        return mark in (line if is_csv else re.sub(r', (?![\d"])', "", line))

    marks = (x for x in "\t;|,；，" if 2 * sum(has(line, x) for line in sample) > len(sample))
    mark = next(marks, "," if is_csv else "\t")
    if mark == "\t" and not re.search(r'(?m)^"[^\t\n]*"\t', text):
        return [(number, x.split(mark)) for number, x in enumerate(lines, 1) if x.strip()]
    reader = csv.reader((x + "\n" for x in lines), delimiter=mark, skipinitialspace=True)
    try:
        return [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise error_at(path, reader.line_num, f"{error}. Check the quotation marks") from None


def _below_header(rows: Rows, path: str, log: NoticeLog) -> Rows:
    """The rows below a table's header, with only the columns that it names; or else all rows."""
    for index, (line, names) in enumerate(rows[: _MOST_TITLES + 1]):
        found = [[n for n, x in enumerate(names) if role.fullmatch(x.strip())] for role in _HEADER]
        is_table = names[1:] or (not index and path.lower().endswith(".csv"))
        if not found[0] or not is_table or any(_NUMBER.fullmatch(x.strip()) for x in names):
            continue
        used = [columns[0] for columns in found if columns]
        read = quote_first([names[n] for n in used], len(used))
        log.add("columns", f"line {line} is a header, and the columns below {read} were read")
        for line, row in rows[index + 1 :]:
            if any(row[len(names) :]):
                raise error_at(path, line, "more cells than the header has. Quote the term")
        below = (x for x in rows[index + 1 :] if x[1] != names)
        return [(line, [row[n] if n < len(row) else "" for n in used]) for line, row in below]
    return rows


def _split_at_spaces(rows: Rows, known: Collection[str], *, is_dictionary: bool) -> Rows:
    """Split the rows that are one cell: after a known type, or as jieba and HanLP do."""
    lines = {line: row[0].strip() for line, row in rows if len(row) == 1}
    chinese = [x for x in lines.values() if (words := x.split())[1:] and count_unspaced(words[0])]
    has_fields = is_dictionary or 2 * len(chinese) >= len(rows)
    is_hanlp = has_fields and any(map(_HANLP.fullmatch, chinese))

    def split(line: str) -> list[str]:
        if line.isalnum() or len(line) > _LONGEST_SPLIT:
            return [line]
        if not is_dictionary and (last := _LAST_WORD.fullmatch(line)) and last[2] in known:
            return [*last.groups()]
        if is_hanlp and _HANLP.fullmatch(line):
            return line.split()
        if not has_fields or not (fields := _JIEBA.fullmatch(line)):
            return [line]
        word, frequency, tag = fields.groups("")
        is_tag = tag in known or (frequency and tag.islower()) or count_unspaced(word)
        return [word, frequency, tag] if is_tag or not tag else [line]

    return [(line, split(lines[line]) if line in lines else row) for line, row in rows]


def _entry(row: list[str], line: int, path: str) -> Entry:
    """An entry of a term and its fields. Of several tags with frequencies, the commonest counts."""
    numbers, tags = [], []
    for field in filter(None, map(str.strip, row[1:])):
        if field.isdecimal() or _NUMBER.fullmatch(field):
            numbers.append(float(field if field.isdecimal() else re.sub(r"[,'\s]", "", field)))
        else:
            tags.append(field)
    if tags[1:] and len(tags) != len(numbers):
        raise error_at(
            path,
            line,
            f"{quote(row[0])} is followed by {quote_first(tags, 3)}, and a term has one type. Keep "
            "two columns, or name them term and type in a header",
        )
    tag = tags[numbers.index(max(numbers)) if tags[1:] else 0] if tags else None
    return Entry(row[0].strip(), max(numbers, default=None), tag, line)
