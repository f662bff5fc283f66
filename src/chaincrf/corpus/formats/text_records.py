"""A record for each text: tokens with lists of tags, or a text with spans."""

from collections.abc import Iterator, Mapping
from itertools import chain
from sys import intern
from typing import Any

from chaincrf.corpus.containers.records import Record, look_up, records
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.features import Features, checked_features
from chaincrf.corpus.formats import exports
from chaincrf.corpus.formats.parsed import NO_EXTRA, Annotated, GivenSpan, Rows
from chaincrf.corpus.formats.span_fields import given_spans, span_items, whole_number
from chaincrf.corpus.formats.tags import NO_LABEL, span_parts, tag_list
from chaincrf.corpus.notices import quote, quote_first
from chaincrf.corpus.roles import LABEL_ROLES
from chaincrf.corpus.sentence import QUESTION_MARKS
from chaincrf.corpus.spec import Spec
from chaincrf.corpus.text_files import MAX_LINE
from chaincrf.errors import InputError, argument
from chaincrf.text.tokens import align, count_unspaced, joined_text, raw_tokens

_WHOLE_TEXT = "the label {} is for the whole text. Give a list of spans or of tags"


def read_text_records(source: Source, spec: Spec) -> Rows:
    reader = _Reader(source, spec)
    has_tags = not spec.spans and bool(spec.named("token", "feature", *LABEL_ROLES))
    rows, keys = reader.rows, spec.named("ner", "tag")
    for record, text, tokens in reader.bodies():
        if has_tags or any(_are_tags(look_up(record, key)) for key in keys):
            reader.add_tags(record, text, tokens)
        else:
            reader.add_spans(record, text, tokens)
    if reader.unseen and (rows.annotated or rows.starts):
        key = reader.unseen[0]
        raise source.error(None, f"{argument('columns')} names {key!r}, a key that no record has")
    return rows


def _are_tags(labels: Any) -> bool:
    first = labels[0] if isinstance(labels, list) and labels else None
    return isinstance(first, str) and (first in QUESTION_MARKS or bool(span_parts(first)))


