"""What a user can say about a file, checked once."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from chaincrf.corpus.readers.columns import feature_roles, parse_columns
from chaincrf.corpus.text_files import load
from chaincrf.errors import InputError, argument
from chaincrf.tags.labels import scheme_name

FORMATS = (
    *("conll", "conllu", "segmented", "tagged", "json", "jsonl", "csv", "tsv", "brat"),
    *("webanno", "pubtator", "bars", "markup", "paired"),
)

Labels = str | os.PathLike[str] | Sequence[str]


@dataclass(frozen=True)
class Options:
    format: str | None = None
    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    labels: tuple[str, ...] | None = None
    scheme: str | None = None
    strict: bool = False
    tasks: tuple[str, ...] = ()  # those that the file is wanted for, if any were named

    @property
    def features(self) -> list[str]:
        """The roles in `columns` that are features."""
        return feature_roles(self.columns)

    @classmethod
    def parse(
        cls, given: Mapping[str, Any], *, scheme: str | None = None, strict: bool = False
    ) -> "Options":
        """From a mapping that holds the `ReadingOptions`, among any others."""
        return cls(
            _format_name(given.get("format")),
            given.get("encoding"),
            parse_columns(given["columns"]) if given.get("columns") else {},
            _label_names(given.get("labels")),
            _span_scheme(scheme),
            strict,
        )


def _format_name(format: str | None) -> str | None:
    name = format and format.lower()
    if name is not None and name not in FORMATS:
        raise InputError(
            f"unknown format {format!r}: choose from {', '.join(FORMATS)}. The exports of doccano "
            f"and Label Studio are json or jsonl, and need no {argument('format')}"
        )
    return name


def _span_scheme(scheme: str | None) -> str | None:
    if scheme is None or scheme == "auto":
        return None
    if scheme_name(scheme) == "none":
        raise InputError(
            "entity tags need a scheme; name a column of other tags with "
            f"{argument('columns', 'pos=N')}"
        )
    return scheme_name(scheme)


def _label_names(labels: Labels | None) -> tuple[str, ...] | None:
    if not isinstance(labels, str | os.PathLike):
        return None if labels is None else tuple(labels)
    text = load(os.fspath(labels)).text if os.path.isfile(labels) else os.fspath(labels)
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
