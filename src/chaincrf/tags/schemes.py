"""Tagging schemes: between tags and spans, and which tag may follow which.

Every scheme is a spelling of the same four roles: a tag begins a span, lies inside it, ends it or
is a span by itself. Labels are parsed into roles once, and all else is stated on roles.
"""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from chaincrf.errors import InputError

# The letters for: begin, inside, end, single.
_LETTERS = {"BIO": "BI", "IOB1": "BI", "BIOES": "BIES", "BILOU": "BILU", "BMES": "BMES"}
_ALIASES = {"IOB2": "BIO", "IOBES": "BIOES", "BILUO": "BILOU", "BMEOS": "BMES", "BMESO": "BMES"}
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S", "O": "O"}
_OFF = (-1, -100)  # what decoding and `ignore_index` put at a position that is off
_FILLER = re.compile(r"X|PAD|\[.+\]|<.+>")  # what taggers put on sub-words and special tokens

SCHEMES = (*_LETTERS, "none")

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


def split_label(label: str) -> tuple[str, str] | None:
    """`b_work-of-art` gives ("B", "work-of-art"). None if no scheme could hold the label."""
    letter = label[:1].upper()
    if letter not in _ROLES or not label[:1].isascii():
        return None
    if len(label) == 1:
        return letter, ""
    if letter != "O" and label[1] in "-_" and len(label) > 2:
        return letter, label[2:]
    return None


def scheme_name(name: str) -> str:
    """The usual spelling of a scheme's name, which may come in any case."""
    known = {scheme.upper(): scheme for scheme in SCHEMES} | _ALIASES
    if name.upper() not in known:
        raise InputError(f"unknown scheme {name!r}: choose from {', '.join(SCHEMES)}")
    return known[name.upper()]


def _recognise(labels: Sequence[str]) -> str:
    parts = [part for label in labels if (part := split_label(label))]
    letters = {letter for letter, _ in parts} - {"O"}
    outside = ("O", "") in parts
    types = [type_ for _, type_ in parts if type_]
    if len(parts) < len(labels):
        # Some POS sets have a tag or two such as `b` or `S-TL`: that makes no scheme of them.
        if not types or not (outside or 2 * len(types) >= len(labels)):
            return "none"
        odd = next(label for label in labels if not split_label(label))
        problem = f"{odd!r} is no span tag, while others are"
        if _FILLER.fullmatch(odd):
            problem += " (if it only fills a place, drop it and label those positions -100)"
    else:
        if letters == {"I"}:
            return "IOB1"  # with no B at all, BIO could open no span
        # Without I or M the same letters fit two schemes: segmenters have no O.
        for scheme in ("BIO", *(("BIOES", "BMES") if outside else ("BMES", "BIOES")), "BILOU"):
            if letters <= set(_LETTERS[scheme]) and (types or not letters or letters & {*"BSU"}):
                return _complete(scheme, letters)
        if not types and all(label.islower() for label in labels):
            return "none"
        problem = f"no one scheme has all the prefixes {', '.join(sorted(letters))}"
    raise InputError(
        f"the labels mix tagging schemes: {problem}. Mend the labels and name the scheme, as in "
        f"TagSet(labels, scheme='BIO'), one of {', '.join(_LETTERS)}; or pass scheme='none' for "
        "tags that are no spans"
    )


def _complete(scheme: str, letters: set[str]) -> str:
    """The scheme, unless the labels lack a letter without which others could never be used."""
    roles = {_ROLES[letter] for letter in letters} - {"S"}
    if scheme != "BIO" and roles and (missing := {"B", "E"} - roles):
        letter = next(x for x in _LETTERS[scheme] if _ROLES[x] in missing)
        raise InputError(
            f"the labels mix tagging schemes: they are closest to {scheme}, but with no {letter} "
            "tag no span could be longer than one position. Convert the tags (in BIOS, each S "
            "becomes B), or name the scheme, as in TagSet(labels, scheme='BIO')"
        )
    return scheme


def _continues(previous: _Tag, tag: _Tag) -> bool:
    return previous.role in "BI" and tag.role in "IE" and previous.type == tag.type


