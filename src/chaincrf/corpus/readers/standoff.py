"""From text with spans to sentences, and the policies for spans that tags could not hold."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise

from chaincrf.corpus.readers.source import Source
from chaincrf.corpus.sentence import Entity, Sentence
from chaincrf.corpus.tokenize import Offsets, is_unspaced, split_characters, tokenize


def without_overlaps(entities: Iterable[Entity], source: Source, line: int) -> tuple[Entity, ...]:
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
    if entities is not None:
        trimmed = (_trim(entity, text, source, line) for entity in entities)
        kept = without_overlaps(filter(None, trimmed), source, line)
    offsets = words
    if offsets is None:
        whole = split_characters(text) if is_unspaced(text) else tokenize(text)
        offsets, origins = cut_at_entities(whole, kept or ())
        for _ in {a for a, b in pairwise(origins) if a == b}:
            source.log.add("cut-token", "tokens that were split because a span cuts them", line)
    source.token_count += len(offsets)
    tokens = tuple(text[start:stop] for start, stop in offsets)
    return Sentence(text, tokens, offsets, kept, pos, words is not None, line)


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
