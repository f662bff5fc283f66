"""What the tagger asks of an encoder: units (characters or words) in, one vector a unit out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor, nn

from chaincrf.tagger.features.recipe import TrainingDefaults
from chaincrf.tagger.text.units import Columns, Units


@dataclass(frozen=True)
class Batch:
    """Sentences padded on the right. Each encoder decides what `tensors` holds."""

    mask: Tensor
    """(B, L), boolean, true at each unit."""
    tensors: Mapping[str, Tensor]

    def to(self, device: torch.device | str) -> Batch:
        moved = {name: tensor.to(device) for name, tensor in self.tensors.items()}
        return Batch(self.mask.to(device), moved)


class Projection(nn.Module):
    """One head's map from the encoder's vectors (B, L, width) to emissions (B, L, T)."""

    def __init__(self, width: int, num_tags: int) -> None:
        super().__init__()
        if width:
            self.linear = nn.Linear(width, num_tags)

    def forward(self, hidden: Tensor, batch: Batch) -> Tensor:
        emissions: Tensor = self.linear(hidden)
        return emissions

    def experts(self, hidden: Tensor, batch: Batch) -> list[Tensor]:
        """Emissions that are each trained on their own loss. `forward` gives their mean."""
        return [self(hidden, batch)]

    def rearrange(self, sources: list[int]) -> None:
        """Make each output compute what the output that `sources` lists for it does now."""
        if hasattr(self, "linear"):
            for weight in self.linear.parameters():
                weight.data = weight.data[sources]


class Encoder(nn.Module, ABC):
    """Turns each unit of a sentence into a vector that does not depend on the rest of the batch.

    Every parameter has a dense gradient. The weights are the state dict, which the tagger stores,
    and `save` writes the rest.
    """

    kind: str
    """Its name in a model folder."""
    width: int
    defaults: TrainingDefaults

    @abstractmethod
    def prepare(self, sentences: Sequence[Units], columns: Columns = None) -> Sequence[Any]:
        """Compute each sentence's features. It is fastest on many sentences at a time."""

    @abstractmethod
    def collate(self, prepared: Sequence[Any]) -> Batch:
        """Pad the features of one or more sentences, each of at least one unit, on the CPU."""

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """The units' vectors (B, L, width). Those of padding are finite, and never used."""

    @abstractmethod
    def random_sentences(self, count: int, longest: int, random: Random) -> Sequence[Units]:
        """Up to `count` random sentences from the encoder's vocabulary, none empty."""

    def freeze_rare(self, sentences: Sequence[Units]) -> None:
        """Do not train the embeddings of what is rare in these sentences, which would reveal it."""

    def auxiliary_loss(self, hidden: Tensor, batch: Batch) -> Tensor:
        """A loss of the encoder's own, summed over the batch, that training adds to the heads'."""
        return hidden.new_zeros((), dtype=torch.float32)

    def projection(self, num_tags: int) -> Projection:
        """A new output layer for one head."""
        return Projection(self.width, num_tags)

    @abstractmethod
    def embedding_parameters(self) -> list[nn.Parameter]:
        """The tables that adversarial training perturbs."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write all but the weights into an existing folder, as JSON and other plain files.

        JSON goes on one line: a copy that converts line ends, as git may, would fail its checksum.
        """
