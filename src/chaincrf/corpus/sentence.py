"""What the readers return and the writers take: `Sentence`, `Corpus` and their parts."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from numbers import Integral
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from chaincrf.corpus.features import Features, checked_features
from chaincrf.corpus.notices import Notice, quote
from chaincrf.corpus.tasks import TASKS
from chaincrf.errors import InputError
from chaincrf.tags.schemes import Span
from chaincrf.text.tokens import Offsets, is_unspaced, join, joined_text, locate, raw_tokens

# The tag of a token that nobody has labelled, and its full-width form.
UNKNOWN = "?"
QUESTION_MARKS = (UNKNOWN, "\uff1f")

Stretches = tuple[tuple[str, int, int], ...]


class Entity(NamedTuple):
    """An entity of some `type`, at the code points from `start` up to `stop` of a text.

    `score` is a model's confidence in it, or None.
    """

    start: int
    stop: int
    type: str
    score: float | None = None


Entry = tuple[str, float | None, str | None, int]
"""One line of a list of terms: the term, its frequency, its tag and the line's number."""


@dataclass(frozen=True, slots=True)
class Sentence:
    """A text with its tokens and labels.

    Attributes:
        text: the file's text, or else the tokens joined: with spaces, or in Chinese without.
        tokens, offsets: the tokens, and the half-open code points of each in `text`.
        entities: `Entity` objects by their start, the longer first. They may nest, overlap or share
            a span. None if the file does not label entities.
        pos: a tag for each token, or None.
        has_words: false if the tokens are characters or the tokeniser's guess, and so cannot train
            a segmenter.
        line, token_lines: the line in the file where the sentence starts, and that of each token.
        unknown: (task, start, stop) in code points, for each run of tokens tagged `?`, sorted. An
            entity or word that touches such a run may really extend into it.
        features: a tuple of strings for each token, or None.
        extra: the other keys of the sentence's record, such as its `id`. They are not compared.
    """

    text: str
    tokens: tuple[str, ...]
    offsets: Offsets
    entities: tuple[Entity, ...] | None = None
    pos: tuple[str, ...] | None = None
    has_words: bool = True
    line: int = field(default=0, compare=False)
    token_lines: Sequence[int] = field(default=(), compare=False, repr=False)
    unknown: Stretches = ()
    features: Features | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    if not TYPE_CHECKING:  # or any name would pass for an attribute

        def __getattr__(self, name: str) -> Any:
            """Work out a field that was left to `defer`."""
            if name not in _DEFERRED:
                raise AttributeError(f"'Sentence' object has no attribute {name!r}")
            object.__setattr__(self, name, found := _DEFERRED[name](self))
            return found

    @classmethod
    def from_tokens(
        cls,
        tokens: Sequence[str],
        spans: Iterable[tuple[int, int, str]] | None = None,
        pos: Iterable[str] | None = None,
        features: Iterable[Any] | None = None,
    ) -> "Sentence":
        """A sentence of these words.

        Args:
            spans: the entities, as half-open `(start, stop, type)` spans of words, which may
                overlap. The type `?` marks words whose tag is unknown.
            pos: a tag for each word, or `?`.
            features: for each word, one value or a list of them.
        """
        tokens, tags = tuple(tokens), None if pos is None else tuple(pos)
        if not all(isinstance(x, str) and x for x in (*tokens, *(tags or ()))):
            raise InputError(f"tokens and POS tags must be strings, none empty: {quote(tokens)}")
        if tags is not None and len(tags) != len(tokens):
            raise InputError(f"{len(tokens)} tokens but {len(tags)} POS tags: {quote(tokens)}")
        text, offsets = join(tokens)
        entities = None
        unknown: Stretches = ()
        if spans is not None:
            checked = [_checked_span(span, len(tokens)) for span in spans]
            entities, unknown = settle_spans(entities_at(checked, offsets), text)
        if tags is not None:
            tags, blanks = unknown_pos(tokens, tags)
            unknown += stretches("pos", blanks, offsets)
        values = None if features is None else checked_features(features, tokens)
        return cls(text, tokens, offsets, entities, tags, unknown=unknown, features=values)

    def flat(self) -> "Sentence":
        """The sentence with only its outer entities.

        Of two that overlap the longer stays, or else the earlier, or else the one listed first.
        """
        if not self.entities or are_apart(self.entities):
            return self
        return replace(self, entities=layers(self.entities)[0])

    def spans(self, offsets: Offsets | None = None) -> list[Span]:
        """The outer entities as spans of tokens, or of the other units whose `offsets` are given.

        An entity that cuts a unit grows to cover it, unless the previous entity already does. An
        entity that is then left with no unit is dropped.
        """
        return spans_at(self.flat().entities or (), self.offsets if offsets is None else offsets)


