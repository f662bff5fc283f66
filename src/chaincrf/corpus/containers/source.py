"""A file that is being read: its text or its records, and the notes on it."""

import os
import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from chaincrf.corpus.containers import tables
from chaincrf.corpus.notices import NoticeLog, error_at, quote
from chaincrf.corpus.text_files import MAX_LINE, TOO_LONG, decode, load_bytes, unify_line_ends
from chaincrf.errors import InputError, argument

_BLOCK = 2**16


@dataclass
class Source:
    name: str
    text: str = ""
    encoding: str = ""
    format: str | None = None  # set where the container tells it: parquet, arrow, xlsx, records
    records: Iterable[Any] | None = None  # in place of `text`; it can be iterated more than once
    log: NoticeLog = field(default_factory=NoticeLog)

    def copy(self) -> "Source":
        """A source for another reading of the same file."""
        return replace(self, log=deepcopy(self.log))

    def error(self, line: int | None, message: str) -> InputError:
        return error_at(self.name, line, message)

    def refusal(self, message: str, **options: str) -> InputError:
        """An error whose message ends with the options that would mend it."""
        shown = " ".join(argument(name, value) for name, value in options.items())
        return self.error(None, f"{message}, as in {shown}")

    def empty(self) -> InputError:
        return self.error(None, "there are no sentences in it. Give a file of labelled text")

    def note_title(self, number: int, line: str) -> None:
        self.log.add("title", f"line {number}, {quote(line)}, was skipped as a title or header")

    def clean_text(self, *, keep_marks: bool = False) -> str:
        """Unify the line ends, and drop what joining files has left behind."""
        self.text = unify_line_ends(self.text)
        if "\0" in self.text:
            line = 1 + self.text.count("\n", 0, self.text.index("\0"))
            self.log.add("mark", f"NUL characters, the first in line {line}, were kept as text")
        if self.text.endswith("\x1a"):
            self.text = self.text[:-1]
            self.log.add("mark", "the Ctrl-Z that Windows' copy puts at the end was dropped")
        if "\ufeff" in self.text and not keep_marks:
            # A byte-order mark with a tag beside it is a token, as in files of characters.
            self.text, marks = re.subn("\n\ufeff(?![\t ])", "\n", self.text)
            if marks:
                self.log.add("mark", "byte-order marks left by joining files were dropped")
        return self.text

    def blocks(self) -> Iterator[tuple[int, str, list[str]]]:
        """The text in blocks, each with its first line's number and its lines."""
        number, at = 1, 0
        while at < len(self.text):
            end = self.text.find("\n", at + _BLOCK)
            block = self.text[at : len(self.text) if end < 0 else end]
            lines = block.split("\n")
            if len(lines[-1]) > MAX_LINE:
                raise self.error(number + len(lines) - 1, TOO_LONG)
            yield number, block, lines
            number, at = number + len(lines), at + len(block) + 1

    def lines(self) -> Iterator[tuple[int, str]]:
        """Numbered lines. No second copy of the whole text is held."""
        return chain.from_iterable(enumerate(lines, first) for first, _, lines in self.blocks())


def open_source(data: Any, encoding: str | None = None) -> Source:
    """Open a path, a DataFrame, a Hugging Face `Dataset` or an iterable of records."""
    if not isinstance(data, str | os.PathLike):
        name = f"<{type(data).__name__}>"
        return Source(name, format="records", records=tables.records_in_memory(data))
    path = os.fspath(data)
    if os.path.isdir(path):
        return Source(path)
    content = load_bytes(path)
    format = tables.format_of(content)
    if format == "xlsx":
        return Source(path, tables.sheet_as_tsv(content, path), format=format)
    if format:
        return Source(path, format=format, records=tables.arrow_records(content, format, path))
    text, encoding, guess = decode(content, path, encoding)
    source = Source(path, text, encoding)
    if guess:
        source.log.add("encoding", guess)
    return source
