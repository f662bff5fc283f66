"""Building sentences from text with spans, and handling spans that overlap or cut tokens."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

from chaincrf.corpus.features import Features
from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.counting import GivenSpan, Locator, way_of_counting
from chaincrf.corpus.readers.source import Source
from chaincrf.corpus.readers.words import are_characters, are_clauses
from chaincrf.corpus.sentence import QUESTION_MARKS, UNKNOWN, Entity, Sentence, Stretches
from chaincrf.errors import InputError
from chaincrf.text.tokens import Offsets, is_unspaced, split_characters, tokenize


class Annotated(NamedTuple):
    """A record of text with spans."""

    text: str
    spans: list[GivenSpan] | None
    line: int
    words: Offsets | None = None
    pos: tuple[str, ...] | None = None
    features: Features | None = None


def sentences_from_spans(texts: list[Annotated], source: Source) -> list[Sentence]:
    way = way_of_counting([(x.text, x.spans, x.line) for x in texts if x.spans], source)
    # Up to one span in twenty may miss its quoted text. More than that refuses the file.
    allowance = sum(len(x.spans or ()) for x in texts) // 20
    known = Counter(x.text[a:b] for x in texts for a, b in x.words or ())
    no_words = are_characters(known, said_to_be_words=True) or are_clauses(known, source)
    sentences = []
    for text, spans, line, words, pos, features in texts:
        locator = Locator(text, source, way)
        found = []
        for start, stop, type_, quoted, score in spans or ():
            try:
                place: tuple[int, int] | None = locator.find(start, stop, quoted, line)
            except InputError:
                if quoted is None or (allowance := allowance - 1) < 0:
                    raise
                place = locator.mend(start, stop, quoted)
                fate = "mended" if place else "left out"
                source.log.add("offsets", f"spans that miss their quoted text, {fate}", line)
            found += [Entity(*place, type_, score)] if place else []
        entities = None if spans is None else found
        sentence = sentence_from_spans(text, entities, source, line, words, pos)
        if no_words or features:
            has_words = sentence.has_words and not no_words
            sentence = replace(sentence, has_words=has_words, features=features)
        sentences.append(sentence)
    _note_unopened_texts(sentences, source)
    _note_tags_as_types(sentences, source)
    return sentences


def _note_unopened_texts(sentences: list[Sentence], source: Source) -> None:
    """Note a long run of texts with no spans, which is how doccano exports unlabelled ones."""
    groups = groupby(sentences, lambda x: x.entities == () and not x.unknown)
    runs = [list(run) for bare, run in groups if bare]
    *others, longest = sorted([[], [], *runs], key=len)
    if len(longest) >= 10 + 3 * len(others[-1]):
        source.log.add(
            "unlabelled",
            f"{len(longest)} records in a row, from line {longest[0].line} on, have no spans. If "
            "nobody has labelled them yet, leave them out: they teach a model to find nothing",
        )


def _note_tags_as_types(sentences: list[Sentence], source: Source) -> None:
    types = sorted({entity.type for sentence in sentences for entity in sentence.entities or ()})
    if tags := [x for x in types if x.startswith("I-") and f"B-{x[2:]}" in types]:
        source.log.add(
            "look-alike",
            f"span labels such as {quote('B' + tags[0][1:])} and {quote(tags[0])} were kept as "
            "separate types. To get whole entities, give each one span with the bare type",
        )


def settle_spans(
    spans: Iterable[Entity], text: str, source: Source, line: int
) -> tuple[tuple[Entity, ...], Stretches]:
    """The entities without overlaps, and the rest of what spans of the type `?` cover."""
    spans = list(spans)
    entities = _without_overlaps((x for x in spans if x.type not in QUESTION_MARKS), source, line)
    blanks = [span for span in spans if span.type in QUESTION_MARKS]
    if not blanks:
        return entities, ()
    marks = ["."] * len(text)
    for mark, group in (("?", blanks), ("e", entities)):
        for span in group:
            marks[span.start : span.stop] = mark * (span.stop - span.start)
    spaced = "".join(" " if x.isspace() else mark for x, mark in zip(text, marks, strict=True))
    return entities, tuple(("ner", *run.span()) for run in re.finditer(r"\?(?: *\?)*", spaced))


def _without_overlaps(entities: Iterable[Entity], source: Source, line: int) -> tuple[Entity, ...]:
    """The entities in order. Of two that overlap the longer stays, or else the earlier."""
    ordered = sorted(entities, key=lambda entity: entity[:2])
    if all(a.stop <= b.start for a, b in pairwise(ordered)):
        return tuple(ordered)
    taken = bytearray(max(entity.stop for entity in ordered))
    kept = []
    for entity in sorted(ordered, key=lambda entity: entity.start - entity.stop):
        # Whatever was kept is at least as long, so it cannot lie strictly inside this one.
        if taken[entity.start] or taken[entity.stop - 1]:
            source.log.add(
                "overlap", "spans left out for overlapping a longer or earlier one", line
            )
        else:
            taken[entity.start : entity.stop] = b"\1" * (entity.stop - entity.start)
            kept.append(entity)
    return tuple(sorted(kept, key=lambda entity: entity.start))


def cut_at_entities(offsets: Offsets, entities: Sequence[Entity]) -> tuple[Offsets, list[int]]:
    """Tokens cut wherever an entity starts or stops inside one, and the token each came from."""
    edges = sorted({edge for entity in entities for edge in entity[:2]})
    pieces, origins = [], []
    for index, (start, stop) in enumerate(offsets):
        inner = edges[bisect_right(edges, start) : bisect_right(edges, stop - 1)]
        pieces += list(pairwise([start, *inner, stop]))
        origins += [index] * (len(inner) + 1)
    return tuple(pieces), origins


def sentence_from_spans(
    text: str,
    entities: Iterable[Entity] | None,
    source: Source,
    line: int,
    words: Offsets | None = None,
    pos: tuple[str, ...] | None = None,
) -> Sentence:
    """A sentence of raw text. Unless its `words` are known, it is tokenised to fit the entities."""
    kept = None
    unknown: Stretches = ()
    if entities is not None:
        trimmed = (_trim(entity, text, source, line) for entity in entities)
        kept, unknown = settle_spans(filter(None, trimmed), text, source, line)
    offsets = words
    if offsets is None:
        whole = split_characters(text) if is_unspaced(text) else tokenize(text)
        blanks = (Entity(start, stop, UNKNOWN) for _, start, stop in unknown)
        offsets, origins = cut_at_entities(whole, [*(kept or ()), *blanks])
        for _ in {a for a, b in pairwise(origins) if a == b}:
            source.log.add("cut-token", "tokens that were split because a span cuts them", line)
    source.token_count += len(offsets)
    tokens = tuple(text[start:stop] for start, stop in offsets)
    return Sentence(text, tokens, offsets, kept, pos, words is not None, line, unknown=unknown)


def _trim(entity: Entity, text: str, source: Source, line: int) -> Entity | None:
    if not text[entity.start].isspace() and not text[entity.stop - 1].isspace():
        return entity
    held = text[entity.start : entity.stop]
    if held.isspace():
        source.log.add("blank-span", "spans of nothing but white space, which were left out", line)
        return None
    source.log.add("trimmed-span", "spans that had white space trimmed from an end", line)
    start = entity.stop - len(held.lstrip())
    return entity._replace(start=start, stop=start + len(held.strip()))
