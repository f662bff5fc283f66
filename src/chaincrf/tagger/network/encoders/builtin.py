"""The encoders that learn from the training text alone: a small network over feature embeddings.

Each head gets two experts: a layer on the network, and a linear model on window features, as in a
classic CRF. Each is trained to do the whole task, and tagging takes their mean. The encoder
`linear` has the second alone.
"""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from chaincrf.errors import InputError
from chaincrf.tagger.features.recipe import MOST_FEATURES, Recipe, recipe_for, training_defaults
from chaincrf.tagger.features.templates import UNIT, Features, Template, by_sentence
from chaincrf.tagger.network.encoders.base import Batch, Columns, Encoder, Projection, Units
from chaincrf.tagger.network.encoders.bilstm_cnn import BiLstm, DilatedCnn, Dropout
from chaincrf.tagger.network.encoders.embeddings import FeatureSum
from chaincrf.tagger.network.encoders.fixed_vectors import FixedVectors
from chaincrf.tagger.terms.lexicon import MARKS, Lexicon
from chaincrf.text.batching import padded

_EMBEDDING_SPREAD = 0.1
_NEIGHBOURS = 256
"""The BiLSTM predicts which of the commonest units comes next; the last class is all others."""
_NEIGHBOUR_WEIGHT = 0.1


class Evidence(NamedTuple):
    """What an encoder reads beside the units, and how many features of a kind it may keep."""

    columns: Columns = None
    lexicon: Lexicon | None = None
    most: int = MOST_FEATURES


def _collect(
    recipe: Recipe, sentences: Sequence[Units], evidence: Evidence, earlier: Features | None
) -> tuple[Recipe, Features]:
    columns, lexicon, most = evidence
    recipe = recipe.reading(MARKS if lexicon else (), len(columns[0][0]) if columns else 0)
    templates = [Template.parse(name) for name in recipe.templates]
    features = Features.collect(templates, sentences, columns, lexicon, most=most, earlier=earlier)
    return recipe, features


class BuiltInEncoder(Encoder):
    """All but the network, which a subclass supplies."""

    def __init__(self, recipe: Recipe, features: Features, vectors: FixedVectors | None) -> None:
        super().__init__()
        self.recipe, self.features, self.vectors = recipe, features, vectors
        self.width = recipe.width
        self.defaults = training_defaults(recipe.unit, int(features.counts(UNIT).sum()))
        self.inputs = nn.ModuleList(
            FeatureSum(features, table, _EMBEDDING_SPREAD) for table in recipe.inputs
        )
        self.network = self._network(sum(part.width for part in self._parts()))
        self.dropout = Dropout(recipe.dropout)

    @abstractmethod
    def _network(self, inputs: int) -> nn.Module:
        """A module from (B, L, inputs) and the mask to (B, L, width)."""

    @classmethod
    def build(
        cls,
        sentences: Sequence[Units],
        *,
        unit: str,
        vectors: FixedVectors | None,
        dropout: float | None,
        evidence: Evidence,
    ) -> BuiltInEncoder:
        if not any(sentences):
            raise InputError("There is no text to train on: every sentence is empty.")
        recipe = replace(recipe_for(unit, cls.kind), linear_reads_vectors=vectors is not None)
        if dropout is not None:
            recipe = recipe.with_dropout(dropout)
        return cls(*_collect(recipe, sentences, evidence, None), vectors)

    def grown(self, sentences: Sequence[Units], evidence: Evidence) -> BuiltInEncoder:
        """An encoder for the features of these sentences too. `take_over` gives it the weights."""
        evidence = evidence._replace(lexicon=evidence.lexicon or self.features.lexicon)
        grown = type(self)(*_collect(self.recipe, sentences, evidence, self.features), self.vectors)
        # Decay would wear away the features that only the earlier text had.
        defaults = training_defaults(self.recipe.unit, sum(map(len, sentences)))
        grown.defaults = replace(defaults, weight_decay=0.0)
        return grown

    def prepare(
        self, sentences: Sequence[Units], columns: Columns = None
    ) -> list[NDArray[np.int32]]:
        rows = self.features.extract(sentences, columns, to_train=self.training)
        if self.vectors is not None:
            rows = np.column_stack([rows, self.vectors.find(sentences)])
        return by_sentence(rows, sentences)

    def collate(self, prepared: Sequence[NDArray[np.int32]]) -> Batch:
        lengths = np.fromiter(map(len, prepared), np.int64, len(prepared))
        mask = np.arange(lengths.max()) < lengths[:, None]
        return Batch(torch.from_numpy(mask), {"features": torch.from_numpy(padded(prepared))})

    def forward(self, batch: Batch) -> Tensor:
        inputs = torch.cat([part(batch.tensors["features"]) for part in self._parts()], -1)
        hidden: Tensor = self.dropout(self.network(self.dropout(inputs), batch.mask))
        return hidden

    def _parts(self) -> list[FeatureSum | FixedVectors]:
        """Side by side, these turn feature numbers into the network's input."""
        parts = cast("list[FeatureSum | FixedVectors]", list(self.inputs))
        return parts if self.vectors is None else [*parts, self.vectors]

    def projection(self, num_tags: int) -> Projection:
        return _TwoExperts(self.recipe, self.features, num_tags, self.vectors)

    def embedding_parameters(self) -> list[nn.Parameter]:
        return list(self.inputs.parameters())

    def save(self, folder: Path) -> None:
        settings = {"recipe": asdict(self.recipe), "vectors": self.vectors is not None}
        (folder / "encoder.json").write_text(json.dumps(settings), encoding="ascii")
        self.features.save(folder)
        if self.vectors is not None:
            self.vectors.save(folder)

    @classmethod
    def load(cls, folder: Path) -> BuiltInEncoder:
        settings = json.loads((folder / "encoder.json").read_text(encoding="utf-8"))
        vectors = FixedVectors.load(folder) if settings["vectors"] else None
        return cls(Recipe.from_json(settings["recipe"]), Features.load(folder), vectors)


