"""What every reader gives and every writer takes."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, overload

from chaincrf.corpus.tokenize import Offsets, is_unspaced, join
from chaincrf.schemes import Span

TASKS = ("ner", "cws", "pos")


class Entity(NamedTuple):
    """Code points `start` to `stop` of a sentence's text, half-open."""

    start: int
    stop: int
    type: str
    score: float | None = None


@dataclass(frozen=True, slots=True)
class Sentence:
    """Text, its tokens and its label layers. A layer that the file lacks is None.

    `text[start:stop]` is the token for each pair of `offsets`. Entities are in order and do not
    overlap. `has_words` is false where the tokens are mere characters or the tokeniser's guess,
    and so say nothing about segmentation.
    """

    text: str
    tokens: tuple[str, ...]
    offsets: Offsets
    entities: tuple[Entity, ...] | None = None
    pos: tuple[str, ...] | None = None
    has_words: bool = True
    line: int = field(default=0, compare=False)
    token_lines: Sequence[int] = field(default=(), compare=False, repr=False)

    @classmethod
    def from_tokens(
        cls,
        tokens: Sequence[str],
        spans: Iterable[tuple[int, int, str]] | None = None,
        pos: Iterable[str] | None = None,
    ) -> "Sentence":
        """A sentence of these words, with entities given as spans of words."""
        text, offsets = join(tokens)
        entities = None if spans is None else entities_at(spans, offsets)
        return cls(text, tuple(tokens), offsets, entities, None if pos is None else tuple(pos))

    def spans(self, offsets: Offsets | None = None) -> list[Span]:
        """The entities as spans of tokens, or of the other units whose `offsets` are given.

        An entity that cuts a unit takes in all of it, unless the entity before it already has.
        One that is left with no unit is left out.
        """
        units = self.offsets if offsets is None else offsets
        starts, stops = [unit[0] for unit in units], [unit[1] for unit in units]
        spans: list[Span] = []
        for entity in self.entities or ():
            start = max(bisect_right(stops, entity.start), spans[-1].stop if spans else 0)
            stop = bisect_left(starts, entity.stop)
            if start < stop:
                spans.append(Span(start, stop, entity.type))
        return spans


def entities_at(spans: Iterable[tuple[int, int, str]], offsets: Offsets) -> tuple[Entity, ...]:
    """Spans of tokens as spans of code points."""
    return tuple(Entity(offsets[a][0], offsets[b - 1][1], type_) for a, b, type_ in spans)


@dataclass(frozen=True)
class Notice:
    """Something that was guessed, repaired or left out: how often, and the first lines."""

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
        more = ", ..." if self.count > len(self.lines) else ""
        word = "lines" if len(lines) > 1 else "line"
        return f"{self.message}: {self.count} ({word} {', '.join(lines)}{more})"


class NoticeLog:
    """Gathers like events into one notice each."""

    def __init__(self) -> None:
        self._events: dict[tuple[str, str], list[int]] = {}

    def add(self, kind: str, message: str, line: int | None = None) -> None:
        lines = self._events.setdefault((kind, message), [])
        if line is not None:
            lines.append(line)

    def absorb(self, other: "NoticeLog", name: str) -> None:
        """Take in the events of one file of a folder."""
        for (kind, message), lines in other._events.items():
            self._events[kind, f"{name}: {message}"] = lines

    def notices(self) -> tuple[Notice, ...]:
        return tuple(
            Notice(kind, message, len(lines), tuple(sorted(lines)[:5]))
            for (kind, message), lines in self._events.items()
        )


@dataclass(frozen=True)
class Corpus(Sequence[Sentence]):
    """The sentences of one file, and how it was read.

    `scheme` is that of the file's span tags, if it has any. `token_count` counts tokens as the
    file has them: one character a line counts characters, even where tags join them into words.
    """

    sentences: tuple[Sentence, ...] = field(repr=False)
    path: str = ""
    format: str = ""
    encoding: str = ""
    scheme: str | None = None
    notices: tuple[Notice, ...] = ()
    token_count: int = 0

    @overload
    def __getitem__(self, index: int) -> Sentence: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Sentence, ...]: ...
    def __getitem__(self, index: int | slice) -> Sentence | tuple[Sentence, ...]:
        return self.sentences[index]

    def __iter__(self) -> Iterator[Sentence]:
        return iter(self.sentences)

    def __len__(self) -> int:
        return len(self.sentences)

    @cached_property
    def unspaced(self) -> bool:
        """Whether most sentences are in a script with no spaces between words."""
        return 2 * sum(is_unspaced(sentence.text) for sentence in self) > len(self)

    @cached_property
    def tasks(self) -> tuple[str, ...]:
        """Which of ner, cws and pos the file has labels for."""
        present = (
            any(sentence.entities is not None for sentence in self),
            self.unspaced and any(sentence.has_words for sentence in self),
            any(sentence.pos is not None for sentence in self),
        )
        return tuple(task for task, found in zip(TASKS, present, strict=True) if found)
