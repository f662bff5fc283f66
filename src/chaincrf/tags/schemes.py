"""Converts between tags and spans, and says which tag may follow which.

Every scheme is a spelling of the same four roles: a tag begins a span, lies inside it, ends it or
is a span by itself. Labels are parsed into roles once, and all the rules are written on roles.
"""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from chaincrf.errors import InputError, warn
from chaincrf.tags.labels import (
    ALL_SCHEMES,
    LETTERS,
    ROLES,
    look_like_spans,
    parse,
    recognise,
    scheme_name,
)

_OFF = (-1, -100)  # the tags of masked positions, from decoding and from `ignore_index`
_FILLER = "F"  # the role of a label that no path may take

Row = tuple[bool, ...]


class Span(NamedTuple):
    """Positions `start` to `stop`, half-open. A scheme of bare tags gives the type ""."""

    start: int
    stop: int
    type: str


class _Tag(NamedTuple):
    role: str
    type: str


_OUTSIDE = _Tag("O", "")


def _continues(previous: _Tag, tag: _Tag) -> bool:
    return previous.role in "BI" and tag.role in "IE" and previous.type == tag.type


class TagSet:
    """A tagger's labels and their tagging scheme. As `constraints`, it forbids illegal paths.

    Args:
        labels: the labels, in the order of their indices.
        scheme: one of those in docs/reference.md#tagging-schemes. "auto" picks the one that fits
            every label, and a mixture is an error.
    """

    def __init__(self, labels: Iterable[str], scheme: str = "auto") -> None:
        if isinstance(labels, set | frozenset | Mapping):
            raise InputError(
                f"labels must be in the order of their indices, got a {type(labels).__name__}"
                "; from a label2id mapping, pass sorted(label2id, key=label2id.get)"
            )
        self._labels = tuple(labels)
        if isinstance(labels, str) or not all(isinstance(x, str) for x in self._labels):
            raise InputError(f"labels must be a sequence of strings, got {labels!r}")
        if not self._labels:
            raise InputError("a TagSet needs at least one label")
        self._scheme = scheme_name(
            recognise(self._labels) if scheme == "auto" else scheme, ALL_SCHEMES
        )
        self._tags = self._parse()
        self._by_tag: dict[_Tag, str] = {}
        for label, tag in zip(self._labels, self._tags, strict=True):
            if tag in self._by_tag:
                raise InputError(f"the labels {self._by_tag[tag]!r} and {label!r} are the same tag")
            self._by_tag[tag] = label
        self._by_key: dict[str | int, _Tag] = dict(zip(self._labels, self._tags, strict=True))
        self._by_key.update(enumerate(self._tags))

    @classmethod
    def for_types(cls, types: Iterable[str], scheme: str, *, outside: bool = True) -> "TagSet":
        """The tag set with every label that `scheme` has for these types.

        With `outside`, `O` comes first. The type "" gives bare tags, such as `B`.
        """
        scheme = scheme_name(scheme, ALL_SCHEMES)
        if scheme == "none":
            return cls(types, scheme)
        labels = [f"{x}-{type_}" if type_ else x for type_ in types for x in LETTERS[scheme]]
        return cls(["O", *labels] if outside else labels, scheme)

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels, in the order of their indices."""
        return self._labels

    @property
    def scheme(self) -> str:
        """The scheme's name, as given or recognised."""
        return self._scheme

    def __len__(self) -> int:
        return len(self._labels)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TagSet):
            return NotImplemented
        return (self._labels, self._scheme) == (other._labels, other._scheme)

    def __hash__(self) -> int:
        return hash((self._labels, self._scheme))

    def __repr__(self) -> str:
        return f"TagSet({list(self._labels)!r}, scheme={self._scheme!r})"

    def spans(self, tags: Iterable[str | int], *, strict: bool = False) -> list[Span]:
        """The half-open `(start, stop, type)` spans in one row of labels or indices.

        Fillers, -1 and -100 are skipped. A tag that cannot continue a span opens one, as in
        conlleval. With `strict`, a span that holds an illegal move is left out instead.
        """
        row = [(position, tag) for position, tag in self._look_up(tags) if tag.role != _FILLER]
        spans = []
        first = 0
        for last, (position, tag) in enumerate(row):
            if tag.role == "O":
                first = last + 1
                continue
            following = row[last + 1][1] if last + 1 < len(row) else _OUTSIDE
            if _continues(tag, following):
                continue
            before = row[first - 1][1] if first else _OUTSIDE
            is_whole = self._may_open(before, row[first][1]) and self._may_close(tag, following)
            if is_whole or not strict:
                spans.append(Span(row[first][0], position + 1, tag.type))
            first = last + 1
        return spans

    def tags(self, spans: Iterable[tuple[int, int, str]], length: int) -> list[str]:
        """The labels for `length` positions that hold these spans, which must not overlap."""
        row = [_OUTSIDE] * length
        end = 0
        for start, stop, type_ in sorted(spans):
            if not 0 <= start < stop <= length:
                raise InputError(f"the span ({start}, {stop}) is empty or outside 0 to {length}")
            if start < end:
                raise InputError(f"the span ({start}, {stop}) overlaps one that stops at {end}")
            before = row[start - 1] if start else _OUTSIDE
            if self._scheme == "IOE1" and _continues(before, _Tag("I", type_)):
                row[start - 1] = _Tag("E", type_)
            row[start:stop] = [_Tag(r, type_) for r in self._spell(stop - start, type_, before)]
            end = stop
        for position, tag in enumerate(row):
            if tag not in self._by_tag:
                what = "lies in no span" if tag == _OUTSIDE else f"is in a {tag.type!r} span"
                raise InputError(f"position {position} {what}, and {self!r} has no label for it")
        return [self._by_tag[tag] for tag in row]

    def allowed_moves(self) -> tuple[tuple[Row, ...], Row, Row]:
        """Boolean `(transitions, start, end)`. `transitions[i][j]` is true if j may follow i."""
        return (
            tuple(tuple(self._allows(a, b) for b in self._tags) for a in self._tags),
            tuple(self._allows(_OUTSIDE, tag) for tag in self._tags),
            tuple(self._allows(tag, _OUTSIDE) for tag in self._tags),
        )

    def illegal_moves(self, tags: Iterable[str | int]) -> list[int]:
        """Each position whose tag may not follow the one before. A bad end gives the length."""
        found = []
        previous, position = _OUTSIDE, -1
        for position, tag in self._look_up(tags):
            if not self._allows(previous, tag):
                found.append(position)
            if tag.role != _FILLER:
                previous = tag
        return found if self._allows(previous, _OUTSIDE) else [*found, position + 1]

    def borders(self, first: str | int, last: str | int) -> tuple[Row, Row]:
        """`before` and `after` for `LinearChain.span_log_probs`, from a span's first and last tag.

        They are true for each tag that can stand next to the span without extending it.
        """
        (_, opening), (_, closing) = self._look_up([first, last])
        return (
            tuple(not _continues(tag, opening) for tag in self._tags),
            tuple(not _continues(closing, tag) for tag in self._tags),
        )

    def _parse(self) -> list[_Tag]:
        if self._scheme == "none":
            return [_Tag("S", label) for label in self._labels]
        return [
            _Tag(ROLES[parts[0]], parts[1]) if parts else _Tag(_FILLER, label)
            for label, parts in zip(self._labels, parse(self._labels, self._scheme), strict=True)
        ]

    def _look_up(self, tags: Any) -> list[tuple[int, _Tag]]:
        row = []
        for position, given in enumerate(tags.tolist() if hasattr(tags, "tolist") else tags):
            key = given if isinstance(given, str) else operator.index(given)
            if key in self._by_key:
                row.append((position, self._by_key[key]))
            elif key not in _OFF:
                raise InputError(f"the tag {key!r} at position {position} is not in {self!r}")
        return row

    def _spell(self, length: int, type_: str, before: _Tag) -> str:
        if self._scheme == "none":
            return "S" * length
        inside = "I" * (length - 1)
        if self._scheme == "IOB1":
            return ("B" if _continues(before, _Tag("I", type_)) else "I") + inside
        if self._scheme in ("IOE", "IOE1"):
            return inside + ("E" if self._scheme == "IOE" else "I")
        if self._scheme in ("BIO", "BIOS"):
            return "B" + inside if inside or not self._has_single(type_) else "S"
        return "B" + inside[1:] + "E" if inside else "S"

    def _has_single(self, type_: str) -> bool:
        """Whether the type has an S tag. In BIOS, a type without one uses a lone B instead."""
        return _Tag("S", type_) in self._by_tag

    def _may_open(self, previous: _Tag, tag: _Tag) -> bool:
        if self._scheme == "IOB1":
            return tag.role != "B" or _continues(previous, _Tag("I", tag.type))
        return self._scheme in ("IOE", "IOE1") or tag.role in "BSO"

    def _may_close(self, tag: _Tag, following: _Tag) -> bool:
        if self._scheme == "IOE1":
            return tag.role != "E" or _continues(_Tag("I", tag.type), following)
        if self._scheme == "BIOS":
            return tag.role != "B" or not self._has_single(tag.type)
        return self._scheme in ("BIO", "IOB1") or tag.role in "ESO"

    def _allows(self, previous: _Tag, tag: _Tag) -> bool:
        if _FILLER in (previous.role, tag.role):
            return False
        return _continues(previous, tag) or (
            self._may_close(previous, tag) and self._may_open(previous, tag)
        )


def forbids_nothing(tagset: TagSet) -> bool:
    if tagset.scheme == "none":
        return True
    transitions, start, end = tagset.allowed_moves()
    return all(map(all, (start, end, *transitions)))


def warn_if_unconstrained(tagset: TagSet) -> None:
    """Warn if the labels are span tags, or seem to be, and yet may come in any order."""
    labels, shown = tagset.labels, f"{list(tagset.labels)!r:.80}"
    if tagset.scheme != "none":
        if len(labels) > 1 and forbids_nothing(tagset):
            warn(
                f"the constraints forbid nothing: {tagset.scheme} allows the labels {shown} in "
                "any order. Add the tags that they lack, or leave the constraints out"
            )
    elif look_like_spans(labels):
        warn(
            f"the constraints forbid nothing: the labels {shown} look like span tags, but their "
            "scheme is 'none'. Spell them all as B-PER or all as PER-B, and name the scheme, as "
            "in TagSet(labels, 'BIO')"
        )
