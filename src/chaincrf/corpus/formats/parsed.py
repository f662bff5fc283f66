"""What a reader finds in a file: tokens with their tags, or texts with their spans."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from chaincrf.corpus.features import Features
from chaincrf.tags.schemes import Span
from chaincrf.text.tokens import Offsets

NO_EXTRA: Mapping[str, Any] = {}


@dataclass
class Rows:
    """All the tokens of a file end to end, with a list of tags for each label column.

    `starts` holds the first row of each sentence, which is also its key in the mappings. Texts
    that have spans in place of tags are in `annotated`.
    """

    tokens: list[str] = field(default_factory=list)
    lines: "array[int]" = field(default_factory=lambda: array("I"))
    starts: list[int] = field(default_factory=list)
    tags: dict[str, list[str]] = field(default_factory=dict)
    inner_tags: list[tuple[str, ...]] = field(default_factory=list)  # each row's nested layers
    features: list[tuple[str, ...]] = field(default_factory=list)
    spacing: list[str] = field(default_factory=list)
    texts: dict[int, str] = field(default_factory=dict)
    extras: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    compounds: dict[int, list[Span]] = field(default_factory=dict)  # those of the People's Daily
    raw: set[int] = field(default_factory=set)  # sentences for which the file gives no tokens
    are_words: bool = False  # the format says so, even if they are all one character long
    width: int = 0  # the usual number of columns
    uneven: list[int] = field(default_factory=list)  # lines with an unusual number of columns
    first_uneven: str = ""
    annotated: "list[Annotated]" = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # of the tagged sentences, among those texts
    documents: list[int] = field(default_factory=list)  # the row or text at which each starts
    _counts: dict[str, Counter[str]] = field(default_factory=dict)

    def add(self, tokens: Iterable[str], line: int) -> None:
        """Add tokens that are all on one line."""
        self.tokens += tokens
        self.lines += array("I", [line]) * (len(self.tokens) - len(self.lines))

    def bounds(self) -> Iterator[tuple[int, int]]:
        return pairwise([*self.starts, len(self.tokens)])

    def counts(self, column: str) -> Counter[str]:
        if column not in self._counts:
            self._counts[column] = Counter(self.tags[column])
        return self._counts[column]


class GivenSpan(NamedTuple):
    """A span as the file counts it. `quoted` is its own text, if the file gives that too."""

    start: int
    stop: int
    type: str
    quoted: str | None = None
    score: float | None = None


class Annotated(NamedTuple):
    """A text with its spans, which are None if nobody has labelled it."""

    text: str
    spans: list[GivenSpan] | None
    line: int
    words: Offsets | None = None
    pos: tuple[str, ...] | None = None
    features: Features | None = None
    extra: Mapping[str, Any] = NO_EXTRA
