"""Reading spans from JSON in each tool's shape, and recognising rejected records."""

from collections.abc import Iterator
from typing import Any

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.counting import GivenSpan
from chaincrf.corpus.readers.source import Source
from chaincrf.errors import argument

# The keys of a span, in lower case and without underscores. The first one present is used.
_KEYS = {
    "start": "start startoffset startidx startindex startpos startposition startchar begin from",
    "end": "end endoffset endidx endindex endpos endposition endchar stop to",
    "type": "label labels type labeltype entitytype entitygroup tag category class entity",
    "text": "text entity word name mention surface spantext entitytext entityname",
    # These hold the start and the end, as a pair or as an object.
    "place": "span offset offsets pos position range index entityindex location charspan points",
}
_NOT_GOLD = {
    "answer": ("reject", "ignore"),
    "status": ("discarded", "skipped", "rejected", "deleted", "duplicate"),
    **dict.fromkeys(("was_cancelled", "skipped", "duplicate", "is_duplicate"), ("true",)),
}


def whole_number(value: Any) -> int | None:
    if isinstance(value, str) and value.isascii() and value.strip().isdecimal() and len(value) < 19:
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def is_gold(item: Any) -> bool:
    """False for a record, annotation or span that its tool has marked as not to be used."""
    return not isinstance(item, dict) or (
        not any(str(item[key]).lower() in _NOT_GOLD[key] for key in _NOT_GOLD if key in item)
        and is_gold(item.get("metadata"))  # Dataturks
    )


def given_spans(spans: Any, source: Source, line: int) -> list[GivenSpan] | None:
    """The spans of one record, or None for a task that nobody has annotated."""
    if isinstance(spans, dict):
        spans = list(_from_cluener(spans, source, line))
    elif spans and all(isinstance(x, dict) and isinstance(x.get("result"), list) for x in spans):
        spans = _from_label_studio(spans, source, line)
        if spans is None:
            return None
    found = []
    for span in spans:
        if not is_gold(span) or (isinstance(span, dict) and span.get("label") == []):
            source.log.add("rejected", "spans that are rejected or have no label, left out", line)
        elif isinstance(span, dict) and isinstance(points := span.get("points"), list):
            # Dataturks lists each place of a label, with inclusive ends.
            places = (_span(span | {"points": point}, source, line) for point in points)
            found += [place._replace(stop=place.stop + 1) for place in places]
        else:
            found.append(_span(span, source, line))
    return found


def _from_cluener(types: dict[str, Any], source: Source, line: int) -> Iterator[dict[str, Any]]:
    for type_, names in types.items():
        if not isinstance(names, dict) or not all(isinstance(x, list) for x in names.values()):
            raise source.error(
                line,
                f"{quote(type_)} does not hold {{text: [[start, end]]}}, as in CLUENER. Mend it",
            )
        for name, places in names.items():
            for place in places:
                match place:
                    case [start, last] if (end := whole_number(last)) is not None:
                        yield {"start": start, "end": end + 1, "label": type_, "text": name}
                    case _:
                        raise source.error(line, f"{quote(place)} is not [start, end]. Mend it")


def _from_label_studio(annotations: list[Any], source: Source, line: int) -> list[Any] | None:
    done = list(filter(is_gold, annotations))
    if not done:
        return None
    if len(done) > 1:
        message = "tasks with several annotations, read from the ground truth or else the first"
        source.log.add("annotators", message, line)
    spans = []
    for result in max(done, key=lambda x: bool(x.get("ground_truth")))["result"]:
        value = result.get("value") if isinstance(result, dict) else None
        if isinstance(value, dict) and value.get("labels"):
            spans.append(value)
        else:
            source.log.add("relation", "results that are no labelled spans, not read", line)
    return spans


def _span(span: Any, source: Source, line: int) -> GivenSpan:
    start: Any = None
    end: Any = None
    type_: Any = None
    quoted: Any = None
    score = None
    match span:
        case dict():
            fields = _plain_keys(span)
            match _field(fields, "place"):
                case [start, end] | [[start, end]]:
                    fields = {"start": start, "end": end} | fields
                case dict(place):
                    fields = _plain_keys(place) | fields
                case int(start) if isinstance(fields.get("length"), int):
                    fields = {"start": start, "end": start + fields["length"]} | fields
            start, end, type_ = (_field(fields, role) for role in ("start", "end", "type"))
            # Alone, `entity` is the type. Beside another key for that, it is the text.
            if _field(fields | {"entity": None}, "type") is None:
                fields["entity"] = None
            quoted = _field(fields, "text")
            score = fields.get("score")
        case [str(), int(), int()]:
            type_, start, end = span
        case [str(), int(), int(), str()]:
            type_, start, end, quoted = span
        case [int(), int(), int(), str()]:  # doccano with relations puts an id first
            _, start, end, type_ = span
        case [_, _, _] | [_, _, _, str()]:
            start, end, type_, quoted = [*span, None][:4]
    if isinstance(type_, list) and type_:
        if len(type_) > 1:
            source.log.add(
                "overlap", "spans with several labels, of which the first was kept", line
            )
        type_ = type_[0]
    start, end = whole_number(start), whole_number(end)
    if start is None or end is None or type_ is None:
        raise source.error(
            line,
            f"{quote(span)} is no span. Give [start, end, label], or an object with these keys",
        )
    quoted = quoted if isinstance(quoted, str) else None
    known = isinstance(score, float) and 0 <= score <= 1
    return GivenSpan(start, end, _type_name(type_, source, line), quoted, score if known else None)


def _plain_keys(span: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower().replace("_", ""): value for key, value in span.items()}


def _field(fields: dict[str, Any], role: str) -> Any:
    return next((x for key in _KEYS[role].split() if (x := fields.get(key)) is not None), None)


def _type_name(type_: Any, source: Source, line: int) -> str:
    if isinstance(type_, str):
        return type_.strip()
    number = whole_number(type_)
    if (
        number is None
        or source.options.labels is None
        or not 0 <= number < len(source.options.labels)
    ):
        raise source.error(
            line,
            f"the label {quote(type_)} has no name. Name integer labels, from 0 up, with "
            f"{argument('labels')}",
        )
    return source.options.labels[number]
