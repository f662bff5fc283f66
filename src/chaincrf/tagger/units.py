"""A text as the model sees it: width-folded characters or words, and where each one came from."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat

from chaincrf.corpus.sentence import Sentence
from chaincrf.errors import InputError
from chaincrf.text.tokens import Offsets, join, split_at_spaces, tokenize

UNITS = ("char", "word")

Units = Sequence[str]
"""A string of characters, or a list of words."""


def _width_table() -> dict[int, str]:
    table = {}
    for point in (0x3000, *range(0xFF00, 0xFFF0)):
        kind, _, usual = unicodedata.decomposition(chr(point)).partition(" ")
        if kind in ("<wide>", "<narrow>"):
            table[point] = chr(int(usual, 16))
    return table


_WIDTHS = _width_table()
_WIDE = re.compile("[\u3000\uff00-\uffef]")


def fold(text: str) -> str:
    """Full-width and half-width forms as their usual ones. Unlike NFKC, this keeps the length."""
    # `translate` would raise and catch an error for each other character.
    return text if text.isascii() else _WIDE.sub(lambda wide: wide[0].translate(_WIDTHS), text)


@dataclass(slots=True)
class View:
    """A text or a passage of it, cut into the units that get a tag each."""

    text: str
    units: Units
    offsets: Offsets | None = None
    """Each unit's place in `text`. None where the units are its characters, from `first` on."""
    words: Offsets | None = None
    """For character units: the words, as spans of units, where they are given."""
    first: int = 0
    walls: tuple[int, ...] = ()
    """No word or entity holds both one of these units and the one before it."""

    def locate(self, start: int, stop: int) -> tuple[int, int]:
        """A span of units as a span of `text`."""
        if self.offsets is None:
            return self.first + start, self.first + stop
        return self.offsets[start][0], self.offsets[stop - 1][1]

    def locate_all(self, starts: Iterable[int], stops: Iterable[int]) -> list[tuple[int, int]]:
        if self.offsets is None and not self.first:
            return list(zip(starts, stops, strict=True))
        return list(map(self.locate, starts, stops))

    def unit_at(self, offset: int) -> int:
        """The first unit that starts at or after this offset of `text`."""
        return offset - self.first if self.offsets is None else bisect_left(self.offsets, (offset,))

    def can_cut_at(self, offset: int) -> bool:
        """Whether this offset of `text` lies inside no unit and no given word."""
        return not (
            _is_inside(self.offsets, offset) or _is_inside(self.words, self.unit_at(offset))
        )

    def between(self, start: int, stop: int) -> View:
        """The units of text[start:stop], less any white space at their ends."""
        start, stop, words = self.unit_at(start), self.unit_at(stop), self.words
        if words is not None:
            words = words[bisect_left(words, (start,)) : bisect_left(words, (stop,))]
            start, stop = (words[0][0], words[-1][1]) if words else (start, start)
            words = tuple([(a - start, b - start) for a, b in words])
        elif isinstance(own := self.units[start:stop], str):
            start, stop = stop - len(own.lstrip()), start + len(own.rstrip())
        offsets = self.offsets and self.offsets[start:stop]
        return View(self.text, self.units[start:stop], offsets, words, self.first + start)


def _is_inside(spans: Offsets | None, at: int) -> bool:
    before = bisect_left(spans or (), (at,))
    return bool(spans and before and spans[before - 1][1] > at)


def view_text(text: str | Sequence[str], unit: str, *, pretokenized: bool = False) -> View:
    """The view of raw text, of text with spaces between its words, or of a list of words."""
    if not isinstance(text, str):
        if not _is_words(text):
            raise InputError(
                f"A text must be a string or a list of words, none empty; got {text!r:.80}."
            )
        joined, offsets = join(text)
        if unit == "char":
            return View(joined, fold(joined), None, offsets)
        return View(joined, text if joined.isascii() else [*map(fold, text)], offsets)
    if unit == "word":
        return _by_word(text, split_at_spaces(text) if pretokenized else None)
    return _close_up(text, split_at_spaces(text)) if pretokenized else View(text, fold(text))


def view_sentence(sentence: Sentence, unit: str, *, keep_words: bool = False) -> View:
    """The view of a corpus's sentence. A character model gets its words only with `keep_words`."""
    words = sentence.offsets if sentence.has_words or sentence.pos is not None else None
    return view_words(sentence.text, words if keep_words or unit == "word" else None, unit)


def view_words(text: str, words: Offsets | None, unit: str) -> View:
    """The view of a text and, if they are given, the offsets of its words."""
    return _by_word(text, words) if unit == "word" else View(text, fold(text), None, words)


def _is_words(text: object) -> bool:
    return isinstance(text, Sequence) and all(map(isinstance, text, repeat(str))) and all(text)


def _by_word(text: str, offsets: Offsets | None) -> View:
    folded = fold(text)
    offsets = tokenize(folded) if offsets is None else offsets
    return View(text, [folded[start:stop] for start, stop in offsets], offsets)


def _close_up(text: str, words: Offsets) -> View:
    """Characters of text whose words are set apart, without the spaces that raw text would lack."""
    joined, spans = join([text[start:stop] for start, stop in words])
    offsets: list[tuple[int, int]] = []
    for (start, stop), (first, _) in zip(words, spans, strict=True):
        offsets += [(start - 1, start)] * (first - len(offsets))
        offsets += [(at, at + 1) for at in range(start, stop)]
    return View(text, fold(joined), tuple(offsets), spans)
