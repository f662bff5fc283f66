"""From text with spans to sentences, and the policies for spans that tags could not hold."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from unicodedata import combining, normalize

from chaincrf.corpus.sentence import Entity, Sentence
from chaincrf.corpus.source import Source, quote
from chaincrf.corpus.tokenize import Offsets, is_unspaced, split_characters, tokenize

# Other ways in which tools count, as the width that each gives to a character.
_WIDTHS: dict[str, Callable[[str], int]] = {
    "UTF-16 units": lambda character: 1 + (character > "\uffff"),
    "CR LF as one": lambda character: character != "\r",
    "UTF-8 bytes": lambda character: len(character.encode()),
    "composed accents": lambda character: not combining(character),
    "a byte-order mark": lambda character: 1,
}


class Locator:
    """Finds a span in a text, whichever way the annotation tool counted."""

    def __init__(self, text: str, source: Source) -> None:
        self._text, self._source = text, source
        self._counts: dict[str, dict[int, int]] = {}

    def find(self, start: int, stop: int, quoted: str | None, line: int) -> tuple[int, int]:
        """Code points for `start` and `stop`. The span's own text, if given, is the witness."""
        if quoted is None and 0 <= start < stop <= len(self._text):
            return start, stop
        if quoted is not None and self._holds(start, stop, quoted):
            return start, stop
        if quoted is not None:
            if self._holds(start, stop + 1, quoted):
                self._source.log.add("offsets", "spans whose end was inclusive", line)
                return start, stop + 1
            for way in _WIDTHS:
                places = self._places(way)
                if self._holds(places.get(start, -1), places.get(stop, -1), quoted):
                    self._source.log.add("offsets", f"spans whose offsets counted {way}", line)
                    return places[start], places[stop]
        if quoted is not None and 0 <= start < stop <= len(self._text):
            fault = f"holds {quote(self._text[start:stop])}, not {quote(quoted)}"
        else:
            fault = f"is empty or lies outside the text, which has {len(self._text)} characters"
        raise self._source.error(
            line,
            f"the span {start} to {stop} {fault}. Mend the offsets, or export the text unchanged",
        )

    def _holds(self, start: int, stop: int, quoted: str) -> bool:
        if not 0 <= start < stop <= len(self._text):
            return False
        # Tools trim the quoted text, and write line ends in it as spaces or as \n.
        found, *witnesses = (
            normalize("NFC", text).split()
            for text in (self._text[start:stop], quoted, quoted.replace("\\n", " "))
        )
        return found in witnesses

    def _places(self, way: str) -> dict[int, int]:
        if way not in self._counts:
            # Where characters of no width share a count, the last one has it.
            counts = accumulate(map(_WIDTHS[way], self._text), initial=int("mark" in way))
            self._counts[way] = {count: index for index, count in enumerate(counts)}
        return self._counts[way]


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