class _Reader:
    def __init__(self, source: Source, spec: Spec) -> None:
        self.source, self.spec, self.line = source, spec, 0
        self.rows = Rows(tags={key: [] for key in spec.label_columns})
        self.unseen = spec.label_columns
        self._keys = {x: spec.named(x) for x in ("text", "token", "pos", "feature")}
        self._keys["spans"] = spec.named("ner", "tag")
        self._named = {x for _, key in spec.columns for x in (key, key.partition(".")[0])}
        self._feature_count = 0

    def bodies(self) -> Iterator[tuple[Record, str | None, Any]]:
        """The records that are to be read, each with its text and its tokens."""
        tasks_seen = set()
        for line, record in records(self.source, self.spec):
            if not record:
                continue
            self.line = line
            if self.unseen:
                self.unseen = [key for key in self.unseen if look_up(record, key) is None]
            text, tokens = self._first(record, "text"), self._first(record, "token")
            is_typed = isinstance(text, str | None) and isinstance(tokens, list | str | None)
            if not is_typed or (text is None and tokens is None):
                raise self._error(self._why_no_body(record))
            if len(text or "") > MAX_LINE or len(tokens or "") > MAX_LINE:
                raise self._error(
                    f"the text is past the limit of {MAX_LINE:,} characters. Split it"
                )
            if exports.is_rejected(record):
                self._note("rejected", "rejected or skipped records, left out")
                continue
            if (task := exports.task_of(record)) is not None:
                if (str(task), text) in tasks_seen:
                    self._note("annotators", "further annotations of a task, left out")
                    continue
                tasks_seen.add((str(task), text))
            if tokens or (text or "").strip() or any(look_up(record, x) for x in self.rows.tags):
                yield record, text, self._token_strings(tokens, text)
            else:
                self._note("empty", "empty records, which were skipped")

    def add_tags(self, record: Record, text: str | None, tokens: Any) -> None:
        rows, start = self.rows, len(self.rows.tokens)
        lists = {key: look_up(record, key) for key in rows.tags}
        if self.spec.spans:  # Spans beside the tags say the same again.
            lists |= {key: None for key in self._keys["spans"] if not _are_tags(lists[key])}
        if isinstance(tokens, str):
            if not tokens or not all(lists.values()):
                raise self._error("a sentence with no tags, or tags with no sentence. Mend it")
            lists |= {key: tag_list(x.strip(" ")) for key, x in lists.items() if isinstance(x, str)}
        for labels in lists.values():
            if not isinstance(labels, list | None):
                raise self._error(_WHOLE_TEXT.format(quote(labels)))
        if not tokens or isinstance(tokens, str):
            given = (*lists.values(), *(look_up(record, key) for key in self._keys["feature"]))
            per_token = next((x for x in given if x and isinstance(x, list)), None)
            if per_token is None and text is not None:
                rows.raw.add(start)
            tokens = self._cut(tokens or text or "", per_token, is_listed=text is None)
        rows.places.append(len(rows.annotated) + len(rows.starts))
        rows.starts.append(start)
        rows.add(tokens, self.line)
        for key, labels in lists.items():
            tags = [NO_LABEL] * len(tokens) if labels is None else self._tags(labels, len(tokens))
            rows.tags[key] += tags
        rows.features += self._features(record, tokens) or ()
        if text is not None:
            rows.texts[start] = text
        if extra := self._extra(record):
            rows.extras[start] = extra

    def add_spans(self, record: Record, text: str | None, tokens: Any) -> None:
        offsets = pos = features = None
        if isinstance(tokens, str):
            tokens = tokens.split()
        elif not tokens and self._keys["feature"]:
            values = look_up(record, self._keys["feature"][0])
            tokens = self._cut(text or "", values if isinstance(values, list) else None)
        if tokens:
            if text is None:
                text = joined_text(tokens)
            if "" in tokens or (offsets := align(text, tokens)) is None:
                raise self._error("the tokens are not those of the text. Mend or remove them")
            tags = next(filter(None, (look_up(record, x) for x in self._keys["pos"])), None)
            pos = tuple(self._tags(tags, len(tokens))) if isinstance(tags, list) else None
            features = self._features(record, tokens)
        spans, extra = self._spans(record), self._extra(record)
        found = Annotated(text or "", spans, self.line, offsets, pos, features, extra)
        self.rows.annotated.append(found)

    def _error(self, message: str) -> InputError:
        return self.source.error(self.line, message)

    def _note(self, kind: str, message: str) -> None:
        self.source.log.add(kind, message, self.line)

    def _first(self, record: Record, role: str) -> Any:
        """The value of the first of the role's keys that the record has."""
        for key in self._keys[role]:
            if (value := look_up(record, key)) is not None:
                return value
        return None

    def _extra(self, record: Record) -> Mapping[str, Any]:
        extra = {intern(key): x for key, x in record.items() if key and key not in self._named}
        if "data" in self._named and isinstance(data := record.get("data"), dict):
            extra.pop("predictions", None)  # Label Studio's are labels, and no keys of the user's
            extra |= {key: x for key, x in data.items() if f"data.{key}" not in self._named}
        return extra or NO_EXTRA

    def _spans(self, record: Record) -> list[GivenSpan] | None:
        """The spans under all the keys that are named for them. None if nobody has looked."""
        is_done = self._keys["spans"] and exports.is_done(record)
        found: list[GivenSpan] | None = [] if is_done else None
        for key in self._keys["spans"]:
            items = look_up(record, key)
            if not isinstance(items, list | dict | None):
                raise self._error(_WHOLE_TEXT.format(quote(items)))
            if items and isinstance(items, list) and exports.are_label_studios(items):
                field = "".join(self._keys["text"][:1]).removeprefix("data.")
                items = exports.label_studio_spans(record, key, field, self.source, self.line)
            elif not items and exports.is_to_do(record):
                items = None
            if items is not None:
                spans = given_spans(span_items(items), self.spec, self.source, self.line)
                found = found + spans if found else spans
        if found is not None and record.get("_view_id") == "ner":
            message = "yes or no answers from Prodigy, read as if the text had no other entity"
            self._note("partial", message)
        return found

    def _why_no_body(self, record: Record) -> str:
        advice = f"with {argument('columns')}, as in token=KEY or text=KEY"
        for role, kind, wanted in (("token", list, "a list"), ("text", str, "a string")):
            for key in self._keys[role]:
                if key in record and not isinstance(record[key], kind):
                    held = "null" if record[key] is None else quote(record[key])
                    fault = f"{quote(key)} holds {held}, not {wanted}"
                    return f"{fault}. Mend or remove the record, or name another key {advice}"
        fault = "the record has no list of tokens and no text"
        return f"{fault}; its keys are [{quote_first(list(record), 12)}]. Name the key {advice}"

    def _token_strings(self, tokens: Any, text: str | None) -> Any:
        """Tokens as strings. An object gives its `text`, or else its `start` and `end`."""
        if not tokens or isinstance(tokens, str):
            return tokens
        if isinstance(tokens[0], dict):
            keys = {"text", "end"} if text else {"text"}
            if not all(isinstance(token, dict) and keys & token.keys() for token in tokens):
                remedy = f"Name its key, as in {argument('columns', 'token=tokens.KEY')}"
                raise self._error(f'a token is an object with no "text". {remedy}')
            places = (slice(*map(whole_number, (x.get("start"), x.get("end")))) for x in tokens)
            tokens = [x.get("text", (text or "")[at]) for x, at in zip(tokens, places, strict=True)]
        return self._strings(tokens, "token")

    def _cut(self, text: str, labels: list[Any] | None, *, is_listed: bool = False) -> list[str]:
        """The words or the characters of the text, whichever are as many as the `labels`."""
        if labels is None:
            return tag_list(text) if is_listed else raw_tokens(text)
        ways = [text.split(), list(text), list("".join(text.split()))]
        if is_listed:
            ways = [tag_list(text := text.strip(" "))]
            if count_unspaced(text) and "\x02" not in text:
                ways.append(list(text))
        # One label for a text of one word is far more likely its class than its tag.
        is_tag = span_parts(str(labels[0])) or labels[0] in QUESTION_MARKS
        for tokens in ways:
            if len(tokens) == len(labels) and (is_listed or is_tag or len(labels) > 1):
                return list(map(intern, tokens))
        if is_listed:
            by_character = len(ways) > 1 and len(ways[0]) == 1
            size, unit = (len(text), "character") if by_character else (len(ways[0]), "token")
            raise self._error(f"{len(labels)} tags for {size} {unit}s. Give one tag a {unit}")
        raise self._error(
            f"{len(labels)} tags fit neither the {len(ways[0])} words nor the {len(text)} "
            f"characters of the text, so {quote(labels)} may be classes of the whole text. Give "
            "one tag a token, or spans as [start, end, label]"
        )

    def _features(self, record: Record, tokens: list[str]) -> Features | None:
        """Each token's values under all the keys that are named as features."""
        parts = []
        for key in self._keys["feature"]:
            if not isinstance(values := look_up(record, key), list):
                raise self._error(
                    f"the record has no list under {quote(key)}, which {argument('columns')} "
                    "names as a feature. Give one with a value for each token"
                )
            try:
                parts.append(checked_features(values, tokens))
            except InputError as error:
                raise self._error(f"under {quote(key)}, {error}") from None
        if not parts or not tokens:
            return None
        rows = zip(*parts, strict=True)
        found = tuple(tuple(intern(x.strip()) for x in chain(*row)) for row in rows)
        if self._feature_count not in (0, len(found[0])):
            fault = f"each token has {len(found[0])} features, where those before have"
            raise self._error(f"{fault} {self._feature_count}. Give all as many")
        self._feature_count = len(found[0])
        return found

    def _tags(self, values: list[Any], count: int) -> list[str]:
        if len(values) != count:
            raise self._error(f"{count} tokens but {len(values)} tags. Give one tag a token")
        return self._strings(values, "tag")

    def _strings(self, values: list[Any], what: str) -> list[str]:
        try:
            return list(map(intern, values))
        except TypeError:
            return [intern(self._string(value, what)) for value in values]

    def _string(self, value: Any, what: str) -> str:
        if isinstance(value, str):
            return str(value)
        # As a token, 1.0 may have been 1.00; as a tag it can only be 1.
        if whole_number(value) is None or (what == "token" and isinstance(value, float)):
            raise self._error(f"the {what} {quote(value)} is not a string. Put it in quotes")
        return str(whole_number(value))
