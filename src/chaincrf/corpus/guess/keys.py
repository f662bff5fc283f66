"""The spec of records: which key holds the text, the tokens and the labels."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from chaincrf.corpus.containers.cells import TAB, csv_rows
from chaincrf.corpus.containers.json_values import LIST, list_in_cell
from chaincrf.corpus.containers.records import TEXT_KEYS, TOKEN_KEYS, Record, look_up, records
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.span_fields import span_items
from chaincrf.corpus.formats.tags import count_known, is_typed_or_outside
from chaincrf.corpus.guess.kinds import kind_of
from chaincrf.corpus.guess.sample import later_lines
from chaincrf.corpus.guess.spans import guess_fields
from chaincrf.corpus.guess.tables import guess_token_records
from chaincrf.corpus.guess.tools import TOOLS
from chaincrf.corpus.notices import quote, quote_first
from chaincrf.corpus.roles import LABEL_ROLES, is_header, role_of_name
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
_NOT_LABELS = {"relations", "comments", "meta", "predictions", "drafts", "cats", "metadata"}
_TOKEN_OBJECT_KEYS = ("orth", "word", "token", "form")
_SAMPLE = 200


def guess_lists_in_cells(source: Source, spec: Spec, delimiters: Sequence[str]) -> Spec | None:
    """The spec of CSV whose rows are whole texts with lists beside them, if it is that."""
    asked = {column for _, column in spec.columns}
    head = replace(source, text=source.text[:50_000])
    for delimiter in delimiters if "[" in head.text or "{" in head.text else ():
        rows: list[tuple[int, list[str]]] = []
        with suppress(InputError):
            rows += (row for row in islice(csv_rows(head, delimiter), _SAMPLE) if any(row[1]))
        for index, (line, names) in enumerate(rows[:20]):
            if len(names) < 2 or not any(_is_body(name) or name in asked for name in names):
                continue
            below = [row for _, row in rows[index + 1 :] if len(row) == len(names)]
            if any(map(_holds_lists, zip(*below, strict=True))):
                for number, title in rows[:index]:
                    source.note_title(number, title[0])
                format = spec.format or ("tsv" if delimiter == TAB else "csv")
                spec = replace(spec, format=format, delimiter=delimiter, skip_lines=line)
                return guess_records(source, spec)
    return None


def guess_records(source: Source, spec: Spec) -> Spec:
    sample = _sample(source, replace(spec, sentence_end=ROW))
    if not sample:
        raise source.error(None, "there are no sentences in it. Give a file of labelled text")
    if spec.sentence_end not in (None, ROW) or (
        spec.sentence_end is None and _are_tokens(sample, spec)
    ):
        return guess_token_records(source, spec)
    keys = _Keys(sample, spec, source)
    keys.find_body()
    if not spec.label_columns:
        keys.find_labels()
    spec = replace(spec, columns=tuple(keys.found), sentence_end=ROW)
    holders = [key for key in spec.named("ner", "tag") if any(map(_is_compound, keys.values(key)))]
    is_bare = keys.has("text") and not any(
        x for key in spec.label_columns for x in keys.values(key)
    )
    if not holders and not is_bare and not (keys.has("text") and keys.has_only_empty_lists()):
        return spec
    columns = tuple(("ner" if x == "tag" else x, key) for x, key in spec.columns if x != "seg")
    spec = replace(spec, columns=columns)
    if spec.spans or not spec.named("ner"):
        return spec
    for tool in TOOLS.values():
        if any(all(look_up(x, sign) is not None for sign in tool.signs) for x in sample):  # noqa: SIM102
            if any(sign.partition(".")[0] in holders for sign in tool.signs):
                return replace(spec, spans=tool.spans, offsets=spec.offsets or tool.offsets)
    spans = [(item, keys.text_of(x)) for x in sample for key in holders for item in _items(x, key)]
    return replace(spec, spans=guess_fields(spans, spec, source))


def _sample(source: Source, spec: Spec) -> list[Record]:
    """The first records, some from further down, and the first that has labels."""
    found: Iterator[tuple[int, Record]] = records(
        source, replace(spec, columns=()) if spec.delimiter else spec
    )
    head = [row for row in islice(found, _SAMPLE) if row[1]]
    lists = set()
    if spec.delimiter:
        lists = {
            key for key in (head[0][1] if head else ()) if _holds_lists(x[key] for _, x in head)
        }

    def parsed(line: int, record: Record) -> Record:
        return record | {key: list_in_cell(record[key], source, line) for key in lists}

    sample = [parsed(*row) for row in head]
    known = {key for keys in LABEL_KEYS.values() for key in keys} | {
        x.lower() for x in spec.label_columns
    }

    def has_labels(record: Record) -> bool:
        return any(x and (key.lower() in known or _is_compound(x)) for key, x in record.items())

    if spec.format == "jsonl" and len(head) == _SAMPLE:
        for line in later_lines(source.text, 0, 600):
            with suppress(ValueError, RecursionError):
                sample += [x] if isinstance(x := json.loads(line), dict) else []
    if not any(map(has_labels, sample)):
        sample += islice(filter(has_labels, (parsed(*row) for row in found)), 20)
    return sample


class _Keys:
    def __init__(self, sample: list[Record], spec: Spec, source: Source) -> None:
        self.sample, self.given, self.source = sample, spec, source
        self.spellings: dict[str, dict[str, None]] = {}
        for record in sample:
            for key, value in record.items():
                inner = value[0] if isinstance(value, list) and value else value
                paths = [f"{key}.{x}" for x in inner] if isinstance(inner, dict) else []
                for path in (key, *paths):
                    self.spellings.setdefault(path.strip().lower(), {})[path] = None
        self.found = [(x, key) for x, name in spec.columns for key in self._resolved(x, name)]

    def _resolved(self, role: str, name: str) -> list[str]:
        """A key as the records spell it. It may lie in Label Studio's data, or in each token."""
        paths = (name, f"data.{name}", f"tokens.{name}")
        spelt = next(filter(None, (self.spellings.get(path.lower()) for path in paths)), [name])
        return [name] if name in spelt else list(spelt)[: 1 if role == "feature" else None]

    def has(self, *roles: str) -> bool:
        return any(role in roles for role, _ in self.found)

    def values(self, key: str) -> list[Any]:
        return [value for x in self.sample if (value := look_up(x, key)) is not None]

    def text_of(self, record: Record) -> str:
        bodies = (look_up(record, key) for role, key in self.found if role in ("text", "token"))
        body = next(filter(None, bodies), "")
        return " ".join(map(str, body)) if isinstance(body, list) else str(body)

    def has_only_empty_lists(self) -> bool:
        keys = [key for role, key in self.found if role in ("ner", "tag")]
        return bool(keys) and not any(value for key in keys for value in self.values(key))

    def holding(
        self, test: Callable[[Any], object], names: Iterable[str] | None = None
    ) -> list[str]:
        """The unused keys, among these names or else at the top, where a value passes the test."""
        if names is None:
            names = [x for x in self.spellings if "." not in x and x not in _NOT_LABELS]
        used = {key for _, key in self.found}
        keys = (key for name in names for key in self.spellings.get(name, ()) if key not in used)
        return [key for key in keys if any(map(test, self.values(key)))]

    def take(self, role: str, keys: list[str]) -> None:
        """Take the first key, and each other one that some record has in its place."""
        rest = self.sample
        for key in keys:
            if len(lacking := [x for x in rest if look_up(x, key) is None]) < len(rest):
                self.found.append((role, key))
                rest = lacking

    def find_body(self) -> None:
        if not self.has("token"):
            lists = self.holding(_is_list, TOKEN_KEYS) or self.holding(_is_list, TEXT_KEYS)
            objects = (f"{x.lower()}.{name}" for x in lists for name in _TOKEN_OBJECT_KEYS)
            has_text = any(f"{key.lower()}.text" in self.spellings for key in lists)
            self.take("token", (not has_text and self.holding(_is_list, objects)[:1]) or lists)
        if not self.has("text"):
            fields = [name for name in self.spellings if name.startswith("data.")]
            targets = map(
                str, _flattened([look_up(x, "annotations.result.to_name") for x in self.sample])
            )
            labelled = [f"data.{name.lower()}" for name, _ in Counter(targets).most_common()]
            known = [*labelled, *TEXT_KEYS, *(f"data.{key}" for key in TEXT_KEYS)]
            others = self.holding(_is_string, fields)
            self.take(
                "text", self.holding(_is_string, known) or (others if len(others) == 1 else [])
            )
        if not self.has("token", "text"):
            self._refuse_bodiless()

    def _refuse_bodiless(self) -> None:
        first = self.sample[0]
        for key in (key for key in first if key.lower() in (*TEXT_KEYS, *TOKEN_KEYS)):
            if not isinstance(first[key], dict):
                role = (
                    "text" if key.lower() in TEXT_KEYS or isinstance(first[key], str) else "token"
                )
                self.found.append((role, key))  # the reader says what is wrong with its value
                return
        lists = self.holding(lambda x: _is_list(x) and x and isinstance(x[0], str))
        strings = self.holding(_is_string, self.spellings)
        longest = sorted(strings, key=lambda key: len(str(self.values(key))))
        likeliest = f"token={lists[0]}" if lists else f"text={longest[-1] if longest else 'KEY'}"
        raise self.source.error(
            None,
            f"the records have no known key for a list of tokens or a text; their keys are "
            f"[{quote_first(list(first), 12)}]. Name it, as in {argument('columns', likeliest)}",
        )

    def find_labels(self) -> None:
        names = (*LABEL_KEYS["ner"], *LABEL_KEYS["tag"])
        spans, lists = self.holding(_is_compound, names), self.holding(_is_flat, names)
        is_spelt = any(_are_span_tags(self.values(key)) for key in lists)
        empty = self.holding(lambda value: value in ([], {}), names)
        if lists and (self.has("token") or not (spans or (empty and not is_spelt))):
            for role in ("ner", "tag", "seg"):
                self.take(role, self.holding(_is_flat, LABEL_KEYS[role]))
            # `chaincrf convert` numbers the lists of further layers.
            layers = (f"ner{number}_tags" for number in range(2, 100))
            self.found += [("ner", key) for key in self.holding(_is_flat, layers)]
        elif spans:
            self._take_spans(spans)
        else:
            self.take("seg", self.holding(_is_flat, LABEL_KEYS["seg"]))
            self._take_unknown_key(empty, self.holding(lambda value: not _is_list(value), names))
        pos = self.holding(_is_flat, LABEL_KEYS["pos"])
        # `labels` names one layer, and data sets often hold numbered POS tags beside entities.
        if pos and self.has("ner", "tag") and not spans and _are_numbers(self.values(pos[0])):
            message = f"the POS tags are integers and were not read; see {argument('columns')}"
            self.source.log.add("columns", message)
        else:
            self.take("pos", pos)

    def _take_spans(self, keys: list[str]) -> None:
        for record in self.sample:
            held = [key for key in keys if look_up(record, key)]
            for key in (
                key for key in held[1:] if look_up(record, key) != look_up(record, held[0])
            ):
                raise self.source.error(
                    None,
                    f"both {quote(held[0])} and {quote(key)} could hold the spans, and they "
                    f"differ. Choose one, as in {argument('columns', f'ner={key}')}, or name both",
                )
        # Label Studio's flat exports have a key for each set of labels.
        more = self.holding(
            lambda x: _is_compound(x) and look_up(x, "labels") and look_up(x, "end")
        )
        self.found += [("ner", key) for key in dict.fromkeys([*keys, *more])]

    def _take_unknown_key(self, empty: list[str], scalars: list[str]) -> None:
        """Take the one key that looks like labels, or else a known key that shows none."""
        if self.has(*LABEL_ROLES) or self.holding(_is_flat, LABEL_KEYS["pos"]):
            self.take("ner", empty if self.has("text") and not self.has("seg") else [])
            return
        bodies = {key.partition(".")[0] for _, key in self.found}
        unread = [
            x for x in self.holding(lambda x: x and isinstance(x, list | dict)) if x not in bodies
        ]
        likely = [key for key in unread if self._look_like_labels(key)]
        if len(likely) == 1:
            self.source.log.add("columns", f"the labels were taken from {quote(likely[0])}")
        elif unread and not (empty or scalars or self.has("feature")):
            key = (likely or unread)[0]
            remedy = f"If they are under {quote(key)}, pass {argument('columns', f'tag={key}')}"
            raise self.source.error(None, f"no labels under a known key. {remedy}")
        self.take("tag", likely if len(likely) == 1 else empty or scalars)

    def _look_like_labels(self, key: str) -> bool:
        if _are_span_tags(self.values(key)):
            return True
        spans = [(item, self.text_of(x)) for x in self.sample for item in _items(x, key)]
        with suppress(InputError):
            return bool(spans and guess_fields(spans, self.given, self.source))
        return False


