"""Writing sentences, each as soon as it comes, so that a stream takes constant memory."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TextIO

from chaincrf.corpus import page
from chaincrf.corpus.notices import Notice, NoticeLog
from chaincrf.corpus.readers.cells import DOCUMENT_MARK, in_quotes
from chaincrf.corpus.readers.columns import feature_roles
from chaincrf.corpus.readers.standoff import cut_at_entities
from chaincrf.corpus.readers.table import FORMULA
from chaincrf.corpus.readers.tags import NO_LABEL
from chaincrf.corpus.sentence import UNKNOWN, Entity, Sentence, in_order, layers, unknown_tokens
from chaincrf.corpus.spacing import spacing_cells
from chaincrf.errors import InputError
from chaincrf.tags.labels import scheme_name
from chaincrf.tags.schemes import Span, TagSet
from chaincrf.text.tokens import Offsets, split_characters

_BREAKS = re.compile("[\t\r\n]")
TABLES = ("conll", "csv", "tsv", "json", "jsonl")
_SPACES = re.compile("[ \t\r\n\u3000]")


@dataclass(frozen=True)
class Layout:
    """The columns of a file. `seg` writes a character a row, with BMES tags for the words."""

    ner: int
    pos: bool
    seg: bool = False
    features: int = 0
    space: bool = False

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> "Layout":
        return cls(
            max((len(layers(x.entities)) for x in sentences if x.entities is not None), default=0),
            any(sentence.pos is not None for sentence in sentences),
            any(map(_has_unknown_words, sentences)),
            next((len(sentence.features[0]) for sentence in sentences if sentence.features), 0),
        )


@lru_cache(maxsize=1024)
def _tagset(types: frozenset[str], scheme: str) -> TagSet:
    return TagSet.for_types(types, scheme)


def _tags(spans: list[Span], length: int, scheme: str) -> list[str]:
    tags = _tagset(frozenset(span.type for span in spans), scheme).tags(spans, length)
    return [UNKNOWN if tag[2:] == UNKNOWN else tag for tag in tags]


def _has_unknown_words(sentence: Sentence) -> bool:
    return any(task == "cws" for task, _, _ in sentence.unknown)


def _with_unknown_spans(sentence: Sentence) -> Sentence:
    """The sentence with an entity of the type `?` wherever its entity tags are unknown."""
    blanks = [
        Entity(start, stop, UNKNOWN) for task, start, stop in sentence.unknown if task == "ner"
    ]
    if not blanks:
        return sentence
    return replace(sentence, entities=in_order([*(sentence.entities or ()), *blanks]))


class _Writer:
    """Has a method for each format, which writes one sentence."""

    def __init__(self, stream: TextIO, scheme: str, layout: Layout) -> None:
        self.stream, self.scheme, self.layout = stream, scheme, layout
        self.log = NoticeLog()
        self.count = 0

    def conll(self, sentence: Sentence) -> None:
        columns = self._columns(sentence)
        if DOCUMENT_MARK in columns["token"]:
            message = f"sentences with the token {DOCUMENT_MARK}, which readers will skip"
            self.log.add("token", message, sentence.line)
        rows = zip(*(self._without_breaks(x, sentence) for x in columns.values()), strict=True)
        self.stream.write("".join("\t".join(row) + "\n" for row in rows) + "\n")

    def csv(self, sentence: Sentence, delimiter: str = ",") -> None:
        columns = self._columns(sentence)
        if self.count == 1:
            self.stream.write(delimiter.join(["sentence", *columns]) + "\n")
        for row in zip(*(self._without_breaks(x, sentence) for x in columns.values()), strict=True):
            cells = (_spreadsheet_cell(cell, delimiter) for cell in row)
            self.stream.write(delimiter.join([str(self.count), *cells]) + "\n")

    def tsv(self, sentence: Sentence) -> None:
        self.csv(sentence, "\t")

    def conllu(self, sentence: Sentence) -> None:
        sentence = self._fitted(sentence)
        tags = self._entity_tags(sentence) if sentence.entities is not None else None
        if tags and re.search("[|\t\r\n]", "".join(tags)):
            raise InputError(
                "a type holds a | or a tab, which CoNLL-U cannot: choose another format"
            )
        forms = self._without_breaks(sentence.tokens, sentence)
        pos = self._without_breaks(sentence.pos or [NO_LABEL] * len(forms), sentence)
        lines = [f"# sent_id = {self.count}", f"# text = {_BREAKS.sub(' ', sentence.text)}"]
        for i, (_, stop) in enumerate(sentence.offsets):
            misc = [f"NE={tags[i]}"] if tags else []
            if i + 1 < len(forms) and sentence.offsets[i + 1][0] == stop:
                misc.append("SpaceAfter=No")
            lines.append(
                "\t".join([str(i + 1), forms[i], "_", pos[i], *"_____", "|".join(misc) or "_"])
            )
        self.stream.write("\n".join(lines) + "\n\n")

    def segmented(self, sentence: Sentence) -> None:
        if not sentence.has_words:
            self.log.add("words", "sentences whose tokens are not known to be words", sentence.line)
        _note_lost(self.log, sentence, "entities", "pos")
        self.stream.write(" ".join(self._words(sentence)) + "\n")

    def tagged(self, sentence: Sentence) -> None:
        if self.layout.pos:
            _note_lost(self.log, sentence, "entities")
            tags = list(sentence.pos or [NO_LABEL] * len(sentence.tokens))
        elif self.layout.ner:
            sentence = self._fitted(sentence)
            tags = self._entity_tags(sentence)
        else:
            raise InputError("there are no tags to write as word/TAG: choose the format segmented")
        if any(re.search(r"[\s/]", tag) for tag in tags):
            raise InputError(
                "a tag holds a space or a /, which word/TAG cannot: choose another format"
            )
        pairs = zip(self._words(sentence), tags, strict=True)
        self.stream.write(" ".join(f"{word}/{tag}" for word, tag in pairs) + "\n")

    def text(self, sentence: Sentence) -> None:
        """For people: `[Ada Lovelace]PER wrote`, with spaces and /POS where they were predicted."""
        if sentence.pos is None and not page.shows_words(sentence):
            pieces = [
                f"[{text}]{entity.type}" if entity else text for text, entity in page.runs(sentence)
            ]
            self.stream.write(re.sub("[\r\n]", " ", "".join(pieces)) + "\n")
            return
        sentence = self._fitted(sentence)
        words = self._words(sentence)
        if sentence.pos is not None:
            words = [f"{word}/{tag}" for word, tag in zip(words, sentence.pos, strict=True)]
        for start, stop, type_ in sentence.spans():
            words[start] = "[" + words[start]
            words[stop - 1] += "]" + type_
        self.stream.write(" ".join(words) + "\n")

    def raw(self, sentence: Sentence) -> None:
        """The text alone, as `chaincrf tag` takes it. Its offsets stay as they are."""
        line = re.sub("[\r\n]", " ", sentence.text)
        if line != sentence.text:
            self.log.add("token", "sentences in which a line end became a space", sentence.line)
        self.stream.write(line + "\n")

    def html(self, sentence: Sentence) -> None:
        self.stream.write(page.sentence_html(sentence))

    def jsonl(self, sentence: Sentence) -> None:
        self.stream.write(self._tag_record(sentence) + "\n")

    def json(self, sentence: Sentence) -> None:
        if self.count > 1:
            self.stream.write(",\n")
        self.stream.write(self._tag_record(sentence))

    def spans(self, sentence: Sentence) -> None:
        record: dict[str, Any] = {"text": sentence.text}
        if sentence.entities is not None:
            record["entities"] = [
                {"start": start, "end": stop, "label": type_, "text": sentence.text[start:stop]}
                | ({} if score is None else {"score": score})
                for start, stop, type_, score in sentence.entities
            ]
        if sentence.has_words or sentence.pos is not None or sentence.features:
            record["tokens"] = [
                {"start": start, "end": stop, "text": sentence.tokens[i]}
                | ({} if sentence.pos is None else {"pos": sentence.pos[i]})
                | ({} if sentence.features is None else {"features": sentence.features[i]})
                for i, (start, stop) in enumerate(sentence.offsets)
            ]
        self.stream.write(json.dumps(record, ensure_ascii=False) + "\n")

    def doccano(self, sentence: Sentence) -> None:
        self.stream.write(json.dumps(doccano_record(sentence, self.log), ensure_ascii=False) + "\n")

    def _tag_record(self, sentence: Sentence) -> str:
        columns = self._columns(sentence)
        record: dict[str, Any] = {"text": sentence.text, "tokens": columns.pop("token")}
        if features := [columns.pop(role) for role in feature_roles(columns)]:
            record["features"] = list(zip(*features, strict=True))
        record |= {f"{role}_tags": x for role, x in columns.items() if set(x) != {NO_LABEL}}
        return json.dumps(record, ensure_ascii=False)

    def _columns(self, sentence: Sentence) -> dict[str, Sequence[str]]:
        columns: dict[str, Sequence[str]] = {}
        if self.layout.seg:
            sentence, columns["seg"] = _by_character(sentence)
        sentence = self._fitted(sentence)
        if self.layout.pos:
            columns["pos"] = sentence.pos or [NO_LABEL] * len(sentence.tokens)
        for index in range(self.layout.ner):
            role = f"ner{index + 1}" if index else "ner"
            if sentence.entities is None:
                columns[role] = self._entity_tags(sentence)
            else:
                layer = sum(layers(sentence.entities)[index : index + 1], ())
                columns[role] = self._entity_tags(replace(sentence, entities=layer))
        spaces = {"space": spacing_cells(sentence)} if self.layout.space else {}
        return {"token": sentence.tokens, **self._features(sentence), **spaces, **columns}

    def _features(self, sentence: Sentence) -> dict[str, Sequence[str]]:
        count, rows = self.layout.features, sentence.features or [()] * len(sentence.tokens)
        if count and any(len(row) != count for row in rows):
            raise InputError(
                f"sentence {self.count} has {len(rows[0])} features for each token, where the "
                f"file has {count}: give all as many"
            )
        return {f"feature{i + 1}": [row[i] for row in rows] for i in range(count)}

    def _entity_tags(self, sentence: Sentence) -> list[str]:
        if sentence.entities is None:
            return [NO_LABEL] * len(sentence.tokens)
        return _tags(sentence.spans(), len(sentence.tokens), self.scheme)

    def _fitted(self, sentence: Sentence) -> Sentence:
        """The sentence with each token split where an entity cuts it, so that tags can hold it."""
        if not sentence.entities:
            return sentence
        offsets, origins = cut_at_entities(sentence.offsets, sentence.entities)
        if len(offsets) == len(sentence.offsets):
            return sentence
        message = "sentences in which a token was split because an entity cuts it"
        self.log.add("cut-token", message, sentence.line)
        return _recut(sentence, offsets, origins)

    def _without_breaks(self, cells: Sequence[str], sentence: Sentence) -> Sequence[str]:
        if not _BREAKS.search("".join(cells)):
            return cells
        message = "sentences in which a tab or line end in a token or tag became a space"
        self.log.add("token", message, sentence.line)
        return [_BREAKS.sub(" ", cell) for cell in cells]

    def _words(self, sentence: Sentence) -> list[str]:
        if not _SPACES.search("".join(sentence.tokens)):
            return list(sentence.tokens)
        message = "sentences in which a space in a token became a no-break space"
        self.log.add("token", message, sentence.line)
        return [_SPACES.sub("\xa0", token) for token in sentence.tokens]


def doccano_record(sentence: Sentence, log: NoticeLog) -> dict[str, Any]:
    _note_lost(log, sentence, "pos")
    record: dict[str, Any] = {"text": sentence.text}
    if sentence.entities is not None:
        record["label"] = [entity[:3] for entity in sentence.entities]
    if sentence.entities and max(sentence.text[: sentence.entities[-1].stop]) > "\uffff":
        message = "sentences whose spans follow an emoji, which doccano will show shifted"
        log.add("offsets", message, sentence.line)
    return record


def _note_lost(log: NoticeLog, sentence: Sentence, *names: str) -> None:
    for layer in names:
        if getattr(sentence, layer):
            name = "POS tags" if layer == "pos" else layer
            log.add("lost", f"the format has no place for the {name}, which were left out")


def _note_lost_extras(log: NoticeLog, sentence: Sentence, format: str, layout: Layout) -> None:
    if format not in ("spans", "raw") and not (format in TABLES and layout.features):
        _note_lost(log, sentence, "features")
    keeps_words = format not in ("doccano", "raw")
    if keeps_words and _has_unknown_words(sentence) and not (format in TABLES and layout.seg):
        message = (
            "sentences with unknown word boundaries, for which the format has no place: each of "
            "those characters was written as a word"
        )
        log.add("lost", message, sentence.line)


FORMATS = tuple(name for name in vars(_Writer) if not name.startswith("_"))


def write(
    sentences: Iterable[Sentence],
    stream: TextIO,
    format: str,
    *,
    scheme: str = "BIO",
    layout: Layout | None = None,
) -> list[Notice]:
    """Write in one of `FORMATS`, and return notices of whatever the format could not hold.

    Without a `layout`, the first sentence that has tokens decides the columns.
    """
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}: choose from {', '.join(FORMATS)}")
    if scheme_name(scheme) == "none":
        raise InputError("entities need a scheme: choose BIO, IOB1, BIOES, BILOU or BMES")
    writer = _Writer(stream, scheme_name(scheme), layout or Layout(ner=0, pos=False))
    write_one: Callable[[Sentence], None] = getattr(writer, format)
    opening = closing = ""
    if format == "html":
        opening, closing = page.frame("Tagged text")
    elif format == "json":
        opening, closing = "[\n", "\n]\n"
    stream.write(opening)
    for sentence in sentences:
        if layout is None and sentence.tokens:
            writer.layout = layout = Layout.of([sentence])
        writer.count += 1
        _note_lost_extras(writer.log, sentence, format, writer.layout)
        write_one(_with_unknown_spans(sentence))
    stream.write(closing)
    return list(writer.log.notices())


def write_brat(sentences: Iterable[Sentence], text: TextIO, annotations: TextIO) -> list[Notice]:
    """Write the .txt and the .ann of a brat document, a sentence a line."""
    log = NoticeLog()
    at = count = 0
    for sentence in sentences:
        line = _BREAKS.sub(" ", sentence.text)
        if line != sentence.text:
            log.add("token", "sentences in which a tab or line end became a space", sentence.line)
        _note_lost(log, sentence, "pos", "features")
        text.write(line + "\n")
        for start, stop, type_, _ in _with_unknown_spans(sentence).entities or ():
            name = "_".join(type_.split()) or "Entity"
            if name != type_:
                log.add("type", f"the type {type_!r} was written as {name!r}")
            count += 1
            annotations.write(f"T{count}\t{name} {at + start} {at + stop}\t{line[start:stop]}\n")
        at += len(line) + 1
    return list(log.notices())


def _spreadsheet_cell(cell: str, delimiter: str) -> str:
    cell = "'" + cell if FORMULA.match(cell) else cell
    # The csv module would leave a space bare, and readers would take it for padding.
    plain = delimiter not in cell and '"' not in cell and cell == cell.strip(" ")
    return cell if plain else in_quotes(cell)


def _recut(sentence: Sentence, offsets: Offsets, origins: list[int]) -> Sentence:
    """The sentence in smaller tokens, each with the POS tag and features of the one it is from."""
    return replace(
        sentence,
        tokens=tuple(sentence.text[start:stop] for start, stop in offsets),
        offsets=offsets,
        pos=sentence.pos and tuple(sentence.pos[index] for index in origins),
        features=sentence.features and tuple(sentence.features[index] for index in origins),
    )


def _by_character(sentence: Sentence) -> tuple[Sentence, list[str]]:
    """The sentence split into characters, and the BMES tags that mark its words."""
    offsets: list[tuple[int, int]] = []
    words, origins = [], []
    blanks = unknown_tokens(sentence, "cws")
    for index, (start, stop) in enumerate(sentence.offsets):
        inside = [(start + a, start + b) for a, b in split_characters(sentence.text[start:stop])]
        if inside:
            type_ = UNKNOWN if index in blanks else ""
            words.append(Span(len(offsets), len(offsets) + len(inside), type_))
            offsets += inside
            origins += [index] * len(inside)
    spelt = _recut(sentence, tuple(offsets), origins)
    known = sentence.has_words
    return spelt, _tags(words, len(offsets), "BMES") if known else [NO_LABEL] * len(offsets)
