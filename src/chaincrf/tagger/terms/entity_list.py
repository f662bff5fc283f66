"""Terms that are entities, unless they split a word or a longer entity of the model's."""

from __future__ import annotations

from bisect import bisect, bisect_left
from collections.abc import Sequence
from itertools import accumulate, compress

import numpy as np
from numpy.typing import NDArray

from chaincrf.corpus.notices import note, quote, quote_first
from chaincrf.corpus.sentence import Entity
from chaincrf.tagger.terms.matcher import Match, leftmost_longest, matcher_of
from chaincrf.tagger.terms.sources import Terms, WordList, read_terms
from chaincrf.tagger.text.passages import BREAK
from chaincrf.tagger.text.rules import TextRules
from chaincrf.tagger.text.units import View, is_inside
from chaincrf.text.graphemes import joints

_SURE = 0.5
"""A model's entity with at least this score overrules a shorter match."""


class EntityList:
    """Terms with their types. Letter case counts."""

    def __init__(self, terms: Terms, unit: str, rules: TextRules) -> None:
        self.terms = terms
        if None in terms.tags:
            index = int((terms.tag_of == terms.tags.index(None)).argmax())
            more = "" if terms.lines[index] else ", or give a dict or pairs"
            raise terms.error(index, f"has no type. Follow each term with a tab and its type{more}")
        self.matcher, winners = matcher_of(terms.text, unit, rules, terms.tag_of + 1)
        if (terms.tag_of != terms.tag_of[winners]).any():
            _refuse_two_types(terms, np.bincount(winners)[winners] > 1)

    @classmethod
    def read(
        cls, source: WordList, unit: str, rules: TextRules, labels: Sequence[str]
    ) -> EntityList:
        made = cls(read_terms(source, labels), unit, rules)
        if new := sorted({*filter(None, made.terms.tags)}.difference(labels)):
            note(f"types that only the list has, and not the model: {quote_first(new, 5)}")
        return made

    def choose(
        self,
        view: View,
        matches: Sequence[Match],
        words: Sequence[tuple[int, int]] | None,
        entities: Sequence[Entity],
    ) -> list[Entity]:
        """The matches to keep, given the words and entities that the model found, in order."""
        if not words and isinstance(view.units, str) and (inside := set(joints(view.units))):
            matches = [match for match in matches if inside.isdisjoint(match[:2])]
        reach = list(accumulate([entity.stop for entity in entities], max))

        def fits(first: int, after: int) -> bool:
            start, stop = view.locate(first, after)
            if words and (is_inside(words, start) or is_inside(words, stop)):
                return False
            for index in range(bisect(reach, start), bisect_left(entities, (stop,))):
                a, b, _, score = entities[index]
                if b > start and b - a > stop - start and (score or 0.0) >= _SURE:
                    return False
            return not BREAK.search(view.text, start, stop)

        chosen, types = leftmost_longest(view.units, matches, fits), self.terms.tags
        return [Entity(*view.locate(a, b), types[kind - 1] or "", 1.0) for a, b, kind in chosen]


def _refuse_two_types(terms: Terms, are_repeated: NDArray[np.bool_]) -> None:
    """Raise an error if a term has two types. Two spellings of one normal form may differ."""
    type_of: dict[str, str | None] = {}
    for index, word in compress(enumerate(terms.words()), are_repeated):
        own = terms.tags[terms.tag_of[index]]
        if type_of.setdefault(word, own) != own:
            fault = f"is listed as {quote(type_of[word])} and as {quote(own)}. Keep one"
            raise terms.error(index, fault)
