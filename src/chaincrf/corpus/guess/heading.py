"""Telling the titles and the header at the top of a table from its rows."""

from collections import Counter
from itertools import takewhile

from chaincrf.corpus.containers.cells import Row, filled
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.tags import NUMBER, PLACEHOLDERS, count_known, may_be_pos, span_parts
from chaincrf.corpus.formats.token_rows import METADATA, is_break
from chaincrf.corpus.guess.kinds import GROBID_TAG, is_mostly_marks, kind_of
from chaincrf.corpus.roles import is_header, plain_name, role_of_name
from chaincrf.corpus.sentence import QUESTION_MARKS
from chaincrf.corpus.spec import Spec
from chaincrf.text.tokens import count_unspaced

_MAX_TITLE_ROWS = 20


def lines_to_skip(head: list[Row], width: int, spec: Spec, source: Source) -> int:
    """The number of lines above the first row of data. Each title gets a note."""
    pattern = _Pattern(head, width, has_features=bool(spec.named("feature")))
    rows = [row for row in head if not is_break(*row[1:])]
    titles: list[Row] = []
    skipped = 0
    for number, line, cells in rows[:_MAX_TITLE_ROWS]:
        named = cells[1:] if cells[0] == "#" and len(cells) > pattern.width else cells
        is_known = is_header(named)
        if (is_known or _is_asked_for(named, pattern, spec)) and not METADATA.match(line):  # noqa: SIM102
            if pattern.has_width(named):
                skipped = number
                titles += [] if is_known else [(number, line, cells)]
                break
        if pattern.has_tag(cells):
            break
        if not line.startswith("#"):
            titles.append((number, line, cells))
    if not skipped:
        # With no known header below them, only rows that cannot be data are titles.
        titles = list(takewhile(lambda row: not pattern.fits(row[2]), titles))
        breaks = {number for number, line, cells in head if is_break(line, cells)}
        while titles and pattern.is_bad_row(titles[-1][2]):
            if filled(titles[-1][2]) == 1 and titles[-1][0] + 1 in breaks:
                break
            titles.pop()
        if not titles or len(titles) > min(len(rows) // 2, _MAX_TITLE_ROWS - 1):
            return 0
    for number, line, _ in titles:
        source.note_title(number, line)
    return skipped or titles[-1][0]


class _Pattern:
    """What the rows of a file look like."""

    def __init__(self, rows: list[Row], width: int, *, has_features: bool) -> None:
        full = [cells for _, _, cells in rows if len(cells) == width and any(cells)]
        self.width = max(map(filled, full), default=width)
        plain = [cells for cells in full if not cells[0].startswith("#")] or full
        # The first row may be a header of unknown words, so it is left out of the pattern.
        plain = plain[1:] if len(plain) > 2 else plain
        self._values = [Counter(column) for column in zip(*plain, strict=True)][: self.width]
        self._kinds = [kind_of(values) for values in self._values]
        if self._values and is_mostly_marks(self._values[0]):
            self._kinds[0] = "text"
        # A spreadsheet pads a title with empty cells, which would pass for a token's features.
        below = full[_MAX_TITLE_ROWS:] or full[-1:]
        self._never_bare = has_features and all(filled(cells) > 1 for cells in below)

    def has_width(self, cells: list[str]) -> bool:
        return filled(cells) <= self.width <= len(cells)

    def fits(self, cells: list[str]) -> bool:
        """Whether every cell is of the kind that its column holds."""
        if not self.has_width(cells) or (self._never_bare and filled(cells) == 1):
            return False
        return all(map(self._fits, cells, self._kinds, self._values))

    def _fits(self, cell: str, kind: str, values: Counter[str]) -> bool:
        if cell in values or cell in PLACEHOLDERS or cell in QUESTION_MARKS:
            return True
        if kind == "number":
            return self.width <= 2 or bool(NUMBER.fullmatch(cell))
        if kind == "pos":
            return not _is_alien(cell, count_known(values))
        is_tag = _is_span_tag(cell) or (kind == "unknown" and may_be_pos(cell))
        return is_tag or kind not in ("span", "unknown")

    def has_tag(self, cells: list[str]) -> bool:
        """Whether the row shows a tag where its column has them, as no title would."""
        if not self.has_width(cells):
            return len(cells) > 2 and any(
                x in ("O", "*") or (_is_span_tag(x) and x[2:]) for x in cells
            )
        return any(
            kind in ("span", "pos", "io", "unknown")
            and (cell in values or cell in QUESTION_MARKS or _is_span_tag(cell))
            and cell
            for cell, kind, values in zip(cells, self._kinds, self._values, strict=False)
        )

    def is_bad_row(self, cells: list[str]) -> bool:
        """Whether a first row that does not fit is a token with a bad tag, and not a title."""
        if filled(cells) == 1:
            return " " not in cells[0] and count_unspaced(cells[0]) < 5
        types = {part[1] for x in self._values for tag in x if (part := span_parts(tag))} - {""}
        tags = ("O", "0", *QUESTION_MARKS)
        return any(cell in tags or cell.endswith(tuple(types)) for cell in cells[1:])

    def is_new(self, cells: list[str]) -> bool:
        """Whether no cell comes again in its column, though that column's values repeat."""
        pairs = list(zip(cells, self._values, strict=False))
        repeats = any(2 * len(values) <= values.total() for _, values in pairs)
        return repeats and not any(cell in values for cell, values in pairs)


def _is_span_tag(cell: str) -> bool:
    return bool(span_parts(cell) or GROBID_TAG.fullmatch(cell))


def _is_alien(cell: str, tags: Counter[str]) -> bool:
    """Whether a cell is a word, such as a column's name, among these POS tags."""
    if not cell.isascii():
        return cell.isalpha() and all(tag.isascii() for tag in tags)
    return cell != cell.upper() and len(cell) > 2 and all(tag == tag.upper() for tag in tags)


def _is_asked_for(cells: list[str], pattern: _Pattern, spec: Spec) -> bool:
    """Whether a row holds the names in `columns`, or heads features, which may have any names."""
    if asked := {plain_name(x) for _, x in spec.columns if not NUMBER.fullmatch(x.rstrip("-"))}:
        return asked <= set(map(plain_name, cells))
    if not spec.named("feature") or all(role_of_name(cell) != "token" for cell in cells):
        return False
    return pattern.is_new(cells) and not any(map(may_be_pos, cells))
