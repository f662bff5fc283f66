"""Composes or decomposes accents, Hangul and kana, and keeps the way back to the text as typed."""

from __future__ import annotations

import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Literal, NamedTuple

from chaincrf.corpus.sentence import Entity, Sentence
from chaincrf.text.graphemes import joints
from chaincrf.text.tokens import Offsets

Form = Literal["NFC", "NFD", None]

_WIDE_KANA = {point: unicodedata.normalize("NFKC", chr(point)) for point in range(0xFF66, 0xFFA0)}


class Typed(NamedTuple):
    """A text as the user gave it, and the offset in it of each offset of its composed form."""

    text: str
    places: Sequence[int]

    def span(self, start: int, stop: int) -> tuple[int, int]:
        """A span of the composed text as a span of the typed one."""
        return self.places[start], self.places[stop]

    def composed_span(self, start: int, stop: int) -> tuple[int, int]:
        return bisect_left(self.places, start), bisect_left(self.places, stop)


def compose(text: str, form: Form, words: Offsets | None = None) -> tuple[str, Typed | None]:
    """The text in this form, and the way back if that changed it. No word joins its neighbour."""
    if form is None or text.isascii():
        return text, None
    if unicodedata.is_normalized(form, text) and not _has_narrow_mark(text):
        return text, None
    inside = set(joints(text)).difference(chain.from_iterable(words or ()))
    graphemes, places = [], list[int]()
    for start, stop in pairwise(at for at in range(len(text) + 1) if at not in inside):
        grapheme = text[start:stop]
        if _has_narrow_mark(grapheme):
            grapheme = grapheme.translate(_WIDE_KANA)
        graphemes.append(grapheme := unicodedata.normalize(form, grapheme))
        places += [min(at, stop - 1) for at in range(start, start + len(grapheme))]
    return "".join(graphemes), Typed(text, [*places, len(text)])


def composed_spans(spans: Iterable[tuple[int, int]], typed: Typed) -> Offsets:
    return tuple([typed.composed_span(start, stop) for start, stop in spans])


def compose_sentence(sentence: Sentence, form: Form) -> tuple[Sentence, Typed | None]:
    """As `compose`, with the sentence's tokens and labels moved to their new places."""
    text, typed = compose(sentence.text, form, sentence.offsets if is_cut(sentence) else None)
    if typed is None:
        return sentence, None
    # Where the tokens are characters, an accent may have been one.
    offsets = tuple((a, b) for a, b in composed_spans(sentence.offsets, typed) if a < b)
    move = typed.composed_span
    entities = sentence.entities and tuple(
        Entity(*move(entity.start, entity.stop), *entity[2:]) for entity in sentence.entities
    )
    unknown = tuple((task, *move(start, stop)) for task, start, stop in sentence.unknown)
    tokens = tuple(text[start:stop] for start, stop in offsets)
    moved = replace(
        sentence, text=text, tokens=tokens, offsets=offsets, entities=entities, unknown=unknown
    )
    return moved, typed


def is_cut(sentence: Sentence) -> bool:
    """Whether the sentence's tokens are its file's, and not a tokeniser's guess."""
    return sentence.has_words or sentence.pos is not None or sentence.features is not None


def _has_narrow_mark(text: str) -> bool:
    """Whether it has a half-width voicing mark, which composes with its kana only when wide."""
    return "\uff9e" in text or "\uff9f" in text
