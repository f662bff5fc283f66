"""The places that each unit may take in a word and in an entity, whatever the model's scores.

A unit's limits are bits, as in csrc/tagger/api.h: one for each place in a word, the same four for
an entity, and two flags. A unit may always lie outside all entities.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from chaincrf.tagger.text.units import View
from chaincrf.text.graphemes import SIMPLE, joints
from chaincrf.text.sentences import LINE_BREAKS
from chaincrf.text.tokens import addresses

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from chaincrf.tagger.terms.dictionary import Dictionary

    Limits = NDArray[np.uint16]

BEGIN, MIDDLE, END, SINGLE = range(4)
"""A unit's place in its word or entity."""

_B, _M, _E, _S = (1 << place for place in range(4))
WORD, ENTITY, SPACE, UNUSUAL = 0x00F, 0x0F0, 0x100, 0x200
_BOTH = 0x11  # times a place's bit: that place in a word and in an entity

# Without one of these, a character's limits do not depend on its neighbours.
_UNUSUAL = re.compile(f"[^{SIMPLE}]|[@#/wW\t{LINE_BREAKS}]")


def of_characters(text: str, spaces_in_words: bool) -> Limits:
    """Each on its own. White space may lie inside an entity, but at neither end."""
    limits = np.full(len(text), WORD | ENTITY, np.uint16)
    spaces = [found.start() for found in re.finditer(r"\s", text)]
    limits[spaces] = SPACE | _S | _M * (_BOTH if spaces_in_words else 0x10)
    limits[[found.start() for found in _UNUSUAL.finditer(text)]] |= UNUSUAL
    return limits


def are_plain(view: View) -> bool:
    """Whether the units' own limits are all that it has, given no dictionary."""
    if view.walls or not isinstance(view.units, str):
        return not view.walls
    return view.words is None and not _UNUSUAL.search(view.units)


def of_views(views: Sequence[View], spaces_in_words: bool, dictionary: Dictionary | None) -> Limits:
    """For all their units, end to end."""
    parts = []
    for is_plain, run in groupby(views, lambda view: not dictionary and are_plain(view)):
        if is_plain:  # most are, and take one pass together
            units = (x.units if isinstance(x.units, str) else "x" * len(x.units) for x in run)
            parts.append(of_characters("".join(units), spaces_in_words))
        else:
            parts += [_of_view(view, spaces_in_words, dictionary) for view in run]
    limits, first, listed = np.concatenate(parts), 0, list[int]()
    for view in views:
        for start, stop in view.listed:
            listed += range(first + start, first + stop)
        first += len(view.units)
    limits[listed] &= ~np.uint16(ENTITY)
    return limits


def _of_view(view: View, spaces_in_words: bool, dictionary: Dictionary | None) -> Limits:
    if isinstance(view.units, str):
        limits = of_characters(view.units, spaces_in_words)
        for at in joints(view.units):
            limits[at - 1] &= ~np.uint16(_BOTH * (_E | _S))
            limits[at] &= ~np.uint16(_BOTH * (_B | _S))
    else:
        limits = np.full(len(view.units), WORD | ENTITY, np.uint16)
    for at in view.walls:
        cut(limits, at, _BOTH)
    if view.words is not None:
        return _with_words((limits & ~np.uint16(WORD) | _S).tolist(), view.words)
    if isinstance(view.units, str):
        # In the text as it was typed, a full-width comma is no part of an address.
        typed = view.text[slice(*view.locate(0, len(limits)))]
        bits = limits.tolist()
        limits = _with_words(bits, [x for x in addresses(typed) if _can_be_a_word(bits, *x)])
        if dictionary is not None:
            found = dictionary.find(view.units, partial(_can_be_a_word, bits))
            limits = _with_words(bits, list(found))
    return limits


def can_cut(limits: Limits | list[int], at: int) -> bool:
    """Whether a word may end before this unit."""
    return at in (0, len(limits)) or bool(limits[at - 1] & (_E | _S) and limits[at] & (_B | _S))


def cut(limits: Limits, at: int, layers: int = 1) -> None:
    """Let no word hold both this unit and the one before."""
    limits[max(at - 1, 0) : at] &= ~np.uint16(layers * (_B | _M))
    limits[at : at + 1] &= ~np.uint16(layers * (_M | _E))


def _can_be_a_word(limits: list[int], start: int, stop: int) -> bool:
    return can_cut(limits, start) and can_cut(limits, stop)


def _with_words(limits: list[int], words: Iterable[tuple[int, int]]) -> Limits:
    """This changes the list too. One unit at a time, an array would be several times slower."""
    for start, stop in words:
        places = [_B, *[_M] * (stop - start - 2), _E] if stop - start > 1 else [_S]
        for at, place in enumerate(places, start):
            limits[at] = limits[at] & ~(WORD | SPACE) | place
        if start:
            limits[start - 1] &= ~(_B | _M)
        if stop < len(limits):
            limits[stop] &= ~(_M | _E)
    return np.array(limits, np.uint16)
