"""`Spec`, which says in full how a file is read."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from chaincrf.corpus.roles import LABEL_ROLES, Columns, parse_columns, show_columns
from chaincrf.corpus.text_files import decode, load_bytes
from chaincrf.errors import InputError, argument
from chaincrf.tags.labels import SCHEMES, scheme_name

Labels = str | os.PathLike[str] | Sequence[str]

ROW, BLANK, TWO_BLANKS = "row", "blank", "two-blanks"
"""What may end a sentence, beside a word of the user's choice."""

OTHER_SCHEMES = ("IO", "single", "GROBID", "brackets")
"""The schemes that are read, but never written."""

UNITS = ("characters", "tokens", "utf-16", "bytes", "graphemes", "composed", "crlf-as-one")

_DELIMITERS = {"tab": "\t", "space": " ", "wide-space": "\u3000"}


@dataclass(frozen=True)
class Spec:
    """The `ReadingOptions`, parsed. A field that is None or empty is left to the guesser."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    skip_lines: int | None = None
    columns: Columns = ()
    sentence_end: str | None = None
    spans: str | None = None
    offsets: str | None = None
    scheme: str | None = None
    strip: str | None = None
    labels: tuple[str, ...] | None = None
    flat: bool = False
    strict: bool = False
    tasks: tuple[str, ...] = ()  # those that the file is wanted for, if any were named
    all_keys: bool = False  # the guesser looks at the keys of every record, and not of a sample

    @classmethod
    def parse(cls, given: Mapping[str, Any], *, strict: bool = False) -> "Spec":
        """From a mapping that holds the `ReadingOptions`, among any others."""
        values = {name: given[name] for name in _PARSERS if given.get(name) not in (None, "")}
        parsed = {name: _PARSERS[name](value) for name, value in values.items()}
        spec = cls(**parsed, strict=strict)
        spec.refuse_labels_as_features()
        return spec

    def refuse_labels_as_features(self) -> None:
        features = {column.lower() for column in self.named("feature")}
        for role, column in self.columns:
            if role in LABEL_ROLES and column.lower() in features:
                raise InputError(
                    f"{argument('columns')} names one column both as feature and as {role}, so a "
                    "model would read its answers. Give it one role"
                )

    def named(self, *roles: str) -> list[str]:
        """The columns that have one of these roles."""
        return [column for role, column in self.columns if role in roles]

    @property
    def label_columns(self) -> list[str]:
        return list(dict.fromkeys(self.named(*LABEL_ROLES)))

    @property
    def label_role(self) -> str:
        """The role that the user gave the labels, or else `tag`."""
        return next((role for role in LABEL_ROLES if self.named(role)), "tag")

    @property
    def may_hide_keys(self) -> bool:
        """Whether records below the guesser's sample may have other keys."""
        return self.format in ("json", "jsonl", "records") and not self.all_keys

    def options(self) -> dict[str, Any]:
        """The `ReadingOptions` that state this spec."""
        stated = {name: getattr(self, name) for name in _PARSERS}
        names = {delimiter: name for name, delimiter in _DELIMITERS.items()}
        stated["delimiter"] = names.get(stated["delimiter"], self.delimiter)
        stated["columns"] = show_columns(self.columns) or None
        stated["labels"] = self.labels and ",".join(self.labels)
        stated["flat"] = self.flat or None
        return {name: value for name, value in stated.items() if value is not None}

    def flags(self) -> tuple[str, ...]:
        """The words of a command line that state this spec."""
        words: list[str] = []
        for name, value in self.options().items():
            words.append("--" + name.replace("_", "-"))
            if value is not True:
                words.append(str(value))
        return tuple(words)

    def shown(self) -> str:
        """The options for a message, as its reader would type them."""
        return " ".join(argument(name, value) for name, value in self.options().items())


def _one_of(name: str, value: str, choices: Iterable[str]) -> str:
    known = {choice.lower(): choice for choice in choices}
    if value.lower() not in known:
        raise InputError(f"unknown {name} {value!r}: choose from {', '.join(known.values())}")
    return known[value.lower()]


def _delimiter(name: str) -> str:
    delimiter = _DELIMITERS.get(name, name.replace("\\t", "\t"))
    if len(delimiter) != 1 or delimiter in '\r\n"':
        raise InputError(f"{argument('delimiter')} is one character, or {', '.join(_DELIMITERS)}")
    return delimiter


def _offsets(name: str) -> str:
    if name == "inclusive":
        return "characters,inclusive"
    return _one_of("offsets", name, (x + end for x in UNITS for end in ("", ",inclusive")))


def _scheme(name: str) -> str:
    with suppress(InputError):
        name = scheme_name(name)
    return _one_of("scheme", name, (*SCHEMES[:-1], *OTHER_SCHEMES))


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise InputError(f"{argument('strip')} is no regular expression: {error}") from None


def _label_names(labels: Labels) -> tuple[str, ...]:
    if not isinstance(labels, str | os.PathLike):
        return tuple(labels)
    text = os.fspath(labels)
    if os.path.isfile(text):
        text = decode(load_bytes(text), text)[0]
    if text.lstrip().startswith("{"):
        raise InputError(
            f"{argument('labels')} takes names in order, not a mapping: write one name a line"
        )
    names = [name.strip(" \t\"'") for name in re.split(r"[,\r\n]", text.strip().strip("[]"))]
    names = [name for name in names if name]
    if len(names) < 2:
        raise InputError(
            f"{argument('labels')} {labels!r} is neither a file nor a list such as O,B-PER,I-PER"
        )
    return tuple(names)


_PARSERS: dict[str, Any] = {
    "format": str.lower,
    "encoding": str,
    "delimiter": _delimiter,
    "skip_lines": int,
    "columns": parse_columns,
    "sentence_end": str,
    "spans": str,
    "offsets": _offsets,
    "scheme": _scheme,
    "strip": _pattern,
    "labels": _label_names,
    "flat": bool,
}