class BiLstmEncoder(BuiltInEncoder):
    kind = "bilstm"

    def __init__(self, recipe: Recipe, features: Features, vectors: FixedVectors | None) -> None:
        super().__init__(recipe, features, vectors)
        self.next_unit = nn.Linear(self.width // 2, _NEIGHBOURS)
        self.previous_unit = nn.Linear(self.width // 2, _NEIGHBOURS)

    def _network(self, inputs: int) -> nn.Module:
        return BiLstm(inputs, self.width)

    def auxiliary_loss(self, hidden: Tensor, batch: Batch) -> Tensor:
        """Each LSTM predicts the unit that it reads next, which teaches it more than tags can."""
        numbers = batch.tensors["features"][:, :, self.features.templates.index(UNIT)]
        units = numbers.clamp(max=_NEIGHBOURS - 1).long()
        ahead, behind = hidden.chunk(2, -1)
        scores = self.next_unit(ahead[:, :-1]), self.previous_unit(behind[:, 1:])
        losses = [
            nn.functional.cross_entropy(
                score.flatten(0, 1),
                gold.masked_fill(~batch.mask[:, 1:], -100).flatten(),
                reduction="sum",
            )
            for score, gold in zip(scores, (units[:, 1:], units[:, :-1]), strict=True)
        ]
        return _NEIGHBOUR_WEIGHT * (losses[0] + losses[1])


class CnnEncoder(BuiltInEncoder):
    kind = "cnn"

    def _network(self, inputs: int) -> nn.Module:
        return DilatedCnn(inputs, self.width, self.recipe.dropout)


class LinearEncoder(BuiltInEncoder):
    kind = "linear"

    def _network(self, inputs: int) -> nn.Module:
        return nn.Identity()

    def forward(self, batch: Batch) -> Tensor:
        return torch.empty(*batch.mask.shape, 0, device=batch.mask.device)


class _TwoExperts(Projection):
    _vectors: tuple[FixedVectors, ...] = ()

    def __init__(
        self, recipe: Recipe, features: Features, num_tags: int, vectors: FixedVectors | None
    ) -> None:
        super().__init__(recipe.width, num_tags)
        rank = min(num_tags, recipe.linear.width)
        self.window = FeatureSum(features, replace(recipe.linear, width=rank), spread=0.0)
        if vectors is not None and recipe.linear_reads_vectors:
            self._vectors = (vectors,)  # in a tuple, so that they are stored once
            self.of_vectors = nn.Parameter(torch.zeros(vectors.width, rank))
        self.mixing = None
        if num_tags > rank:
            # Starting from the identity, a head that outgrows the rank keeps what it has learned.
            further = torch.randn(rank, num_tags - rank) / rank**0.5
            self.mixing = nn.Parameter(torch.cat([torch.eye(rank), further], 1))

    def experts(self, hidden: Tensor, batch: Batch) -> list[Tensor]:
        window = self.window(batch.tensors["features"])
        for vectors in self._vectors:
            window = window + vectors(batch.tensors["features"]) @ self.of_vectors
        window = window if self.mixing is None else window @ self.mixing
        return [self.linear(hidden), window] if hidden.size(-1) else [window]

    def forward(self, hidden: Tensor, batch: Batch) -> Tensor:
        return torch.stack(self.experts(hidden, batch)).mean(0)
