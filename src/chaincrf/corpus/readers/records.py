"""JSON records: tokens with tags, or text with spans as annotation tools export it."""

from collections.abc import Iterable, Iterator
from itertools import chain
from sys import intern
from typing import Any

from chaincrf.corpus.features import Features, checked_features
from chaincrf.corpus.notices import quote, quote_first
from chaincrf.corpus.readers.columns import (
    LAYERS,
    is_header,
    refuse_labels_as_features,
    role_of_name,
)
from chaincrf.corpus.readers.frames import frame_records
from chaincrf.corpus.readers.json_spans import given_spans, is_gold, whole_number
from chaincrf.corpus.readers.layers import build_sentences
from chaincrf.corpus.readers.source import Rows, Source
from chaincrf.corpus.readers.standoff import Annotated, sentences_from_spans
from chaincrf.corpus.readers.table import read_token_records
from chaincrf.corpus.readers.tags import NO_LABEL, count_known, is_typed_or_outside, span_parts
from chaincrf.corpus.sentence import QUESTION_MARKS, Sentence
from chaincrf.corpus.text_files import MAX_LINE
from chaincrf.errors import InputError, argument
from chaincrf.text.tokens import align

Record = dict[str, Any]

_KEYS: dict[str, tuple[str, ...]] = {
    "token": ("tokens", "words", "chars"),
    "text": ("text", "data", "sentence", "content", "originaltext", "context"),
    "ner": (
        *("ner_tags", "ner", "entities", "entity", "spans", "entity_list", "span_list", "ents"),
        *("mentions", "entity_mentions", "annotations", "annotation", "completions"),
    ),
    "tag": ("tags", "labels", "label"),
    "pos": ("pos_tags", "pos", "upos", "xpos"),
    "seg": ("seg_tags", "seg", "cws"),
}
_NOT_LABELS = {"relations", "comments", "meta", "predictions", "drafts", "cats", "metadata"}


