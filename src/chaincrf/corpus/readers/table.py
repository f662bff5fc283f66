"""One token a row: CoNLL columns, CSV and TSV."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise, takewhile
from sys import intern
from typing import Any

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers import cells as cutting
from chaincrf.corpus.readers.cells import DOCUMENT_MARK
from chaincrf.corpus.readers.columns import LAYERS, is_header, plain_name, role_of_name
from chaincrf.corpus.readers.layers import build_sentences
from chaincrf.corpus.readers.roles import assign_roles
from chaincrf.corpus.readers.source import Rows, Source
from chaincrf.corpus.readers.tags import (
    NUMBER,
    PLACEHOLDERS,
    count_known,
    is_mostly_marks,
    kind_of,
    may_be_pos,
    share,
    span_parts,
)
from chaincrf.corpus.sentence import QUESTION_MARKS, Sentence
from chaincrf.errors import argument
from chaincrf.text.tokens import count_unspaced

Row = tuple[int, str, list[str]]

# A spreadsheet would run such a cell as a formula, so writers put an apostrophe in front of it.
FORMULA = re.compile(r"'*[=+\-@\t\r]")
_METADATA = re.compile(r"#\s{0,9}(?:newdoc|newpar|([\w.: -]{1,40}?)\s{0,9}=\s?(.*))")
_END_MARK = re.compile(r"(?:^|\|)(?:EndOfSentence|PySBDSegment)(?:$|\|)")
_MAX_TITLE_ROWS = 20
_MAX_COLUMNS = 1000


@dataclass
class _Table:
    columns: list[list[str]]
    names: list[str]
    lines: "array[int]" = field(default_factory=lambda: array("l"))
    starts: list[int] = field(default_factory=list)
    texts: dict[int, str] = field(default_factory=dict)


class _Pattern:
    """What the rows of a file look like, to tell them from titles, headers and comments."""

    def __init__(self, rows: list[Row], width: int, has_features: bool) -> None:
        full = [cells for _, _, cells in rows if len(cells) == width and any(cells)]
        self.width = max((_filled(cells) for cells in full), default=width)
        plain = [cells for cells in full if not cells[0].startswith("#")] or full
        # The first row may be a header of unknown words, so it is left out of the pattern.
        plain = plain[1:] if len(plain) > 2 else plain
        self._values = [Counter(column) for column in zip(*plain, strict=True)][: self.width]
        self._kinds = [kind_of(values) for values in self._values]
        if self._values and is_mostly_marks(self._values[0]):
            self._kinds[0] = "text"
        # A spreadsheet pads a title with empty cells, which would pass for a token's features.
        self._never_bare = has_features and all(
            _filled(x) > 1 for x in full[_MAX_TITLE_ROWS:] or full[-1:]
        )

    def has_width(self, cells: list[str]) -> bool:
        return len(cells) == self.width or _filled(cells) <= self.width < len(cells)

    def fits(self, cells: list[str]) -> bool:
        """Whether every cell is of the kind that its column holds."""
        if not self.has_width(cells) or (self._never_bare and _filled(cells) == 1):
            return False
        for cell, kind, values in zip(cells, self._kinds, self._values, strict=False):
            if cell in values or cell in PLACEHOLDERS or cell in QUESTION_MARKS:
                continue
            if kind == "unknown" and not span_parts(cell) and not may_be_pos(cell):
                return False
            if kind == "span" and not span_parts(cell):
                return False
            if kind == "number" and self.width > 2 and not NUMBER.fullmatch(cell):
                return False
            if kind == "pos" and _is_alien(cell, count_known(values)):
                return False
            # `# checked` has the width of `# SYM`, and only the tag tells them apart.
            if kind in ("pos", "io") and cells[0] == "#" != cell and not may_be_pos(cell):
                return False
        return True

    def has_tag(self, cells: list[str]) -> bool:
        """Whether the row shows a tag where its column has them, as no title would."""
        return self.has_width(cells) and any(
            kind in ("span", "pos", "io", "unknown")
            and (cell in values or cell in QUESTION_MARKS or span_parts(cell))
            and cell
            for cell, kind, values in zip(cells, self._kinds, self._values, strict=False)
        )

    def is_bad_row(self, cells: list[str]) -> bool:
        """Whether a first row that does not fit is a token with a bad tag, and not a title."""
        if _filled(cells) == 1:
            return " " not in cells[0] and count_unspaced(cells[0]) < 5
        types = {part[1] for x in self._values for tag in x if (part := span_parts(tag))} - {""}
        tags = ("O", "0", *QUESTION_MARKS)
        return any(cell in tags or any(cell.endswith(x) for x in types) for cell in cells[1:])

    def is_new(self, cells: list[str]) -> bool:
        """Whether no cell comes again in its column, though that column's values repeat."""
        pairs = list(zip(cells, self._values, strict=False))
        repeats = any(2 * len(values) <= values.total() for _, values in pairs)
        return repeats and not any(cell in values for cell, values in pairs)


