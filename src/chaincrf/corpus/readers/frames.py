"""What pandas writes: CSV with lists in its cells, and JSON by column."""

import ast
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.columns import role_of_name
from chaincrf.corpus.readers.json_values import refuse_surrogates
from chaincrf.corpus.readers.source import Source

_LIST = re.compile(r"""\[\s*(?:[-\d'"([{].*)?\]|\{\s*['"].*\}""", re.DOTALL)
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?[0-9]+"""
# NumPy prints no commas, and Python would join the strings into one.
_ARRAY = re.compile(rf"\[\s*(?:{_ITEM})(?:\s+(?:{_ITEM}|\.\.\.))+\s*\]")


def find_header(source: Source, delimiters: Sequence[str]) -> tuple[str, int] | None:
    """The delimiter and the header's line, if the rows are whole texts with lists beside them."""
    for delimiter in delimiters:
        reader = csv.reader(io.StringIO(source.text[:100_000]), delimiter=delimiter)
        rows = [(reader.line_num, row) for row in islice(reader, 200) if any(row)]
        for index, (line, names) in enumerate(rows[:20]):
            if len(names) > 1 and any(_is_body(name, source) for name in names):
                below = [row for _, row in rows[index + 1 :] if len(row) == len(names)]
                for column in zip(*below, strict=True):
                    filled = [cell.strip() for cell in column if cell.strip()]
                    if 2 * sum(bool(_LIST.fullmatch(cell)) for cell in filled) > len(filled):
                        return delimiter, line
    return None


def _is_body(name: str, source: Source) -> bool:
    known = role_of_name(name) in ("token", "text", "sentence") or name in ("content", "data")
    return known or name in source.options.columns.values()


def csv_records(source: Source, delimiter: str, header: int) -> Iterator[tuple[int, Any]]:
    reader = csv.reader(io.StringIO(source.text), delimiter=delimiter)
    names: list[str] = []
    rows, line = [], 1
    try:
        for row in reader:
            if reader.line_num == header:
                names = row
            elif not names and any(row):
                source.note_title(line, row[0])
            elif "".join(row).strip():
                if any(row[len(names) :]):
                    raise csv.Error(f"{len(row)} cells under {len(names)} names")
                rows.append((line, [*row, *[""] * len(names)]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise source.error(line, f"the row cannot be read ({error}). Check its quotes") from None
    # One text may look like a list, so a column holds lists only if most of its cells do.
    lists = {
        i
        for i in range(len(names))
        if 2 * sum(bool(_LIST.fullmatch(row[i].strip())) for _, row in rows)
        > sum(bool(row[i].strip()) for _, row in rows)
    }
    for line, row in rows:
        cells = (_parse(x, source, line) if i in lists else x for i, x in enumerate(row))
        yield line, dict(zip(names, cells, strict=False))


def _parse(cell: str, source: Source, line: int) -> Any:
    cell = cell.strip() or "[]"
    try:
        if _ARRAY.fullmatch(cell):
            cell = f"[{', '.join(re.findall(rf'{_ITEM}|[.]{{3}}', cell))}]"
        try:
            value = json.loads(cell)
        except ValueError:
            value = json.loads(json.dumps(ast.literal_eval(cell)))
    except (ValueError, SyntaxError, TypeError, MemoryError):
        fault = f"the cell {quote(cell)} is not a whole list in JSON or Python"
        raise source.error(line, f"{fault}. Save the table as JSON Lines") from None
    refuse_surrogates(value, source, line)
    return value


def frame_records(value: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The rows of what `DataFrame.to_json` wrote, or None for any other object."""
    match value:
        case {"columns": list(names), "data": list(rows)} if all(type(x) is list for x in rows):
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    if not value or not all(isinstance(x, dict) and x for x in value.values()):
        return None
    if all(map(str.isdecimal, value)):
        return list(value.values())
    index, *others = (column.keys() for column in value.values())
    if all(keys == index for keys in others) and (others or all(map(str.isdecimal, index))):
        return [{name: column[row] for name, column in value.items()} for row in index]
    return None
