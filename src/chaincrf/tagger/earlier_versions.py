"""Which end marks spans may cross, for a folder of version 1 or 2, which does not record them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from chaincrf.text.sentences import sentence_ends

_INNER_SHARE = 0.02
"""The share of a mark's uses that must have more text after them for spans to be let across."""
_KEY_BASE, _RESERVED = 2**20, 2  # how these versions pack two units' numbers into a bigram's key


def inner_marks(units: list[str], features: Mapping[str, Any]) -> str:
    """The end marks that often stood inside a training text, by a built-in encoder's bigrams."""
    units = [""] * _RESERVED + units
    marks = {
        number: mark
        for number, unit in enumerate(units)
        if not unit[-1:].isalnum()
        for _, mark in sentence_ends(f"{unit.title()} A", 0, len(unit) + 2)
    }
    keys, counts = (features[f"lower 0 1/{name}"].tolist() for name in ("keys", "counts"))
    uses, inner = Counter[str](), Counter[str]()
    for key, count in zip(keys, counts, strict=True):
        if mark := marks.get(key // _KEY_BASE):
            uses[mark] += count
            inner[mark] += count * units[key % _KEY_BASE][:1].isalnum()
    return "".join(sorted(mark for mark in uses if inner[mark] > _INNER_SHARE * uses[mark]))
