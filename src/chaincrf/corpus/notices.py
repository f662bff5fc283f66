"""Messages for the user: errors in a file, and notes on what reading guessed or changed."""

import logging
from dataclasses import dataclass

from chaincrf.errors import InputError
from chaincrf.terminal import printable

LOGGER = logging.getLogger("chaincrf")

_LINES_SHOWN = 5


def note(message: object, about: str | None = None) -> None:
    """Tell the user, on standard error unless logging is set up. `about` names a file."""
    LOGGER.warning("note: %s", printable(f"{message}" if about is None else f"{about}: {message}"))


def error_at(name: str, line: int | None, message: str) -> InputError:
    place = f"{name}, line {line}" if line else name
    return InputError(f"{printable(place)}: {message}")


def quote(value: object) -> str:
    """A value from the user's file, short and with no raw control characters."""
    text = repr(value[:60] if isinstance(value, str) else value)
    return text if len(text) <= 50 else text[:47] + "..."


def quote_first(values: list[str], most: int) -> str:
    shown = ", ".join(map(quote, values[:most]))
    return f"{shown}, ..." if len(values) > most else shown


@dataclass(frozen=True)
class Notice:
    """A note on something that reading guessed, repaired or left out.

    `count` says how often it happened, and `lines` where it first did.
    """

    kind: str
    message: str
    count: int = 0
    lines: tuple[int, ...] = ()

    def __str__(self) -> str:
        if not self.count:
            return self.message
        lines = [str(line) for line in dict.fromkeys(self.lines) if line]
        if not lines:
            return f"{self.message}: {self.count}"
        more = ", ..." if self.count > len(self.lines) >= _LINES_SHOWN else ""
        word = "lines" if len(lines) > 1 else "line"
        return f"{self.message}: {self.count} ({word} {', '.join(lines)}{more})"


class NoticeLog:
    """Collects events, and merges those with the same message into one notice."""

    def __init__(self) -> None:
        self._events: dict[tuple[str, str], tuple[int, tuple[int, ...]]] = {}

    def add(self, kind: str, message: str, line: int | None = None) -> None:
        lines = () if line is None else (line,)
        self._count((kind, message), len(lines), lines)

    def absorb(self, other: "NoticeLog", name: str = "") -> None:
        """Add the events of `other`, with any name of its file before each message."""
        for (kind, message), (count, lines) in other._events.items():
            self._count((kind, f"{name}: {message}" if name else message), count, lines)

    def notices(self) -> tuple[Notice, ...]:
        return tuple(Notice(*event, *found) for event, found in self._events.items())

    def _count(self, event: tuple[str, str], count: int, lines: tuple[int, ...]) -> None:
        """Only the first lines are kept, so that an endless stream takes constant memory."""
        before, first = self._events.get(event, (0, ()))
        self._events[event] = before + count, tuple(sorted({*first, *lines})[:_LINES_SHOWN])