class TagSet:
    """The labels of a tagger, in the order of their indices, and the scheme that they follow.

    Schemes are BIO, IOB1, BIOES, BILOU and BMES, typed (`B-PER`, `b_per`) or bare (`B`), with or
    without `O`, and `none` for tags that are no spans. `auto` picks a scheme only if every label
    fits it. IOB1 has the labels of BIO, and is picked only if there is no B at all.

    >>> TagSet(["O", "B-LOC", "I-LOC"]).spans(["O", "B-LOC", "I-LOC"])
    [Span(start=1, stop=3, type='LOC')]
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
        self._scheme = _recognise(self._labels) if scheme == "auto" else scheme_name(scheme)
        self._tags = [self._parse(label) for label in self._labels]
        self._by_tag: dict[_Tag, str] = {}
        for label, tag in zip(self._labels, self._tags, strict=True):
            if tag in self._by_tag:
                raise InputError(f"the labels {self._by_tag[tag]!r} and {label!r} are the same tag")
            self._by_tag[tag] = label
        self._by_key: dict[str | int, _Tag] = dict(zip(self._labels, self._tags, strict=True))
        self._by_key.update(enumerate(self._tags))

    @classmethod
    def for_types(cls, types: Iterable[str], scheme: str, *, outside: bool = True) -> "TagSet":
        """Every label that `scheme` has for these types, after `O`. The type "" gives bare tags."""
        scheme = scheme_name(scheme)
        if scheme == "none":
            return cls(types, scheme)
        labels = [f"{x}-{type_}" if type_ else x for type_ in types for x in _LETTERS[scheme]]
        return cls(["O", *labels] if outside else labels, scheme)

    @property
    def labels(self) -> tuple[str, ...]:
        return self._labels

    @property
    def scheme(self) -> str:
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
        """The spans in one row of labels or indices; the indices -1 and -100 are passed over.

        A tag that cannot continue a span opens one, as in conlleval. With `strict`, a span that
        the scheme would have spelt otherwise is left out.
        """
        row = self._look_up(tags)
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
            if not strict or (self._may_open(before, row[first][1]) and self._may_close(tag)):
                spans.append(Span(row[first][0], position + 1, tag.type))
            first = last + 1
        return spans

    def tags(self, spans: Iterable[tuple[int, int, str]], length: int) -> list[str]:
        """The labels of `length` positions that spell these spans, which must not overlap."""
        row = [_OUTSIDE] * length
        end = 0
        for start, stop, type_ in sorted(spans):
            if not 0 <= start < stop <= length:
                raise InputError(f"the span ({start}, {stop}) is empty or outside 0 to {length}")
            if start < end:
                raise InputError(f"the span ({start}, {stop}) overlaps one that stops at {end}")
            before = row[start - 1] if start else _OUTSIDE
            row[start:stop] = [_Tag(r, type_) for r in self._spell(stop - start, type_, before)]
            end = stop
        for position, tag in enumerate(row):
            if tag not in self._by_tag:
                what = "lies in no span" if tag == _OUTSIDE else f"is in a {tag.type!r} span"
                raise InputError(f"position {position} {what}, and {self!r} has no label for it")
        return [self._by_tag[tag] for tag in row]

    def allowed_moves(self) -> tuple[tuple[Row, ...], Row, Row]:
        """`(transitions, start, end)`, true where allowed; `transitions[i][j]` is i -> j."""
        return (
            tuple(tuple(self._allows(a, b) for b in self._tags) for a in self._tags),
            tuple(self._allows(_OUTSIDE, tag) for tag in self._tags),
            tuple(self._allows(tag, _OUTSIDE) for tag in self._tags),
        )

    def illegal_moves(self, tags: Iterable[str | int]) -> list[int]:
        """Where each forbidden transition arrives: one past the last tag for a forbidden end."""
        found = []
        previous, position = _OUTSIDE, -1
        for position, tag in self._look_up(tags):
            if not self._allows(previous, tag):
                found.append(position)
            previous = tag
        return found if self._allows(previous, _OUTSIDE) else [*found, position + 1]

    def borders(self, first: str | int, last: str | int) -> tuple[Row, Row]:
        """`before` and `after` for `LinearChain.span_log_probs`, from a span's outer tags.

        They are true for each tag that leaves the span whole when it stands next to it.
        """
        (_, opening), (_, closing) = self._look_up([first, last])
        return (
            tuple(not _continues(tag, opening) for tag in self._tags),
            tuple(not _continues(closing, tag) for tag in self._tags),
        )

    def _parse(self, label: str) -> _Tag:
        if self._scheme == "none":
            return _Tag("S", label)
        part = split_label(label)
        if part is None or part[0] not in _LETTERS[self._scheme] + "O":
            raise InputError(
                f"the label {label!r} does not fit the scheme {self._scheme}, whose labels are O "
                f"and {', '.join(_LETTERS[self._scheme])}, bare or with a type as in B-PER"
            )
        return _Tag(_ROLES[part[0]], part[1])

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
        if self._scheme == "BIO":
            return "B" + "I" * (length - 1)
        if self._scheme == "IOB1":
            return ("B" if _continues(before, _Tag("I", type_)) else "I") + "I" * (length - 1)
        return "S" if length == 1 else "B" + "I" * (length - 2) + "E"

    def _may_open(self, previous: _Tag, tag: _Tag) -> bool:
        if self._scheme == "IOB1":
            return tag.role != "B" or _continues(previous, _Tag("I", tag.type))
        return tag.role in "BSO"

    def _may_close(self, tag: _Tag) -> bool:
        return self._scheme in ("BIO", "IOB1") or tag.role in "ESO"

    def _allows(self, previous: _Tag, tag: _Tag) -> bool:
        return _continues(previous, tag) or (
            self._may_close(previous) and self._may_open(previous, tag)
        )
