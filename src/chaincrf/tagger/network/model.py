"""The network: one shared encoder, and a CRF head for each task."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from chaincrf.tagger.calibration import Calibration
from chaincrf.tagger.network.encoders import Batch, Encoder
from chaincrf.tagger.network.encoders.embeddings import take_over
from chaincrf.tagger.network.heads import Head, Target, build_head
from chaincrf.tagger.text.passages import Passages
from chaincrf.tagger.text.tag_sets import tasks_of


class Model(nn.Module):
    """`labels` gives each task its labels; `words` are those that the segmenter was trained on."""

    passages = Passages()
    calibration: Calibration | None = None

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

    def forward(self, batch: Batch, gold: Mapping[str, Target], miss_cost: float = 0.0) -> Tensor:
        """The losses that `loss_names` names, each summed over the batch."""
        hidden = self.encoder(batch)
        losses = [self.head(task).loss(hidden, batch, gold[task], miss_cost) for task in self.tasks]
        return torch.stack([*losses, self.encoder.auxiliary_loss(hidden, batch).float()])

    def inherit(self, old: Model, tasks: Sequence[str]) -> None:
        """Start the encoder and these heads from `old`, whose labels are the first of their own."""
        for task in tasks:
            take_over(self.head(task), old.head(task))
        if self.encoder is not old.encoder:
            take_over(self.encoder, old.encoder)
