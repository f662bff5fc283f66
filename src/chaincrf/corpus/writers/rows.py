"""Writing records as the rows of a CSV or Parquet table, a block at a time."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from chaincrf.corpus.notices import quote
from chaincrf.corpus.writers.records import Record, json_line
from chaincrf.corpus.writers.tables import guarded
from chaincrf.errors import InputError, argument, require_extra

Blocks = Iterable[Sequence[Record]]

_NUMBER = re.compile(r"[+-]([0-9]+|[0-9]*\.[0-9]+)([eE][+-]?[0-9]+)?")


def write_csv(blocks: Blocks, out: TextIO, delimiter: str, example: Record) -> None:
    """A cell that is no string is written as JSON. `example` gives an empty table's columns."""
    first, blocks = _first(blocks)
    names = _names(first or [example])
    # Without a byte-order mark, Excel decodes a file in the system's code page.
    out.write("\ufeff" if delimiter == "," else "")
    writer = csv.writer(out, delimiter=delimiter)
    writer.writerow(map(_cell, names))
    for block in _with_columns(blocks, names):
        writer.writerows([_cell(record.get(name)) for name in names] for record in block)


def write_parquet(
    blocks: Blocks, path: Path, example: Record, results: Record, schema: Any = None
) -> None:
    """A column's type comes from `results`, or else from `schema`, or else from the first block."""
    require_extra("tables", "Writing Parquet", "pyarrow")
    arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    fields = {field.name: field for field in schema or ()}
    fields |= {name: arrow.field(name, arrow.scalar(x).type) for name, x in results.items()}
    first, blocks = _first(blocks)
    names, stated = _names(first or [example]), set(fields)

    def inferred(name: str, records: Sequence[Record]) -> Any:
        return arrow.field(name, arrow.array([record.get(name) for record in records]).type)

    try:
        for name in set(names) - stated:
            field = inferred(name, first or [example])
            fields[name] = field.with_type(arrow.string()) if field.type == arrow.null() else field
        whole = arrow.schema([fields[name] for name in names], schema and schema.metadata)
        with parquet.ParquetWriter(path, whole) as writer:
            for block in _with_columns(blocks, names):
                # Arrow would drop a new inner key, or a fraction in a column of integers.
                own = arrow.schema([inferred(name, block) for name in names if name not in stated])
                if arrow.unify_schemas([whole, own], promote_options="permissive") != whole:
                    raise arrow.ArrowInvalid("later rows have other types than the first")
                writer.write_table(arrow.Table.from_pylist(block, whole))
    except (arrow.ArrowException, OverflowError, UnicodeError) as error:
        raise _misfit(f"the records do not fit the columns of a table: {error}") from None


def _first(blocks: Blocks) -> tuple[Sequence[Record], Blocks]:
    """The first block that has rows, and all such blocks."""
    filled = filter(None, blocks)
    first = next(filled, ())
    return first, chain([first] if first else [], filled)


def _names(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(records)))


def _with_columns(blocks: Blocks, names: Sequence[str]) -> Iterator[Sequence[Record]]:
    for block in blocks:
        if new := [name for name in _names(block) if name not in names]:
            raise _misfit(f"the key {quote(new[0])} first comes after the table's columns are set")
        yield block


def _cell(value: Any) -> str:
    """The value as text, or else as JSON. A signed number is no formula, and stays a number."""
    if value is None:
        return ""
    cell = value if isinstance(value, str) else json_line(value)[:-1]
    return cell if _NUMBER.fullmatch(cell) else guarded(cell)


def _misfit(fault: str) -> InputError:
    return InputError(f"{fault}. Use {argument('format', 'jsonl')}")
