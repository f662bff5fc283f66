"""Any table as records: JSON, CSV with whole texts in its cells, Arrow, or a pair of files."""

import re
from collections.abc import Iterator
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path
from typing import Any, TypeVar

from chaincrf.corpus.containers import cells
from chaincrf.corpus.containers.json_values import LIST, json_values, list_in_cell, looks_like_json
from chaincrf.corpus.containers.source import Source, open_source
from chaincrf.corpus.notices import quote
from chaincrf.corpus.roles import find_column
from chaincrf.corpus.spec import ROW, Spec

Record = dict[str, Any]
Records = Iterator[tuple[int, Record]]
_Row = TypeVar("_Row", cells.Row, tuple[int, list[str]])

TEXT_KEYS = ("text", "data", "sentence", "content", "originaltext", "context")
TOKEN_KEYS = ("tokens", "words", "chars", "tokenized_text")

# The words in which the names of two paired files differ.
_PAIRS = (
    *(("in", "out"), ("source", "target"), ("src", "tgt")),
    *((a, b) for a in ("words", "sentences", "text") for b in ("tags", "labels")),
)


def records(source: Source, spec: Spec) -> Records:
    """The records, each with its line. If each is a token, an empty one ends a sentence."""
    if spec.format == "paired":
        return _paired_records(source)
    if spec.delimiter:
        return _delimited_records(source, spec, spec.delimiter)
    named = (key.partition(".")[0].lower() for key in spec.named("text", "token"))
    values: Iterator[tuple[int, Any]] = enumerate(source.records or (), 1)
    if source.records is None:
        values = json_values(source, breaks=spec.sentence_end != ROW)
    return _unwrapped(values, {*TEXT_KEYS, *TOKEN_KEYS, *named}, source)


def table(source: Source, spec: Spec) -> tuple[list[str], Iterator[cells.Row]]:
    """The names of the columns, if there are any, and the rows of a table of short cells."""
    if not spec.delimiter:
        found = records(source, spec)
        head = list(islice(found, 1000))
        names = list(dict.fromkeys(key for _, record in head for key in record))
        values = ((line, map(record.get, names)) for line, record in chain(head, found))
        strings = ((line, ["" if x is None else str(x) for x in row]) for line, row in values)
        return names, ((line, "\t" + "\t".join(row), row) for line, row in strings)
    rows = cells.rows(source, spec.delimiter, quoted=spec.format != "conll")
    names, rows = _below(rows, spec.skip_lines)
    return names[1:] if names[:1] == ["#"] and spec.delimiter == cells.SPACES else names, rows


def keyed_rows(source: Source) -> Iterator[tuple[int, list[str]]] | None:
    """JSON or Arrow as rows below a row of the keys, or None for any other file.

    An array of strings is one column, `text`.
    """
    if re.match(r'\s*\[\s*"', source.text):
        source.records = []
        for line, texts in json_values(source):
            if not isinstance(texts, list) or not all(isinstance(x, str) for x in texts):
                raise source.error(line, f"{quote(texts)} is no array of strings. Mend it")
            source.records += ({"text": text} for text in texts)
    if source.records is None and not looks_like_json(source.text):
        return None
    names, rows = table(source, Spec())
    return chain([(0, names)], ((line, row) for line, _, row in rows if any(row)))


def look_up(value: Any, key: str) -> Any:
    """The value under a dotted key, or None. A number counts a list's items from 1 or -1.

    Through any other list, the key goes into each item: `tokens.text` is each token's text.
    """
    if isinstance(value, dict) and key in value:
        return value[key]
    step, _, rest = key.partition(".")
    if isinstance(value, dict):
        return look_up(value.get(step), rest) if rest else None
    if not isinstance(value, list):
        return None
    is_number = step.removeprefix("-").isdecimal()
    if is_number and not (value and all(isinstance(x, list) for x in value)):
        index = int(step) - (step[0] != "-")
        item = value[index] if -len(value) <= index < len(value) else None
        return look_up(item, rest) if rest else item
    found = [look_up(item, key) for item in value]
    return None if found and found.count(None) == len(found) else found


def partners(path: str) -> list[Path]:
    """The files that may be the other half of this one, as `seq.out` is of `seq.in`."""
    name = Path(path).name
    swaps = (*_PAIRS, *(pair[::-1] for pair in _PAIRS))
    names = (re.sub(f"(?<![a-z]){a}(?![a-z])", b, name) for a, b in swaps)
    return [x for other in names if other != name and (x := Path(path).with_name(other)).is_file()]


