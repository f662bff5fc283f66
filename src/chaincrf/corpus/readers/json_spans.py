"""The shapes that spans take in JSON: doccano, Label Studio, CLUENER and their like."""

from collections.abc import Iterator
from typing import Any

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.counting import GivenSpan
from chaincrf.corpus.readers.source import Source

_STARTS = ("start", "start_offset", "start_idx", "start_pos", "begin")
_ENDS = ("end", "end_offset", "end_idx", "end_pos")
_TYPES = ("label", "labels", "type", "label_type", "entity_type", "entity_group")
_QUOTES = ("text", "entity", "word")


def whole_number(value: Any) -> int | None:
    if isinstance(value, str) and value.isascii() and value.strip().isdecimal() and len(value) < 19:
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int) and not isinstance(value, bool) else None


def given_spans(spans: Any, source: Source, line: int) -> list[GivenSpan] | None:
    """The spans of one record, or None for a task that nobody has annotated."""
    if isinstance(spans, dict):
        spans = list(_from_cluener(spans, source, line))
    elif spans and all(isinstance(x, dict) and isinstance(x.get("result"), list) for x in spans):
        spans = _from_label_studio(spans, source, line)
        if spans is None:
            return None
    return [_span(span, source, line) for span in spans]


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
    done = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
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
            fields = {key.strip().lower(): value for key, value in span.items()}
            start, end, type_, quoted = (
                next((fields[name] for name in names if name in fields), None)
                for names in (_STARTS, _ENDS, _TYPES, _QUOTES)
            )
            score = fields.get("score")
        case [str(), int(), int()]:
            type_, start, end = span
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
            f"the label {quote(type_)} has no name. Name integer labels, from 0 up, with --labels",
        )
    return source.options.labels[number]