def read_records(source: Source, values: Iterable[tuple[int, Any]]) -> list[Sentence]:
    """Read sentences from (line, value) pairs. A value is a record, or a container of them."""
    reader = _Reader(source)
    try:
        for reader.line, value in values:
            for record in reader.unwrap(value):
                reader.add(record)
    except RecursionError:
        raise source.error(None, "a record is nested too deeply. Flatten it") from None
    return reader.finish()


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.line = 0
        asked = source.options.columns
        named = {role: key.lower() for role, key in asked.items()}
        refuse_labels_as_features(named)
        self._features = [named[role] for role in source.options.features]
        self._feature_count = 0
        self._keys = _KEYS.copy()
        for role in LAYERS:
            usual = () if asked.keys() & set(LAYERS) else _KEYS[role]
            self._keys[role] = tuple(key for key in usual if key not in self._features)
        self._keys |= {role: (key,) for role, key in named.items()}
        self._body_keys = {*self._keys["token"], *self._keys["text"]}
        self._never_found = {x: asked[x] for x in asked if x not in source.options.features}
        self._unread: tuple[int, str] | None = None
        # Schemes and offsets are detected over the whole file, so `finish` builds the sentences.
        self._rows = Rows()
        self._texts: list[Annotated] = []
        self._has_tags: list[bool] = []
        self._tasks_seen: set[str] = set()
        self._token_records: list[tuple[int, Record]] = []

    def unwrap(self, value: Any) -> Iterator[Record]:
        match value:
            case [str(text), dict(labels)]:  # spaCy's training pairs
                yield {"text": text, **labels}
            case dict() if rows := frame_records(value):
                for row in rows:
                    yield from self.unwrap(row)
            case dict():
                record = {key.strip().lower(): field for key, field in value.items()}
                lists = (x for key, x in record.items() if key not in _KEYS["tag"])
                groups = [x for x in lists if x and _is_nested(x) and isinstance(x, list)]
                body = [record[key] for key in self._body_keys & record.keys()]
                if len(groups) == 1 and (not body or (body == groups and "data" in record)):
                    for inner in groups[0]:  # {"data": [records]}
                        yield from self.unwrap(inner)
                else:
                    yield record
            case _:
                raise self._error(
                    f"{quote(value)} is no record. Give objects such as "
                    '{"tokens": [...], "tags": [...]}'
                )

    def add(self, record: Record) -> None:
        if _is_one_token(record, self._features):
            self._token_records.append((self.line, record))
            return
        text, tokens = self._body(record)
        if self._is_left_out(record, text):
            return
        layers = {x: found for x in LAYERS if (found := self._field(record, x)) is not None}
        if not tokens and not (text or "").strip() and not any(layers.values()):
            self.source.log.add("empty", "empty records, which were skipped", self.line)
            return
        if not layers and not self._remember_unread_key(record) and _is_annotated(record):
            for key in (*self._keys["ner"], *self._keys["tag"])[:1]:
                record[key] = layers["ner"] = []
        values = {key: _feature_values(record, tokens, key) for key in self._features}
        if tokens and isinstance(tokens[0], dict):
            tokens = self._open_token_objects(tokens, text, layers)
        tags = {role: x for role, x in layers.items() if isinstance(x, list) and not _is_nested(x)}
        features = None
        if values:
            tokens, features = self._with_features(text or "", tokens, values)
        if text is not None and (spans := self._spans(record, tokens, tags)) is not None:
            # In Label Studio an empty list of annotations is a task that is still to do.
            to_do = not spans and (
                isinstance(record.get("data"), dict) or record.get("annotation_id") == ""
            )
            self._note_other_spans(record, spans)
            self._add_text(text, None if to_do else spans, tokens, tags.get("pos"), features)
        elif tags or (tokens and not layers):
            self._add_tokens(tokens or self._cut_to_fit(text or "", tags), tags, text)
            self._rows.features += features or ()
        elif not layers:
            self._add_text(text or "", None, None, None, None)
        elif tokens:
            raise self._error(
                f"the labels {quote(next(iter(layers.values())))} are not a list with one tag a "
                "token. Give such a list, or the text with spans in characters"
            )
        else:
            raise self._error(
                f"the label {quote(next(iter(layers.values())))} is for the whole text. Give a "
                "list of spans or of tags"
            )

    def finish(self) -> list[Sentence]:
        source, layers = self.source, self._rows.layers
        if self._token_records:
            if self._has_tags:
                raise source.error(
                    self._token_records[0][0], "the record is one token, unlike the others. Mend it"
                )
            return read_token_records(self._token_records, source)
        if self._never_found and self._has_tags:
            key = next(iter(self._never_found.values()))
            raise source.error(
                None, f"{argument('columns')} names {key!r}, a key that no record has"
            )
        # `labels` names one layer, and data sets often hold numbered POS tags beside entities.
        if len(layers) > 1 and "pos" in layers and _are_numbers(layers["pos"]):
            del layers["pos"]
            source.log.add(
                "columns", f"the POS tags are integers and were not read; see {argument('columns')}"
            )
        texts = sentences_from_spans(self._texts, source)
        waiting = iter(texts), iter(build_sentences(self._rows, source))
        result = [next(waiting[has_tags]) for has_tags in self._has_tags]
        if any(x.entities if self._unread else x.entities is not None for x in result):
            for sentence in texts:
                if sentence.entities is None:
                    message = "records with no labels, left out of the ner layer"
                    source.log.add("unlabelled", message, sentence.line)
        elif self._unread and not layers and not self._features:
            raise source.error(
                self._unread[0],
                f"no labels under a known key. If they are under {quote(self._unread[1])}, name "
                f"that key with {argument('columns', 'tag=KEY')}",
            )
        return result

    def _error(self, message: str) -> InputError:
        return self.source.error(self.line, message)

    def _is_left_out(self, record: Record, text: str | None) -> bool:
        if not is_gold(record):
            self.source.log.add("rejected", "rejected or skipped records, left out", self.line)
            return True
        # Prodigy and Label Studio's flat exports give a task once for each annotator.
        task = record.get("_task_hash", record.get("id") if "annotation_id" in record else None)
        if task is None:
            return False
        if repeated := (key := f"{task} {text}") in self._tasks_seen:
            self.source.log.add("annotators", "further annotations of a task, left out", self.line)
        self._tasks_seen.add(key)
        return repeated

    def _field(self, record: Record, role: str) -> Any:
        """The first of the role's keys that holds anything, or else one that is there but empty."""
        present = [record[key] for key in self._keys[role] if record.get(key) is not None]
        if not present:
            return None
        self._never_found.pop(role, None)
        return next(filter(None, present), present[0])

    def _spans(self, record: Record, tokens: list[Any] | None, tags: Record) -> Any:
        """The record's spans, or None if it has none or is labelled by tags.

        doccano puts a text's metadata beside its spans, under whatever keys it was imported with.
        """
        keys = (*self._keys["ner"], *self._keys["tag"])
        found = {key: record[key] for key in keys if _is_nested(record.get(key))}
        filled = [key for key in found if found[key]]
        flat = [tags[role] for role in ("ner", "tag") if role in tags]
        if not found or (flat and tokens):
            return None
        if not filled:
            spelt = any(all(map(is_typed_or_outside, count_known(map(str, row)))) for row in flat)
            return None if spelt else []
        for key in filled[1:]:
            if found[key] != found[filled[0]]:
                raise self._error(
                    f"both {quote(filled[0])} and {quote(key)} could hold the spans, and they "
                    f"differ. Choose one, as in {argument('columns', f'ner={key}')}"
                )
        return found[filled[0]]

    def _note_other_spans(self, record: Record, spans: Any) -> None:
        """Give a note if the record shows that its text may have more entities than `spans`."""
        if record.get("_view_id") == "ner":
            message = "yes or no answers from Prodigy, read as if the text had no other entity"
            self.source.log.add("partial", message, self.line)
        for key, value in record.items():
            match value:  # Label Studio's flat exports have a key for each set of labels
                case [{"start": _, "labels": _}, *_] if value != spans:
                    message = f"records with more spans under {quote(key)}, which were not read"
                    self.source.log.add("partial", message, self.line)

    def _body(self, record: Record) -> tuple[str | None, list[Any] | None]:
        text, tokens = self._field(record, "text"), self._field(record, "token")
        if isinstance(record.get("data"), dict) and not isinstance(text, str):
            # Label Studio keeps the text one level down, under a name of the user's choice.
            data = {key.lower(): x for key, x in record["data"].items() if isinstance(x, str)}
            text = self._field(data, "text")
            text = next(iter(data.values())) if text is None and len(data) == 1 else text
        if isinstance(tokens, int | float) and isinstance(text, str):
            tokens = None  # a word count among the metadata
        if tokens is None and isinstance(text, list):
            text, tokens = None, text
        well_typed = isinstance(text, str | None) and isinstance(tokens, list | None)
        if not well_typed or (text is None and tokens is None):
            raise self._error(self._why_no_body(record))
        if len(text or "") > MAX_LINE or len(tokens or "") > MAX_LINE:
            raise self._error(f"the text is past the limit of {MAX_LINE:,} characters. Split it")
        return text, tokens

    def _why_no_body(self, record: Record) -> str:
        advice = f"with {argument('columns')}, as in token=KEY or text=KEY"
        for role, kind, wanted in (("token", list, "a list"), ("text", str | dict, "a string")):
            for key in self._keys[role]:
                if key in record and not isinstance(record[key], kind):
                    held = "null" if record[key] is None else quote(record[key])
                    fault = f"{quote(key)} holds {held}, not {wanted}"
                    return f"{fault}. Mend or remove the record, or name another key {advice}"
        keys = quote_first(list(record), 12)
        return (
            f"the record has no list of tokens and no text; its keys are [{keys}]. Name the key "
            f"{advice}"
        )

    def _remember_unread_key(self, record: Record) -> bool:
        keys = [key for key, value in record.items() if value and isinstance(value, list | dict)]
        unread = [
            key for key in keys if key not in {*_NOT_LABELS, *self._body_keys, *self._features}
        ]
        if unread and not self._unread:
            self._unread = self.line, unread[0]
        return bool(unread)

    def _open_token_objects(self, tokens: list[Any], text: str | None, layers: Record) -> list[Any]:
        """The strings in tokens that are objects, as `chaincrf tag` writes them."""
        if not all(isinstance(x, dict) and ("text" in x or (text and "end" in x)) for x in tokens):
            raise self._error('a token is an object with no "text". Give strings or such objects')
        if "pos" not in self._features and any(x.get("pos") is not None for x in tokens):
            layers.setdefault("pos", [token.get("pos") for token in tokens])
        return [
            x.get("text", (text or "")[whole_number(x.get("start")) : whole_number(x.get("end"))])
            for x in tokens
        ]

    def _cut_to_fit(self, text: str, tags: Record) -> list[str]:
        labels = next(iter(tags.values()))
        # One label for a text of one word is far more likely its class than its tag.
        are_tags = len(labels) > 1 or span_parts(str(labels[0])) or labels[0] in QUESTION_MARKS
        if are_tags and (tokens := _cut(text, len(labels))):
            return tokens
        raise self._error(
            f"{len(labels)} tags fit neither the {len(text.split())} words nor the {len(text)} "
            f"characters of the text, so {quote(labels)} may be classes of the whole text. Give "
            "one tag a token, or spans as [start, end, label]"
        )

    def _with_features(
        self, text: str, tokens: list[Any] | None, values: Record
    ) -> tuple[list[Any], Features]:
        """The tokens, cut from the text if none are given, and each one's values under all keys."""
        parts = []
        for key, rows in values.items():
            if not isinstance(rows, list):
                raise self._error(
                    f"the record has no list under {quote(key)}, which {argument('columns')} "
                    "names as a feature. Give one with a value for each token"
                )
            tokens = tokens or _cut(text, len(rows)) or text.split()
            try:
                parts.append(checked_features(rows, tokens))
            except InputError as error:
                raise self._error(f"under {quote(key)}, {error}") from None
        features = tuple(
            tuple(intern(x.strip()) for x in chain(*row)) for row in zip(*parts, strict=True)
        )
        count = len(features[0]) if features else self._feature_count
        if self._feature_count not in (0, count):
            raise self._error(
                f"each token has {count} features, where those before have {self._feature_count}. "
                "Give all as many"
            )
        self._feature_count = count
        return tokens or [], features

    def _add_tokens(self, tokens: list[Any], tags: Record, text: str | None) -> None:
        rows = self._rows
        start = len(rows.tokens)
        rows.tokens += self._strings(tokens, "token")
        rows.starts.append(start)
        rows.lines.extend([self.line] * len(tokens))
        if text is not None:
            rows.texts[start] = text
        for role, values in tags.items():
            if role not in rows.layers:
                rows.layers[role] = [NO_LABEL] * start
            rows.layers[role] += self._tags(values, len(tokens))
        for role in rows.layers.keys() - tags.keys():
            rows.layers[role] += [NO_LABEL] * len(tokens)
        self._has_tags.append(True)

    def _add_text(
        self, text: str, spans: Any, tokens: list[Any] | None, pos: Any, features: Features | None
    ) -> None:
        given = None if spans is None else given_spans(spans, self.source, self.line)
        offsets = tags = None
        if tokens:
            words = self._strings(tokens, "token")
            if "" in words or (offsets := align(text, words)) is None:
                raise self._error("the tokens are not those of the text. Mend or remove them")
            tags = tuple(self._tags(pos, len(words))) if pos else None
        self._texts.append(Annotated(text, given, self.line, offsets, tags, features))
        self._has_tags.append(False)

    def _tags(self, values: list[Any], count: int) -> list[str]:
        if len(values) != count:
            raise self._error(f"{count} tokens but {len(values)} tags. Give one tag a token")
        return [tag.strip() for tag in self._strings(values, "tag")]

    def _strings(self, values: list[Any], what: str) -> list[str]:
        strings = []
        for value in values:
            if not isinstance(value, str):
                # As a token, 1.0 may have been 1.00; as a tag it can only be 1.
                if whole_number(value) is None or (what == "token" and isinstance(value, float)):
                    raise self._error(
                        f"the {what} {quote(value)} is not a string. Put it in quotes"
                    )
                value = str(whole_number(value))
            strings.append(intern(value))
        return strings


