"""Building a corpus from what a reader found."""

import unicodedata
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from chaincrf.corpus.builders.from_spans import sentences_from_spans
from chaincrf.corpus.builders.from_tags import sentences_from_tags
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.parsed import Rows
from chaincrf.corpus.formats.tags import NUMBER, PLACEHOLDERS, best_scheme
from chaincrf.corpus.notices import quote
from chaincrf.corpus.sentence import QUESTION_MARKS, Corpus, Sentence, stretches, unknown_pos
from chaincrf.corpus.spec import Spec
from chaincrf.errors import argument

_WRITTEN_AS = {"single": "IO", "GROBID": "BIO", "brackets": "BIO"}


def name_tags(rows: Rows, spec: Spec, source: Source) -> None:
    """Take the spaces off each tag, and put names in place of integer tags."""
    for column, tags in rows.tags.items():
        counts = rows.counts(column)
        names = {tag: tag.strip() for tag in counts}
        numbers = {x for x in counts if names[x] not in PLACEHOLDERS and x not in QUESTION_MARKS}
        if numbers and all(NUMBER.fullmatch(names[tag]) for tag in numbers):
            if spec.labels is None:
                example = argument("labels", "O,B-PER,I-PER")
                remedy = f"Give their names in order with {argument('labels')}, as in {example}"
                raise source.error(rows.lines[0], f"the tags are integers. {remedy}")
            for tag in (tag for tag in counts if tag in numbers):
                if not 0 <= (number := int(tag.partition(".")[0])) < len(spec.labels):
                    fault = f"{argument('labels')} names 0 to {len(spec.labels) - 1}"
                    line = rows.lines[tags.index(tag)]
                    raise source.error(line, f"the tag {tag} has no name: {fault}. Give every name")
                names[tag] = spec.labels[number]
        if any(tag != name for tag, name in names.items()):
            tags[:] = map(names.__getitem__, tags)
            counts.clear()
            counts.update(tags)


def build(rows: Rows, spec: Spec, source: Source) -> Corpus:
    tagged = sentences_from_tags(rows, spec, source) if rows.tokens else []
    sentences = sentences_from_spans(rows.annotated, spec, source)
    scheme, token_count, documents = None, 0, rows.documents
    if tagged:
        token_count = len(rows.tokens) + sum(len(sentence.tokens) for sentence in sentences)
        documents = [bisect_left(rows.starts, row) for row in documents]
        for place, sentence in zip(rows.places or count(), tagged, strict=False):
            sentences.insert(place, sentence)
        if spec.named("ner") and any(sentence.entities is not None for sentence in sentences):
            scheme = _WRITTEN_AS.get(str(spec.scheme), spec.scheme)
        elif cuts := spec.named("seg"):
            scheme = best_scheme(rows.counts(cuts[0]))
    if not sentences:
        raise source.empty()
    if spec.named("feature") and all(sentence.features is None for sentence in sentences):
        raise source.error(
            None,
            f"{argument('columns')} names a feature, but this is {spec.format} with no column for "
            "one. Give a token a row, or JSON with a list for each feature",
        )
    tags = set[str]().union(*(sentence.pos or () for sentence in sentences))
    if not tags.isdisjoint(QUESTION_MARKS):
        sentences = list(_with_unknown_pos(sentences))
    if spec.flat:
        sentences = list(_flattened(sentences, source))
    types = {entity.type for sentence in sentences for entity in sentence.entities or ()}
    if inner := sorted(x for x in types if x.startswith("I-") and f"B-{x[2:]}" in types):
        source.log.add(
            "look-alike",
            f"span labels such as {quote('B' + inner[0][1:])} and {quote(inner[0])} were kept as "
            "separate types. To get whole entities, give each one span with the bare type",
        )
    _note_look_alikes(types, source)
    _note_look_alikes(tags.difference(QUESTION_MARKS), source)
    # Tab-separated rows with sentence ids are TSV, though only `conll` takes their quotes as text.
    is_tsv = spec.format == "conll" and spec.delimiter == "\t" and spec.named("sentence")
    format = "tsv" if is_tsv else str(spec.format)
    about = source.name, format, source.encoding, scheme, source.log.notices()
    # The files of a folder may differ in their encodings.
    stated = spec if format == "brat" else replace(spec, encoding=source.encoding or None)
    return Corpus(
        tuple(sentences), *about, token_count, stated.flags(), tuple(sorted({*documents}))
    )


def _flattened(sentences: list[Sentence], source: Source) -> Iterator[Sentence]:
    for sentence in sentences:
        yield (flat := sentence.flat())
        for _ in range(len(sentence.entities or ()) - len(flat.entities or ())):
            message = "spans left out for overlapping a longer or earlier one"
            source.log.add("overlap", message, sentence.line)


def _with_unknown_pos(sentences: list[Sentence]) -> Iterator[Sentence]:
    cases = {
        (token in QUESTION_MARKS, tag in QUESTION_MARKS)
        for sentence in sentences
        for token, tag in zip(sentence.tokens, sentence.pos or (), strict=False)
    }
    # `?` is the tag of question marks, unless words have it too and a question mark has another.
    self_tagged = not cases >= {(False, True), (True, False)}
    for sentence in sentences:
        uncut = any(task == "cws" for task, _, _ in sentence.unknown)
        ordinary = self_tagged and not uncut
        pos, places = unknown_pos(sentence.tokens, sentence.pos or (), self_tagged=ordinary)
        unknown = sentence.unknown + stretches("pos", places, sentence.offsets)
        yield replace(sentence, pos=pos, unknown=unknown) if places else sentence


def _note_look_alikes(labels: set[str], source: Source) -> None:
    groups: dict[str, list[str]] = {}
    for label in sorted(labels):
        plain = unicodedata.normalize("NFKC", label).lower().rstrip(".")
        groups.setdefault(plain or label, []).append(label)
    for group in groups.values():
        if len(group) > 1:
            source.log.add("look-alike", f"labels that look alike were kept apart: {quote(group)}")
