"""Parquet, Arrow and xlsx files through their libraries, and tables that are in memory."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import IO, Any

from chaincrf.corpus.notices import error_at, note, quote, quote_first
from chaincrf.corpus.text_files import is_workbook
from chaincrf.errors import InputError, require_extra

_ARROW_FILE, _ARROW_STREAM = b"ARROW1\0\0", b"\xff\xff\xff\xff"
_ROWS_A_BATCH = 1000


def format_of(content: bytes) -> str | None:
    """parquet, arrow or xlsx, from a file's first bytes; None for any other file."""
    if content.startswith(b"PAR1\x15"):
        return "parquet"
    if content.startswith((_ARROW_FILE, _ARROW_STREAM)):
        return "arrow"
    return "xlsx" if is_workbook(content) else None


@dataclass
class _Records:
    """The rows of an Arrow table or a `Dataset`, with names in place of class numbers."""

    batches: Any
    features: Mapping[str, Any]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.batches():
            for record in batch.to_pylist():
                yield _with_names(record, self.features)


def arrow_records(content: bytes, format: str, name: str) -> _Records:
    schema, _, batches = arrow_batches(content, format, name)
    try:
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    except ValueError as error:
        raise _damaged(name, format, error) from None
    return _Records(list(batches).__iter__, about.get("info", {}).get("features", {}))


def arrow_batches(
    source: IO[bytes] | bytes, format: str, name: str
) -> tuple[Any, int | None, Iterator[Any]]:
    """A table's schema, its number of rows if the file gives that, and a stream of its batches."""
    arrow = _library("pyarrow")

    def parts() -> Iterator[Any]:
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        try:
            if format == "parquet":
                # By default it would hold a whole row group at once.
                table = _library("pyarrow.parquet").ParquetFile(
                    file, buffer_size=2**20, pre_buffer=False
                )
                yield table.schema_arrow, table.metadata.num_rows
                yield from table.iter_batches(_ROWS_A_BATCH)
                return
            # An Arrow file is a stream between a mark and a footer.
            file.seek(len(_ARROW_FILE) if file.read(len(_ARROW_FILE)) == _ARROW_FILE else 0)
            stream = arrow.ipc.open_stream(file)
            yield stream.schema, None
            for batch in stream:
                yield from arrow.table(batch).to_batches(_ROWS_A_BATCH)
        except (arrow.ArrowException, OSError, ValueError) as error:
            raise _damaged(name, format, error) from None

    batches = parts()
    schema, size = next(batches)
    return schema, size, batches


def json_column(column: Any) -> list[Any]:
    """An Arrow array's values for JSON or CSV: times and decimals as text, and NaN as None."""
    types = _library("pyarrow.types")
    if types.is_temporal(column.type) or types.is_decimal(column.type):
        column = column.cast("string")
    return [None if value != value else value for value in column.to_pylist()]


def sheet_as_tsv(content: bytes, name: str) -> str:
    """The sheet of a workbook that has the most rows, as quoted TSV."""
    openpyxl = _library("openpyxl")
    stream = io.StringIO()
    try:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sizes = {sheet: sum(map(any, sheet.values)) for sheet in book}
        sheets = sorted(filter(sizes.get, sizes), key=lambda sheet: -sizes[sheet])
        for sheet in sheets[:1]:
            csv.writer(stream, delimiter="\t", lineterminator="\n").writerows(sheet.values)
    except Exception as error:  # openpyxl lets the errors of zipfile and of its XML parser through
        raise _damaged(name, "xlsx", error) from None
    if len(sheets) > 1:
        others = quote_first([sheet.title for sheet in sheets[1:]], 5)
        note(f"only the sheet {quote(sheets[0].title)} was read, and not {others}", name)
    return stream.getvalue()


def records_in_memory(data: Any) -> Iterable[Any]:
    if hasattr(data, "with_format") and hasattr(data, "features"):  # a Hugging Face Dataset
        features = data.features.to_dict() if data.features else {}
        return _Records(lambda: data.with_format("arrow").iter(1000), features)
    if hasattr(data, "to_dicts"):  # Polars
        data = data.to_dicts()
    elif hasattr(data, "iterrows"):  # pandas
        data = data.astype(object).where(data.notna(), None).to_dict("records")
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise InputError(
            f"Give a path, a DataFrame, one split of a dataset or a list of records; got "
            f"{data!r:.80}."
        )
    return [_plain(record) for record in data]


def _plain(value: Any) -> Any:
    """The value as JSON would give it: with lists for arrays and tuples, and with string keys."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _with_names(value: Any, feature: Any) -> Any:
    """The value with the names of a Hugging Face `ClassLabel` in place of its numbers."""
    if isinstance(feature, list):
        feature = {"_type": "List", "feature": feature[0]}
    if not feature or value is None or feature.get("_type") == "Value":
        return value
    if feature.get("_type") == "ClassLabel" and isinstance(value, int):
        return feature["names"][value] if 0 <= value < len(feature["names"]) else "?"
    inner = feature.get("feature", feature) if "_type" in feature else feature
    if isinstance(value, dict):
        return {key: _with_names(item, inner.get(key)) for key, item in value.items()}
    return [_with_names(item, inner) for item in value] if isinstance(value, list) else value


def _library(module: str) -> Any:
    require_extra("tables", "Reading Parquet, Arrow and xlsx", module)
    return import_module(module)


def _damaged(name: str, format: str, error: Exception) -> InputError:
    return error_at(name, None, f"the {format} file is damaged ({error}). Get it again")