def _is_annotated(record: Record) -> bool:
    """Whether Label Studio or Prodigy marks the record as done. Both omit an empty span list."""
    return bool(record.get("annotation_id")) or record.get("answer") == "accept"


def _feature_values(record: Record, tokens: list[Any] | None, key: str) -> Any:
    """The list under a key of the record, or else under that key of its token objects."""
    if record.get(key) is not None or not tokens or not all(isinstance(x, dict) for x in tokens):
        return record.get(key)
    values = [{name.lower(): x for name, x in token.items()}.get(key) for token in tokens]
    return None if all(value is None for value in values) else values


def _cut(text: str, count: int) -> list[str] | None:
    """The words or the characters of the text, whichever number `count`; else None."""
    ways = (text.split(), list(text), list("".join(text.split())))
    return next((tokens for tokens in ways if len(tokens) == count), None)


def _are_numbers(tags: list[str]) -> bool:
    known = count_known(tags)
    return bool(known) and all(map(str.isdecimal, known))


def _is_one_token(record: Record, features: list[str]) -> bool:
    if any(isinstance(value, list | dict) for value in record.values()):
        return False
    singular = (key for key in record if role_of_name(key) == "token" and not key.endswith("s"))
    return any(singular) and "text" not in record and (bool(features) or is_header(list(record)))


def _is_nested(value: Any) -> bool:
    """Whether `value` could hold spans: a mapping, or a list that is empty or of compound items."""
    if isinstance(value, list):
        return not value or isinstance(value[0], list | dict)
    return isinstance(value, dict)
