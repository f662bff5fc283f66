"""JSON records: tokens with tags, or text with spans as annotation tools export it."""

from collections.abc import Iterator
from sys import intern
from typing import Any

from chaincrf.corpus.formats.json_spans import read_entities, whole_number
from chaincrf.corpus.formats.json_values import json_values
from chaincrf.corpus.layers import build_sentences
from chaincrf.corpus.roles import LAYERS, parse_columns
from chaincrf.corpus.sentence import Sentence
from chaincrf.corpus.source import MAX_LINE, Rows, Source, quote
from chaincrf.corpus.standoff import sentence_from_spans
from chaincrf.corpus.tags import NO_LABEL
from chaincrf.corpus.tokenize import Offsets, align

Record = dict[str, Any]

_KEYS = {
    "token": ("tokens", "words", "chars"),
    "text": ("text", "data", "sentence", "content", "originaltext"),
    "ner": ("ner_tags", "ner", "entities", "spans", "entity_list", "annotations", "completions"),
    "tag": ("tags", "labels", "label"),
    "pos": ("pos_tags", "pos", "upos", "xpos"),
    "seg": ("seg_tags", "seg", "cws"),
}
_HARMLESS = {"relations", "comments", "meta", "predictions", "drafts", "id"}


def read_records(source: Source) -> list[Sentence]:
    asked = parse_columns(source.columns) if source.columns else {}
    keys = {
        role: () if asked.keys() & set(LAYERS) and role in LAYERS else x
        for role, x in _KEYS.items()
    }
    keys |= {role: (key.lower(),) for role, key in asked.items()}
    rows = Rows()
    sentences: list[Sentence | None] = []  # None stands for the next sentence of `rows`
    unread: tuple[int, str] | None = None
    missing = dict(asked)
    for line, record in _records(source, keys):
        fields = {role: _field(record, names) for role, names in keys.items()}
        missing = {role: key for role, key in missing.items() if fields[role] is None}
        if all(fields[role] is None for role in LAYERS):
            unread = unread or _unread_key(record, keys, line)
        sentences += _read_record(record, fields, rows, source, line)
    if missing and sentences:
        raise source.error(
            None, f"--columns names {next(iter(missing.values()))!r}, a key that no record has"
        )
    _drop_unnamed_integers(rows, source)
    tagged = iter(build_sentences(rows, source))
    result = [sentence or next(tagged) for sentence in sentences]
    if any(sentence.entities is not None for sentence in result):
        for sentence in filter(None, sentences):
            if sentence.entities is None:
                source.log.add(
                    "unlabelled", "records with no labels, left out of ner", sentence.line
                )
    elif unread and not rows.layers:
        raise source.error(
            unread[0],
            f"no labels under a known key. If they are under {quote(unread[1])}, pass --columns "
            "with that key, as in tag=KEY",
        )
    return result


def _records(source: Source, keys: dict[str, tuple[str, ...]]) -> Iterator[tuple[int, Record]]:
    for line, value in json_values(source):
        for record in _unwrap(value, keys):
            if not isinstance(record, dict):
                raise source.error(
                    line,
                    f'{quote(record)} is no record. Give objects such as {{"tokens": [...], "tags": [...]}}',
                )
            yield line, {key.strip().lower(): field for key, field in record.items()}


def _unwrap(value: Any, keys: dict[str, tuple[str, ...]]) -> list[Any]:
    match value:
        case [str(text), dict(labels)]:  # spaCy's training pairs
            return [{"text": text, **labels}]
        case dict() if not any(
            key.strip().lower() in (*keys["token"], *keys["text"])
            and not (key == "data" and isinstance(x, list))
            for key, x in value.items()
        ):
            lists = [
                x
                for x in value.values()
                if isinstance(x, list) and x and isinstance(x[0], dict | list)
            ]
            if len(lists) == 1:  # {"data": [records]}
                return [x if isinstance(x, dict) else _unwrap(x, keys)[0] for x in lists[0]]
    return [value]


def _field(record: Record, names: tuple[str, ...]) -> Any:
    """The first of these keys that holds anything; failing that, one that is there but empty."""
    present = [record[name] for name in names if record.get(name) is not None]
    return next(filter(None, present), present[0] if present else None)


def _unread_key(
    record: Record, keys: dict[str, tuple[str, ...]], line: int
) -> tuple[int, str] | None:
    known = {*_HARMLESS, *keys["token"], *keys["text"]}
    return next(
        (
            (line, k)
            for k, x in record.items()
            if k not in known and x and isinstance(x, list | dict)
        ),
        None,
    )


