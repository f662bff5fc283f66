"""Converting a span's offsets to code points, however the annotation tool counted them."""

import re
from collections.abc import Callable, Iterable
from itertools import accumulate
from unicodedata import combining, normalize

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.notices import quote
from chaincrf.text.graphemes import joints
from chaincrf.text.tokens import Offsets, split_at_spaces


def _grapheme_widths(text: str) -> Iterable[int]:
    inside = set(joints(text))
    return (index not in inside for index in range(len(text)))


# Other units in which tools count: what a note calls each, and the width of each character in it.
WIDTHS: dict[str, tuple[str, Callable[[str], Iterable[int]]]] = {
    "utf-16": ("UTF-16 units", lambda text: (1 + (x > "\uffff") for x in text)),
    "crlf-as-one": ("CR LF as one", lambda text: (x != "\r" for x in text)),
    "lf-as-two": ("LF as CR LF", lambda text: (1 + (x == "\n") for x in text)),
    "bytes": ("UTF-8 bytes", lambda text: (len(x.encode()) for x in text)),
    "composed": ("composed accents", lambda text: (not combining(x) for x in text)),
    "graphemes": ("graphemes", _grapheme_widths),
    "after-mark": ("a byte-order mark", lambda text: [1] * len(text)),
}


class Locator:
    """Finds spans in one text, whose offsets count in `unit`."""

    def __init__(
        self, text: str, source: Source, unit: str = "characters", words: Offsets | None = None
    ) -> None:
        self._text, self._source, self._unit, self._words = text, source, unit, words
        self._counts: dict[str, dict[int, int]] = {}

    def find(self, start: int, stop: int, quoted: str | None, line: int) -> tuple[int, int]:
        """Code points for `start` and `stop`. A `quoted` text outranks the unit."""
        is_plain = self._unit == "characters" and 0 <= start < stop <= len(self._text)
        if is_plain and (quoted is None or quoted == self._text[start:stop]):
            return start, stop
        if self._unit == "tokens":
            if (place := self.counted(start, stop, "tokens"))[0] >= 0:
                return place
            fault = f"is empty or lies outside the {len(self._words or ())} tokens"
            raise self._source.error(line, f"the span {start} to {stop} {fault}. Mend it")
        others = () if quoted is None else ("inclusive", "characters", *WIDTHS)
        for unit in (self._unit, *others):
            place = self.counted(start, stop, unit)
            if self._holds(*place, quoted):
                if unit == "inclusive":
                    self._source.log.add("offsets", "spans whose end was inclusive", line)
                elif place != (start, stop):
                    message = f"spans whose offsets counted {WIDTHS[unit][0]}"
                    self._source.log.add("offsets", message, line)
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

    def counted(self, start: int, stop: int, unit: str) -> tuple[int, int]:
        """The code points that the offsets mean in this unit; -1 for none."""
        if unit in ("characters", "inclusive"):
            return start, stop + (unit == "inclusive")
        if unit == "tokens":
            words = self._words = self._words or split_at_spaces(self._text)
            is_inside = 0 <= start < stop <= len(words)
            return (words[start][0], words[stop - 1][1]) if is_inside else (-1, -1)
        if unit not in self._counts:
            # Zero-width characters repeat a count, which then maps to the last of them.
            counts = accumulate(WIDTHS[unit][1](self._text), initial=int(unit == "after-mark"))
            self._counts[unit] = {count: index for index, count in enumerate(counts)}
        return self._counts[unit].get(start, -1), self._counts[unit].get(stop, -1)

    def _holds(self, start: int, stop: int, quoted: str | None) -> bool:
        inside = 0 <= start < stop <= len(self._text)
        if not inside or quoted in (None, self._text[start:stop]):
            return inside
        quoted = str(quoted)
        # Tools trim the quoted text, and write line ends in it as spaces or as \n.
        found, *spellings = (
            normalize("NFC", text).split()
            for text in (self._text[start:stop], quoted, quoted.replace("\\n", " "))
        )
        return found in spellings
