"""A text as the model sees it: characters or words in its normal form, and where each came from."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, TypeGuard

from chaincrf.corpus.sentence import Sentence
from chaincrf.errors import InputError
from chaincrf.tagger.text.composing import Typed, compose, compose_sentence, composed_spans, is_cut
from chaincrf.tagger.text.rules import PLAIN, TextRules
from chaincrf.text.tokens import Offsets, join, split_at_spaces, split_characters

UNITS = ("char", "word")

Text = str | Sequence[str] | Sequence[Sequence[Any]] | Sentence
Units = Sequence[str]
"""A string of characters, or a list of words."""
Values = Sequence[Sequence[str]]
"""For each unit, the values of its feature columns."""
Columns = Sequence[Values] | None
"""The `Values` of each of several sentences, or None if there are no feature columns."""


@dataclass(slots=True)
class View:
    """A text or a passage of it, cut into the units that get a tag each."""

    text: str
    """The whole text, composed but not folded."""
    units: Units
    offsets: Offsets | None = None
    """Each unit's place in `text`. None where the units are its characters, from `first` on."""
    words: Offsets | None = None
    """For character units: the words, as spans of units, where they are given."""
    first: int = 0
    breaks: tuple[int, ...] = ()
    """Units before which every word and entity must end, such as those around a line break."""
    values: Values | None = None
    listed: Offsets = ()
    """The spans of units that an entity list matched. No entity may cross their ends."""
    uncut: tuple[int, ...] = ()
    """Units before which no entity may start or end."""
    typed: Typed | None = None
    """The text as it was given, if composing changed it."""

    def locate(self, start: int, stop: int) -> tuple[int, int]:
        """A span of units as a span of `text`."""
        if self.offsets is None:
            return self.first + start, self.first + stop
        return self.offsets[start][0], self.offsets[stop - 1][1]

    def locate_all(self, starts: Iterable[int], stops: Iterable[int]) -> list[tuple[int, int]]:
        if self.offsets is not None:
            return list(map(self.locate, starts, stops))
        spans, first = zip(starts, stops, strict=True), self.first
        return [(first + start, first + stop) for start, stop in spans] if first else list(spans)

    def unit_at(self, offset: int) -> int:
        """The first unit that starts at or after this offset of `text`."""
        return offset - self.first if self.offsets is None else bisect_left(self.offsets, (offset,))

    def can_cut_at(self, offset: int) -> bool:
        """Whether a cut at this offset of `text` splits no unit, given word or listed entity."""
        at = self.unit_at(offset)
        inside = is_inside(self.words, at) or is_inside(self.listed, at)
        return not (inside or is_inside(self.offsets, offset))

    def between(self, start: int, stop: int) -> View:
        """The view of text[start:stop], without any white space at its ends."""
        start, stop, words = self.unit_at(start), self.unit_at(stop), self.words
        if words is not None:
            words = _within(words, start, stop)
            start, stop = (words[0][0], words[-1][1]) if words else (start, start)
            words = _shifted(start, words)
        elif isinstance(own := self.units[start:stop], str):
            start, stop = stop - len(own.lstrip()), start + len(own.rstrip())
        offsets = self.offsets and self.offsets[start:stop]
        part = View(self.text, self.units[start:stop], offsets, words, self.first + start)
        part.values = self.values and self.values[start:stop]
        part.listed = self.listed and _shifted(start, _within(self.listed, start, stop))
        return part


def columns_of(views: Sequence[View]) -> Columns:
    return [view.values or () for view in views] if views and views[0].values else None


def _within(spans: Offsets, start: int, stop: int) -> Offsets:
    return spans[bisect_left(spans, (start,)) : bisect_left(spans, (stop,))]


def _shifted(first: int, spans: Offsets) -> Offsets:
    return tuple([(start - first, stop - first) for start, stop in spans])


def is_inside(spans: Sequence[tuple[int, int]] | None, at: int) -> bool:
    """Whether a cut at `at` would split one of these sorted spans."""
    before = bisect_left(spans or (), (at,))
    return bool(spans and before and spans[before - 1][1] > at)


