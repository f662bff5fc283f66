"""Finds where a long text may be cut into sentences."""

import re
from collections.abc import Iterator

from chaincrf.text.graphemes import joints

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


def sentence_ends(text: str, start: int, stop: int) -> Iterator[tuple[int, str]]:
    """The offset after each sentence of text[start:stop] that has an end mark, and that mark."""
    abbreviation, quotes = re.compile(_ABBREVIATION), 0
    for end in re.compile(_END).finditer(text, start, stop):
        at, after = end.span()
        # A straight quote closes the sentence, as a curly one would, if it has been opened.
        quotes, start = quotes + text.count('"', start, after), after
        if quotes % 2 and text.startswith('"', after, stop):
            after += 1
        goes_on = end["spaced"] and end["next"].islower()
        is_abbreviation = end["spaced"] == "." and abbreviation.search(text, max(0, at - 12), at)
        if not (goes_on or is_abbreviation or joints(text[after - 1 : after + 1])):
            yield after, text[at]
