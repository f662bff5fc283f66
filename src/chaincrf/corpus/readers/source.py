"""One file while it is being read: its text, the user's options, and what is to be reported."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from chaincrf.corpus.notices import NoticeLog, error_at, quote
from chaincrf.corpus.readers.options import Options
from chaincrf.corpus.text_files import MAX_LINE, TOO_LONG
from chaincrf.errors import InputError


@dataclass
class Source:
    name: str
    text: str
    options: Options
    log: NoticeLog = field(default_factory=NoticeLog)
    token_count: int = 0
    found_scheme: str | None = None
    double_spaced: bool = False  # the empty line after each line is passed over

    def error(self, line: int | None, message: str) -> InputError:
        return error_at(self.name, line, message)

    def note_title(self, number: int, line: str) -> None:
        self.log.add("title", f"line {number}, {quote(line)}, was skipped as a title or header")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines, split a block at a time so that no second copy of the text is held."""
        number = at = 0
        skip = False
        while at < len(self.text):
            end = self.text.find("\n", at + 65536)
            end = len(self.text) if end < 0 else end
            for line in self.text[at:end].split("\n"):
                number += 1
                if len(line) > MAX_LINE:
                    raise self.error(number, TOO_LONG)
                if not skip or line.strip():
                    yield number, line
                skip = self.double_spaced and bool(line.strip())
            at = end + 1


@dataclass
class Rows:
    """All the tokens of a file, end to end, and one list of tags for each layer.

    A layer is ner, pos, seg, or tag if its role is still to be guessed. `starts` holds the first
    row of each sentence. `texts` maps that row to the sentence's text, if the file gives it.
    """

    tokens: list[str] = field(default_factory=list)
    lines: "array[int]" = field(default_factory=lambda: array("l"))
    starts: list[int] = field(default_factory=list)
    layers: dict[str, list[str]] = field(default_factory=dict)
    texts: dict[int, str] = field(default_factory=dict)
    features: list[tuple[str, ...]] = field(default_factory=list)  # a row's values, if asked for
    are_words: bool = False  # the format says so, even if they are all one character long

    def bounds(self) -> Iterator[tuple[int, int]]:
        return pairwise([*self.starts, len(self.tokens)])
