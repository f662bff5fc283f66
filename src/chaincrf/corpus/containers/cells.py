"""Delimited text as rows of cells."""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, count, repeat
from typing import Any

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.notices import error_at

TAB, SPACES, WIDE_SPACE = "\t", " ", "\u3000"
CSV_DELIMITERS = (",", ";", "|")

Row = tuple[int, str, list[str]]
"""A line's number, its text and its cells."""

_MAX_LINES_IN_A_CELL = 20


def split(line: str, delimiter: str, *, quoted: bool = False) -> list[str]:
    """The cells of one line, without the spaces around them. `SPACES` is any run of blanks."""
    if quoted and '"' in line:
        return _unpadded(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)), line)
    if delimiter == SPACES:
        return list(filter(None, line.replace(TAB, " ").split(" "))) or [""]
    if " " not in line:
        return line.split(delimiter)
    # Where a space follows each delimiter, a cell of two spaces holds one.
    if "  " in line and line.count(delimiter) == line.count(f"{delimiter} "):
        delimiter += " "
    return [cell.strip(" ") or cell for cell in line.split(delimiter)]


def rows(source: Source, delimiter: str, *, quoted: bool) -> Iterator[Row]:
    """The rows of a table whose cells are short, such as tokens and tags."""
    if quoted and '"' in source.text:
        return _quoted_rows(source, delimiter)
    return chain.from_iterable(_rows_of_block(*block, delimiter) for block in source.blocks())


def csv_rows(source: Source, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows of CSV whose cells may be whole texts, each with its first line's number."""
    return rows_in_lines(source.lines(), source.name, 1, delimiter=delimiter)


def rows_in_lines(
    lines: Iterable[tuple[int, str]], name: str, first: int, **dialect: Any
) -> Iterator[tuple[int, list[str]]]:
    """`csv_rows` for numbered lines from the line `first` on. `dialect` goes to `csv.reader`."""
    reader = csv.reader((line + "\n" for _, line in lines), **dialect)
    number = first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        fault = f"the row cannot be read ({error}). Check its quotes"
        raise error_at(name, number, fault) from None


def filled(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    size = len(cells)
    while size and not cells[size - 1].strip():
        size -= 1
    return size


def in_quotes(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _rows_of_block(first: int, block: str, lines: list[str], delimiter: str) -> Iterator[Row]:
    # With no padding anywhere in the block, `str.split` does the same, three times as fast.
    edged = f"{delimiter}{block}{delimiter}".replace("\n", delimiter)
    if delimiter == SPACES:
        is_padded = TAB in block or any(x in f"\n{block}\n" for x in ("  ", "\n ", " \n"))
    else:
        is_padded = f" {delimiter}" in edged or f"{delimiter} " in edged
    cut = split if is_padded else str.split
    return zip(count(first), lines, map(cut, lines, repeat(delimiter)), strict=False)


def _quoted_rows(source: Source, delimiter: str) -> Iterator[Row]:
    lines = source.lines()
    for number, line in lines:
        # A comment may hold a quote that never closes.
        if '"' not in line or line.startswith("# "):
            yield number, line, split(line, delimiter)
            continue
        feed = (x + "\n" for x in chain([line], (x for _, x in lines)))
        reader = csv.reader(feed, delimiter=delimiter, skipinitialspace=True)
        try:
            cells = next(reader)
            holds_rows = any("\n" in cell and delimiter in cell for cell in cells)
            if holds_rows or reader.line_num > _MAX_LINES_IN_A_CELL:
                raise csv.Error
        except csv.Error:
            fault = 'a quote opens a cell and does not close it. In CSV, write the token " as """"'
            raise source.error(number, fault) from None
        yield number, line, _unpadded(cells, line)


def _unpadded(cells: list[str], line: str) -> list[str]:
    return [cell if in_quotes(cell) in line else cell.strip(" ") or cell for cell in cells]
