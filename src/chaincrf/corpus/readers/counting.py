"""Converting a span's offsets to code points, however the annotation tool counted them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple
from unicodedata import combining, normalize

import regex

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.source import Source
from chaincrf.text.tokens import count_unspaced

# Other ways in which tools count, as the width that each gives to every character of a text.
_WIDTHS: dict[str, Callable[[str], Iterable[int]]] = {
    "UTF-16 units": lambda text: (1 + (x > "\uffff") for x in text),
    "CR LF as one": lambda text: (x != "\r" for x in text),
    "LF as CR LF": lambda text: (1 + (x == "\n") for x in text),
    "UTF-8 bytes": lambda text: (len(x.encode()) for x in text),
    "composed accents": lambda text: (not combining(x) for x in text),
    "graphemes": lambda text: (not i for x in regex.findall(r"\X", text) for i in range(len(x))),
    "a byte-order mark": lambda text: [1] * len(text),
}
# The ways to try on spans with no quoted text, each with the characters that it counts differently.
_UNQUOTED_WAYS = {
    "UTF-16 units": regex.compile("[\U00010000-\U0010ffff]"),
    "CR LF as one": regex.compile("\r"),
    "composed accents": regex.compile("[\u0300-\u036f\u3099\u309a]"),
    "graphemes": regex.compile(r"[\p{M}\u200d\p{Emoji_Modifier}\p{Regional_Indicator}]"),
}
_NO_EDGE = re.compile(r"[\s,;，。、；]")


class GivenSpan(NamedTuple):
    """A span as the file has it. `quoted` is its own text, if the file gives that too."""

    start: int
    stop: int
    type: str
    quoted: str | None = None
    score: float | None = None


class Locator:
    """Finds spans in one text. `way` names how offsets are counted in spans with no quoted text."""

    def __init__(self, text: str, source: Source, way: str | None = None) -> None:
        self._text, self._source, self._way = text, source, way
        self._counts: dict[str, dict[int, int]] = {}

    def find(self, start: int, stop: int, quoted: str | None, line: int) -> tuple[int, int]:
        """Code points for `start` and `stop`, counted in a way that gives the `quoted` text."""
        log = self._source.log
        if quoted is None:
            tried = [self._way]
        elif not self._holds(start, stop, quoted) and self._holds(start, stop + 1, quoted):
            log.add("offsets", "spans whose end was inclusive", line)
            return start, stop + 1
        else:
            tried = [None, *_WIDTHS]
        for way in tried:
            place = self.counted(start, stop, way)
            if self._holds(*place, quoted):
                if place != (start, stop):
                    log.add("offsets", f"spans whose offsets counted {way}", line)
                return place
        if quoted is not None and self._holds(start, stop, None):
            fault = f"holds {quote(self._text[start:stop])}, not {quote(quoted)}"
        else:
            fault = f"is empty or lies outside the text, which has {len(self._text)} characters"
        raise self._source.error(
            line,
            f"the span {start} to {stop} {fault}. Mend the offsets, or export the text unchanged",
        )

    def mend(self, start: int, stop: int, quoted: str) -> tuple[int, int] | None:
        """The nearby place of `quoted`, for a span whose offsets miss it. None if it is unclear."""
        held = self._text[max(0, start) : stop]
        if held and re.findall(r"\w+", held.lower()) == re.findall(r"\w+", quoted.lower()):
            return max(0, start), max(0, start) + len(held)
        near = re.compile(re.escape(quoted.strip())).finditer(self._text, start - 20, stop + 20)
        places = [match.span() for match in near if match[0]]
        return places[0] if len(places) == 1 else None

    def counted(self, start: int, stop: int, way: str | None) -> tuple[int, int]:
        """The code points that the offsets mean in this way of counting; -1 for none."""
        if way is None:
            return start, stop
        if way not in self._counts:
            # Zero-width characters repeat a count, which then maps to the last of them.
            counts = accumulate(_WIDTHS[way](self._text), initial=int("mark" in way))
            self._counts[way] = {count: index for index, count in enumerate(counts)}
        return self._counts[way].get(start, -1), self._counts[way].get(stop, -1)

    def _holds(self, start: int, stop: int, quoted: str | None) -> bool:
        inside = 0 <= start < stop <= len(self._text)
        if not inside or quoted is None:
            return inside
        # Tools trim the quoted text, and write line ends in it as spaces or as \n.
        found, *spellings = (
            normalize("NFC", text).split()
            for text in (self._text[start:stop], quoted, quoted.replace("\\n", " "))
        )
        return found in spellings


def way_of_counting(
    records: Sequence[tuple[str, Sequence[GivenSpan], int]], source: Source
) -> str | None:
    """How a file's unquoted spans count, if not in code points. Records are (text, spans, line).

    Each span that two ways would place differently votes for the place that looks more like an
    entity. One file comes from one tool, so a clear majority decides for all.
    """
    leads: dict[str, int] = {}
    undecided: dict[int, str] = {}
    for way, characters in _UNQUOTED_WAYS.items():
        known: set[str] = set()
        doubtful = []
        for text, spans, line in records:
            odd = characters.search(text)
            locator = Locator(text, source)
            for start, stop, _, quoted, _ in spans:
                if odd and odd.start() < stop and quoted is None:
                    doubtful.append((text, (start, stop), locator.counted(start, stop, way), line))
                else:
                    known.add(quoted or text[start:stop])
        votes = Counter[bool]()
        for text, plain, other, _ in doubtful:
            if lead := _likeness(text, *other, known) - _likeness(text, *plain, known):
                votes[lead > 0] += 1
        if votes[True] > 2 * votes[False]:
            leads[way] = votes[True] - votes[False]
        elif votes[False] <= 2 * votes[True]:
            undecided = {line: way for *_, line in doubtful} | undecided
    if leads:
        return max(leads, key=leads.__getitem__)
    for line, way in undecided.items():
        message = f"records read in code points, whose spans are shifted if the tool counted {way}"
        source.log.add("offsets", message, line)
    return None


def _likeness(text: str, start: int, stop: int, known: set[str]) -> int:
    """Score a span as an entity: higher if its text is known and its edges are those of words."""
    if not 0 <= start < stop <= len(text):
        return -5
    faults = sum(bool(_NO_EDGE.match(text, at)) for at in (start, stop - 1))
    for pair in (text[at - 1 : at + 1] for at in (start, stop) if 0 < at < len(text)):
        faults += bool(combining(pair[1])) or (pair.isalnum() and not count_unspaced(pair))
    return (text[start:stop] in known) - faults