def _are_tokens(sample: list[Record], spec: Spec) -> bool:
    """Whether each record is one token."""
    first = sample[0]
    lists = {key.lower() for key, value in first.items() if isinstance(value, list | dict)}
    if not lists <= {"id", "multi_ner", "feats"}:
        return False
    if any(
        isinstance(first.get(key), str) and " " not in first[key] for key in spec.named("token")
    ):
        return True
    roles = {key: role_of_name(key) for key in first}
    if "text" not in first and any(x == "token" and key[-1] != "s" for key, x in roles.items()):
        return bool(spec.named("feature")) or is_header(list(first))
    columns = (
        Counter(str(x.get(key)) for x in sample) for key in first if roles[key] in LABEL_ROLES
    )
    is_short = all(" " not in str(x.get("text", " ")).strip() for x in sample[:5])
    return is_short and (
        bool({"ner", "pos"} & {*roles.values()}) or "span" in map(kind_of, columns)
    )


def _items(record: Record, key: str) -> list[Any]:
    return span_items(value) if _is_compound(value := look_up(record, key)) else []


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        yield from (item for inner in value for item in _flattened(inner))
    elif value is not None:
        yield value


def _is_body(name: str) -> bool:
    return role_of_name(name) in ("token", "text", "sentence") or name in ("content", "data")


def _holds_lists(cells: Iterable[str]) -> bool:
    """One text may look like a list, so a column holds lists only if most of its cells do."""
    filled = [cell for cell in cells if cell.strip()]
    return 2 * sum(bool(LIST.fullmatch(cell)) for cell in filled) > len(filled)


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


def _is_string(value: Any) -> bool:
    return isinstance(value, str)


def _is_flat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and not isinstance(value[0], list | dict)


def _is_compound(value: Any) -> bool:
    """Whether the value could hold spans: a mapping, or a list of lists or of objects."""
    return isinstance(value, list | dict) and bool(value) and not _is_flat(value)


def _are_span_tags(values: list[Any]) -> bool:
    tags = count_known(str(tag) for value in values if _is_flat(value) for tag in value)
    return (
        all(map(_is_list, values))
        and any(map(_is_flat, values))
        and all(map(is_typed_or_outside, tags))
    )


def _are_numbers(values: list[Any]) -> bool:
    tags = count_known(map(str, _flattened(values)))
    return bool(tags) and all(map(str.isdecimal, tags))
