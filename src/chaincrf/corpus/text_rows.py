"""Reading texts to tag in constant memory: the lines of a file, or the rows of a table."""

import csv
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, count
from typing import IO, Any, NamedTuple

from chaincrf.corpus.containers import cells, tables
from chaincrf.corpus.containers.json_values import looks_like_json, unique_keys
from chaincrf.corpus.containers.records import Record, look_up
from chaincrf.corpus.guess.delimiters import is_quoted_tsv
from chaincrf.corpus.notices import NoticeLog, error_at, quote, quote_first
from chaincrf.corpus.text_files import MAX_LINE, stream_blocks
from chaincrf.errors import InputError, argument

_FLOAT_DIGITS = 17
_MOST_TITLES = 5  # lines down to the header
_CHARACTERS_A_BLOCK, _ROWS_A_BLOCK = 2**18, 4000


class Row(NamedTuple):
    line: int
    text: Any
    """A string, which is empty if the row has none, or a `Sentence`."""
    record: Record
    """All of the row's columns, with that of the text."""


@dataclass
class TextRows:
    """Rows in blocks. At a bad row, the rows before it come first, and then the error."""

    blocks: Iterable[Sequence[Row]]
    key: str = "text"
    names: Sequence[str] = ()
    """The columns, if the file names them before its rows."""
    schema: Any = None
    """The columns' Arrow types, if the file has them."""
    size: int | None = None
    """The number of rows, if the file gives it."""


@contextmanager
def open_rows(
    source: IO[bytes],
    name: str,
    log: NoticeLog,
    *,
    key: str | None = None,
    encoding: str | None = None,
    as_arrow: bool = False,
) -> Iterator[TextRows]:
    """The lines of `source`, or with a `key`, its rows. `as_arrow` keeps Arrow's own values."""
    if key is not None and (format := _arrow_format(source)):
        schema, size, batches = tables.arrow_batches(source, format, name)
        column = _column(key if key in schema.names else key.partition(".")[0], schema.names, name)
        rows = _arrow_rows(batches, key, column, name, as_arrow=as_arrow)
        yield TextRows(_in_blocks(rows), key, schema.names, schema, size)
        return
    with closing(stream_blocks(source, name, encoding)) as lines:
        numbers = count(1)
        blocks = ([(next(numbers), line) for line in block] for block in lines)
        if key is None:
            yield TextRows([Row(n, line, {"text": line}) for n, line in x] for x in blocks)
            return
        first = next((x for x in blocks if any(line.strip() for _, line in x)), [])
        head = [line for _, line in first if line.strip()]
        if not head or looks_like_json("\n".join(head[:2])) or head[0].lstrip().startswith("{"):
            yield TextRows(_json_blocks(chain([first], blocks), key, name, log), key)
        else:
            yield _delimited(chain(first, chain.from_iterable(blocks)), head, key, name, log)


def _in_blocks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    block, size = [], 0
    try:
        for row in rows:
            block.append(row)
            if (size := size + len(row.text)) > _CHARACTERS_A_BLOCK or len(block) == _ROWS_A_BLOCK:
                yield block
                block, size = [], 0
    except InputError:
        yield block
        raise
    yield block


def _row(line: int, text: Any, record: Record, name: str) -> Row:
    if text is None or (isinstance(text, float) and math.isnan(text)):
        text = ""
    if not isinstance(text, str):
        raise error_at(name, line, f"the text is {quote(text)}, and must be a string or null")
    return Row(line, text, record)


def _column(key: str, names: Sequence[str], name: str) -> str:
    """The column that `key` names, in any letter case if none has exactly that name."""
    if twice := [x for n, x in enumerate(names) if x in names[:n]]:
        raise error_at(name, None, f"two columns are named {quote(twice[0])}. Rename one")
    alike = [x for x in names if x == key] or [x for x in names if _plain(x) == _plain(key)]
    if not alike:
        raise _no_such_key(key, names, name)
    return alike[0]


def _plain(column: str) -> str:
    return column.strip().casefold()


def _no_such_key(key: str, names: Iterable[str], name: str) -> InputError:
    fault = f"there is no {quote(key)} among {quote_first(list(names), 20)}"
    return error_at(name, None, f"{fault}. Name the texts' own with {argument('text_key')}")


def _arrow_format(source: IO[bytes]) -> str | None:
    raw: Any = getattr(source, "raw", source)  # as `stream_blocks` reads past any buffer
    if not raw.seekable():
        return None
    start, head = raw.tell(), raw.read(8)
    raw.seek(start)
    return tables.format_of(head)


