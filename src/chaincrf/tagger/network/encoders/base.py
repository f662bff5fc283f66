"""What the tagger asks of an encoder: units (characters or words) in, one vector a unit out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from chaincrf.tagger.features.recipe import TrainingDefaults
from chaincrf.tagger.text.units import Columns, Units

__all__ = ["Batch", "Columns", "Encoder", "Projection", "TrainingDefaults", "Units"]


@dataclass(frozen=True)
class Batch:
    """Sentences padded on the right. `tensors` is the encoder's own business."""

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
        """The emissions to train on: the head's loss is the mean of its loss on each of these.

        Their mean is what `forward` gives.
        """
        return [self(hidden, batch)]


class Encoder(nn.Module, ABC):
    """Turns each unit of a sentence into a vector that does not depend on the rest of the batch.

    Every parameter has a dense gradient. The weights are the state dict, which the tagger stores;
    `save` and `load` deal with all the rest.
    """

    kind: ClassVar[str]
    """The name under which a saved model finds the class again."""
    width: int
    defaults: TrainingDefaults

    @abstractmethod
    def prepare(self, sentences: Sequence[Units], columns: Columns = None) -> Sequence[Any]:
        """Each sentence's features, to be computed once. Fastest on many sentences at a time."""

    @abstractmethod
    def collate(self, prepared: Sequence[Any]) -> Batch:
        """Pad the features of one or more sentences, each of at least one unit, on the CPU."""

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """(B, L, width), with dropout in training mode. What padding holds is finite and unused."""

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

    @classmethod
    @abstractmethod
    def load(cls, folder: Path) -> Encoder:
        """Rebuild what `save` wrote, ready for `load_state_dict`, offline and running no code."""