def _read_record(
    record: Record, fields: Record, rows: Rows, source: Source, line: int
) -> list[Sentence | None]:
    text, tokens = fields["text"], fields["token"]
    if isinstance(text, dict):  # Label Studio keeps the text one level down
        strings = [x for x in text.values() if isinstance(x, str)]
        text = strings[0] if len(strings) == 1 else _field(text, _KEYS["text"])
    if text is None and isinstance(record.get("data"), dict) and source.columns:
        inner = {key.lower(): x for key, x in record["data"].items()}
        text = fields["text"] = inner.get(parse_columns(source.columns).get("text", "").lower())
    if tokens is None and isinstance(text, list):
        text, tokens = None, text
    if (
        not isinstance(text, str | None)
        or not isinstance(tokens, list | None)
        or (text is None and tokens is None)
    ):
        raise source.error(
            line,
            f"the record has no list of tokens and no text; its keys are {quote(list(record))}. Name "
            "the key with --columns, as in token=KEY or text=KEY",
        )
    if len(text or "") > MAX_LINE or len(tokens or "") > MAX_LINE:
        raise source.error(line, f"the text is past the limit of {MAX_LINE:,} characters. Split it")
    layers = {role: fields[role] for role in LAYERS if fields[role] is not None}
    if not tokens and not (text or "").strip() and not any(layers.values()):
        source.log.add("empty", "empty records, which were skipped", line)
        return []
    tags = {role: x for role, x in layers.items() if _is_flat(x)}
    spans = [
        x
        for role, x in layers.items()
        if role not in tags and role in ("ner", "tag") and isinstance(x, list | dict)
    ]
    if (
        text is not None
        and (
            not tokens
            or isinstance(tokens[0], dict)
            or (spans and not tags.keys() & {"ner", "tag"})
        )
        and (tokens or not tags)
    ):
        if layers and not spans and not tags:
            raise source.error(
                line,
                f"the label {quote(next(iter(layers.values())))} is for the whole text. Give a list of spans or of tags",
            )
        # In Label Studio an empty list of annotations is a task that is still to do.
        to_do = isinstance(record.get("data"), dict) and not any(spans)
        entities = (
            read_entities(max(spans, key=bool), text, source, line) if spans and not to_do else None
        )
        words, pos = _words(tokens, tags.get("pos"), text, source, line) if tokens else (None, None)
        return [sentence_from_spans(text, entities, source, line, words, pos)]
    if layers and not tags:
        raise source.error(
            line,
            f"the labels {quote(next(iter(layers.values())))} are not a list with one tag a token. Give "
            "such a list, or the text with spans in characters",
        )
    _add_tokens(
        tokens or _cut_to_fit(text or "", tags, source, line), tags, text, rows, source, line
    )
    return [None]


def _is_flat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and not isinstance(value[0], list | dict)


def _cut_to_fit(text: str, tags: Record, source: Source, line: int) -> list[str]:
    count = len(next(iter(tags.values())))
    for tokens in (text.split(), list(text), list("".join(text.split()))):
        if len(tokens) == count > 0 and (
            count > 1 or len(text) == 1 or "-" in str(tags) or "O" in str(tags)
        ):
            return tokens
    raise source.error(
        line,
        f"{count} tags fit neither the {len(text.split())} words nor the {len(text)} characters of "
        "the text. Give one tag a token, or spans as [start, end, label]",
    )


def _add_tokens(
    tokens: list[Any], tags: Record, text: str | None, rows: Rows, source: Source, line: int
) -> None:
    start = len(rows.tokens)
    rows.tokens += (_string(token, "token", source, line) for token in tokens)
    rows.starts.append(start)
    rows.lines.extend([line] * len(tokens))
    if text is not None:
        rows.texts[start] = text
    for role, values in tags.items():
        if len(values) != len(tokens):
            raise source.error(
                line, f"{len(tokens)} tokens but {len(values)} tags. Give one tag a token"
            )
        if role not in rows.layers:
            rows.layers[role] = [NO_LABEL] * start
        rows.layers[role] += (_string(tag, "tag", source, line).strip() for tag in values)
    for role in rows.layers.keys() - tags.keys():
        rows.layers[role] += [NO_LABEL] * len(tokens)


def _string(value: Any, what: str, source: Source, line: int) -> str:
    if isinstance(value, str):
        return intern(value)
    if (number := whole_number(value)) is not None and (what == "tag" or isinstance(value, int)):
        return intern(str(number))
    raise source.error(line, f"the {what} {quote(value)} is not a string. Put it in quotes")


def _words(
    tokens: list[Any], pos: list[Any] | None, text: str, source: Source, line: int
) -> tuple[Offsets, tuple[str, ...] | None]:
    """The offsets and POS tags of tokens, which are strings or objects as `chaincrf tag` writes."""
    if all(isinstance(token, dict) for token in tokens):
        pos = pos or ([x.get("pos") for x in tokens] if tokens[0].get("pos") is not None else None)
        tokens = [
            x["text"]
            if "text" in x
            else text[whole_number(x.get("start")) : whole_number(x.get("end"))]
            for x in tokens
        ]
    words = [_string(token, "token", source, line) for token in tokens]
    offsets = align(text, words)
    if offsets is None or "" in words or (pos and len(pos) != len(words)):
        raise source.error(
            line, "the tokens do not match the text or the POS tags. Mend the record"
        )
    return offsets, tuple(_string(tag, "tag", source, line) for tag in pos) if pos else None


def _drop_unnamed_integers(rows: Rows, source: Source) -> None:
    """`--labels` names one layer. Data sets often hold numbered POS tags beside their entities."""
    if len(rows.layers) > 1 and all(x.isdecimal() for x in rows.layers.get("pos") or ["no"]):
        del rows.layers["pos"]
        source.log.add("columns", "the POS tags are integers and were not read; see --columns")
