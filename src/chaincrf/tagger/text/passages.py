"""Cuts a document into passages like the texts that the model was trained on."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from chaincrf.corpus.sentence import Sentence
from chaincrf.tagger.text.units import View
from chaincrf.text.sentences import LINE_BREAKS, last_pause, sentence_ends

Straddles = Callable[[str, int], bool]
"""Whether an offset of a text lies inside a word that must stay whole."""

_KINDS = {"\n": LINE_BREAKS, "\t": "\t"}
BREAK = re.compile(f"[\t{LINE_BREAKS}]")
_RUN_ON = 2000
"""Characters after which a sentence is cut, if the training texts were no longer."""


@dataclass(frozen=True)
class Passages:
    """A model's rules for cutting. The defaults suit a model that was trained on sentences.

    Lengths count characters. A break is a tab or a line break, and "\\n" stands for any line break.
    """

    longest: int = 256
    """A text or line of up to this length is tagged whole."""
    size: int = 0
    """A longer one is cut into runs of whole sentences, of up to this length or one sentence."""
    kept: str = ""
    """The breaks at which a text is not cut, since the training texts hold them."""
    crossed: str = ""
    """Those of the `kept` breaks that may lie inside a word or an entity."""

    def __post_init__(self) -> None:
        has_lengths = all(type(x) is int and x >= 0 for x in (self.longest, self.size))
        if not has_lengths or not {*self.crossed} <= {*self.kept} <= {*_KINDS}:
            raise ValueError(f"no model has {self}")

    @classmethod
    def of(cls, texts: Sequence[Sentence]) -> Passages:
        """The rules for a model that is trained on these texts."""
        lengths = sorted(len(s.text) for s in texts)
        sample = [s.text.strip() for s in texts[:: 1 + len(texts) // 500]]
        of_paragraphs = sum(next(sentence_ends(t, 0, len(t)), len(t)) < len(t) for t in sample)
        broken = [s for s in texts if BREAK.search(s.text.strip())]
        spans = [s.text[a:b] for s in broken for a, b in _labelled_spans(s)]
        crossed = [kind for kind in _KINDS if any(_holds(span, kind) for span in spans)]
        common = [k for k in _KINDS if 20 * sum(_holds(s.text, k) for s in broken) > len(texts)]
        return cls(
            max(cls.longest, 2 * lengths[9 * len(lengths) // 10]),
            lengths[len(lengths) // 2] if 2 * of_paragraphs > len(sample) else 0,
            "".join(sorted({*crossed, *common})),
            "".join(sorted(crossed)),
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
                passage = view.between(start, stop)
                if passage.units:
                    yield self._with_breaks(passage) if self.kept else passage
                start = stop

    def _cuts(self, text: str, straddles: Straddles | None) -> Iterator[int]:
        breaks = (found.start() for found in _breaks(text, 0, len(text), but=self.kept))
        for start, stop in pairwise([0, *breaks, len(text)]):
            if stop - start > self.longest + 1:
                yield from self._between_sentences(text, start, stop, straddles)
            yield stop

    def _between_sentences(
        self, text: str, start: int, stop: int, straddles: Straddles | None
    ) -> Iterator[int]:
        ends = sentence_ends(text, start, stop)
        if straddles is not None:
            ends = (end for end in ends if not straddles(text, end))
        breaks = (found.start() for found in _breaks(text, start, stop, but=self.crossed))
        most, previous = max(_RUN_ON, self.longest), start
        for end in sorted({*ends, *breaks, stop}):
            if previous > start and end - start > self.size:
                yield (start := previous)
            while end - start > most:
                yield (start := last_pause(text, start, start + most))
            previous = end

    def _with_breaks(self, view: View) -> View:
        found = _breaks(view.text, *view.locate(0, len(view.units)), but=self.crossed)
        edges = {at for x in found for at in x.span() if view.can_cut_at(at)}
        return replace(view, breaks=tuple(map(view.unit_at, edges)))


def _breaks(text: str, start: int, stop: int, but: str) -> Iterator[re.Match[str]]:
    passed = "".join(_KINDS[kind] for kind in but)
    return (found for found in BREAK.finditer(text, start, stop) if found[0] not in passed)


def _holds(text: str, kind: str) -> bool:
    return not set(_KINDS[kind]).isdisjoint(text.strip())


def _labelled_spans(sentence: Sentence) -> list[tuple[int, int]]:
    entities = [(entity.start, entity.stop) for entity in sentence.flat().entities or ()]
    return [*entities, *(sentence.offsets if sentence.has_words else ())]
