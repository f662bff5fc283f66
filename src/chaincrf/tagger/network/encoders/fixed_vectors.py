"""Pretrained vectors as one more input of a built-in encoder.

They are never trained, so that words which the training text lacks stay comparable with those that
it has. The encoder's own embeddings, beside them, learn what the task adds.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from chaincrf.corpus.notices import note
from chaincrf.errors import InputError, require_extra
from chaincrf.keywords import PathName
from chaincrf.tagger.features.vector_files import read_vectors
from chaincrf.tagger.features.vector_rows import VectorRows
from chaincrf.tagger.text.numbering import distinct
from chaincrf.tagger.text.rarity import common
from chaincrf.tagger.text.rules import PLAIN, TextRules
from chaincrf.tagger.text.units import Units

_FREQUENT_WORDS = 100_000
"""Rows taken from the top of the file, besides those of the training text's common words."""
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FILE_SUFFIXES = (".txt", ".vec", ".gz", ".bin", ".zip", ".bz2", ".emb")
_SCALE = 0.3
"""Vectors are scaled to this root mean square, which suits the learned embeddings beside them."""


def is_encoder(source: PathName | None) -> bool:
    """Whether vectors are to be made from a Hugging Face encoder, and not read from a file."""
    if source is None or Path(source).exists():
        return source is not None and Path(source).is_dir()
    return bool(_HUB_NAME.fullmatch(str(source))) and Path(source).suffix not in _FILE_SUFFIXES


class FixedVectors(nn.Module):
    def __init__(self, rows: VectorRows, width: int) -> None:
        super().__init__()
        self.rows, self.width = rows, width
        # Not a buffer, which would be sent to every process at each step of distributed training.
        self.weight = nn.Parameter(torch.zeros(len(rows.tokens) + 1, width), requires_grad=False)

    @classmethod
    def read(
        cls, path: Path, sentences: Sequence[Units], unit: str, rules: TextRules = PLAIN
    ) -> FixedVectors:
        seen = set(chain.from_iterable(sentences))
        wanted = common(sentences, ({*units, *map(str.lower, units)} for units in sentences))
        if unit == "char":
            found = read_vectors(path, 0, lambda token: len(token) == 1)
        else:
            found = read_vectors(path, _FREQUENT_WORDS, lambda token: rules.normal(token) in wanted)
        first: dict[str, NDArray[np.float32]] = {}
        for token, vector in found.items():
            first.setdefault(rules.normal(token), vector)
        values = torch.from_numpy(np.array(list(first.values())))
        return cls._of(str(path), VectorRows(list(first), pieces=False), values, seen, unit)

    @classmethod
    def make(
        cls,
        name: str,
        sentences: Sequence[Units],
        unit: str,
        device: torch.device,
        in_bfloat16: bool,
    ) -> FixedVectors:
        """Make vectors by running a Hugging Face encoder on the sentences."""
        require_extra("hf", f"'{name}' is no file, and a Hugging Face encoder", "transformers")
        from chaincrf.tagger.network.encoders.static_vectors import make_vectors

        tokens, values = make_vectors(name, sentences, unit, device, in_bfloat16)
        rows = VectorRows(tokens, pieces=unit == "word")
        return cls._of(name, rows, values, set(chain.from_iterable(sentences)), unit)

    @classmethod
    def _of(
        cls, name: str, rows: VectorRows, values: Tensor, seen: set[str], unit: str
    ) -> FixedVectors:
        covered = int(rows.find(seen).any(1).sum())
        units = "characters" if unit == "char" else "words"
        if not covered:
            raise InputError(
                f"{name} has a vector for none of the training text's {units}. Give vectors of "
                f"{units} in the same language, or choose the other unit."
            )
        vectors, scale = cls(rows, values.size(1)), float(values.square().mean().sqrt()) or 1.0
        vectors.weight[1:] = values * (_SCALE / scale / rows.rows_a_unit)
        note(f"has vectors for {covered} of the {len(seen)} distinct training {units}", name)
        return vectors

    def find(self, sentences: Sequence[Units]) -> NDArray[np.int32]:
        """The rows of each unit of all the sentences."""
        units, which = distinct(sentences)
        return self.rows.find(units)[which]

    def forward(self, numbers: Tensor) -> Tensor:
        """Map feature numbers (B, L, F) to vectors (B, L, width). The last are from `find`."""
        rows = numbers[..., -self.rows.rows_a_unit :].flatten(0, 1)
        vectors = nn.functional.embedding_bag(rows, self.weight, mode="sum")
        return vectors.view(*numbers.shape[:2], -1)
