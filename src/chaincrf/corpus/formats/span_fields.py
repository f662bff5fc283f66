"""The `spans` option, which says where a span's start, end and type are, and reading by it."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from chaincrf.corpus.containers.records import look_up
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.exports import is_rejected
from chaincrf.corpus.formats.parsed import GivenSpan
from chaincrf.corpus.notices import quote
from chaincrf.corpus.spec import Spec
from chaincrf.errors import InputError, argument

# The keys that each field goes by, in lower case and without underscores, the likeliest first.
FIELD_NAMES = {
    "start": "start startoffset startidx startindex startpos startposition startchar begin from",
    "end": "end endoffset endidx endindex endpos endposition endchar stop to",
    "type": "label labels type labeltype entitytype entitygroup tag category class entity",
    "text": "text entity word name mention surface spantext entitytext entityname",
    "length": "length",
    "score": "score",
}


def field_of(key: str) -> str | None:
    plain = key.strip().lower().replace("_", "")
    return next((field for field, names in FIELD_NAMES.items() if plain in names.split()), None)


@cache
def parse_fields(spans: str) -> tuple[tuple[str, str] | None, ...]:
    """For each of `FIELD_NAMES`, its key in a span that is an object and its number in a list."""
    parts = [part.strip() for part in spans.split(",")]
    bare = [field_of(part) for part in parts if "=" not in part and part != "_"]
    # Keys whose names tell nothing are in the order of `FIELD_NAMES`.
    in_order = iter(FIELD_NAMES) if None in bare or len(set(bare)) < len(bare) else iter(bare)
    found = {}
    for index, part in enumerate(parts, 1):
        name, equals, key = (piece.strip() for piece in part.partition("="))
        if equals:
            found[field_of(name)] = key, key if key[:1].isdecimal() else str(index)
        elif part != "_":
            found[next(in_order, None)] = part, str(index)
    if None in found or not ({"start", "type"} <= {*found} and {"end", "length"} & {*found}):
        raise InputError(
            f"{argument('spans')} must name a span's start, end and type, as in start,end,type for "
            "lists or start=begin,end=stop,type=kind for objects"
        )
    return tuple(map(found.get, FIELD_NAMES))


def span_items(spans: Any) -> list[Any]:
    """A list of spans, from a list, an object of lists, or a mapping such as CLUENER's.

    {type: {text: [[start, end]]}} gives [type, text, start, end] for each place.
    """
    if not isinstance(spans, dict):
        return list(spans)
    are_lists = all(isinstance(column, list) for column in spans.values())
    if are_lists and {"start", "type"} <= set(map(field_of, spans)):
        return [dict(zip(spans, row, strict=True)) for row in zip(*spans.values(), strict=False)]
    return list(_flattened(spans))


def given_spans(items: list[Any], spec: Spec, source: Source, line: int) -> list[GivenSpan]:
    fields = parse_fields(spec.spans or "")
    is_plain = spec.spans == "start,end,type"
    found = []
    for item in items:
        if is_plain and type(item) is list and list(map(type, item)) == [int, int, str]:
            found.append(GivenSpan(item[0], item[1], item[2].strip()))  # most files, and faster
            continue
        if isinstance(item, list):
            values = [x and look_up(item, x[1]) for x in fields]
        elif isinstance(item, dict) and not is_rejected(item):
            values = [x and look_up(item, x[0]) for x in fields]
        else:
            values = [None, None, [] if isinstance(item, dict) else None, None, None, None]
        starts, ends, types, quotes, length, score = values
        if types == []:
            source.log.add("rejected", "spans that are rejected or have no label, left out", line)
            continue
        score = score if isinstance(score, float) and 0 <= score <= 1 else None
        # A span may list several places and several types.
        if not isinstance(starts, list) or not isinstance(ends, list):
            starts, ends, quotes = [starts], [ends], [quotes]
        elif not isinstance(quotes, list) or len(quotes) != len(starts):
            quotes = [quotes if len(starts) == 1 else None] * len(starts)
        for first, last, quoted in zip(starts, ends, quotes, strict=False):
            start, end = whole_number(first), whole_number(last)
            if end is None and start is not None and isinstance(length, int):
                end = start + length
            if start is None or end is None or types is None:
                shape = argument("spans", spec.spans)
                raise source.error(
                    line, f"{quote(item)} is no span that {shape} describes. Mend it"
                )
            quoted = quoted if isinstance(quoted, str) else None
            for type_ in types if isinstance(types, list) else [types]:
                found.append(GivenSpan(start, end, _name(type_, spec, source, line), quoted, score))
    return found


def whole_number(value: Any) -> int | None:
    if type(value) is int:
        return value
    if isinstance(value, str) and value.isascii() and value.strip().isdecimal() and len(value) < 19:
        return int(value)
    return int(value) if isinstance(value, float) and value.is_integer() else None


def _flattened(value: Any) -> Iterator[list[Any]]:
    if isinstance(value, dict):
        yield from ([key, *rest] for key, inner in value.items() for rest in _flattened(inner))
    elif isinstance(value, list) and all(isinstance(place, list) for place in value):
        yield from value
    else:
        yield value if isinstance(value, list) else [value]


def _name(type_: Any, spec: Spec, source: Source, line: int) -> str:
    if isinstance(type_, str):
        return type_.strip()
    number = whole_number(type_)
    if number is None or not spec.labels or not 0 <= number < len(spec.labels):
        remedy = f"Name integer labels, from 0 up, with {argument('labels')}"
        raise source.error(line, f"the label {quote(type_)} has no name. {remedy}")
    return spec.labels[number]
