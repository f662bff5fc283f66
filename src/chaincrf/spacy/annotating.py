"""From a spaCy `Doc` to the tagger's input, and from the tagger's results back to the `Doc`."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from spacy.parts_of_speech import IDS
from spacy.tokens import Doc, Span, Token
from spacy.util import filter_spans

from chaincrf.tagger.predict.predictor import Prediction, Predictor
from chaincrf.tagger.text.units import View, view_words

_MERGES_AT_ONCE = 2000
"""The most merges in one `retokenize` block, whose time grows with the square of their number."""


def sentence_views(doc: Doc, model: Predictor) -> dict[int, View]:
    """Each sentence by its offset, or the whole text if no sentence starts are set."""
    if not doc.has_annotation("SENT_START"):
        return {0: _view(doc, 0, model)}
    return {span.start_char: _view(span, span.start_char, model) for span in doc.sents}


def _view(span: Doc | Span, first: int, model: Predictor) -> View:
    """A word model gets spaCy's tokens, and a character model the raw text."""
    if model.unit == "char":
        return view_words(span.text, None, model.unit, model.rules)
    words = ((x.idx - first, x.idx - first + len(x)) for x in span if not x.is_space)
    return view_words(span.text, tuple(words), model.unit, model.rules)


def annotate(doc: Doc, found: Sequence[tuple[int, Prediction]], key: str, *, segment: bool) -> None:
    """Write the predictions, each given with its sentence's offset, into the `Doc`.

    `doc.spans[key]` gets all the entities, and `doc.ents` the outermost.
    """
    words = [(at + start, at + stop) for at, x in found for start, stop in x.words or ()]
    entities = [(at + e.start, at + e.stop, e.type) for at, x in found for e in x.entities or ()]
    # What an earlier component set or blocked stays, as under spaCy's own recogniser.
    free = entities
    if has_earlier := doc.has_annotation("ENT_IOB"):
        free = [x for x in entities if not any(map(_is_taken, _widened(doc, *x)))]
    if segment:
        earlier = [(x.start_char, x.end_char) for x in doc.ents]
        places = words + earlier + [x[:2] for x in free]
        _retokenize(doc, sorted({edge for place in places for edge in place}))
    if tags := [tag for _, x in found for tag in x.pos or ()]:
        _set_tags(doc, [start for start, _ in words], tags)
    if any(x.entities is not None for _, x in found):
        widened = {entity: _widened(doc, *entity) for entity in entities}
        doc.spans[key] = list(dict.fromkeys(filter(len, widened.values())))
        spans = filter_spans(filter(len, map(widened.__getitem__, free)))
        blocked = []
        if has_earlier:
            spans += doc.ents
            blocked = [doc[x.i : x.i + 1] for x in doc if _is_taken(x) and not x.ent_type]
        doc.set_ents(spans, blocked=blocked)


def _is_taken(token: Token) -> bool:
    return token.ent_iob_ in ("B", "I")


def _widened(doc: Doc, start: int, stop: int, label: str) -> Span:
    return doc.char_span(start, stop, label, alignment_mode="expand") or doc[:0]


def _set_tags(doc: Doc, starts: Sequence[int], tags: Sequence[str]) -> None:
    """Give each token the tag of the word in which it starts."""
    for token in doc:
        if not token.is_space:
            token.tag_ = tag = tags[max(bisect_right(starts, token.idx) - 1, 0)]
            if tag in IDS:  # `pos` can hold the universal tags only
                token.pos_ = tag


def _retokenize(doc: Doc, edges: Sequence[int]) -> None:
    """Split and merge the tokens, so that they start and stop at these offsets."""
    sentence_starts = {token.idx: token.is_sent_start for token in doc}
    with doc.retokenize() as retokenizer:
        for token in doc:
            first, stop = token.idx, token.idx + len(token)
            if inner := edges[bisect_right(edges, first) : bisect_right(edges, stop - 1)]:
                parts = [
                    token.text[a - first : b - first] for a, b in pairwise([first, *inner, stop])
                ]
                heads: list[Token | tuple[Token, int]] = [(token, n) for n in range(len(parts))]
                retokenizer.split(token, parts, heads, {"ENT_TYPE": [token.ent_type] * len(parts)})
    for at in range(0, len(edges), _MERGES_AT_ONCE):
        with doc.retokenize() as retokenizer:
            for start, stop in pairwise(edges[at : at + _MERGES_AT_ONCE + 1]):
                if (span := doc.char_span(start, stop)) is not None and len(span) > 1:
                    retokenizer.merge(span)
    # spaCy gives the later parts of a split token the sentence starts of other tokens.
    if not doc.has_annotation("DEP"):
        for token in doc:
            if token.is_sent_start != (wanted := sentence_starts.get(token.idx)):
                token.is_sent_start = wanted
