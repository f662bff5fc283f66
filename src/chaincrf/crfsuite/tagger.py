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

from chaincrf.crfsuite import model_file
from chaincrf.crfsuite.items import as_text
from chaincrf.crfsuite.model import Model, Weights
from chaincrf.crfsuite.native import Array
from chaincrf.numpy import LinearChain

Pairs = dict[tuple[str, str], float]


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

    def __init__(self) -> None:
        self.close()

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
        self._opened: tuple[Model, model_file.Header] | None = None
        self._emissions, self._best = array("d"), list[str]()
        self._marginals: Array | None = None

    def labels(self) -> list[str]:
        """The model's labels."""
        return list(self._model.labels)

    def set(self, xseq: Any) -> None:
        """Set the sequence for later calls of `tag`, `probability` and `marginal`."""
        self._emissions, self._best = self._model.score(xseq)
        self._marginals = None

    def tag(self, xseq: Any = None) -> list[str]:
        """The most probable labels of this sequence, or else of the one that was set."""
        if xseq is None:
            return list(self._best) if self._model else []
        # Not read back from the attributes, which another thread may set meanwhile.
        emissions, best = self._model.score(xseq)
        self._emissions, self._best, self._marginals = emissions, best, None
        return list(best)

    def probability(self, yseq: Iterable[str]) -> float:
        """The probability of these labels, for the sequence that was set."""
        tags, length = list(map(self._number, yseq)), len(self.tag())
        if len(tags) != length:
            raise ValueError(
                f"The numbers of items and labels differ: |x| = {length}, |y| = {len(tags)}"
            )
        return float(np.exp(self._chain().log_prob([tags])[0])) if tags else 0.0

    def marginal(self, y: str, pos: int) -> float:
        """The probability of the label `y` at a position of the sequence that was set."""
        number = self._number(y)
        if not 0 <= pos < len(self._best):
            raise ValueError(f"The position {pos} is outside the {len(self._best)} items")
        if self._marginals is None:
            self._marginals = self._chain().marginals()[0]
        return float(self._marginals[pos, number])

    def info(self) -> ParsedDump:
        """The model's `labels`, `attributes`, `transitions` and `state_features`."""
        if self._opened is None:
            raise RuntimeError("Tagger is closed")
        model, header = self._opened
        attributes = model.attributes.names().decoded()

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
        if filename is None:
            sys.stdout.writelines(blocks)
        else:
            Path(filename).write_text("".join(blocks), encoding="utf-8")

    @property
    def _model(self) -> Model:
        if self._opened is None:
            raise ValueError("The tagger is not opened")
        return self._opened[0]

    def _open_file(self, name: str | bytes | os.PathLike[str]) -> bytes:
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

    def _chain(self) -> LinearChain:
        return self._model.chain(self._emissions)
