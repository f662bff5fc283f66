"""A user's own words, which the segmenter must keep whole."""

from collections.abc import Collection, Sequence
from functools import partial

from chaincrf.tagger.terms.matcher import Matcher, leftmost_longest
from chaincrf.tagger.terms.sources import WordList, read_dictionary
from chaincrf.tagger.text import allowed_tags
from chaincrf.tagger.text.allowed_tags import Allowed
from chaincrf.tagger.text.units import Units, View, fold


class Dictionary:
    def __init__(self, source: WordList, known_tags: Collection[str] = ()) -> None:
        self.banned: set[str] = set()
        """The entries of frequency 0, which must never be one word."""
        self.tags: dict[str, str] = {}
        """Each word's POS tag, if the model has that tag."""
        words: dict[Units, int] = {}
        # A later entry overrules an earlier one.
        for word, frequency, tag, _ in read_dictionary(source, known_tags):
            word = fold(word)
            if frequency == 0:
                self.banned.add(word)
                words.pop(word, None)
            else:
                self.banned.discard(word)
                words[word] = 1
                if tag and tag in known_tags:
                    self.tags[word] = tag
        self._matcher, self._longest = Matcher.of(words), max(map(len, words), default=0)

    def force_words(self, views: Sequence[View], allowed: Allowed) -> None:
        """Change the views' allowed tags so that each listed word is one word."""
        found, first = self._matcher.find([view.units for view in views]), 0
        for index, view in enumerate(views):
            if index in found and view.words is None:
                own = allowed[first : first + len(view.units)]
                bits = own.tolist()
                fits = partial(allowed_tags.can_be_a_word, bits)
                for start, stop, _ in leftmost_longest(view.units, found[index], fits):
                    allowed_tags.force_word(bits, start, stop)
                own[:] = bits
            first += len(view.units)

    def straddles(self, text: str, at: int) -> bool:
        """Whether a listed word holds both the character at this offset and the one before."""
        if not all(unit in self._matcher.units for unit in fold(text[at - 1 : at + 1])):
            return False
        before = min(at, self._longest)
        matches = self._matcher.find([fold(text[at - before : at + self._longest])]).get(0, [])
        return any(start < before < stop for start, stop, _ in matches)