def _is_alien(cell: str, tags: Counter[str]) -> bool:
    """Whether a cell is a word, such as a column's name, among these POS tags."""
    if not cell.isascii():
        return cell.isalpha() and all(tag.isascii() for tag in tags)
    return cell != cell.upper() and len(cell) > 2 and all(tag == tag.upper() for tag in tags)


def read_table(source: Source, shape: cutting.Shape, quoted: bool) -> tuple[list[Sentence], bool]:
    """The sentences, and whether a column of ids separates them."""
    table = _read_cells(source, shape, quoted)
    return _read_columns(table, source) if table.lines else ([], False)


def read_token_records(
    records: Sequence[tuple[int, dict[str, Any]]], source: Source
) -> list[Sentence]:
    """A table that was saved as JSON, with a record for each token."""
    names = list(records[0][1])
    columns = [["" if x.get(name) is None else str(x[name]) for _, x in records] for name in names]
    return _read_columns(_Table(columns, names, array("l", (x for x, _ in records)), [0]), source)[
        0
    ]


def _read_columns(table: _Table, source: Source) -> tuple[list[Sentence], bool]:
    if rows := _unfold_sentence_rows(table, source):
        return build_sentences(rows, source), False
    if any(role_of_name(name) == "sentence" for name in table.names):
        _remove_formula_guards(table, source)
    roles = assign_roles(table.columns, table.names, len(table.starts) > 1, source)
    layers = {
        role: [tag.strip() for tag in table.columns[roles[role]]]
        for role in LAYERS
        if role in roles
    }
    tokens = table.columns[roles["token"]]
    if "sentence" in roles:
        table.starts = _starts_by_id(table, roles, source)
    elif "index" in roles:
        numbers = table.columns[roles["index"]]
        source.log.add(
            "break", f"a sentence starts wherever column {roles['index'] + 1} is {numbers[0]}"
        )
        table.starts = [row for row, number in enumerate(numbers) if number == numbers[0]]
    for index, column in enumerate(table.columns):
        if index not in roles.values() and any(map(_END_MARK.search, set(column))):
            source.log.add("break", f"sentences end where column {index + 1} says so")
            _follow_marks(table, column, tokens)
    if len(table.starts) == 1 and (table.names or len(tokens) > 100):
        source.log.add("break", "nothing sets sentences apart, so the whole file is one sentence")
    rows = Rows(tokens, table.lines, table.starts, layers, table.texts)
    features = (map(str.strip, table.columns[roles[role]]) for role in source.options.features)
    rows.features = list(zip(*features, strict=True))
    for line, values in zip(table.lines, rows.features, strict=False):
        if not any(values):
            source.log.add("features", "tokens whose features are all empty", line)
    return build_sentences(rows, source), "sentence" in roles


