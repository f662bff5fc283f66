"""The parts of a file that the guesser looks at."""

import re
from collections.abc import Iterator
from itertools import islice

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.token_rows import DOCUMENT_MARK

_ENOUGH_CHARACTERS = 20_000
_PLACES = 25


def first_lines(source: Source, skipped: int | None = None) -> list[str]:
    """The first lines that hold anything, without comments unless there is nothing else."""
    lines = (match[0] for match in islice(re.finditer("(?m)^.*", source.text), skipped, None))
    sample: list[str] = []
    size = 0
    for line in islice((x[:5000] for x in lines if x.strip() and DOCUMENT_MARK not in x), 1000):
        sample.append(line)
        size += 0 if line[0] == "#" else len(line)
        if size > _ENOUGH_CHARACTERS and len(sample) >= 60:
            break
    return [line for line in sample if line[0] != "#"] or sample


def later_lines(text: str, start: int, size: int) -> Iterator[str]:
    """Whole lines from several places after `start`, about `size` characters at each."""
    step = max(size, (len(text) - start) // _PLACES)
    for at in range(start, len(text), step):
        first, last = text.find("\n", at), text.find("\n", at + size)
        if first >= 0:
            yield from text[first + 1 : last if last >= 0 else None].split("\n")


def lines_holding(text: str, part: str, most: int) -> list[str]:
    """The first lines in which `part` occurs, however far down they are."""
    lines: list[str] = []
    stop = 0
    while len(lines) < most and (at := text.find(part, stop)) >= 0:
        stop = end if (end := text.find("\n", at)) >= 0 else len(text)
        lines.append(text[text.rfind("\n", 0, at) + 1 : stop])
    return lines
