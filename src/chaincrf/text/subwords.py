"""Aligns units (characters or words) with sub-word pieces, and cuts long text into windows.

All offsets are half-open code points into one text.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

Offsets = tuple[int, int]


def join(units: Sequence[str], separator: str) -> tuple[str, list[Offsets]]:
    """The text with `separator` before every unit, and where each unit lies in it.

    The first unit gets one too: byte-level BPE spells a word differently without its space.
    """
    offsets = []
    stop = 0
    for unit in units:
        start = stop + len(separator)
        stop = start + len(unit)
        offsets.append((start, stop))
    return "".join(separator + unit for unit in units), offsets


def align(units: Sequence[Offsets], pieces: Sequence[Offsets]) -> list[range]:
    """For each unit, the indices of the pieces that overlap it.

    Units must be in order and not overlap. A piece that spans several is in the range of each.
    A unit that the tokenizer dropped gets an empty range, placed after the pieces of the units
    before it. Pieces of no width, such as special tokens and padding, overlap nothing.
    """
    stops = [stop for _, stop in units]
    found: list[range | None] = [None] * len(units)
    for piece, (start, stop) in enumerate(pieces):
        unit = bisect_right(stops, start)
        while start < stop and unit < len(units) and units[unit][0] < stop:
            so_far = found[unit]
            found[unit] = range(so_far.start if so_far else piece, piece + 1)
            unit += 1
    ranges = []
    reached = 0
    for own in found:
        ranges.append(own or range(reached, reached))
        reached = ranges[-1].stop
    return ranges


class Window(NamedTuple):
    """The encoder reads the pieces in `seen`; its output is used for those in `kept`."""

    seen: range
    kept: range


def windows(length: int, size: int, overlap: int) -> list[Window]:
    """The fewest windows of `size` pieces that cover `length` and share at least `overlap`.

    Each piece is kept exactly once, by the window in which it is furthest from a cut, so it has
    at least `overlap // 2` pieces of context on each side, or all that the text has.
    """
    if not 0 <= overlap < size:
        raise ValueError(f"overlap must be from 0 to size - 1, got {overlap} with size {size}")
    if length <= size:
        return [Window(range(length), range(length))] if length else []
    last_start = length - size
    steps = -(-last_start // (size - overlap))
    starts = [step * last_start // steps for step in range(steps + 1)]
    cuts = [0, *((left + size + right) // 2 for left, right in pairwise(starts)), length]
    return [
        Window(range(start, start + size), range(*kept))
        for start, kept in zip(starts, pairwise(cuts), strict=True)
    ]
