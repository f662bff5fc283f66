"""Splitting lines into cells, and detecting a file's delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from chaincrf.corpus.readers.columns import is_header
from chaincrf.corpus.readers.source import Source
from chaincrf.corpus.readers.tags import count_known, is_bare, is_typed_or_outside, kind_of, share

TAB, SPACES, WIDE_SPACE = "\t", " ", "\u3000"
PLAIN_DELIMITERS = (TAB, SPACES, WIDE_SPACE)
CSV_DELIMITERS = (",", ";", "|")
DOCUMENT_MARK = "-DOCSTART-"

_BLANKS = re.compile("[ \t]+")
_QUOTED_CELL = re.compile(r'(?<![^\t\n]) *"((?:[^"\t]|""){0,9999})" *(?![^\t\n])')


class Shape(NamedTuple):
    """How well a delimiter explains the first lines of a file."""

    delimiter: str
    width: int
    regularity: float  # the share of rows that have this width
    labelled: bool  # splitting at it reveals a header, or a column of tags
    rows: int


def sample_lines(source: Source) -> list[str]:
    """The first lines that hold anything, without comments unless there is nothing else."""
    lines = (line for _, line in source.lines() if line.strip() and DOCUMENT_MARK not in line)
    sample = [line[:5000] for line in islice(lines, 1000)]
    return [line for line in sample if not line.startswith("#")] or sample


def split(line: str, delimiter: str) -> list[str]:
    """The cells of a line that has no quoting."""
    if delimiter == SPACES:
        return _BLANKS.split(line.strip(" \t"))
    return line.split(delimiter)


def best_shape(lines: Sequence[str], delimiters: Iterable[str]) -> Shape:
    shapes = [_shape(lines, delimiter) for delimiter in delimiters]
    return max(shapes, key=lambda x: (x.labelled, x.regularity if x.width > 1 else 0))


def tag_list(cell: str) -> list[str]:
    """The items of a cell that holds a whole sentence, set apart by spaces or by U+0002."""
    return cell.split("\x02") if "\x02" in cell else cell.split(" ")


def holds_tag_lists(cells: Sequence[str]) -> bool:
    tags = Counter(tag for cell in cells for tag in tag_list(cell))
    return (
        tags.total() >= 1.5 * len(cells)
        and kind_of(tags) == "span"
        and share(count_known(tags), lambda tag: is_bare(tag) or is_typed_or_outside(tag)) > 0.9
    )


def holds_only_tags(lines: Sequence[str], shape: Shape) -> bool:
    """Whether each line is a list of tags, with no sentence beside it."""
    if not holds_tag_lists([" ".join(line.split()) for line in lines]):
        return False
    if shape.width == 1 or not shape.labelled:
        return True
    # A sentence with no spaces is a single item among its many tags, so look at the cells too.
    rows = [row for row in _rows(lines, shape.delimiter) if len(row) == shape.width]
    return not any(map(holds_tag_lists, zip(*rows, strict=True)))


def holds_unknown_lists(cells: Sequence[str]) -> bool:
    """Whether the cells are lists of only `?`, as in a file whose first rows are unlabelled."""
    tags = Counter(tag for cell in cells for tag in tag_list(cell))
    return tags.total() >= 1.5 * len(cells) and kind_of(tags) == "unknown"


def _rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    if delimiter in CSV_DELIMITERS:
        rows = [next(csv.reader([x], delimiter=delimiter, skipinitialspace=True)) for x in lines]
    else:
        rows = [split(line, delimiter) for line in lines]
    rows = [[cell.strip().strip('"') for cell in row] for row in rows]
    return [row for row in rows if any(row)] or [[""]]


def _shape(lines: Sequence[str], delimiter: str) -> Shape:
    rows = _rows(lines, delimiter)
    # Title rows above a header do not count towards the width.
    header = next((i for i, row in enumerate(rows[:20]) if is_header(row)), None)
    if header is not None and (delimiter != SPACES or len(rows[header]) <= 12):
        below = Counter(map(len, rows[header:]))
        if 2 * below[len(rows[header])] > below.total():
            regularity = below[len(rows[header])] / below.total()
            return Shape(delimiter, len(rows[header]), regularity, True, len(rows))
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda x: (widths[x], _has_tags([r for r in rows if len(r) == x])))
    regularity = widths[width] / len(rows)
    labelled = regularity >= 0.5 and _has_tags([row for row in rows if len(row) == width])
    return Shape(delimiter, width, regularity, labelled, len(rows))


def _has_tags(rows: Sequence[Sequence[str]]) -> bool:
    if not 2 <= len(rows[0]) <= 200:
        return False
    for column in zip(*rows, strict=True):
        counts = Counter(column)
        # In a row or two of running text, `a` or `I` would pass for a tag.
        capitals = any(x.isupper() and x != "I" and (x[1:] or len(rows[0]) == 3) for x in counts)
        enough = len(rows) > 2 or len(rows[0]) == 2 or capitals
        worded = any(character.isalpha() for value in counts for character in value)
        if enough and worded and kind_of(counts) in ("span", "io", "pos"):
            return True
    return any(holds_tag_lists(x) or holds_unknown_lists(x) for x in zip(*rows, strict=True))


def is_quoted_tsv(source: Source) -> bool:
    """Whether the quotes in a tab-separated file are a spreadsheet's, and not part of tokens."""
    if '"' not in source.text:
        return False
    text = re.sub(r"(?m)^#[^\t\n]*$", "", source.text)
    cells = _QUOTED_CELL.findall(text)
    needed = sum(bool(re.search('[",\n]|^ | $', cell)) for cell in cells)
    strays = _QUOTED_CELL.sub("", text).count('"')
    rows = sum(bool(line.strip()) for _, line in source.lines())
    always = len(cells) - needed >= max(2, 0.9 * rows) and len(cells) > 20 * strays
    return always or needed > 4 * (len(cells) - needed + strays)


def in_quotes(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def is_double_spaced(text: str) -> bool:
    """Whether an empty line follows each line, and more of them end a sentence."""
    gaps = Counter(x.count("\n") for x in re.findall(r"(?<=\S)[ \t]*\n\s*(?=\S)", text[:200_000]))
    wider = gaps.total() - gaps[1] - gaps[2]
    return 20 * gaps[1] < gaps.total() and wider < gaps[2] < 500 * wider


def cut_lines(source: Source, delimiter: str, quoted: bool) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's line number, its line, and its cells. Spaces around a cell are not part of it."""
    if not quoted:
        for number, line in source.lines():
            yield number, line, [x.strip(" ") or x for x in split(line, delimiter)]
        return
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        for number, line in source.lines():
            taken.append((number, line))
            # A comment may hold a quote that never closes.
            yield "\n" if len(taken) == 1 and line.startswith("# ") else line + "\n"

    try:
        for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True):
            number, line = taken[0]
            if len(taken) > 1 and (
                len(taken) > 20 or any(delimiter in x for x in cells if "\n" in x)
            ):
                raise csv.Error
            taken.clear()
            cells = [x if in_quotes(x) in line else x.strip(" ") or x for x in cells]
            yield number, line, cells or split(line, delimiter)
    except csv.Error:
        raise source.error(
            taken[0][0],
            'a quote opens a cell and does not close it. In CSV, write the token " as """"',
        ) from None
