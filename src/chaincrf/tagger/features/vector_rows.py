"""Finds the rows of a table of pretrained vectors that make up each unit's vector."""

from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

CONTINUATION = "##"
"""The prefix of a piece that does not start a word."""
PIECES_A_WORD = 4

_LONGEST_PIECE, _LONGEST_WORD = 20, 100


class VectorRows:
    """Looks units up in a table whose rows count from 1. Row 0 is zeros, for unknown units.

    A unit has one row. If the tokens are sub-word `pieces`, it has the sum of several.
    """

    def __init__(self, tokens: Sequence[str], pieces: bool) -> None:
        self.tokens, self.pieces = tokens, pieces
        self.rows_a_unit = PIECES_A_WORD if pieces else 1
        self._rows = dict(zip(tokens, count(1)))
        self._has_capitals = pieces and any(map(str.istitle, tokens))

    def find(self, units: Iterable[str]) -> NDArray[np.int32]:
        """The rows (units, rows_a_unit). A unit that has no vector is tried in lower case."""
        rows = self._rows
        if self.pieces:
            return np.array([*map(self._spell, units)], np.int32).reshape(-1, PIECES_A_WORD)
        found = (rows.get(unit) or rows.get(unit.lower(), 0) for unit in units)
        return np.fromiter(found, np.int32)[:, None]

    def _spell(self, word: str) -> list[int]:
        """Split a word as WordPiece does, longest piece first, so that tagging needs no tokenizer.

        Pieces are repeated or skipped, evenly, so that every word has `PIECES_A_WORD`.
        """
        get = self._rows.get
        if row := get(word) or get(word.lower()) or get(word.title()):
            return [row] * PIECES_A_WORD
        word, found, start = (word if self._has_capitals else word.lower())[:_LONGEST_WORD], [], 0
        while start < len(word):
            mark = CONTINUATION if start and word[start - 1 : start + 1].isalnum() else ""
            for stop in range(min(len(word), start + _LONGEST_PIECE), start, -1):
                if row := get(mark + word[start:stop]):
                    break
            if row := row or get(word[start]) or get(CONTINUATION + word[start]):
                found.append(row)
            start = stop
        last, steps = len(found) - 1, PIECES_A_WORD - 1
        return [found[round(n * last / steps)] if found else 0 for n in range(PIECES_A_WORD)]
