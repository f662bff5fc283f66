"""Terms that are entities wherever they stand, whatever the model's scores."""

from collections.abc import Sequence

from chaincrf.corpus.notices import error_at, note, quote, quote_first
from chaincrf.corpus.sentence import Entity
from chaincrf.tagger.terms.matcher import Match, leftmost_longest, matcher_of
from chaincrf.tagger.terms.sources import WordList, name_of, read_terms
from chaincrf.tagger.text.passages import BREAK
from chaincrf.tagger.text.units import View
from chaincrf.text.graphemes import joints


class EntityList:
    """Terms with their types. Letter case counts."""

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
        if new := sorted(set(terms.values()).difference(labels)):
            note(f"types that only the list has, and not the model: {quote_first(new, 5)}")
        self._types, self._matcher = list(terms.values()), matcher_of(terms, unit)

    def mark(self, views: Sequence[View]) -> list[list[Entity]]:
        """Each view's entities. This also sets its `listed`, so that the model avoids them."""
        found = self._matcher.find([view.units for view in views])
        return [self._choose(view, found[n]) if n in found else [] for n, view in enumerate(views)]

    def _choose(self, view: View, matches: list[Match]) -> list[Entity]:
        in_graphemes = set(joints(view.units)) if isinstance(view.units, str) else set()

        def fits(start: int, stop: int) -> bool:
            splits_grapheme = start in in_graphemes or stop in in_graphemes
            return not splits_grapheme and not BREAK.search(view.text, *view.locate(start, stop))

        chosen = leftmost_longest(view.units, matches, fits)
        view.listed = tuple([(start, stop) for start, stop, _ in chosen])
        return [Entity(*view.locate(a, b), self._types[term - 1], 1.0) for a, b, term in chosen]
