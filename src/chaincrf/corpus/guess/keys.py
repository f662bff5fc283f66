"""The spec of records: which key holds the text, the tokens and the labels."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, product
from typing import Any

from chaincrf.corpus.containers.cells import CSV_DELIMITERS, TAB, csv_rows
from chaincrf.corpus.containers.json_values import LIST, list_in_cell, looks_like_json
from chaincrf.corpus.containers.records import TEXT_KEYS, TOKEN_KEYS, Record, look_up, records
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.span_fields import span_items
from chaincrf.corpus.formats.tags import count_known, is_typed_or_outside
from chaincrf.corpus.guess.kinds import kind_of
from chaincrf.corpus.guess.sample import Sample
from chaincrf.corpus.guess.spans import guess_fields
from chaincrf.corpus.guess.tables import guess_token_records
from chaincrf.corpus.guess.tools import TOOLS
from chaincrf.corpus.notices import quote, quote_first
from chaincrf.corpus.roles import LABEL_ROLES, is_header, role_of_name, show_columns
from chaincrf.corpus.spec import ROW, Spec
from chaincrf.errors import InputError, argument

# The keys that each role goes by, the likeliest first. A dot leads into objects for tokens.
LABEL_KEYS = {
    "ner": (
        *("ner_tags", "ner", "entities", "entity", "spans", "entity_list", "span_list", "ents"),
        *("mentions", "entity_mentions", "annotations", "annotation", "completions", "tokens.ner"),
    ),
    "tag": ("tags", "labels", "label"),
    "pos": ("pos_tags", "pos", "upos", "xpos", "tokens.pos", "tokens.upos"),
    "seg": ("seg_tags", "seg", "cws"),
}
ENTITY_KEYS = (*LABEL_KEYS["ner"], *LABEL_KEYS["tag"])

_NOT_LABELS = {"relations", "comments", "meta", "drafts", "cats", "metadata"}
_IN_TOKENS = ("tokens.orth", "tokens.word", "tokens.token", "tokens.form")
_LISTS = ("flat", "nested", "empty")
_ID = re.compile("(?i)(?:id|key)$")
_BODIES = {"token", "text", "sentence"}
_SAMPLE = 200
_SPAN_LIST = re.compile(r"\[\s*(?:[\[({].*)?\]")


def guess_json(sample: Sample) -> Spec | None:
    if not sample.spec.format and not looks_like_json(sample.source.text):
        return None
    one_a_line = re.match(r"\s*\{[^\n]*\}[ \t]*(?:\n|$)", sample.source.text)
    spec = replace(sample.spec, format="jsonl" if one_a_line else "json")
    return guess_records(sample.source, spec)


def guess_lists_in_cells(sample: Sample) -> Spec | None:
    """The spec of CSV whose rows are whole texts with lists beside them, if it is that."""
    source, spec = sample.source, sample.spec
    head = replace(source, text=source.text[:50_000])
    for delimiter in (x for x in sample.delimiters if x in (TAB, *CSV_DELIMITERS)):
        rows: list[tuple[int, list[str]]] = []
        with suppress(InputError):
            rows += (row for row in islice(csv_rows(head, delimiter), _SAMPLE) if any(row[1]))
        heads = [(i, row) for i, row in enumerate(rows[:20]) if _names_a_body(row[1], spec)]
        # With no known header, only lists of spans show that the rows are no tokens.
        pattern = LIST if heads else _SPAN_LIST
        for index, (line, names) in heads or enumerate(rows[:1]):
            below = (row for _, row in rows[index + 1 :] if len(row) == len(names) > 1)
            columns = zip(names, zip(*below, strict=True), strict=False)
            if any(_holds_lists(x, pattern) for name, x in columns if name[:5] != "meta."):
                for number, title in rows[:index]:
                    source.note_title(number, title[0])
                line = 0 if any(map(_SPAN_LIST.fullmatch, names)) else line
                spec = replace(spec, format=spec.format or ("tsv" if delimiter == TAB else "csv"))
                return guess_records(source, replace(spec, delimiter=delimiter, skip_lines=line))
    return None


def _names_a_body(names: list[str], spec: Spec) -> bool:
    asked = {"content", "data", *(column for _, column in spec.columns if not column.isdecimal())}
    return any(name in asked or role_of_name(name) in _BODIES for name in names)


def guess_records(source: Source, spec: Spec) -> Spec:
    if not (sample := _sample(source, replace(spec, sentence_end=ROW))):
        raise source.empty()
    if spec.sentence_end != ROW and (spec.sentence_end or _are_tokens(sample, spec)):
        return guess_token_records(source, spec)
    keys = _Keys(sample, spec, source)
    keys.find_body()
    if not spec.label_columns:
        keys.find_labels()
    spec = replace(spec, columns=tuple(keys.found), sentence_end=ROW)
    entity_keys = spec.named("ner", "tag")
    shapes = {_shape_of(look_up(record, key)) for record in sample for key in entity_keys}
    if "nested" not in shapes and not (keys.has("text") and shapes - {"absent"} == {"empty"}):
        return spec
    columns = tuple(("ner" if x == "tag" else x, key) for x, key in spec.columns if x != "seg")
    spec = replace(spec, columns=columns)
    for tool in TOOLS.values():
        is_signed = any(all(look_up(x, sign) is not None for sign in tool.signs) for x in sample)
        if is_signed and tool.signs[0].partition(".")[0] in entity_keys:
            offsets = spec.offsets or tool.offsets
            return replace(spec, spans=spec.spans or tool.spans, offsets=offsets)
    spans = keys.spans(entity_keys)
    if not (fields := spec.spans or guess_fields(spans)):
        example = "_,type,start,end" if isinstance(spans[0][0], list) else "start=A,end=B,type=C"
        fault = f"{quote(spans[0][0])} is no span whose start, end and type can be told. Name them"
        raise source.refusal(fault, spans=example)
    return replace(spec, spans=fields)


def _sample(source: Source, spec: Spec) -> list[Record]:
    """The first records and the first that have labels, and on request one of each other kind."""
    found = records(source, replace(spec, columns=()) if spec.delimiter else spec)
    rest = (record for _, record in found if record)
    sample = list(islice(rest, _SAMPLE))
    if spec.all_keys:
        sample += {tuple(key for key in x if x[key]): x for x in rest}.values()
    known = {*chain(*LABEL_KEYS.values()), *map(str.lower, spec.label_columns)}

    def has_labels(record: Record) -> bool:
        return any(x and x != "[]" and key.lower() in known for key, x in record.items())

    if not any(map(has_labels, sample)):
        sample += islice(filter(has_labels, rest), 20)
    if spec.delimiter and sample:
        lists = [key for key in sample[0] if _holds_lists(x.get(key, "") for x in sample)]
        for record, key in product(sample, lists):
            with suppress(InputError):  # The reader reports it, if it needs the column.
                record[key] = list_in_cell(record.get(key, ""), source, 0)
    return sample


class _Keys:
    """The keys of a sample, with those one level down, and the roles that they have so far."""

    def __init__(self, sample: list[Record], spec: Spec, source: Source) -> None:
        self.sample, self.given, self.source = sample, spec, source
        self.shapes: dict[str, set[str]] = {}
        for record in sample:
            for key, value in record.items():
                self.shapes.setdefault(key, set()).add(_shape_of(value))
                first = value[0] if isinstance(value, list) and value else value
                for inner, item in first.items() if isinstance(first, dict) else ():
                    shape = _shape_of(item if first is value or item is None else [item])
                    self.shapes.setdefault(f"{key}.{inner}", set()).add(shape)
        self.found: list[tuple[str, str]] = []
        for role, name in spec.columns:
            # A key may be in another case, in Label Studio's data, or in each token.
            spelt = self.keys([name, f"data.{name}", f"tokens.{name}"])
            self.found.append((role, name if name in self.shapes or not spelt else spelt[0]))

    def keys(self, names: Iterable[str], *shapes: str) -> list[str]:
        """The unused keys that have these names in any case, and values of one of these shapes."""
        used = {key for _, key in self.found}
        free: dict[str, list[str]] = {}
        for key, held in self.shapes.items():
            if key not in used and (not shapes or not held.isdisjoint(shapes)):
                free.setdefault(key.strip().lower(), []).append(key)
        return [key for name in names for key in free.pop(name.lower(), ())]

    def has(self, *roles: str) -> bool:
        return any(role in roles for role, _ in self.found)

    def values(self, key: str) -> list[Any]:
        return [value for x in self.sample if (value := look_up(x, key)) is not None]

    def spans(self, keys: list[str]) -> list[tuple[Any, str]]:
        """The spans under these keys, each with its record's text."""
        found = []
        for record in self.sample:
            bodies = (look_up(record, key) for role, key in self.found if role in ("text", "token"))
            body = next(filter(None, bodies), "")
            text = " ".join(map(str, body)) if isinstance(body, list) else str(body)
            held = (x for key in keys if _shape_of(x := look_up(record, key)) == "nested")
            found += [(item, text) for value in held for item in span_items(value)]
        return found

    def take(self, role: str, keys: list[str], besides: Sequence[str] = ()) -> None:
        """Take each key that some record has in place of the earlier ones and of `besides`."""
        rest = [x for x in self.sample if all(look_up(x, key) is None for key in besides)]
        for key in keys:
            if len(lacking := [x for x in rest if look_up(x, key) is None]) < len(rest):
                self.found.append((role, key))
                rest = lacking

    def find_body(self) -> None:
        if not self.has("token"):
            inside = [] if "tokens.text" in self.shapes else self.keys(_IN_TOKENS)[:1]
            lists = self.keys(TOKEN_KEYS, *_LISTS) or self.keys(TEXT_KEYS, "flat", "empty")
            self.take("token", inside or lists)
        if not self.has("text"):
            targets = re.findall(r"'([^']+)'", str(self.values("annotations.result.to_name")))
            names = [*(f"data.{x}" for x, _ in Counter(targets).most_common()), *TEXT_KEYS]
            fields = self.keys((key for key in self.shapes if key.startswith("data.")), "string")
            known = self.keys([*names, *(f"data.{key}" for key in TEXT_KEYS)], "string")
            self.take("text", known or (fields if len(fields) == 1 else []))
        if not self.has("token", "text"):
            # The reader says what is wrong with the value of a known key.
            wrong = self.keys((*TEXT_KEYS, *TOKEN_KEYS), "string", "scalar", "absent")[:1]
            self.found += [("token" if x in TOKEN_KEYS else "text", x) for x in wrong]
        if not self.has("token", "text"):
            strings = [x for x in self.keys(self.shapes, "string") if not _ID.search(x)]
            strings.sort(key=lambda key: -len(str(self.values(key))))
            lists = self.keys(self.shapes, "flat")
            roles = [*(("token", key) for key in lists), *(("text", key) for key in strings)]
            likeliest = min(roles, key=lambda pair: "." in pair[1], default=("text", "KEY"))
            fault = "the records have no known key for a list of tokens or a text; their keys are"
            message = f"{fault} [{quote_first(list(self.sample[0]), 12)}]. Name it"
            raise self._refusal(message, *likeliest)

    def find_labels(self) -> None:
        lists, spans, empty = (self.keys(ENTITY_KEYS, shape) for shape in _LISTS)
        pos = self.keys(LABEL_KEYS["pos"], "flat")
        # Beside a text, a list of strings may be its classes, which doccano keeps as metadata.
        spelt = list(filter(self._holds_span_tags, lists))
        are_tags = not spans and (not empty or spelt)
        self.take("seg", self.keys(LABEL_KEYS["seg"], "flat"))
        if lists and (self.has("token") or are_tags):
            self.take("ner", self.keys(LABEL_KEYS["ner"], "flat"))
            if taken := [key for role, key in self.found if role == "ner"]:
                self.take("ner", spelt, besides=taken)
            self.take("tag", self.keys(LABEL_KEYS["tag"], "flat"))
            self.take("ner", spans if self.has("text") else [], besides=lists)
            # `chaincrf convert` numbers the lists of further layers.
            self.found += [("ner", x) for x in self.shapes if re.fullmatch("ner[0-9]+_tags", x)]
            # `labels` names one layer, and data sets often hold numbered POS tags beside entities.
            if pos and kind_of(self._tags(pos[0])) == "number":
                message = f"the POS tags are integers and were not read; see {argument('columns')}"
                self.source.log.add("columns", message)
                pos = []
        elif spans:
            self._take_spans(spans)
            self.take("ner", spelt, besides=spans)
        elif pos or self.has("seg"):
            self.take("ner", empty if self.has("text") and not self.has("seg") else [])
        else:
            self._take_unknown_key(empty or self.keys(ENTITY_KEYS, "string", "scalar"))
        self.take("pos", pos)

    def _take_spans(self, keys: list[str]) -> None:
        # In {"annotation": {"spans": [...]}}, the inner key is no type, as CLUENER's are.
        keys = [next(iter(self.keys([f"{x}.spans", f"{x}.entities"], *_LISTS)), x) for x in keys]
        for record in self.sample:
            held = [key for key in keys if look_up(record, key)]
            if others := [key for key in held if look_up(record, key) != look_up(record, held[0])]:
                fault = f"both {quote(held[0])} and {quote(others[0])} could hold the spans"
                message = f"{fault}, and they differ. Name both, or choose one"
                raise self._refusal(message, "ner", others[0])
        # Label Studio's flat exports have a key for each set of labels.
        more = [x for x in self.shapes if {f"{x}.labels", f"{x}.end"} <= self.shapes.keys()]
        self.found += [("ner", key) for key in dict.fromkeys([*keys, *more])]

    def _take_unknown_key(self, known: list[str]) -> None:
        """Take the one key that looks like labels, or else a `known` key that shows none."""
        bodies = {key.partition(".")[0] for _, key in self.found}
        # A model's predictions are the labels only where there is no place for a person's.
        others = {*_NOT_LABELS, "predictions"} if known else _NOT_LABELS
        names = [x for x in self.shapes if x.partition(".")[0].lower() not in others]
        lists = self.keys(names, "flat", "nested")
        unread = [key for key in lists if "." not in key and key not in bodies]
        likely = [key for key in lists if self._holds_span_tags(key)]
        likely += [key for key in unread if self._holds_spans(key)]
        if len(likely) == 1:
            self.source.log.add("columns", f"the labels were taken from {quote(likely[0])}")
        elif unread and not known and not self.has("feature"):
            key = (likely or unread)[0]
            message = f"no labels under a known key. If they are under {quote(key)}, say so"
            raise self._refusal(message, "tag", key)
        self.take("tag", likely if len(likely) == 1 else known)

    def _refusal(self, message: str, role: str, key: str) -> InputError:
        """A refusal whose remedy keeps the roles that the user gave."""
        remedy = show_columns((*self.given.columns, (role, key)))
        return self.source.refusal(message, columns=remedy)

    def _tags(self, key: str) -> Counter[str]:
        return Counter(str(tag) for x in self.values(key) if _shape_of(x) == "flat" for tag in x)

    def _holds_spans(self, key: str) -> bool:
        is_label_studios = key == "predictions" and self.values("predictions.result")
        return bool(is_label_studios or ((spans := self.spans([key])) and guess_fields(spans)))

    def _holds_span_tags(self, key: str) -> bool:
        return bool(tags := self._tags(key)) and all(map(is_typed_or_outside, count_known(tags)))


