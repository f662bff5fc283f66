"""A user's own words, which are strong evidence for the segmenter.

A listed word scores as much as the model's best way to cut its characters, plus a bonus. So it is
whole unless the model is sure that a word runs over one of its ends.
"""

import ctypes
from collections.abc import Sequence
from functools import partial

import numpy as np

from chaincrf.engine import structs
from chaincrf.tagger.terms.lexicon import Lexicon
from chaincrf.tagger.terms.matcher import Match, leftmost_longest, matcher_of
from chaincrf.tagger.terms.sources import LONGEST_TERM, Terms
from chaincrf.tagger.text import allowed_tags
from chaincrf.tagger.text.allowed_tags import Allowed
from chaincrf.tagger.text.rules import TextRules
from chaincrf.tagger.text.units import View

BANNED, UNTAGGED = -1, 1
"""The kinds of an entry of frequency 0, and of a word with no POS tag. Tag n is the kind n + 2."""
IN_LEXICON = 1 << 30
"""Added to the kind of a word that the model's lexicon has too."""

# In nats, chosen on dev sets. A longer word matches by chance less often.
BONUS_A_WORD, BONUS_A_UNIT = 1.5, 1.0


class Dictionary:
    def __init__(
        self, terms: Terms, pos_tags: Sequence[str], rules: TextRules, lexicon: Lexicon | None
    ) -> None:
        self.terms, self._fold = terms, rules.fold
        kind_of: dict[str | None, int] = {tag: n for n, tag in enumerate(pos_tags, UNTAGGED + 1)}
        kinds = np.array([*(kind_of.get(tag, UNTAGGED) for tag in terms.tags), BANNED], np.int32)
        self.matcher, _ = matcher_of(terms.text, "char", rules, kinds[terms.tag_of])
        # The trie's first nodes are single characters, which cannot be cut, and so not banned.
        singles = self.matcher.terms[: 1 + self.matcher.table.keys.searchsorted(1 << 32)]
        singles[singles == BANNED] = 0
        self.has_banned = self.matcher.terms.min() == BANNED
        self.has_tags = self.matcher.terms.max() > UNTAGGED
        if lexicon is not None:
            is_shared = lexicon.kinds[self.matcher.nodes_in(lexicon.matcher)] > 0
            is_shared[: len(singles)] = False  # The small bonus of one character would be none.
            self.matcher.terms[is_shared & (self.matcher.terms > 0)] += IN_LEXICON
        self._struct = structs.Dictionary.pack(
            trie=structs.flat(self.matcher.trie),
            numbers=self.matcher.number_of_point.ctypes.data,
            per_word=BONUS_A_WORD,
            per_unit=BONUS_A_UNIT,
        )
        self.address = ctypes.cast(ctypes.c_char_p(self._struct), ctypes.c_void_p)
        """Of the struct `Dictionary`."""

    def straddles(self, text: str, at: int) -> bool:
        """Whether a listed word holds both the character at this offset and the one before."""
        if not all(unit in self.matcher.units for unit in self._fold(text[at - 1 : at + 1])):
            return False
        before = min(at, LONGEST_TERM)
        (matches,) = self.matcher.find([self._fold(text[at - before : at + LONGEST_TERM])])
        return any(start < before < stop for start, stop, kind in matches if kind != BANNED)


def force_words(views: Sequence[View], found: Sequence[list[Match]], allowed: Allowed) -> None:
    """Change the views' allowed tags so that their matches are words, the leftmost and longest."""
    first = 0
    for view, matches in zip(views, found, strict=True):
        if matches and view.words is None:
            own = allowed[first : first + len(view.units)]
            bits = own.tolist()
            fits = partial(allowed_tags.can_be_a_word, bits)
            words = [match for match in matches if match[2] != BANNED]
            for start, stop, _ in leftmost_longest(view.units, words, fits):
                allowed_tags.force_word(bits, start, stop)
            own[:] = bits
        first += len(view.units)
