"""A user's own words, which the segmenter must keep whole."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from chaincrf.corpus.text_files import stream_blocks
from chaincrf.errors import InputError
from chaincrf.tagger.units import fold

# A word alone, or with the frequency and tag that jieba's dictionaries give it.
_ENTRY = re.compile(r"(\S+)(?:\s+\d+)?(?:\s+[a-z]{1,5}|\t+\S+)?")
_LATIN_OR_DIGITS = re.compile("[A-Za-z]{2}|[0-9]{2}")


class Dictionary:
    """Finds words from left to right, taking the longest at each place."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = {fold(word) for word in words}
        lengths: dict[str, set[int]] = {}
        for word in self._words:
            if word.split() != [word]:
                raise InputError(f"The dictionary word {word!r} is empty or holds white space.")
            lengths.setdefault(word[0], set()).add(len(word))
        self._lengths = {first: sorted(sizes, reverse=True) for first, sizes in lengths.items()}

    @classmethod
    def of(cls, source: DictionarySource) -> Dictionary:
        """From a file with one word a line, or from the words themselves."""
        if isinstance(source, Dictionary):
            return source
        return cls(_read(Path(source)) if isinstance(source, str | os.PathLike) else source)

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        """The spans of the words in folded text. They do not overlap."""
        free = 0
        for start, first in enumerate(text):
            if start < free or first not in self._lengths or _inside_run(text, start):
                continue
            for length in self._lengths[first]:
                stop = start + length
                fits = stop <= len(text) and text[start:stop] in self._words
                if fits and not _inside_run(text, stop):
                    yield start, stop
                    free = stop
                    break


DictionarySource = str | os.PathLike[str] | Iterable[str] | Dictionary


def _inside_run(text: str, at: int) -> bool:
    """Whether a cut here would split Latin letters or digits: `AI` is no word of `RAID`."""
    return at > 0 and _LATIN_OR_DIGITS.match(text, at - 1) is not None


def _read(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        lines = [line for block in stream_blocks(file, str(path)) for line in block]
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if (entry := _ENTRY.fullmatch(line.strip())) is None:
            raise InputError(
                f"{path}, line {number}: {line.strip()[:60]!r} is more than one word. Put one word "
                "on each line; a frequency and a tag may follow it."
            )
        yield entry[1]
