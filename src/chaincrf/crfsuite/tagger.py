"""`Tagger`: a model file, and the labels and probabilities that it gives."""

from __future__ import annotations

import os
import sys
from array import array
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from chaincrf.atomic import overwrite
from chaincrf.crfsuite import model_file
from chaincrf.crfsuite.items import as_text, decode_name
from chaincrf.crfsuite.model import Model, Weights
from chaincrf.crfsuite.native import Array

Pairs = dict[tuple[str, str], float]
Scored = tuple["array[float]", list[str]]
"""A sequence's emissions and best labels. One value, so that threads cannot mix two sequences."""
_NO_SEQUENCE: Scored = array("d"), []


@dataclass
class ParsedDump:
    """What `Tagger.dump` writes: numbers are text, and weights have six decimals."""

    header: dict[str, str]
    labels: dict[str, str]
    attributes: dict[str, str]
    transitions: Pairs
    state_features: Pairs


class Tagger:
    """Tags with a model in CRFsuite's format. It remembers the sequence that it was last given."""

    # Defaults here, since a subclass of python-crfsuite's class need not call its `__init__`.
    _opened: tuple[Model, model_file.Header] | None = None
    _current: Scored = _NO_SEQUENCE
    _marginals: tuple[Scored, Array] | None = None

    def __init__(self) -> None:
        self._opened = None

    def open(self, name: str | bytes | os.PathLike[str]) -> closing[Tagger]:
        """Read a model file. The result is a context manager that closes the tagger."""
        self._open_file(name)
        return closing(self)

    def open_inmemory(self, value: bytes) -> closing[Tagger]:
        """As `open`, for the bytes of a model file."""
        self._open(bytes(memoryview(value)), "")
        return closing(self)

    def close(self) -> None:
        """Release the model."""
        self._opened, self._current, self._marginals = None, _NO_SEQUENCE, None

    def labels(self) -> list[str]:
        """The model's labels."""
        return list(self._model.labels)

    def set(self, xseq: Any) -> None:
        """Set the sequence for later calls of `tag`, `probability` and `marginal`."""
        self._current = self._model.score(xseq)

    def tag(self, xseq: Any = None) -> list[str]:
        """The most probable labels of this sequence, or else of the one that was set."""
        if xseq is None:
            return self._current[1][:] if self._model else []
        return self._set(xseq)[1][:]

    def probability(self, yseq: Iterable[str]) -> float:
        """The probability of these labels, for the sequence that was set. 0 if that is empty."""
        model, (emissions, best) = self._model, self._current
        if not best:
            return 0.0
        if len(labels := list(yseq)) != len(best):
            raise ValueError(
                f"The numbers of items and labels differ: |x| = {len(best)}, |y| = {len(labels)}"
            )
        return float(np.exp(model.chain(emissions).log_prob([[*map(self._number, labels)]])[0]))

    def marginal(self, y: str, pos: int) -> float:
        """The probability of the label `y` at a position of the sequence that was set."""
        model, current, cached = self._model, self._current, self._marginals
        emissions, best = current
        if not best:
            return 0.0
        if not 0 <= pos < len(best):
            raise ValueError(f"The position {pos} is outside the {len(best)} items")
        if cached is None or cached[0] is not current:
            cached = self._marginals = current, model.chain(emissions).marginals()[0]
        return float(cached[1][int(pos), self._number(y)])

    def info(self) -> ParsedDump:
        """The model's `labels`, `attributes`, `transitions` and `state_features`."""
        header, model = self._header, self._model
        attributes = list(map(decode_name, model.attributes.names().split()))

        def shown(name: str, value: Any) -> str:
            text = value.decode() if isinstance(value, bytes) else str(value)
            return f"0x{value:X}" if name.startswith("off_") else text

        def pairs(sources: list[str], weights: Weights) -> Pairs:
            features = zip(*(part.tolist() for part in weights), strict=True)
            return {(sources[a], model.labels[b]): round(weight, 6) for a, b, weight in features}

        return ParsedDump(
            {name: shown(name, value) for name, value in header._asdict().items()},
            {label: str(n) for n, label in enumerate(model.labels)},
            {attribute: str(n) for n, attribute in enumerate(attributes)},
            pairs(model.labels, model.transitions),
            pairs(attributes, model.states),
        )

    def dump(self, filename: str | os.PathLike[str] | None = None) -> None:
        """Write the model as CRFsuite's plain text, to a file or else to standard output."""
        info = self.info()
        sections = {
            "FILEHEADER": (f"{name}: {value}" for name, value in info.header.items()),
            "LABELS": (f"{n:>5}: {name}" for name, n in info.labels.items()),
            "ATTRIBUTES": (f"{n:>5}: {name}" for name, n in info.attributes.items()),
            "TRANSITIONS": (f"(1) {a} --> {b}: {w:f}" for (a, b), w in info.transitions.items()),
            "STATE_FEATURES": (
                f"(0) {a} --> {b}: {w:f}" for (a, b), w in info.state_features.items()
            ),
        }
        blocks = (
            "\n  ".join([f"{name} = {{", *lines]) + "\n}\n\n" for name, lines in sections.items()
        )
        text = "".join(blocks).encode(errors="surrogateescape")
        if filename is None:
            sys.stdout.write(text.decode(errors="backslashreplace"))
        else:
            overwrite(Path(os.fsdecode(filename)), text)

    @property
    def _model(self) -> Model:
        if self._opened is None:
            raise ValueError("The tagger is not opened")
        return self._opened[0]

    @property
    def _header(self) -> model_file.Header:
        if self._opened is None:
            raise RuntimeError("Tagger is closed")
        return self._opened[1]

    def _open_file(self, name: str | bytes | os.PathLike[str]) -> bytes:
        """Open a model file, and return its bytes."""
        with open(name, "rb") as file:
            start = file.read(4)
            data = start + file.read() if start == b"lCRF" else start
        self._open(data, f" file {name!r}")
        return data

    def _open(self, data: bytes, what: str) -> None:
        try:
            opened = model_file.read(data), model_file.read_header(data)
        except ValueError as error:
            raise ValueError(f"Invalid model{what}: {error}") from None
        self.close()
        self._opened = opened

    def _number(self, label: str) -> int:
        if (label := as_text(label)) not in self._model.labels:
            raise RuntimeError(f"The model has no label {label!r}")
        return self._model.labels.index(label)

    def _set(self, xseq: Any) -> Scored:
        """Call `set`, and return this sequence's result, whatever other threads set meanwhile."""
        if type(self).set is not Tagger.set:
            self.set(xseq)
            return self._current
        scored = self._current = self._model.score(xseq)
        return scored
