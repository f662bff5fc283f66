"""Which delimiter makes a table of a file, and whether its cells are quoted."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from chaincrf.corpus.containers.cells import CSV_DELIMITERS, SPACES, split
from chaincrf.corpus.formats.tags import count_known, is_typed_or_outside, share
from chaincrf.corpus.guess.kinds import GROBID_TAG, TAG_KINDS, kind_of, kind_of_lists
from chaincrf.corpus.roles import is_header

_QUOTED_CELL = re.compile(r'(?<![^\t\n]) *"((?:[^"\t]|""){0,9999})" *(?![^\t\n])')


class Shape(NamedTuple):
    """How well a delimiter explains the first lines of a file."""

    delimiter: str
    width: int
    regularity: float  # the share of rows that have this width
    labelled: bool  # splitting at it reveals a header, or a column of tags


def best_shape(lines: Sequence[str], delimiters: Iterable[str]) -> Shape:
    shapes = []
    for delimiter in delimiters:
        shapes.append(shape := _shape(rows_of(lines, delimiter), delimiter))
        if shape.labelled and shape.regularity == 1:
            break
    return max(shapes, key=lambda x: (x.labelled, x.regularity if x.width > 1 else 0))


def rows_of(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    rows = (split(line, delimiter, quoted=delimiter in CSV_DELIMITERS) for line in lines)
    plain = ([cell.strip().strip('"') for cell in row] for row in rows)
    return [row for row in plain if any(row)] or [[""]]


def lines_holding(text: str, part: str, most: int) -> list[str]:
    """The first lines in which `part` occurs, however far down they are."""
    lines: list[str] = []
    stop = 0
    while len(lines) < most and (at := text.find(part, stop)) >= 0:
        stop = end if (end := text.find("\n", at)) >= 0 else len(text)
        lines.append(text[text.rfind("\n", 0, at) + 1 : stop])
    return lines


def is_quoted_tsv(text: str, lines: Sequence[str]) -> bool:
    """Whether the quotes in a tab-separated file are a spreadsheet's, and not part of tokens."""
    quoting = "\n".join(x for x in lines_holding(text, '"', 1000) if x[0] != "#" or "\t" in x)
    cells = _QUOTED_CELL.findall(quoting)
    needed = sum(bool(re.search('[",\n]|^ | $', cell)) for cell in cells)
    strays = _QUOTED_CELL.sub("", quoting).count('"')
    everywhere = sum('"' in line for line in lines) >= 0.9 * len(lines)
    always = everywhere and len(cells) - needed >= 2 and len(cells) > 20 * strays
    return always or needed > 4 * (len(cells) - needed + strays)


def is_double_spaced(text: str) -> bool:
    """Whether an empty line follows each line, and more of them end a sentence."""
    gaps = Counter(x.count("\n") for x in re.findall(r"\n\s*(?=\S)", text[:20_000].lstrip()))
    wider = gaps.total() - gaps[1] - gaps[2]
    return 20 * gaps[1] < gaps.total() and wider < gaps[2] < 500 * wider


def _shape(rows: list[list[str]], delimiter: str) -> Shape:
    # Title rows above a header do not count towards the width.
    header = next((i for i, row in enumerate(rows[:20]) if is_header(row)), None)
    if header is not None and (delimiter != SPACES or len(rows[header]) <= 12):
        below, width = Counter(map(len, rows[header:])), len(rows[header])
        if 2 * below[width] > below.total():
            return Shape(delimiter, width, below[width] / below.total(), labelled=True)
    widths = Counter(map(len, rows))
    most = max(widths.values())
    tagged = {x: _has_tags([r for r in rows if len(r) == x]) for x in widths if widths[x] == most}
    width = max(tagged, key=tagged.__getitem__)
    labelled = (2 * most >= len(rows) and tagged[width]) or (len(widths) > 1 and _is_ragged(rows))
    return Shape(delimiter, width, most / len(rows), labelled)


def _is_ragged(rows: list[list[str]]) -> bool:
    """Whether rows of any width have entity tags in one column, counted from either side."""
    wide = [row for row in rows if len(row) > 1]
    if len(wide) < max(3, 0.9 * len(rows)):
        return False
    for index in (-1, *range(1, min(map(len, wide)))):
        counts = count_known(row[index] for row in wide)
        spelt = share(counts, lambda tag: is_typed_or_outside(tag) or GROBID_TAG.fullmatch(tag))
        if (spelt > 0.9 and kind_of(counts) in TAG_KINDS) or kind_of(counts) == "brackets":
            return not kind_of_lists([" ".join(row) for row in wide])
    return False


def _has_tags(rows: Sequence[Sequence[str]]) -> bool:
    if not 2 <= len(rows[0]) <= 200:
        return False
    columns = list(zip(*rows, strict=True))
    for counts in map(Counter[str], reversed(columns)):
        # In a row or two of running text, `a` or `I` would pass for a tag.
        capitals = any(x.isupper() and x != "I" and (x[1:] or len(columns) == 3) for x in counts)
        enough = len(rows) > 2 or len(columns) == 2 or capitals
        worded = any(character.isalpha() for value in counts for character in value)
        if enough and worded and kind_of(counts) in TAG_KINDS:
            return True
    return any(map(kind_of_lists, columns))
