"""The formats with a JSON record for each sentence, which keep the record's other keys."""

import json
from collections.abc import Mapping
from typing import Any

from chaincrf.corpus.formats.tags import NO_LABEL
from chaincrf.corpus.notices import NoticeLog, quote
from chaincrf.corpus.sentence import Sentence
from chaincrf.corpus.writers.layout import Output

Record = dict[str, Any]

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode


def tags(sentence: Sentence, out: Output) -> str:
    columns = dict(zip(out.layout.roles, out.columns(sentence), strict=True))
    record: Record = {"text": sentence.text, "tokens": columns.pop("token")}
    if features := [columns.pop(f"feature{i + 1}") for i in range(out.layout.features)]:
        record["features"] = list(zip(*features, strict=True))
    record |= {f"{role}_tags": x for role, x in columns.items() if set(x) != {NO_LABEL}}
    return json_line(merged(sentence.extra, record, out.log, sentence.line))


def spans(sentence: Sentence, out: Output) -> str:
    record: Record = {"text": sentence.text}
    if sentence.entities is not None:
        record["entities"] = [
            {"start": start, "end": stop, "label": type_, "text": sentence.text[start:stop]}
            | _score(score)
            for start, stop, type_, score in sentence.entities
        ]
    if sentence.has_words or sentence.pos is not None or sentence.features:
        record["tokens"] = [
            {"start": start, "end": stop, "text": sentence.tokens[i]}
            | ({} if sentence.pos is None else {"pos": sentence.pos[i]})
            | ({} if sentence.features is None else {"features": sentence.features[i]})
            for i, (start, stop) in enumerate(sentence.offsets)
        ]
    return json_line(merged(sentence.extra, record, out.log, sentence.line))


def doccano(sentence: Sentence, out: Output) -> str:
    """doccano's editor counts UTF-16 units, as JavaScript does, so an emoji is two."""

    def units(offset: int) -> int:
        return len(sentence.text[:offset].encode("utf-16-le", "surrogatepass")) // 2

    record: Record = {"text": sentence.text}
    if sentence.entities is not None:
        record["label"] = [(units(x.start), units(x.stop), x.type) for x in sentence.entities]
    return json_line(merged(sentence.extra, record, out.log, sentence.line))


def label_studio(sentence: Sentence, out: Output) -> str:
    """A task for Label Studio's template for named entities. It counts code points."""
    task: Record = {"data": merged(sentence.extra, {"text": sentence.text}, out.log, sentence.line)}
    if sentence.entities is None:
        return json_line(task)
    result = [
        {"from_name": "label", "to_name": "text", "type": "labels"}
        | {"value": {"start": a, "end": b, "text": sentence.text[a:b], "labels": [type_]}}
        | _score(score)
        for a, b, type_, score in sentence.entities
    ]
    least = min((x.score for x in sentence.entities if x.score is not None), default=None)
    task["predictions"] = [{"model_version": "chaincrf", "result": result, **_score(least)}]
    if out.layout.is_gold:
        task["annotations"] = [{"result": result}]
    return json_line(task)


def merged(extra: Mapping[str, Any], record: Record, log: NoticeLog, line: int) -> Record:
    """The record after a sentence's other keys, with a note for each key that both have."""
    if not extra:
        return record
    for key in sorted(extra.keys() & record.keys()):
        log.add("key", f"records whose own {quote(key)} gave way to the output's", line)
    return {**extra, **record}


def json_line(value: object) -> str:
    return on_one_line(_encode(value)) + "\n"


def on_one_line(text: str) -> str:
    """Escape the characters that JSON allows raw, but at which many readers break a line."""
    return text.replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")


def _score(score: float | None) -> Record:
    return {} if score is None else {"score": score}