def _restore(sentence: Sentence, state: Sequence[Any]) -> None:
    Sentence.__init__(sentence, *state)


# An older pickle lacks the last fields. Python 3.10 overwrites a `__setstate__` in the class body.
Sentence.__setstate__ = _restore  # type: ignore[attr-defined]


_DEFERRED: dict[str, Callable[[Sentence], Any]] = {
    "text": lambda sentence: joined_text(sentence.tokens),
    "tokens": lambda sentence: tuple(raw_tokens(sentence.text)),
    "offsets": lambda sentence: locate(sentence.text, sentence.tokens),
}


def defer(sentence: Sentence, first: str, second: str) -> Sentence:
    """Drop two fields of a new sentence, to be worked out from the others on first use.

    That is much of the work of reading a text a line, and many callers never ask for them.
    """
    object.__delattr__(sentence, first)
    object.__delattr__(sentence, second)
    return sentence


def stretches(task: str, places: Iterable[int], offsets: Offsets) -> Stretches:
    """Items for `Sentence.unknown`: one for each run of consecutive token indices in `places`."""
    runs = (list(run) for _, run in groupby(enumerate(places), lambda pair: pair[1] - pair[0]))
    return tuple((task, offsets[run[0][1]][0], offsets[run[-1][1]][1]) for run in runs)


def unknown_tokens(sentence: Sentence, task: str) -> set[int]:
    """The indices of the tokens that lie in, or reach into, one of the task's unknown stretches."""
    marked = (Entity(start, stop, name) for name, start, stop in sentence.unknown if name == task)
    return {i for start, stop, _ in spans_at(marked, sentence.offsets) for i in range(start, stop)}


def unknown_pos(
    tokens: Sequence[str], tags: Sequence[str], *, self_tagged: bool = True
) -> tuple[tuple[str, ...], list[int]]:
    """The tags with each unknown one spelt `?`, and the indices of those.

    `self_tagged` means that punctuation is its own tag, so `?` on a question mark is a known tag.
    """
    spelt = list(tags)
    places = [
        index
        for index, tag in enumerate(tags)
        if tag in QUESTION_MARKS and not (self_tagged and tokens[index] in QUESTION_MARKS)
    ]
    for index in places:
        spelt[index] = UNKNOWN
    return tuple(spelt), places


def _checked_span(span: Any, length: int) -> Span:
    match span:
        case [Integral() as start, Integral() as stop, str(type_)]:
            if not 0 <= int(start) < int(stop) <= length:
                raise InputError(f"the span ({start}, {stop}) is empty or outside 0 to {length}")
            return Span(int(start), int(stop), type_)
    raise InputError(
        f"{quote(span)} is no span (start, stop, type). From tags, TagSet.spans makes them"
    )


def in_order(entities: Iterable[Entity]) -> tuple[Entity, ...]:
    """The entities as a `Sentence` holds them: by start, the longer first, and each only once."""
    distinct: dict[tuple[Any, ...], Entity] = {}
    for entity in entities:
        distinct.setdefault(entity[:3], entity)
    return tuple(sorted(distinct.values(), key=lambda entity: (entity.start, -entity.stop)))


def settle_spans(spans: Sequence[Entity], text: str) -> tuple[tuple[Entity, ...], Stretches]:
    """The entities in order, and the rest of what spans of the type `?` cover."""
    known = [span for span in spans if span.type not in QUESTION_MARKS]
    entities = tuple(known) if are_apart(known) else in_order(known)
    if len(known) == len(spans):
        return entities, ()
    marks = ["."] * len(text)
    for mark, group in (("?", spans), ("e", entities)):
        for span in group:
            marks[span.start : span.stop] = mark * (span.stop - span.start)
    spaced = "".join(" " if x.isspace() else mark for x, mark in zip(text, marks, strict=True))
    return entities, tuple(("ner", *run.span()) for run in re.finditer(r"\?(?: *\?)*", spaced))


