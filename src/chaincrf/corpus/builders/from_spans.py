"""Building sentences from texts and their spans."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import groupby, islice, pairwise

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.counting import Locator
from chaincrf.corpus.formats.parsed import Annotated, GivenSpan
from chaincrf.corpus.formats.words import are_characters, are_clauses, vocabulary_of
from chaincrf.corpus.sentence import Entity, Sentence, Stretches, defer, settle_spans
from chaincrf.corpus.spec import Spec
from chaincrf.errors import InputError
from chaincrf.text.tokens import Offsets, cuts_raw_token, is_unspaced, locate, raw_tokens


def sentences_from_spans(texts: list[Annotated], spec: Spec, source: Source) -> list[Sentence]:
    """Sentences of raw text. Where the words are not known, it is tokenised to fit the entities."""
    known = vocabulary_of([x.text[a:b] for x in islice(texts, 5000) for a, b in x.words or ()])
    has_words = not are_characters(known, said_to_be_words=True) and not are_clauses(known, source)
    finder = _Finder(spec, source, allowance=sum(len(x.spans or ()) for x in texts) // 20)
    sentences = []
    for text, spans, line, words, pos, features, extra in texts:
        entities: tuple[Entity, ...] | None = None if spans is None else ()
        unknown: Stretches = ()
        offsets = words
        if spans:
            entities, unknown = settle_spans(finder.entities(text, spans, words, line), text)
            offsets = words or _cut_tokens(text, entities, unknown, line, source)
        in_words = has_words and words is not None
        fields = (entities, pos, in_words, line, (), unknown, features, extra)
        if offsets:
            tokens = tuple([text[start:stop] for start, stop in offsets])
            sentences.append(Sentence(text, tokens, offsets, *fields))
        else:
            sentences.append(defer(Sentence(text, (), (), *fields), "tokens", "offsets"))
    if spec.columns:
        _note_unlabelled(sentences, source)
    return sentences


class _Finder:
    """Finds spans in their texts. Only `allowance` of them may miss the text that they quote."""

    def __init__(self, spec: Spec, source: Source, allowance: int) -> None:
        self.unit, _, inclusive = (spec.offsets or "characters").partition(",")
        self.beyond, self.source, self.allowance = int(bool(inclusive)), source, allowance

    def entities(
        self, text: str, spans: list[GivenSpan], words: Offsets | None, line: int
    ) -> list[Entity]:
        locator, log, found = Locator(text, self.source, self.unit, words), self.source.log, []
        for first, last, type_, quoted, score in spans:
            try:
                start, stop = locator.find(first, last + self.beyond, quoted, line)
            except InputError:
                self.allowance -= 1
                if quoted is None or self.allowance < 0:
                    raise
                place = locator.mend(first, last + self.beyond, quoted)
                fate = "mended" if place else "left out"
                log.add("offsets", f"spans that miss their quoted text, {fate}", line)
                if place is None:
                    continue
                start, stop = place
            held = text[start:stop]
            if held.isspace():
                log.add("blank-span", "spans of nothing but white space, which were left out", line)
                continue
            if held != held.strip():
                log.add("trimmed-span", "spans that had white space trimmed from an end", line)
                start, stop = stop - len(held.lstrip()), start + len(held.rstrip())
            found.append(Entity(start, stop, type_, score))
        return found


def cut_at_entities(offsets: Offsets, entities: Iterable[Entity]) -> tuple[Offsets, list[int]]:
    """Tokens cut wherever an entity starts or stops inside one, and the token each came from."""
    edges = sorted({edge for entity in entities for edge in entity[:2]})
    pieces, origins = [], []
    for index, (start, stop) in enumerate(offsets):
        inner = edges[bisect_right(edges, start) : bisect_right(edges, stop - 1)]
        pieces += list(pairwise([start, *inner, stop]))
        origins += [index] * (len(inner) + 1)
    return tuple(pieces), origins


def _cut_tokens(
    text: str, entities: Sequence[Entity], unknown: Stretches, line: int, source: Source
) -> Offsets:
    """The offsets of the text's tokens if a span cuts one of them, which is then split."""
    spans = [*entities, *(Entity(a, b, "?") for _, a, b in unknown)] if unknown else entities
    is_cut = (cuts_raw_token(text, x.start) or cuts_raw_token(text, x.stop) for x in spans)
    if is_unspaced(text) or not any(is_cut):
        return ()
    offsets, origins = cut_at_entities(locate(text, raw_tokens(text)), spans)
    for _ in {a for a, b in pairwise(origins) if a == b}:
        source.log.add("cut-token", "tokens that were split because a span cuts them", line)
    return offsets


def _note_unlabelled(sentences: list[Sentence], source: Source) -> None:
    """Note records with no labels, and a long run with no spans, as doccano exports those."""
    unlabelled = [sentence.line for sentence in sentences if sentence.entities is None]
    if len(unlabelled) < len(sentences):
        for line in unlabelled:
            source.log.add("unlabelled", "records with no labels, left out of the ner layer", line)
    groups = groupby(sentences, lambda x: x.entities == () and not x.unknown)
    *others, longest = sorted([[], [], *(list(run) for bare, run in groups if bare)], key=len)
    if len(longest) >= 10 + 3 * len(others[-1]):
        source.log.add(
            "unlabelled",
            f"{len(longest)} records in a row, from line {longest[0].line} on, have no spans. If "
            "nobody has labelled them yet, leave them out: they teach a model to find nothing",
        )
