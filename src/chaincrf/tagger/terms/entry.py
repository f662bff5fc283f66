"""One line of a list of terms."""

from typing import NamedTuple


class Entry(NamedTuple):
    word: str
    frequency: float | None = None
    tag: str | None = None
    line: int = 0
