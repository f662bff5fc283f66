"""Pretrained vectors as one more input of a built-in encoder.

They are never trained, so that words which the training text lacks stay comparable with those that
it has. The encoder's own embeddings, beside them, learn what the task adds.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from chaincrf.corpus.notices import note
from chaincrf.errors import InputError
from chaincrf.tagger.encoders.base import Units
from chaincrf.tagger.encoders.vector_files import read_vectors
from chaincrf.tagger.features import vector_rows
from chaincrf.tagger.units import fold

_FREQUENT_WORDS = 100_000
"""Rows taken from the top of the file, besides those of the training text's own words."""
_SPREAD = 0.3
"""Files differ widely in scale. This one suits the learned embeddings beside them."""


class FixedVectors(nn.Module):
    """Row 0, all zeros, serves the units that have no vector."""

    def __init__(self, tokens: Sequence[str], width: int) -> None:
        super().__init__()
        self.width = width
        self._rows = {token: row for row, token in enumerate(tokens, 1)}
        # A buffer would be sent to every process at every step of distributed training.
        self.weight = nn.Parameter(torch.zeros(len(tokens) + 1, width), requires_grad=False)

    @classmethod
    def read(cls, path: Path, sentences: Sequence[Units], unit: str) -> FixedVectors:
        seen = set(chain.from_iterable(sentences))
        wanted = seen | {token.lower() for token in seen}
        if unit == "char":
            found = read_vectors(path, 0, lambda token: len(token) == 1)
        else:
            found = read_vectors(path, _FREQUENT_WORDS, lambda token: fold(token) in wanted)
        first: dict[str, int] = {}
        for row, token in enumerate(found.tokens):
            first.setdefault(fold(token), row)
        covered = sum(token in first or token.lower() in first for token in seen)
        units = "characters" if unit == "char" else "words"
        if not covered:
            raise InputError(
                f"{path} has a vector for none of the training text's {units}. Give vectors of "
                f"{units} in the same language, or choose the other unit."
            )
        values = torch.from_numpy(found.values[list(first.values())])
        vectors = cls(list(first), found.width)
        vectors.weight[1:] = values * (_SPREAD / (float(values.square().mean().sqrt()) or 1.0))
        note(f"has vectors for {covered} of the {len(seen)} distinct training {units}", str(path))
        return vectors

    def find(self, sentences: Sequence[Units]) -> NDArray[np.int32]:
        """The row of each unit of all the sentences."""
        return vector_rows(self._rows, chain.from_iterable(sentences))

    @property
    def tokens(self) -> list[str]:
        return list(self._rows)

    def forward(self, numbers: Tensor) -> Tensor:
        """Feature numbers (B, L, F), of which the last is what `find` gave, to (B, L, width)."""
        return nn.functional.embedding(numbers[..., -1], self.weight)

    def save(self, folder: Path) -> None:
        listed = {"width": self.width, "tokens": self.tokens}
        (folder / "vectors.json").write_text(json.dumps(listed), encoding="ascii")

    @classmethod
    def load(cls, folder: Path) -> FixedVectors:
        listed = json.loads((folder / "vectors.json").read_text(encoding="utf-8"))
        return cls(listed["tokens"], listed["width"])
