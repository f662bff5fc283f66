"""The network: one shared encoder, and a CRF head for each task."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from chaincrf.tagger.encoders import Batch, Encoder
from chaincrf.tagger.heads import Head, build_head
from chaincrf.tagger.passages import Passages
from chaincrf.tagger.predictor import tasks_of


class Model(nn.Module):
    """`labels` gives each task its labels; `words` are those that the segmenter was trained on."""

    passages = Passages()

    def __init__(
        self,
        encoder: Encoder,
        unit: str,
        labels: Mapping[str, Sequence[str]],
        words: Iterable[str] = (),
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.unit = unit
        self.tasks = tasks_of(unit, labels)
        self.loss_names = (*self.tasks, "encoder")
        self.heads = nn.ModuleDict(
            {task: build_head(task, encoder, unit, labels[task]) for task in self.tasks}
        )
        self.words = frozenset(words)

    @property
    def device(self) -> torch.device:
        return self.head(self.tasks[0]).crf.transitions.device

    def head(self, task: str) -> Head:
        return cast(Head, self.heads[task])

    def forward(self, batch: Batch, gold: Mapping[str, Tensor], miss_cost: float = 0.0) -> Tensor:
        """The losses that `loss_names` names, each summed over the batch."""
        hidden = self.encoder(batch)
        losses = [self.head(task).loss(hidden, batch, gold[task], miss_cost) for task in self.tasks]
        return torch.stack([*losses, self.encoder.auxiliary_loss(hidden, batch).float()])

    def inherit_head(self, task: str, old: Head) -> None:
        """Start a head from `old`, whose labels are the first of its own."""
        weights = self.head(task).state_dict()
        for name, tensor in old.state_dict().items():
            weights[name][tuple(slice(size) for size in tensor.shape)] = tensor