def _filled(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def _read_cells(source: Source, shape: cutting.Shape, quoted: bool) -> _Table:
    if shape.width > _MAX_COLUMNS:
        raise source.error(
            None, f"more than the limit of {_MAX_COLUMNS} columns. Check {argument('format')}"
        )
    rows = cutting.cut_lines(source, shape.delimiter, quoted)
    head = list(islice(rows, 2000))
    pattern = _Pattern(head, shape.width, bool(source.options.features))
    names, skipped = _read_heading(head, pattern, source)
    table = _Table([[] for _ in range(pattern.width)], names)
    inside = False
    for number, line, cells in chain(head[skipped:], rows):
        if _is_break(line, cells):
            inside = False
            continue
        if line[0] == "#" and not pattern.fits(cells) and _is_comment(line, cells, inside, pattern):
            _read_comment(line, number, table, source)
            continue
        if names and cells[: len(names)] == names:
            source.log.add("title", "repeated headers, which were skipped", number)
            inside = False
            continue
        if not pattern.has_width(cells):
            cells = _mend_width(line, cells, number, pattern, shape.delimiter, source)
        if not inside:
            table.starts.append(len(table.lines))
            inside = True
        table.lines.append(number)
        for column, cell in zip(table.columns, cells, strict=False):
            column.append(intern(cell))
    return table


def _is_comment(line: str, cells: list[str], inside: bool, pattern: _Pattern) -> bool:
    """Whether an irregular line that starts with `#` is a comment, and not a faulty token row."""
    if _METADATA.match(line) or not pattern.has_width(cells):
        return not inside or " " in line.strip()
    return not inside and not pattern.is_bad_row(cells)


def _read_comment(line: str, number: int, table: _Table, source: Source) -> None:
    if not (match := _METADATA.match(line)):
        source.log.add("comment", "comment lines, which were skipped", number)
    elif match[1] == "text":
        table.texts[len(table.lines)] = match[2]


def _read_heading(head: list[Row], pattern: _Pattern, source: Source) -> tuple[list[str], int]:
    """The header's names, if there is one, and the number of rows before the data."""
    rows = [(index, *row) for index, row in enumerate(head) if not _is_break(*row[1:])]
    titles: list[tuple[int, int, str, list[str]]] = []
    for index, number, line, cells in rows[:_MAX_TITLE_ROWS]:
        named = cells[1:] if cells[0] == "#" and len(cells) > pattern.width else cells
        heads = is_header(named) or _heads_features(named, pattern, source)
        if heads and pattern.has_width(named) and not _METADATA.match(line):
            if not is_header(named):
                titles.append((index, number, line, cells))
            _note_titles(titles, source)
            return named[: pattern.width], index + 1
        if pattern.has_tag(cells):
            break
        if not line.startswith("#"):
            titles.append((index, number, line, cells))
    # With no known header below them, only rows that cannot be data are titles.
    titles = list(takewhile(lambda row: not pattern.fits(row[3]), titles))
    while titles and pattern.is_bad_row(titles[-1][3]) and not _is_set_apart(head, titles[-1][0]):
        titles.pop()
    if not titles or len(titles) > min(len(rows) // 2, _MAX_TITLE_ROWS - 1):
        return [], 0
    _note_titles(titles, source)
    index, _, _, cells = titles[-1]
    return cells[: pattern.width] if _filled(cells) == pattern.width else [], index + 1


def _heads_features(cells: list[str], pattern: _Pattern, source: Source) -> bool:
    """Whether a row is the header of a table with features, whose names can be anything."""
    if not source.options.features:
        return False
    asked = {plain_name(x) for x in source.options.columns.values() if not NUMBER.fullmatch(x)}
    if asked:
        return asked <= set(map(plain_name, cells))
    names_tokens = any(role_of_name(cell) == "token" for cell in cells)
    return names_tokens and pattern.is_new(cells) and not any(map(may_be_pos, cells))


def _is_set_apart(head: list[Row], index: int) -> bool:
    """Whether a row is a single cell with a blank line below it."""
    return (
        _filled(head[index][2]) == 1 and index + 1 < len(head) and _is_break(*head[index + 1][1:])
    )


def _note_titles(titles: list[tuple[int, int, str, list[str]]], source: Source) -> None:
    for _, number, line, _ in titles:
        source.note_title(number, line)


def _is_break(line: str, cells: list[str]) -> bool:
    return (
        not "".join(cells).strip() or line.startswith(DOCUMENT_MARK) or DOCUMENT_MARK in cells[:2]
    )


def _mend_width(
    line: str, cells: list[str], number: int, pattern: _Pattern, delimiter: str, source: Source
) -> list[str]:
    # Files with one character a line give a space in the text a line of its own.
    if delimiter == cutting.SPACES and line[0] == " " and pattern.fits([" ", *cells]):
        return [" ", *cells]
    joined = [*cells[:-2], " ".join(cells[-2:])]
    if re.fullmatch("[BIMELSU]- .+", joined[-1]) and pattern.has_width(joined):
        return joined
    if len(cells) < pattern.width:
        remedy = "Add what is missing, or remove the line"
    elif delimiter == cutting.SPACES:
        remedy = "A token that holds a space needs tabs between the columns"
    else:
        remedy = f"Remove the extra {delimiter!r}, or in CSV put the token in quotes"
    raise source.error(
        number,
        f"{quote(line)} has {len(cells)} column{'s' * (len(cells) != 1)} where the other rows "
        f"have {pattern.width}. {remedy}; if the file is not a table, pass {argument('format')}",
    )


def _starts_by_id(table: _Table, roles: dict[str, int], source: Source) -> list[int]:
    ids = [intern("".join(name.split())) for name in table.columns[roles["sentence"]]]
    if not any(ids):
        return table.starts
    if "" in ids and not any(a and a == b for a, b in pairwise(ids)):
        return [row for row, name in enumerate(ids) if name or not row]
    documents = table.columns[roles["document"]] if "document" in roles else [""] * len(ids)
    starts: list[int] = []
    seen: set[tuple[str, str]] = set()
    current = ("", "")
    for row, (document, name) in enumerate(zip(documents, ids, strict=True)):
        key = (document or current[0], name or current[1])
        if key != current or not row:
            if key in seen:
                message = "sentence ids that come again later, each time read as a new sentence"
                source.log.add("sentence-id", message, table.lines[row])
            starts.append(row)
            seen.add(key)
            current = key
    return starts


def _remove_formula_guards(table: _Table, source: Source) -> None:
    risky = Counter(cell for column in table.columns for cell in column if FORMULA.match(cell))
    if share(risky, lambda cell: cell[0] == "'") > 0.5:
        source.log.add("formula", "the apostrophe that guards a cell such as '=1 was taken off")
        plain = {cell: cell.removeprefix("'") for cell in risky}
        table.columns = [[plain.get(cell, cell) for cell in column] for column in table.columns]


def _follow_marks(table: _Table, marks: list[str], tokens: list[str]) -> None:
    """Set sentence ends and spacing from a column like HIPE's MISC."""
    ends = (row for row, mark in enumerate(marks[:-1], 1) if _END_MARK.search(mark))
    table.starts = sorted({*table.starts, *ends})
    if any("NoSpaceAfter" in mark for mark in marks):
        spaced = [x if "NoSpaceAfter" in y else x + " " for x, y in zip(tokens, marks, strict=True)]
        for start, stop in pairwise([*table.starts, len(tokens)]):
            table.texts[start] = "".join(spaced[start : stop - 1]) + tokens[stop - 1]


def _unfold_sentence_rows(table: _Table, source: Source) -> Rows | None:
    """Token rows from a table with a sentence and its tags in each row, as in PaddleNLP."""
    tagged = [column for column in table.columns if cutting.holds_tag_lists(column[:200])]
    tagged = tagged or [x for x in table.columns if cutting.holds_unknown_lists(x[:200])]
    # Other tags can be told only by their separator, U+0002. Their column follows the tokens'.
    tagged = tagged or [x for x in table.columns if "\x02" in "".join(x[:200])][1:]
    if len(tagged) != 1 or len(table.columns) < 2:
        return None
    texts = max(
        (x for x in table.columns if x is not tagged[0]), key=lambda x: len("".join(x[:200]))
    )
    return rows_of_sentences(zip(table.lines, texts, tagged[0], strict=True), source)


def rows_of_sentences(sentences: Iterable[tuple[int, str, str]], source: Source) -> Rows:
    """Token rows from (line number, text, tags) for each sentence."""
    rows = Rows(layers={"tag": []})
    for line, text, cell in sentences:
        if not text or not cell:
            raise source.error(line, "a sentence with no tags, or tags with no sentence. Mend it")
        tags = cutting.tag_list(cell)
        tokens = next((x for x in _ways_to_cut(text) if len(x) == len(tags)), None)
        if tokens is None:
            count, unit = len(cutting.tag_list(text)), "token"
            if count == 1 and count_unspaced(text):
                count, unit = len(text), "character"
            raise source.error(line, f"{len(tags)} tags for {count} {unit}s. Give one tag a {unit}")
        rows.starts.append(len(rows.tokens))
        rows.tokens += tokens
        rows.layers["tag"] += tags
        rows.lines.extend([line] * len(tags))
    return rows


def _ways_to_cut(text: str) -> Iterator[list[str]]:
    yield cutting.tag_list(text)
    if count_unspaced(text) and "\x02" not in text:
        yield list(text)
