"""A user's own words, which the segmenter must keep whole."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator

from chaincrf.tagger.terms.entry import Entry
from chaincrf.tagger.text.units import fold

_LATIN_OR_DIGITS = re.compile("[A-Za-z]{2,}|[0-9]{2,}")


class Dictionary:
    """Finds words from left to right, taking the longest at each place.

    `never` has the words of frequency 0, and `tags` each word's POS tag, if the model has that.
    """

    def __init__(self, entries: Iterable[Entry], known_tags: Collection[str] = ()) -> None:
        self._words: set[str] = set()
        self.never: set[str] = set()
        self.tags: dict[str, str] = {}
        for word, frequency, tag, _ in entries:  # a later entry overrules an earlier one
            word = fold(word)
            (self.never if frequency == 0 else self._words).add(word)
            (self._words if frequency == 0 else self.never).discard(word)
            if tag in known_tags and frequency != 0:
                self.tags[word] = str(tag)
        lengths: dict[str, set[int]] = {}
        for word in self._words:
            lengths.setdefault(word[0], set()).add(len(word))
        self._lengths = {first: sorted(sizes, reverse=True) for first, sizes in lengths.items()}
        self._longest = max(map(len, self._words), default=0)

    def find(self, text: str, fits: Callable[[int, int], bool]) -> Iterator[tuple[int, int]]:
        """The spans of the words in folded text that `fits` accepts. They do not overlap."""
        free, inside = 0, inside_runs(text)
        for start, first in enumerate(text):
            if start < free or first not in self._lengths or start in inside:
                continue
            for length in self._lengths[first]:
                stop = start + length
                is_word = stop <= len(text) and text[start:stop] in self._words
                if is_word and stop not in inside and fits(start, stop):
                    yield start, stop
                    free = stop
                    break

    def straddles(self, text: str, at: int) -> bool:
        """Whether a word holds both the character at this offset and the one before."""
        before = min(at, self._longest)
        near = fold(text[at - before : at + self._longest])
        return any(
            start + length > before and near[start : start + length] in self._words
            for start in range(before)
            for length in self._lengths.get(near[start], ())
            if start + length <= len(near)
        )


def inside_runs(text: str) -> set[int]:
    """Where a cut would split Latin letters or digits: `AI` is no word of `RAID`."""
    return {at for x in _LATIN_OR_DIGITS.finditer(text) for at in range(x.start() + 1, x.end())}