def view_text(
    text: Text, unit: str, rules: TextRules = PLAIN, *, pretokenized: bool = False
) -> View:
    """The view of raw text, of text with spaces between its words, or of a list of words."""
    if isinstance(text, Sentence):
        return view_sentence(text, unit, rules, keep_words=pretokenized)
    if not isinstance(text, str):
        if not _is_words(text):
            return _with_values(text, unit, rules, pretokenized)
        joined, offsets = join(text)
        if unit == "word" and rules.keeps(joined):
            return View(joined, text, offsets)
        return view_words(joined, offsets, unit, rules)
    if pretokenized and unit == "char" and rules.form:
        return _without_spaces(text, rules)
    return view_words(text, split_at_spaces(text) if pretokenized else None, unit, rules)


def view_sentence(
    sentence: Sentence, unit: str, rules: TextRules = PLAIN, *, keep_words: bool = False
) -> View:
    """The view of a corpus's sentence. A character model gets its words only with `keep_words`."""
    sentence, typed = compose_sentence(sentence, rules.form)
    words = sentence.offsets if is_cut(sentence) and (keep_words or unit == "word") else None
    view = _folded(sentence.text, typed, words, unit, rules)
    view.values = sentence.features
    if sentence.features and unit == "char":
        view.values = _by_character(sentence, sentence.features)
    return view


def view_words(text: str, words: Offsets | None, unit: str, rules: TextRules) -> View:
    """The view of a text and, if they are given, the offsets of its words."""
    text, typed = compose(text, rules.form, words)
    if typed and words:
        words = composed_spans(words, typed)
    return _folded(text, typed, words, unit, rules)


def _folded(
    text: str, typed: Typed | None, words: Offsets | None, unit: str, rules: TextRules
) -> View:
    """The view of a composed text."""
    folded = rules.fold(text)
    if unit == "char" and rules.form is None:
        view = View(text, "".join(text.split()), split_characters(text))
        view.words = words and tuple([(view.unit_at(a), view.unit_at(b)) for a, b in words])
        return view
    if unit == "char":
        return View(text, folded, None, words, typed=typed)
    words = rules.tokenize(folded) if words is None else words
    return View(text, [folded[start:stop] for start, stop in words], words, typed=typed)


def _by_character(sentence: Sentence, features: Values) -> Values:
    """Copy each token's values to its characters, prefixed with B, M or E if it has several."""
    values: list[Sequence[str]] = [("",) * len(features[0])] * len(sentence.text)
    for (start, stop), own in zip(sentence.offsets, features, strict=True):
        first, middle, last = ([f"{place} {value}" for value in own] for place in "BME")
        inner = stop - start - 2
        values[start:stop] = [first, *[middle] * inner, last] if inner >= 0 else [own]
    return values


def _with_values(text: Any, unit: str, rules: TextRules, pretokenized: bool) -> View:
    """The view of a list of rows, each (word, [values]) or (word, value, ...)."""
    rows: Sequence[Any] = text if isinstance(text, Sequence) else [None]
    if not all(isinstance(row, list | tuple) and len(row) > 1 for row in rows):
        raise InputError(
            "A text must be a string or a list of words, none empty, or of (word, [values]) for a "
            f"model that reads columns; got {text!r:.80}."
        )
    values = [row[1] if len(row) == 2 else row[1:] for row in rows]
    sentence = Sentence.from_tokens([row[0] for row in rows], features=values)
    # Rows of one character each are characters, and not words that the model must keep.
    if unit == "char" and len(joined := "".join(sentence.tokens)) == len(rows) and not pretokenized:
        return View(joined, rules.fold(joined), values=sentence.features)
    return view_sentence(sentence, unit, rules, keep_words=True)


def _is_words(text: object) -> TypeGuard[Sequence[str]]:
    return isinstance(text, Sequence) and all(map(isinstance, text, repeat(str))) and all(text)


def _without_spaces(text: str, rules: TextRules) -> View:
    """The character view of pretokenized text, without the spaces that raw text would not have."""
    text, typed = compose(text, rules.form)
    words = split_at_spaces(text)
    joined, spans = join([text[start:stop] for start, stop in words])
    offsets: list[tuple[int, int]] = []
    for (start, stop), (first, _) in zip(words, spans, strict=True):
        offsets += [(start - 1, start)] * (first - len(offsets))
        offsets += [(at, at + 1) for at in range(start, stop)]
    return View(text, rules.fold(joined), tuple(offsets), spans, typed=typed)
