"""A text as the model sees it: width-folded characters or words, and where each one came from."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

from chaincrf.corpus import Sentence
from chaincrf.errors import InputError
from chaincrf.text.tokens import Offsets, join, split_at_spaces, tokenize

UNITS = ("char", "word")


def _width_table() -> dict[int, str]:
    table = {}
    for point in (0x3000, *range(0xFF00, 0xFFF0)):
        kind, _, usual = unicodedata.decomposition(chr(point)).partition(" ")
        if kind in ("<wide>", "<narrow>"):
            table[point] = chr(int(usual, 16))
    return table


_WIDTHS = _width_table()


def fold(text: str) -> str:
    """Full-width and half-width forms as their usual ones. Unlike NFKC, this keeps the length."""
    return text if text.isascii() else text.translate(_WIDTHS)


@dataclass(frozen=True, slots=True)
class View:
    """One text, cut into the units that get a tag each."""

    text: str
    units: Sequence[str]
    offsets: Offsets | None = None
    """Each unit's place in `text`. None where the units are all its characters, one for one."""
    words: Offsets | None = None
    """For character units: the words, as spans of units, where they are given."""

    def locate(self, start: int, stop: int) -> tuple[int, int]:
        """A span of units as a span of `text`."""
        if self.offsets is None:
            return start, stop
        return self.offsets[start][0], self.offsets[stop - 1][1]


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
    if unit == "word":
        return _by_word(sentence.text, words)
    return View(sentence.text, fold(sentence.text), None, words if keep_words else None)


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
