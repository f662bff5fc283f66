"""Writing records as the rows of a CSV or Parquet table, a block at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from chaincrf.corpus.containers.cells import in_quotes
from chaincrf.corpus.notices import quote
from chaincrf.corpus.writers.records import Record, json_line
from chaincrf.corpus.writers.tables import guarded
from chaincrf.errors import InputError, argument, require_extra

_NUMBER = re.compile(r"[+-]([0-9]+|[0-9]*\.[0-9]+)([eE][+-]?[0-9]+)?")


def csv_header(names: Sequence[str], format: str) -> str:
    # Without a byte-order mark, Excel decodes a file in the system's code page.
    return ("\ufeff" if format == "csv" else "") + _line(names, format)


def csv_lines(records: Iterable[Record], names: Sequence[str], format: str) -> Iterator[str]:
    """A line of csv or tsv for each record."""
    for record in _with_columns(records, names):
        yield _line(map(record.get, names), format)


def arrow_table(records: Sequence[Record], example: Record) -> Any:
    """The records as a table, whose types are those of the `example`."""
    with _arrow() as arrow:
        return arrow.Table.from_pylist(records, arrow.Table.from_pylist([example]).schema)


def write_parquet(
    blocks: Iterable[tuple[Sequence[Record], Any]],
    path: Path,
    names: Sequence[str],
    first: Sequence[Record],
    result: Record,
    schema: Any = None,
) -> None:
    """Write each block's records, with the columns of the `arrow_table` of their results.

    A column's type comes from the example of a `result`, or `schema`, or the `first` records.
    """
    with _arrow() as arrow:
        results = arrow_table([], result).schema
        stated = {field.name: field for field in (*(schema or ()), *results)}

        def inferred(records: Sequence[Record]) -> list[Any]:
            columns = ((x, [record.get(x) for record in records]) for x in names if x not in stated)
            return [arrow.field(name, arrow.array(column).type) for name, column in columns]

        fields = stated | {
            x.name: x.with_type(arrow.string()) if x.type == arrow.null() else x
            for x in inferred(first)
        }
        whole = arrow.schema([fields[name] for name in names], schema and schema.metadata)
        own = arrow.schema([field for field in whole if field.name not in result])
        with import_module("pyarrow.parquet").ParquetWriter(path, whole) as writer:
            for records, found in blocks:
                # Arrow would drop a new inner key, or a fraction in a column of integers.
                types = arrow.schema(inferred(list(_with_columns(records, names))))
                if arrow.unify_schemas([whole, types], promote_options="permissive") != whole:
                    raise arrow.ArrowInvalid("later rows have other types than the first")
                table = arrow.Table.from_pylist(records, own)
                columns = [(found if name in result else table)[name] for name in names]
                writer.write_table(arrow.table(columns, schema=whole))


@contextmanager
def _arrow() -> Iterator[Any]:
    """Yield pyarrow, and explain its errors."""
    require_extra("tables", "Writing Parquet", "pyarrow")
    arrow = import_module("pyarrow")
    try:
        yield arrow
    except (arrow.ArrowException, OverflowError, UnicodeError) as error:
        raise _misfit(f"the records do not fit the columns of a table: {error}") from None


def _with_columns(records: Iterable[Record], names: Sequence[str]) -> Iterator[Record]:
    known = set(names)
    for record in records:
        if not record.keys() <= known:
            new = next(name for name in record if name not in known)
            raise _misfit(f"the key {quote(new)} first comes after the table's columns are set")
        yield record


def _line(values: Iterable[Any], format: str) -> str:
    """A row as the csv module writes it, which is slow on long cells."""
    delimiter = "," if format == "csv" else "\t"
    cells = (
        in_quotes(x) if '"' in x or delimiter in x or "\n" in x or "\r" in x else x
        for x in map(_cell, values)
    )
    return delimiter.join(cells) + "\r\n"


def _cell(value: Any) -> str:
    """The value as text, or else as JSON. A signed number is no formula, and stays a number."""
    if value is None:
        return ""
    cell = value if isinstance(value, str) else json_line(value)[:-1]
    return cell if _NUMBER.fullmatch(cell) else guarded(cell)


def _misfit(fault: str) -> InputError:
    return InputError(f"{fault}. Use {argument('format', 'jsonl')}")
