"""Showing text from files at a terminal, which would obey the control characters in it."""

import io
import re
import sys
from typing import TextIO, cast

# Control codes, line separators, and the marks that reverse the direction of what follows.
_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    r"""The text with its control characters spelt out, as `\x1b`, but for those in `keep`."""
    if text.isprintable():
        return text
    return _CONTROLS.sub(lambda x: x[0] if x[0] in keep else ascii(x[0])[1:-1], text)


class _Terminal(io.TextIOBase):
    def write(self, text: str) -> int:
        return sys.stdout.write(printable(text, keep="\t\n"))

    def flush(self) -> None:
        sys.stdout.flush()


def data_output() -> TextIO:
    """Standard output, for data: a file or a pipe gets it exactly, and a terminal as printable."""
    if sys.stdout is None:
        raise OSError("standard output is closed")
    return cast(TextIO, _Terminal()) if sys.stdout.isatty() else sys.stdout
