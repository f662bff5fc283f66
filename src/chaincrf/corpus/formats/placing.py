"""Joining, aligning and splitting text as `chaincrf.text.tokens` does, for a whole file at once."""

import re
from collections.abc import Sequence
from itertools import chain
from sys import intern

from chaincrf.corpus.text_files import MAX_LINE
from chaincrf.text.graphemes import joints
from chaincrf.text.tokens import Offsets, align, is_unspaced, join, tokenize

_STRIDE = MAX_LINE + 1
_NOT_HAN = r"[^\s\u3001-\u3003\u3008-\u3011\u4e00-\u9fff\uff01-\uff0f\uff1a-\uff20]"
# Only between two such tokens can text in an unspaced script keep a space.
_TWO_FOREIGN = re.compile(rf" (?<={_NOT_HAN} )(?={_NOT_HAN})")
_HAN_RUN = re.compile(r"[\u4e00-\u9fff]+")


def _is_unspaced(text: str) -> bool:
    """`is_unspaced`, with a quick answer for a text of which half is Chinese characters."""
    return 0 < len(text) >= 2 * len(_HAN_RUN.sub("", text)) or is_unspaced(text)


class _Places(dict[int, tuple[int, int]]):
    """One (start, stop) tuple for each start and length. Offsets repeat, and take much memory."""

    def __missing__(self, key: int) -> tuple[int, int]:
        start, length = divmod(key, _STRIDE)
        self[key] = start, start + length
        return self[key]


class _Pieces(dict[str, list[str]]):
    """The tokens of each run of text between spaces."""

    def __missing__(self, run: str) -> list[str]:
        is_word = run.isascii() and run.isalpha()
        self[run] = [run] if is_word else [intern(run[a:b]) for a, b in tokenize(run)]
        return self[run]


class Placer:
    """Remembers what it has worked out, since the words of a file repeat."""

    def __init__(self) -> None:
        self._places, self._pieces = _Places(), _Pieces()

    def join(self, tokens: Sequence[str], *, unspaced: bool = False) -> tuple[str, Offsets]:
        text, gap = " ".join(tokens), 1
        if unspaced or not text.isascii():
            if not _TWO_FOREIGN.search(text):
                if unspaced or _is_unspaced("".join(tokens)):
                    text, gap = "".join(tokens), 0
            elif unspaced or _is_unspaced(text):
                text, offsets = join(tokens, unspaced=True)
                return text, self.shared(offsets)
        places, at = self._places, (0, -gap)
        return text, tuple([at := places[(at[1] + gap) * _STRIDE + len(x)] for x in tokens])

    def align(self, text: str, tokens: Sequence[str]) -> Offsets | None:
        if "".join(text.split()) == "".join(tokens):
            found = self.find(text, tokens)
            # A token that a space parts in the text is not found, or is found too far on.
            if found and found[-1][1] == len(text.rstrip()) and min(found)[0] >= 0:
                return found
        offsets = align(text, tokens)
        return offsets and self.shared(offsets)

    def find(self, text: str, tokens: Sequence[str]) -> Offsets:
        """The offsets of tokens between which the text has only white space."""
        places, at, find = self._places, (0, 0), text.find
        return tuple([at := places[find(x, at[1]) * _STRIDE + len(x)] for x in tokens])

    def tokenize(self, text: str) -> list[str]:
        """The tokens of raw text, which in an unspaced script are its characters."""
        if not text.isascii() and _is_unspaced(text):
            return list(map(intern, "".join(text.split())))
        if joints(text):
            return [text[start:stop] for start, stop in tokenize(text)]
        return list(chain.from_iterable(map(self._pieces.__getitem__, text.split())))

    def shared(self, offsets: Offsets) -> Offsets:
        return tuple([self._places[start * _STRIDE + stop - start] for start, stop in offsets])