def layers(entities: Sequence[Entity]) -> list[tuple[Entity, ...]]:
    """The entities in layers that each have no overlap. The first is what `Sentence.flat` keeps.

    The longest entities are placed first, each in the first layer that has room for it.
    """
    if are_apart(entities):
        return [tuple(entities)]
    found: list[list[Entity]] = []
    for entity in sorted(entities, key=lambda entity: (entity.start - entity.stop, entity.start)):
        for layer in found:
            at = bisect_left(layer, entity[:1])
            if are_apart([*layer[max(0, at - 1) : at], entity, *layer[at : at + 1]]):
                layer.insert(at, entity)
                break
        else:
            found.append([entity])
    return [tuple(layer) for layer in found]


def are_apart(entities: Sequence[Entity]) -> bool:
    """Whether each entity ends before the next one starts."""
    reach = 0
    for entity in entities:
        if entity.start < reach:
            return False
        reach = entity.stop
    return True


def entities_at(spans: Iterable[tuple[int, int, str]], offsets: Offsets) -> tuple[Entity, ...]:
    """Spans of tokens as spans of code points."""
    return tuple([Entity(offsets[a][0], offsets[b - 1][1], type_) for a, b, type_ in spans])


def spans_at(entities: Iterable[Entity], units: Offsets) -> list[Span]:
    """Entities that do not overlap, as spans of the units that they cover or cut."""
    spans, reach = [], 0
    for entity in entities:
        start = bisect_right(units, entity.start, lo=reach, key=itemgetter(1))
        if start < (stop := bisect_left(units, (entity.stop,))):
            spans.append(Span(start, reach := stop, entity.type))
    return spans


def has_layer(sentence: Sentence, task: str) -> bool:
    if task == "cws":
        return sentence.has_words
    return (sentence.entities if task == "ner" else sentence.pos) is not None


def keeping(tasks: Container[str], sentence: Sentence) -> Sentence:
    """The sentence with its entities and POS tags only if `tasks` has them."""
    return replace(
        sentence,
        entities=sentence.entities if "ner" in tasks else None,
        pos=sentence.pos if "pos" in tasks else None,
        unknown=tuple(x for x in sentence.unknown if x[0] == "cws" or x[0] in tasks),
    )


def squeezed(sentence: Sentence) -> str:
    """The text without white space: the same however a file has cut or spaced it."""
    return "".join(sentence.text.split())


def is_mostly_unspaced(sentences: Sequence[Sentence]) -> bool:
    """Whether most sentences are in a script with no spaces between words."""
    return 2 * sum(is_unspaced(sentence.text) for sentence in sentences) > len(sentences)


@dataclass(frozen=True)
class Corpus(Sequence[Sentence]):
    """A sequence of the sentences of one file.

    Attributes:
        path, format, encoding: how the file was read.
        scheme: that of its span tags, or None.
        notices: a `Notice` for each thing that was guessed, repaired or left out.
        token_count: the tokens as the file has them, so characters if it has one on each line.
        flags: the words of a command line that read the file the same way with no guess.
        documents: the index of each document's first sentence, if the file marks documents.
        tasks: which of "cws", "pos" and "ner" it can train.
    """

    sentences: tuple[Sentence, ...] = field(repr=False)
    path: str = ""
    format: str = ""
    encoding: str = ""
    scheme: str | None = None
    notices: tuple[Notice, ...] = ()
    token_count: int = 0
    flags: tuple[str, ...] = ()
    documents: tuple[int, ...] = ()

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
    def tasks(self) -> tuple[str, ...]:
        """Which of cws, pos and ner the file has labels for. Only unspaced scripts have cws."""
        found = (task for task in TASKS if any(has_layer(sentence, task) for sentence in self))
        return tuple(task for task in found if task != "cws" or is_mostly_unspaced(self))


def _token_count(corpus: Corpus) -> int:
    return vars(corpus).get("token_count") or sum(len(sentence.tokens) for sentence in corpus)


# A count that was not given is made when it is asked for, since the tokens may be deferred.
Corpus.token_count = property(  # type: ignore[assignment]
    _token_count, lambda corpus, count: vars(corpus).update(token_count=count)
)
