"""Finds where a long text may be cut into sentences."""

import re
from collections.abc import Iterator

from chaincrf.text.graphemes import joints
from chaincrf.text.tokens import addresses

LINE_BREAKS = "\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"  # those of `str.splitlines`

_CLOSERS = r"""”’»」』）》】)\]"""
_END = rf"""(?x)
      [。！？｡।॥؟۔።။។]+ [{_CLOSERS}]* (?:["'](?=\s))?
    | [!?] [{_CLOSERS}]* (?=[\u3040-\u9fff])
    | (?P<spaced>[.!?…]) [{_CLOSERS}"']* (?=\s+(?P<next>\S))
"""
# A full stop after one of these seldom ends a sentence.
_ABBREVIATION = r"""(?x) (?<![^\W\d_])
    (?: [A-Z] | (?:[A-Za-z]\.)+[A-Za-z] | Mrs? | Ms | Dr | Prof | St | Mt | Gen | Gov | Sen | Rep
    | Rev | Capt | Col | Lt | Sgt | No | Fig | vs | al | Jan | Feb | Aug | Sept? | Oct | Nov | Dec
    ) \Z"""
_PAUSE = r"(?s).*[\s,;，；、：]"


def sentence_ends(text: str, start: int, stop: int) -> Iterator[int]:
    """The offset after each sentence of text[start:stop] that ends in punctuation."""
    abbreviation = re.compile(_ABBREVIATION)
    for end in re.compile(_END).finditer(text, start, stop):
        at = end.start()
        goes_on = end["spaced"] and end["next"].islower()
        is_abbreviation = end["spaced"] == "." and abbreviation.search(text, max(0, at - 12), at)
        if not (goes_on or is_abbreviation or joints(text[end.end() - 1 : end.end() + 1])):
            yield end.end()


def last_pause(text: str, start: int, stop: int) -> int:
    """Where to cut a sentence that runs on past `stop`: after a comma or a space, if it has one."""
    middle = (start + stop) // 2
    pause = re.compile(_PAUSE).match(text, middle, stop)
    cut = pause.end() if pause else stop
    around = addresses(text[middle : stop + stop - middle])
    cut = next((middle + a for a, b in around if 0 < a < cut - middle < b), cut)
    inside = {start + at for at in joints(text[start : cut + 1])}
    return next((at for at in range(cut, middle, -1) if at not in inside), cut)
