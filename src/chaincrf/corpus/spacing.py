"""The text between tokens, spelt as in CoNLL-U: `SpaceAfter=No`, `SpacesAfter=\\s\\n`.

A column of the role `space` holds the same. There `_` is one space, or nothing at the end.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from chaincrf.corpus.sentence import Sentence
from chaincrf.text.tokens import Offsets, locate

_USUAL = {" ": "_", "": "SpaceAfter=No"}
_ESCAPES = {" ": r"\s", "\t": r"\t", "\r": r"\r", "\n": r"\n", "|": r"\p", "\\": r"\\"}
_ESCAPED = {escape: character for character, escape in _ESCAPES.items()}


def spacing_cells(sentence: Sentence) -> list[str]:
    """A cell for each token, from which `spaced_text` makes the sentence's text again."""
    if sentence.text == " ".join(sentence.tokens):
        return ["_"] * len(sentence.tokens)
    text, offsets = sentence.text, sentence.offsets
    gaps = [text[stop:start] for (_, stop), (start, _) in pairwise(offsets)]
    cells = [_USUAL.get(gap) or f"SpacesAfter={_escape(gap)}" for gap in gaps]
    if not offsets:
        return cells
    before, after = text[: offsets[0][0]], text[offsets[-1][1] :]
    cells.append(f"SpacesAfter={_escape(after)}" if after else "_")
    if before:
        cells[0] = f"SpacesBefore={_escape(before)}|{cells[0]}".removesuffix("|_")
    return cells


def spaced_text(tokens: Sequence[str], cells: Sequence[str]) -> tuple[str, Offsets]:
    """The text of these tokens, and their offsets in it. A cell's other keys are ignored."""
    pieces: list[str] = []
    for index, (token, cell) in enumerate(zip(tokens, cells, strict=True), 1):
        before, after = "", "" if index == len(tokens) else " "
        for part in cell.split("|"):
            key, _, value = part.partition("=")
            if key == "SpacesBefore":
                before = _unescape(value)
            elif key == "SpacesAfter" or part == "SpaceAfter=No":
                after = _unescape(value) if key == "SpacesAfter" else ""
        pieces += before, token, after
    text = "".join(pieces)
    return text, locate(text, pieces)[1::3]


def _escape(text: str) -> str:
    return re.sub(r"[\s|\\]", lambda x: _ESCAPES.get(x[0], f"\\u{ord(x[0]):04X}"), text)


def _unescape(value: str) -> str:
    escape = r"\\(?:[strnp\\]|u([0-9A-Fa-f]{4}))"
    return re.sub(escape, lambda x: chr(int(x[1], 16)) if x[1] else _ESCAPED[x[0]], value)
