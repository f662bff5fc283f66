"""Terms that are entities wherever they stand, whatever the model's scores."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from chaincrf.corpus.notices import error_at, note, quote, quote_first
from chaincrf.corpus.sentence import Entity
from chaincrf.tagger.terms.dictionary import inside_runs
from chaincrf.tagger.terms.lexicon import UNTYPED, Lexicon
from chaincrf.tagger.terms.sources import WordList, name_of, read_terms
from chaincrf.tagger.text.numbering import distinct, lengths_of
from chaincrf.tagger.text.units import View
from chaincrf.text.graphemes import joints
from chaincrf.text.sentences import LINE_BREAKS

_BREAK = re.compile(f"[\t{LINE_BREAKS}]")


class EntityList:
    """Letter case counts. Terms are found from left to right, the longest at each place."""

    def __init__(self, source: WordList, unit: str, labels: Sequence[str]) -> None:
        terms: dict[str, str] = {}
        for word, _, tag, line in read_terms(source, labels):
            if not tag:
                fault = f"{quote(word)} has no type. Follow each term with a tab and its type"
                more = ", and put `# ` before a title" if line else ", or give a dict or pairs"
                raise error_at(name_of(source), line, fault + more)
            if terms.setdefault(word, tag) != tag:
                fault = f"{quote(word)} is listed as {quote(terms[word])} and as {quote(tag)}"
                raise error_at(name_of(source), line, f"{fault}. Keep one")
        types = sorted(set(terms.values()))
        if new := [type_ for type_ in types if type_ not in labels]:
            note(f"types that only the list has, and not the model: {quote_first(new, 5)}")
        self._lexicon = Lexicon.of(terms.items(), unit, types)

    def mark(self, views: Sequence[View]) -> list[list[Entity]]:
        """Each view's entities. Their spans also go in its `listed`."""
        lexicon, sentences = self._lexicon, [view.units for view in views]
        (units, which), lengths = distinct(sentences), lengths_of(sentences)
        ends, found = lengths.cumsum(), defaultdict[int, list[tuple[int, int, int]]](list)
        for length, starts, nodes in lexicon.matches(lexicon.numbers(units)[which], lengths):
            rows = np.searchsorted(ends, starts, "right")
            own = rows, starts - (ends - lengths)[rows], lexicon.kinds[nodes]
            for row, start, kind in zip(*(column.tolist() for column in own), strict=True):
                found[row].append((start, -length, kind))
        return [self._choose(view, found[n]) if n in found else [] for n, view in enumerate(views)]

    def _choose(self, view: View, matches: list[tuple[int, int, int]]) -> list[Entity]:
        entities, spans, free = [], [], 0
        characters = view.units if isinstance(view.units, str) else ""
        inside, types = inside_runs(characters).union(joints(characters)), self._lexicon.types
        has_breaks = _BREAK.search(view.text)
        for start, minus_length, kind in sorted(matches):
            stop = start - minus_length
            if start < free or start in inside or stop in inside:
                continue
            first, last = view.locate(start, stop)
            if not (has_breaks and _BREAK.search(view.text, first, last)):
                entities.append(Entity(first, last, types[kind - UNTYPED - 1], 1.0))
                spans.append((start, free := stop))
        view.listed = tuple(spans)
        return entities