def _arrow_rows(
    batches: Iterable[Any], key: str, column: str, name: str, *, as_arrow: bool
) -> Iterator[Row]:
    numbers, inner = count(1), "" if key == column else key.partition(".")[2]
    for batch in batches:
        names, columns = batch.schema.names, batch.columns
        values = zip(*(columns if as_arrow else map(tables.json_column, columns)), strict=True)
        for text, row in zip(batch.column(column).to_pylist(), values, strict=True):
            record = dict(zip(names, row, strict=True))
            if inner and isinstance(text, dict) and inner.partition(".")[0] not in text:
                raise _no_such_key(inner, text, name)
            yield _row(next(numbers), look_up(text, inner) if inner else text, record, name)


def _json_blocks(
    blocks: Iterable[list[tuple[int, str]]], key: str, name: str, log: NoticeLog
) -> Iterator[list[Row]]:
    """A record may lack the key. But if all in the first block do, it is the wrong key."""
    is_checked = False
    for lines in blocks:
        records = ((n, _json_record(line, name, n, log)) for n, line in lines if line.strip())
        for block in _in_blocks(_row(n, look_up(x, key), x, name) for n, x in records):
            if block and not is_checked:
                if not any(row.text or key in row.record for row in block):
                    raise _no_such_key(key, block[0].record, name)
                is_checked = True
            yield block


def _json_record(line: str, name: str, number: int, log: NoticeLog) -> Record:
    """Parse a line, and note any number that cannot be written back as it was."""

    def to_float(text: str) -> float:
        if math.isinf(value := float(text)):
            raise ValueError(f"the number {quote(text)} is too large")
        if len(text.lower().partition("e")[0].replace(".", "").strip("-0")) > _FLOAT_DIGITS:
            log.add("number", f"numbers that were rounded to {_FLOAT_DIGITS} digits", number)
        return value

    line = line.removeprefix("\ufeff")  # left by joining files
    try:
        record = json.loads(line, object_pairs_hook=unique_keys, parse_float=to_float, strict=False)
    except (ValueError, RecursionError) as error:
        fault = f"not a JSON record on one line: {getattr(error, 'msg', error)}"
        raise error_at(name, number, f"{fault}. Give JSON Lines") from None
    if not isinstance(record, dict):
        raise error_at(name, number, f"{quote(line)} is no record. Give one JSON object a line")
    return record


def _delimited(
    lines: Iterator[tuple[int, str]], head: list[str], key: str, name: str, log: NoticeLog
) -> TextRows:
    """The rows of CSV or TSV."""
    csv.field_size_limit(MAX_LINE)
    header, dialect, names = _header(head, key, name)
    for number, line in lines:
        if line == header:
            break
        if line.strip():
            log.add("title", f"line {number}, {quote(line)}, was skipped as a title")
    key, sample = _column(key, names, name), "\n".join(head)
    if dialect["delimiter"] == cells.TAB and '"' in sample and not is_quoted_tsv(sample, head):
        dialect["quoting"] = csv.QUOTE_NONE
    found = cells.rows_in_lines(lines, name, number + 1, strict=True, **dialect)

    def rows() -> Iterator[Row]:
        for number, row in found:
            if len(row) <= 1 < len(names) and not cells.filled(row):
                continue
            row = row or [""]
            if not cells.filled(row) <= len(names) <= len(row):
                fault = f"the row has {len(row)} cells under {len(names)} names"
                raise error_at(name, number, f"{fault}. Check its quotes")
            record = dict(zip(names, row, strict=False))
            yield Row(number, record[key], record)

    return TextRows(_in_blocks(rows()), key, names)


def _header(head: list[str], key: str, name: str) -> tuple[str, dict[str, Any], list[str]]:
    """The first line in which a delimiter reveals `key`, its CSV dialect, and its names."""
    delimiters = [cells.TAB] if name.lower().endswith(".tsv") else []
    widest: list[str] = []
    for line in head[:_MOST_TITLES]:
        for delimiter in (*delimiters, *cells.CSV_DELIMITERS, cells.TAB):
            dialect = {"delimiter": delimiter, "skipinitialspace": f"{delimiter} " in line}
            ((_, names),) = cells.rows_in_lines([(1, line)], name, 1, **dialect)
            if _plain(key) in map(_plain, names):
                return line, dialect, names[: cells.filled(names)]
            if line == head[0]:
                widest = max(widest, names, key=len)
    raise _no_such_key(key, widest, name)
