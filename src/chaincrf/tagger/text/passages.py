"""Cuts a document into passages, at the breaks and sentence ends that no span is to cross."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from chaincrf.corpus.sentence import Sentence
from chaincrf.tagger.text.rules import PLAIN
from chaincrf.tagger.text.units import View
from chaincrf.text.sentences import LINE_BREAKS, sentence_ends

Straddles = Callable[[str, int], bool]
"""Whether an offset of a text lies inside a word that must stay whole."""

_KINDS = {"\n": LINE_BREAKS, "\t": "\t"}
BREAK = re.compile(f"[\t{LINE_BREAKS}]")
_CROSSING_SHARE = 0.02
"""A text is not cut at an end mark that lies inside more than this share of a type's spans."""


@dataclass(frozen=True)
class Passages:
    """A model's rules for cutting. The defaults suit a model that was trained on sentences.

    Lengths count characters. A break is a tab or a line break, and "\\n" stands for any line break.
    """

    longest: int = 256
    """A text or line of up to this length is read whole."""
    size: int = 0
    """The usual length of the training texts if most had several sentences, and otherwise 0.

    With 0, a long line is cut into sentences. Otherwise it is read in windows of this length.
    """
    kept: str = ""
    """The breaks at which a text is not cut, since the training texts hold them."""
    crossed: str = ""
    """Those of the `kept` breaks that may lie inside a word or an entity."""
    crossed_marks: str = ""
    """The end marks at which a line is not cut, since spans in the training texts cross them."""
    heeds_words: bool = False
    """Whether the training entities came with words, so that an unsure one yields to the words."""

    def __post_init__(self) -> None:
        has_lengths = all(type(x) is int and x >= 0 for x in (self.longest, self.size))
        has_breaks = {*self.crossed} <= {*self.kept} <= {*_KINDS}
        has_types = isinstance(self.crossed_marks, str) and isinstance(self.heeds_words, bool)
        if not (has_lengths and has_breaks and has_types):
            raise ValueError(f"no model has {self}")

    @classmethod
    def of(cls, texts: Sequence[Sentence]) -> Passages:
        """The rules for a model that is trained on these texts."""
        lengths = sorted(len(s.text) for s in texts)
        sample = [s.text.strip() for s in texts[:: 1 + len(texts) // 500]]
        of_paragraphs = sum(any(_inner_ends(text)) for text in sample)
        broken = [s for s in texts if BREAK.search(s.text.strip())]
        spans = [s.text[a:b] for s in broken for a, b, _ in _labelled_spans(s)]
        crossed = [kind for kind in _KINDS if any(_holds(span, kind) for span in spans)]
        common = [k for k in _KINDS if 20 * sum(_holds(s.text, k) for s in broken) > len(texts)]
        return cls(
            max(cls.longest, 2 * lengths[9 * len(lengths) // 10]),
            lengths[len(lengths) // 2] if 2 * of_paragraphs > len(sample) else 0,
            "".join(sorted({*crossed, *common})),
            "".join(sorted(crossed)),
            _crossed_marks(texts),
            heeds_words={s.has_words for s in texts if s.entities} == {True},
        )

    def merged(self, other: Passages) -> Passages:
        """The rules for a model of both kinds of text, which cut only where both of these do."""
        return Passages(
            max(self.longest, other.longest),
            max(self.size, other.size),
            "".join(sorted({*self.kept, *other.kept})),
            "".join(sorted({*self.crossed, *other.crossed})),
            "".join(sorted({*self.crossed_marks, *other.crossed_marks})),
            heeds_words=self.heeds_words and other.heeds_words,
        )

    def cut(self, view: View, straddles: Straddles | None = None) -> Iterator[View]:
        """The passages in order. None is empty, and together they hold all but white space."""
        text = view.text
        if len(text) <= self.longest and not BREAK.search(text):
            if view.units:
                yield view
            return
        start = 0
        for stop in self._cuts(text, straddles):
            if view.can_cut_at(stop):
                yield from self.part(view, start, stop)
                start = stop

    def part(self, view: View, start: int, stop: int) -> Iterator[View]:
        """The passage from `start` to `stop` of the text, unless that is only white space."""
        passage = view.between(start, stop)
        if passage.units:
            yield self._with_breaks(passage) if self.kept else passage

    def _cuts(self, text: str, straddles: Straddles | None) -> Iterator[int]:
        breaks = (found.start() for found in _breaks(text, 0, len(text), but=self.kept))
        for start, stop in pairwise([0, *breaks, len(text)]):
            if stop - start > self.longest + 1 and not self.size:
                yield from sorted(self._between_sentences(text, start, stop, straddles))
            yield stop

    def _between_sentences(
        self, text: str, start: int, stop: int, straddles: Straddles | None
    ) -> Iterator[int]:
        for end, mark in sentence_ends(text, start, stop):
            is_crossed = PLAIN.fold(mark) in self.crossed_marks
            if not is_crossed and not (straddles and straddles(text, end)):
                yield end
        yield from (found.start() for found in _breaks(text, start, stop, but=self.crossed))

    def _with_breaks(self, view: View) -> View:
        found = _breaks(view.text, *view.locate(0, len(view.units)), but=self.crossed)
        edges = {at for x in found for at in x.span() if view.can_cut_at(at)}
        return replace(view, breaks=tuple(map(view.unit_at, edges)))


def _breaks(text: str, start: int, stop: int, but: str) -> Iterator[re.Match[str]]:
    passed = "".join(_KINDS[kind] for kind in but)
    return (found for found in BREAK.finditer(text, start, stop) if found[0] not in passed)


def _holds(text: str, kind: str) -> bool:
    return not set(_KINDS[kind]).isdisjoint(text.strip())


def _inner_ends(text: str) -> list[tuple[int, str]]:
    return [(end, mark) for end, mark in sentence_ends(text, 0, len(text)) if end < len(text)]


def _crossed_marks(texts: Sequence[Sentence]) -> str:
    """The end marks that lie inside enough of the words, or of one type's entities."""
    totals, crossing = Counter[str | None](), Counter[tuple[str | None, str]]()
    for sentence in texts:
        ends = _inner_ends(sentence.text)
        for start, stop, kind in _labelled_spans(sentence):
            totals[kind] += 1
            if ends:
                crossing.update(
                    {(kind, PLAIN.fold(mark)) for end, mark in ends if start < end < stop}
                )
    marks = {mark for (kind, mark), n in crossing.items() if n > _CROSSING_SHARE * totals[kind]}
    return "".join(sorted(marks))


def _labelled_spans(sentence: Sentence) -> list[tuple[int, int, str | None]]:
    """The entities with their types, and the words with None."""
    words = sentence.offsets if sentence.has_words else ()
    return [*(entity[:3] for entity in sentence.entities or ()), *((a, b, None) for a, b in words)]