def _paired_records(source: Source) -> Records:
    """Each line of this file as the column 1, and the same line of its partner as the column 2."""
    if not (paths := partners(source.name)):
        raise source.error(None, "no file beside it is its other half, as seq.out is of seq.in")
    source.log.add("format", f"the file was read with {paths[0].name}")
    other = open_source(paths[0], None if source.encoding == "utf-8" else source.encoding)
    pairs = zip_longest(source.text.split("\n"), other.clean_text().split("\n"), fillvalue="")
    for number, pair in enumerate(pairs, 1):
        first, second = (" ".join(cells.split(line, cells.SPACES)) for line in pair)
        if first or second:
            yield number, {"1": first, "2": second}


def _delimited_records(source: Source, spec: Spec, delimiter: str) -> Records:
    """Records by the header's names, and also by the numbers and spellings in `spec.columns`."""
    rows = cells.csv_rows(source, delimiter)
    if spec.format == "conll":
        rows = ((number, cells.split(line, delimiter)) for number, line in source.lines())
    names, rows = _below(rows, spec.skip_lines)
    keys = ((role, x if x in names else x.partition(".")[0]) for role, x in spec.columns)
    named = [(at, key, role) for role, key in keys if (at := find_column(key, names)) is not None]
    lists = list(dict.fromkeys(key for _, key, role in named if role != "text"))
    # Labels in the last named column show that no comma in a text has moved the cells.
    may_slip = names and named and max(named)[2] in ("text", "token")
    for number, row in rows:
        if not "".join(row).strip() or row == names or (row[0][:1] == "#" and len(row) == 1):
            continue
        if may_slip and any(row[len(names) :]):
            fault = f"the row has {len(row)} cells under {len(names)} names"
            raise source.error(number, f"{fault}. Check its quotes")
        record: Record = dict(zip_longest(names, row[: len(names)], fillvalue=""))
        if not names and not named:
            record = {str(index): cell for index, cell in enumerate(row, 1)}
        for index, key, _ in named:
            record.pop("".join(names[index:][:1]), None)
            record[key] = "".join(row[index:][:1])
        if all(LIST.fullmatch(record[key]) or not record[key].strip() for key in lists):
            record |= {key: list_in_cell(record[key], source, number) for key in lists}
        yield number, record


def _below(rows: Iterator[_Row], skipped: int | None) -> tuple[list[str], Iterator[_Row]]:
    """The cells of the last row that is skipped, and the rows below it."""
    names: list[str] = []
    for row in rows:
        if row[0] > (skipped or 0):
            return names, chain([row], rows)
        names = row[-1]
    return names, rows


def _unwrapped(values: Iterator[tuple[int, Any]], bodies: set[str], source: Source) -> Records:
    """The records in `values`, some of which may only hold others, as {"data": [...]} does."""
    for line, value in values:
        if isinstance(value, dict):
            is_plain = isinstance(value.get("text"), str) or isinstance(value.get("tokens"), list)
            inner = None if is_plain else _frame_rows(value) or _held_records(value, bodies)
            if inner is None:
                yield line, value
            else:
                yield from _unwrapped(zip(repeat(line), inner), bodies, source)
        elif _is_spacy_pair(value):
            yield line, {"text": value[0], **value[1]}
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield from _unwrapped(zip(repeat(line), [*value, {}]), bodies, source)
        else:
            example = '{"tokens": [...], "tags": [...]}'
            raise source.error(line, f"{quote(value)} is no record. Give objects such as {example}")


def _is_spacy_pair(value: Any) -> bool:
    return isinstance(value, list) and [type(x) for x in value] == [str, dict]


def _held_records(value: Record, bodies: set[str]) -> list[Any] | None:
    """The one list of records in an object that has no text or tokens of its own."""
    if len(value) == 1 and isinstance(only := next(iter(value.values())), dict):
        return _held_records(only, bodies)
    lists = [key for key, x in value.items() if isinstance(x, list) and x and _may_be_record(x[0])]
    own = {key.strip().lower() for key in value if key not in lists or key != "data"}
    return value[lists[0]] if len(lists) == 1 and own.isdisjoint(bodies) else None


def _may_be_record(item: Any) -> bool:
    if not isinstance(item, dict):
        return _is_spacy_pair(item) or (isinstance(item, list) and any(map(_may_be_record, item)))
    return not any(re.match("(?i)start|begin|end|span$|offset|result$", key) for key in item)


def _frame_rows(value: Record) -> list[Any] | None:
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
