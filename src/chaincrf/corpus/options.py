"""What a user can say about a file, checked once."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from chaincrf.corpus.decoding import load
from chaincrf.errors import InputError
from chaincrf.schemes import scheme_name

FORMATS = ("conll", "conllu", "segmented", "tagged", "json", "jsonl", "csv", "tsv", "brat")

_ALIASES = {"columns": "conll", "conll-u": "conllu", "text": "segmented", "spans": "jsonl"}


@dataclass(frozen=True)
class Options:
    format: str | None
    encoding: str | None
    columns: str | None
    labels: tuple[str, ...] | None
    scheme: str | None
    strict: bool

    @classmethod
    def of(
        cls,
        format: str | None,
        encoding: str | None,
        columns: str | None,
        labels: str | Sequence[str] | None,
        scheme: str | None,
        strict: bool,
    ) -> "Options":
        """From the arguments of `read`."""
        return cls(
            _format_name(format),
            encoding,
            columns,
            _label_names(labels),
            _span_scheme(scheme),
            strict,
        )


def _format_name(format: str | None) -> str | None:
    name = format and _ALIASES.get(format.lower(), format.lower())
    if name is not None and name not in FORMATS:
        raise InputError(f"unknown format {format!r}: choose from {', '.join(FORMATS)}")
    return name


def _span_scheme(scheme: str | None) -> str | None:
    if scheme is None or scheme == "auto":
        return None
    if scheme_name(scheme) == "none":
        raise InputError(
            "entity tags need a scheme; name a column of other tags with --columns pos=N"
        )
    return scheme_name(scheme)


def _label_names(labels: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if not isinstance(labels, str | os.PathLike):
        return None if labels is None else tuple(labels)
    text = load(os.fspath(labels)).text if os.path.isfile(labels) else os.fspath(labels)
    if text.lstrip().startswith("{"):
        raise InputError("--labels takes names in order, not a mapping: write one name a line")
    names = [name.strip(" \t\"'") for name in re.split(r"[,\r\n]", text.strip().strip("[]"))]
    names = [name for name in names if name]
    if len(names) < 2:
        raise InputError(f"--labels {labels!r} is neither a file nor a list such as O,B-PER,I-PER")
    return tuple(names)
