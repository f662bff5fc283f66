"""Reading a list of terms: a term on each line, then any type and frequency."""

import re
from collections.abc import Collection

from chaincrf.corpus.containers import cells
from chaincrf.corpus.containers.json_values import STRINGS, json_values, looks_like_json
from chaincrf.corpus.containers.records import table
from chaincrf.corpus.containers.source import Source, open_source
from chaincrf.corpus.guess.delimiters import is_quoted_tsv
from chaincrf.corpus.guess.sample import first_lines
from chaincrf.corpus.notices import error_at, note, quote, quote_first
from chaincrf.corpus.sentence import Entry
from chaincrf.corpus.spec import Spec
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


def read_term_file(path: str, known: Collection[str], *, is_dictionary: bool) -> list[Entry]:
    """The file's entries, by the rules of docs/little-data.md. `known` has the model's types."""
    source = open_source(path)
    source.clean_text()
    is_csv = path.lower().endswith(".csv")
    is_table = is_csv or source.format is not None
    if STRINGS.match(source.text):
        source.records = [{"term": term} for _, terms in json_values(source) for term in terms]
    if source.records is not None or looks_like_json(source.text):
        rows = _rows_of_records(source)
    else:
        source.text = _SKIPPED.sub("", source.text)
        rows = _below_header(_rows(source, is_csv=is_csv), source, is_table=is_table)
        if not is_table:
            rows = _split_at_spaces(rows, known, is_dictionary=is_dictionary)
    entries = [_entry(row, line, path) for line, row in rows]
    if entries and _is_header_line(entries[0]):
        source.note_title(entries[0].line, entries.pop(0).word)
    bare = [x for x in entries if x.tag is None and x.frequency is None]
    if 2 * len(bare) < len(entries) and bare == entries[:_MOST_TITLES][: len(bare)]:
        for entry in bare:
            message = f"only {quote(entry.word)} has no type or frequency. If it is a title, put"
            source.log.add("title", f"{message} `# ` before it")
    for notice in source.log.notices():
        # No option names a list's encoding.
        note(re.sub("if that is wrong, pass .*", "if not, save it as UTF-8", str(notice)), path)
    return entries


def _is_header_line(first: Entry) -> bool:
    """Whether a line that was not split is a header, such as `term type`."""
    names = re.split(r"[\s:：]+", first.word)
    is_named = all(any(role.fullmatch(name) for role in _HEADER[1:]) for name in names[1:])
    return bool(not first.tag and names[1:] and is_named and _HEADER[0].fullmatch(names[0]))


def _rows(source: Source, *, is_csv: bool) -> Rows:
    """Split the lines at the mark that most of them have, or else at tabs."""
    lines = first_lines(source)
    # A comma with a space after it is part of a name, as in `Paris, Texas`. So is a number's.
    sample = lines if is_csv else [re.sub(r', (?![\d"])|\d,\d{3} ', "", x) for x in lines]
    marks = (x for x in "\t;|,；，" if 2 * sum(x in line for line in sample) > len(sample))
    mark = cells.TAB if source.format == "xlsx" else next(marks, "," if is_csv else cells.TAB)
    quoted = mark != cells.TAB or source.format == "xlsx" or is_quoted_tsv(source.text, lines)
    rows = cells.rows(source, mark, quoted=quoted)
    return [(line, row) for line, _, row in rows if "".join(row).strip()]


def _rows_of_records(source: Source) -> Rows:
    names, records = table(source, Spec())
    if not any(map(_HEADER[0].fullmatch, names)):
        raise source.error(
            None, "its records have no key such as term. Give each a term and a type"
        )
    rows = [(0, names), *((line, row) for line, _, row in records if any(row))]
    return _below_header(rows, source, is_table=True)


def _below_header(rows: Rows, source: Source, *, is_table: bool) -> Rows:
    """The rows below a table's header, with only the columns that it names; or else all rows."""
    for index, (_, names) in enumerate(rows[: _MOST_TITLES + 1]):
        found = [[n for n, x in enumerate(names) if role.fullmatch(x.strip())] for role in _HEADER]
        may_be_header = found[0] and (names[1:] or (is_table and not index))
        if not may_be_header or any(_NUMBER.fullmatch(x.strip()) for x in names):
            continue
        used = [columns[0] for columns in found if columns]
        read = quote_first([names[n] for n in used], len(used))
        source.log.add("columns", f"the columns named {read} were read")
        for line, row in rows[index + 1 :]:
            if any(row[len(names) :]):
                raise source.error(line, "more cells than the header has. Quote the term")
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
