"""The network: one shared encoder, and a CRF head for each task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from chaincrf.tagger.calibration import Calibration
from chaincrf.tagger.model_folder import ModelInfo
from chaincrf.tagger.network.encoders.base import Batch, Encoder
from chaincrf.tagger.network.encoders.embeddings import copy_weights
from chaincrf.tagger.network.heads import Head, Target, build_head
from chaincrf.tagger.text.nesting import FLAT, Nesting
from chaincrf.tagger.text.passages import Passages
from chaincrf.tagger.text.rules import TextRules
from chaincrf.tagger.text.tag_sets import tasks_of


class Model(nn.Module):
    """The network, with the other things that a model folder stores: see `ModelInfo`."""

    passages = Passages()
    rules = TextRules()
    calibration: Calibration | None = None

    def __init__(
        self,
        encoder: Encoder,
        unit: str,
        labels: Mapping[str, Sequence[str]],
        words: Mapping[str, int] | None = None,
        nesting: Nesting = FLAT,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.unit = unit
        self.nesting = nesting if "ner" in labels else FLAT
        self.tasks = tasks_of(unit, labels)
        self.loss_names = (*self.tasks, "encoder")
        self.heads = nn.ModuleDict(
            {task: build_head(task, encoder, unit, labels[task], nesting) for task in self.tasks}
        )
        self.words = dict(words or {})

    @property
    def device(self) -> torch.device:
        return self.head(self.tasks[0]).crf.transitions.device

    @property
    def info(self) -> ModelInfo:
        labels = {task: self.head(task).labels for task in self.tasks}
        return ModelInfo(
            self.encoder.kind,
            self.unit,
            labels,
            self.words,
            self.passages,
            self.calibration,
            self.rules,
            self.nesting,
        )

    def head(self, task: str) -> Head:
        return cast(Head, self.heads[task])

    def forward(self, batch: Batch, gold: Mapping[str, Target], miss_cost: float = 0.0) -> Tensor:
        """The losses that `loss_names` names, each summed over the batch."""
        hidden = self.encoder(batch)
        losses = [self.head(task).loss(hidden, batch, gold[task], miss_cost) for task in self.tasks]
        return torch.stack([*losses, self.encoder.auxiliary_loss(hidden, batch).float()])

    def tasks_from(self, old: Model) -> list[str]:
        """The tasks whose heads go on from those of `old`, and so start with its labels."""
        shared = (
            (x, self.head(x).labels, old.head(x).labels) for x in self.tasks if x in old.tasks
        )
        return [task for task, own, earlier in shared if own[: len(earlier)] == earlier]

    def inherit(self, old: Model) -> None:
        """Copy from `old` the weights of the encoder, and of the heads that go on from its own."""
        for task in self.tasks_from(old):
            self.head(task).inherit(old.head(task))
        if self.encoder is not old.encoder:
            copy_weights(self.encoder, old.encoder)
