"""The encoders that learn from the training text alone: a small network over feature embeddings.

Each head has two experts: a layer on the network, and a linear model on window features, as in a
classic CRF. Each is trained to do the whole task, and tagging takes their mean. The encoder
`linear` has no network, and so only the second.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from chaincrf.tagger.features.recipe import MOST_FEATURES, Recipe, training_defaults
from chaincrf.tagger.features.sampling import sample_sentences
from chaincrf.tagger.features.spec import EncoderSpec
from chaincrf.tagger.features.templates import UNIT, Features, Template, by_sentence
from chaincrf.tagger.network.encoders.base import Batch, Encoder, Projection
from chaincrf.tagger.network.encoders.bilstm_cnn import BiLstm, DilatedCnn, Dropout
from chaincrf.tagger.network.encoders.embeddings import FeatureSum
from chaincrf.tagger.network.encoders.fixed_vectors import FixedVectors
from chaincrf.tagger.terms.lexicon import TERM_ATTRIBUTES, Lexicon
from chaincrf.tagger.text.units import Columns, Units
from chaincrf.text.batching import padded

_EMBEDDING_STD = 0.1
_NEIGHBOUR_WEIGHT = 0.1
_NO_UNIT = -100
"""The class that `cross_entropy` ignores."""


class Evidence(NamedTuple):
    """An encoder's inputs beside the units, and the most features to keep of each template."""

    columns: Columns = None
    lexicon: Lexicon | None = None
    most: int = MOST_FEATURES


def collect_features(
    recipe: Recipe, sentences: Sequence[Units], evidence: Evidence, earlier: Features | None = None
) -> tuple[Recipe, Features]:
    """The recipe with templates for the `evidence`, and the sentences' features under it."""
    columns, lexicon, most = evidence
    recipe = recipe.with_inputs(
        TERM_ATTRIBUTES if lexicon else (), len(columns[0][0]) if columns else 0
    )
    templates = [Template.parse(name) for name in recipe.templates]
    features = Features.collect(templates, sentences, columns, lexicon, most=most, earlier=earlier)
    return recipe, features


class BuiltInEncoder(Encoder):
    def __init__(
        self, kind: str, recipe: Recipe, features: Features, vectors: FixedVectors | None
    ) -> None:
        super().__init__()
        self.kind, self.recipe, self.features, self.vectors = kind, recipe, features, vectors
        self.width = recipe.width
        self.inputs = nn.ModuleList(
            FeatureSum(features, table, _EMBEDDING_STD) for table in recipe.inputs
        )
        self.dropout = Dropout(recipe.dropout)
        inputs = sum(part.width for part in self._parts())
        if kind == "cnn":
            self.network: nn.Module = DilatedCnn(inputs, self.width, recipe.dropout)
        elif kind == "bilstm":
            self.network = BiLstm(inputs, self.width)
            self.next_unit = nn.Linear(self.width // 2, recipe.neighbours)
            self.previous_unit = nn.Linear(self.width // 2, recipe.neighbours)

    def grown(self, sentences: Sequence[Units], evidence: Evidence) -> BuiltInEncoder:
        """A new, untrained encoder that has these sentences' features as well as its own."""
        evidence = evidence._replace(lexicon=evidence.lexicon or self.features.lexicon)
        recipe, features = collect_features(self.recipe, sentences, evidence, self.features)
        grown = BuiltInEncoder(self.kind, recipe, features, self.vectors)
        # Decay would wear away the features that only the earlier text had.
        grown.defaults = replace(training_defaults(recipe.unit, sentences), weight_decay=0.0)
        return grown

    def random_sentences(self, count: int, longest: int, random: Random) -> Sequence[Units]:
        return sample_sentences(self.features, count, longest, random)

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
        if self.kind == "linear":
            return torch.empty(*batch.mask.shape, 0, device=batch.mask.device)
        inputs = torch.cat([part(batch.tensors["features"]) for part in self._parts()], -1)
        hidden: Tensor = self.dropout(self.network(self.dropout(inputs), batch.mask))
        return hidden

    def _parts(self) -> list[FeatureSum | FixedVectors]:
        """The embeddings whose outputs are concatenated into the network's input."""
        parts = cast("list[FeatureSum | FixedVectors]", list(self.inputs))
        return parts if self.vectors is None else [*parts, self.vectors]

    def projection(self, num_tags: int) -> Projection:
        return _TwoExperts(self.recipe, self.features, num_tags, self.vectors)

    def embedding_parameters(self) -> list[nn.Parameter]:
        return list(self.inputs.parameters())

    @property
    def spec(self) -> EncoderSpec:
        vectors = (None, 0) if self.vectors is None else (self.vectors.rows, self.vectors.width)
        return EncoderSpec(self.kind, self.recipe, self.features, *vectors)

    def save(self, folder: Path) -> None:
        self.spec.save(folder)

    def auxiliary_loss(self, hidden: Tensor, batch: Batch) -> Tensor:
        """The BiLSTM's language-model loss: each direction predicts the unit that it reads next."""
        if self.kind != "bilstm":
            return super().auxiliary_loss(hidden, batch)
        numbers = batch.tensors["features"][:, :, self.features.templates.index(UNIT)]
        units = numbers.clamp(max=self.recipe.neighbours - 1).long()
        around = nn.functional.pad(units.masked_fill(~batch.mask, _NO_UNIT), (1, 1), value=_NO_UNIT)
        gold = torch.cat([around[:, 2:], around[:, :-2].masked_fill(~batch.mask, _NO_UNIT)])
        ahead, behind = hidden.flatten(0, 1).chunk(2, 1)
        scores = torch.cat([self.next_unit(ahead), self.previous_unit(behind)])
        loss = nn.functional.cross_entropy(scores, gold.ravel(), reduction="sum")
        return _NEIGHBOUR_WEIGHT * loss


class _TwoExperts(Projection):
    """A layer on the network, and a low-rank linear model on the window features."""

    def __init__(
        self, recipe: Recipe, features: Features, num_tags: int, vectors: FixedVectors | None
    ) -> None:
        super().__init__(recipe.width, num_tags)
        rank = min(num_tags, recipe.linear.width)
        self.window = FeatureSum(features, replace(recipe.linear, width=rank), std=0.0)
        self._vectors: tuple[FixedVectors, ...] = ()
        if vectors is not None and recipe.linear_reads_vectors:
            self._vectors = (vectors,)  # in a tuple, so that it is not saved with each head too
            self.of_vectors = nn.Parameter(torch.zeros(vectors.width, rank))
        self.mixing = None
        if num_tags > rank:
            # It starts as the identity, so a head that gains tags keeps what it has learnt.
            further = torch.randn(rank, num_tags - rank) / rank**0.5
            self.mixing = nn.Parameter(torch.cat([torch.eye(rank), further], 1))

    def experts(self, hidden: Tensor, batch: Batch) -> list[Tensor]:
        window = self.window(batch.tensors["features"])
        if self._vectors:
            window = window + self._vectors[0](batch.tensors["features"]) @ self.of_vectors
        window = window if self.mixing is None else window @ self.mixing
        return [self.linear(hidden), window] if hidden.size(-1) else [window]

    def rearrange(self, sources: list[int]) -> None:
        super().rearrange(sources)
        unmixed = [self.window.weight, self.of_vectors] if self._vectors else [self.window.weight]
        for weight in unmixed if self.mixing is None else [self.mixing]:
            weight.data = weight.data[:, sources].contiguous()

    def forward(self, hidden: Tensor, batch: Batch) -> Tensor:
        return torch.stack(self.experts(hidden, batch)).mean(0)