def _shape_of(value: Any) -> str:
    """absent, string, scalar, empty, flat (a list of scalars) or nested (which could be spans)."""
    if not isinstance(value, list | dict):
        return "absent" if value is None else "string" if isinstance(value, str) else "scalar"
    if not value:
        return "empty"
    return "nested" if isinstance(value, dict) or isinstance(value[0], list | dict) else "flat"


def _are_tokens(sample: list[Record], spec: Spec) -> bool:
    """Whether each record is one token."""
    first = sample[0]
    roles = {key: role_of_name(key) for key in first}
    lists = {key.lower() for key, value in first.items() if _shape_of(value) in _LISTS}
    if not lists <= {"id", "multi_ner", "feats"}:
        return False
    if "text" not in first and any(x == "token" and key[-1] != "s" for key, x in roles.items()):
        return bool(spec.columns) or is_header(list(first))
    body = next(iter(spec.named("token")), "text")
    words = [x for x in sample if body in x and " " not in str(x[body]).strip()]
    if 2 * len(words) <= len(sample):
        return False
    labels = (key for key in first if roles[key] in LABEL_ROLES)
    kinds = {kind_of(Counter(str(record.get(key)) for record in sample)) for key in labels}
    return bool(spec.named("token") or {"ner", "pos"} & {*roles.values()}) or "span" in kinds


def _holds_lists(cells: Iterable[str], pattern: re.Pattern[str] = LIST) -> bool:
    """One text may look like a list, so a column holds lists only if most of its cells do."""
    filled = [cell for cell in cells if cell.strip()]
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in filled) > len(filled)
