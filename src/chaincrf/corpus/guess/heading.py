"""Telling the titles and the header at the top of a table from its rows."""

from collections import Counter
from itertools import takewhile

from chaincrf.corpus.containers.cells import Row, filled
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.tags import NUMBER, PLACEHOLDERS, may_be_pos, span_parts
from chaincrf.corpus.formats.token_rows import METADATA, is_break
from chaincrf.corpus.formats.words import is_phrase
from chaincrf.corpus.guess.kinds import GROBID_TAG, is_mostly_marks, kind_of
from chaincrf.corpus.roles import is_header, plain_name, role_of_name
from chaincrf.corpus.sentence import QUESTION_MARKS
from chaincrf.corpus.spec import Spec

_MAX_TITLE_ROWS = 20


def lines_to_skip(head: list[Row], width: int, spec: Spec, source: Source) -> int:
    """The number of lines above the first row of data. Each title gets a note."""
    rows = [row for row in head if not is_break(*row[1:])]
    pattern = _Pattern([cells for _, _, cells in rows], width, spec)
    top = list(takewhile(lambda row: not pattern.has_tag(row[2]), rows[:_MAX_TITLE_ROWS]))
    header = next((row for row in rows[: len(top) + 1] if pattern.is_header(*row[1:])), None)
    titles = [row for row in top if row[1][0] != "#"]
    if header:
        titles = [row for row in titles if row[0] <= header[0] and not is_header(row[2])]
    else:
        # With no known header below them, only rows that cannot be data are titles.
        titles = list(takewhile(lambda row: not pattern.fits(row[2]), titles))
        breaks = {number for number, line, cells in head if is_break(line, cells)}
        while titles and pattern.is_bad_row(titles[-1][2], is_apart=titles[-1][0] + 1 in breaks):
            titles.pop()
        if not titles or len(titles) > min(len(rows) // 2, _MAX_TITLE_ROWS - 1):
            return 0
    for number, line, _ in titles:
        source.note_title(number, line)
    return (header or titles[-1])[0]


class _Pattern:
    """What the rows of a file look like."""

    def __init__(self, rows: list[list[str]], width: int, spec: Spec) -> None:
        full = [cells for cells in rows if len(cells) == width]
        self._width, self._spec = max(map(filled, full), default=width), spec
        plain = [cells for cells in full if not cells[0].startswith("#")] or full
        # The first row may be a header of unknown words, so it is left out of the pattern.
        plain = plain[1:] if len(plain) > 2 else plain
        self._values = [Counter(column) for column in zip(*plain, strict=True)][: self._width]
        self._kinds = [kind_of(values) for values in self._values]
        if self._values and is_mostly_marks(self._values[0]):
            self._kinds[0] = "text"
        # A spreadsheet pads a title with empty cells, which would pass for a token's features.
        below = full[_MAX_TITLE_ROWS:] or full[-1:]
        self._never_bare = spec.named("feature") and all(filled(cells) > 1 for cells in below)

    def is_header(self, line: str, cells: list[str]) -> bool:
        """Whether a row has known names, those in `columns`, or any names above features."""
        cells = cells[1:] if cells[0] == "#" and len(cells) > self._width else cells
        if METADATA.match(line) or not self._has_width(cells):
            return False
        columns = (column.rstrip("-") for _, column in self._spec.columns)
        asked = {plain_name(column) for column in columns if not NUMBER.fullmatch(column)}
        if is_header(cells) or asked or not self._spec.named("feature"):
            return is_header(cells) or bool(asked and asked <= set(map(plain_name, cells)))
        repeats = any(2 * len(values) <= values.total() for values in self._values)
        is_new = not any(x in y or may_be_pos(x) for x, y in zip(cells, self._values, strict=False))
        return repeats and is_new and "token" in map(role_of_name, cells)

    def fits(self, cells: list[str]) -> bool:
        """Whether every cell is of the kind that its column holds."""
        if not self._has_width(cells) or (self._never_bare and filled(cells) == 1):
            return False
        return all(map(self._fits, cells, self._kinds, self._values))

    def has_tag(self, cells: list[str]) -> bool:
        """Whether the row shows a tag where its column has them, as no title would."""
        if not self._has_width(cells):
            return len(cells) > 2 and any(x in "O*" or (x[2:] and _is_tag(x)) for x in cells if x)
        return any(
            cell and kind in ("span", "pos", "io", "unknown") and (cell in values or _is_tag(cell))
            for cell, kind, values in zip(cells, self._kinds, self._values, strict=False)
        )

    def is_bad_row(self, cells: list[str], *, is_apart: bool) -> bool:
        """Whether a first row that does not fit is a token with a bad tag, and not a title."""
        if filled(cells) == 1:
            return not (is_phrase(cells[0]) or is_apart or cells[0].startswith("sep="))
        types = {part[1] for x in self._values for tag in x if (part := span_parts(tag))} - {""}
        return any(x in ("O", "0", *QUESTION_MARKS) or x.endswith(tuple(types)) for x in cells[1:])

    def _has_width(self, cells: list[str]) -> bool:
        return filled(cells) <= self._width <= len(cells)

    def _fits(self, cell: str, kind: str, values: Counter[str]) -> bool:
        if cell in values or cell in PLACEHOLDERS or cell in QUESTION_MARKS:
            return True
        if kind == "number":
            return self._width <= 2 or bool(NUMBER.fullmatch(cell))
        if kind == "pos" and cell.isascii():
            return len(cell) < 3 or cell == cell.upper() or any(x != x.upper() for x in values)
        if kind == "pos":
            return not cell.isalpha() or not all(x.isascii() or x in QUESTION_MARKS for x in values)
        is_tag = _is_tag(cell) or (kind == "unknown" and may_be_pos(cell))
        return is_tag or kind not in ("span", "unknown")


def _is_tag(cell: str) -> bool:
    return bool(cell in QUESTION_MARKS or span_parts(cell) or GROBID_TAG.fullmatch(cell))
