"""The tags that each unit may take, whatever the model's scores.

A unit's allowed tags are the bits of one number, as in csrc/tagger/api.h: four for the places that
it may take in a word, the same four for an entity, and three flags. The tag O is always allowed.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from chaincrf.tagger.text.units import View
from chaincrf.text.graphemes import SIMPLE, joints
from chaincrf.text.sentences import LINE_BREAKS
from chaincrf.text.tokens import addresses

Allowed = np.ndarray[Any, np.dtype[np.uint16]]

BEGIN, MIDDLE, END, SINGLE = range(4)
"""A unit's place in its word or entity."""

_B, _M, _E, _S = (1 << place for place in range(4))
WORD, ENTITY, SPACE, UNUSUAL = 0x00F, 0x0F0, 0x100, 0x200
LISTED = 0x400
"""The flag of a unit in a listed entity. It keeps its best tag, so no alternatives differ there."""
# Multiply _B, _M, _E or _S by one of these to get its bit for an entity, or a word's bit too.
_IN_ENTITY, _IN_BOTH = 0x10, 0x11

# Characters that may belong to a longer grapheme or an address, or that break a line.
_UNUSUAL = re.compile(f"[^{SIMPLE}]|[@#/wW\t{LINE_BREAKS}]")


def of_characters(text: str, spaces_in_words: bool) -> Allowed:
    """The allowed tags of each character, ignoring its neighbours.

    White space may lie inside an entity, but at neither end.
    """
    allowed = np.full(len(text), WORD | ENTITY, np.uint16)
    if spaces := [found.start() for found in re.finditer(r"\s", text)]:
        allowed[spaces] = SPACE | _S | _M * (_IN_BOTH if spaces_in_words else _IN_ENTITY)
    if unusual := [found.start() for found in _UNUSUAL.finditer(text)]:
        allowed[unusual] |= UNUSUAL
    return allowed


def is_plain(view: View) -> bool:
    """Whether each unit's allowed tags depend on that unit alone."""
    if view.breaks or view.listed or view.uncut:
        return False
    return not isinstance(view.units, str) or (
        view.words is None and not _UNUSUAL.search(view.units)
    )


def of_views(views: Sequence[View], spaces_in_words: bool) -> Allowed:
    """The allowed tags of all the views' units, end to end."""
    parts = []
    for are_plain, run in groupby(views, is_plain):
        if are_plain:  # Most are, and one pass serves them all.
            units = (x.units if isinstance(x.units, str) else "x" * len(x.units) for x in run)
            parts.append(of_characters("".join(units), spaces_in_words))
        else:
            parts += [_of_view(view, spaces_in_words) for view in run]
    return np.concatenate(parts)


def _of_view(view: View, spaces_in_words: bool) -> Allowed:
    if isinstance(view.units, str):
        bits = of_characters(view.units, spaces_in_words).tolist()
        for at in joints(view.units):
            _join(bits, at, _IN_BOTH)
    else:
        bits = [WORD | ENTITY] * len(view.units)
    for at in view.breaks:
        _cut(bits, at, _IN_BOTH)
    for at in view.uncut:
        _join(bits, at, _IN_ENTITY)
    for start, stop in view.listed:
        bits[start:stop] = [own | LISTED for own in bits[start:stop]]
        _cut(bits, start, _IN_ENTITY)
        _cut(bits, stop, _IN_ENTITY)
    words: Sequence[tuple[int, int]] = ()
    if view.words is not None:
        bits, words = [own & ~WORD | _S for own in bits], view.words
    elif isinstance(view.units, str) and view.offsets is None:
        # Not the folded text, in which a full-width comma would pass for part of an address.
        typed = view.text[slice(*view.locate(0, len(bits)))]
        words = [span for span in addresses(typed) if can_be_a_word(bits, *span)]
    for start, stop in words:
        force_word(bits, start, stop)
    return np.array(bits, np.uint16)


# These take one sentence's allowed tags as a list, which is faster to index than an array.


def can_be_a_word(bits: list[int], start: int, stop: int) -> bool:
    """Whether a word may start at the first of these units, and end at the last."""
    return bool(bits[start] & (_B | _S) and bits[stop - 1] & (_E | _S))


def _join(bits: list[int], at: int, spans: int) -> None:
    """Let none of these kinds of span start at this unit, or stop before it."""
    bits[at - 1] &= ~(spans * (_E | _S))
    bits[at] &= ~(spans * (_B | _S))


def _cut(bits: list[int], at: int, spans: int) -> None:
    """Let none of these kinds of span hold both this unit and the one before."""
    if at:
        bits[at - 1] &= ~(spans * (_B | _M))
    if at < len(bits):
        bits[at] &= ~(spans * (_M | _E))


def force_word(bits: list[int], start: int, stop: int) -> None:
    """Make these units one word."""
    places = [_B, *[_M] * (stop - start - 2), _E] if stop - start > 1 else [_S]
    for at, place in enumerate(places, start):
        bits[at] = bits[at] & (ENTITY | LISTED) | place
