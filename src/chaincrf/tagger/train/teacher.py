"""Another model's distribution over paths, as what a new model is to learn (Hinton et al. 2015)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from chaincrf.errors import InputError, argument
from chaincrf.tagger.network.heads import Head
from chaincrf.tagger.network.storage import load_model
from chaincrf.tagger.predict.on_torch import TorchPredictor, predictor_of
from chaincrf.tagger.predict.predictor import Array, Predictor, Query, not_finite
from chaincrf.tagger.text.tag_sets import tag_set
from chaincrf.tagger.text.units import View
from chaincrf.text.batching import sorted_batches

Reading = dict[str, Array]
"""For one text, each head's emissions (L, outputs), in float16."""


@dataclass(frozen=True)
class Teacher:
    name: str
    model: Predictor

    @classmethod
    def load(cls, folder: str, device: torch.device, *, in_bfloat16: bool) -> Teacher:
        model = predictor_of(load_model(Path(folder)).to(device))
        if isinstance(model, TorchPredictor):
            model.in_bfloat16 = in_bfloat16
        return cls(folder, model)

    def check_reads_raw_text(self) -> None:
        if self.model.column_count:
            raise InputError(
                f"{self.name} reads feature columns, which the text of {argument('unlabelled')} "
                "does not have."
            )

    def read(
        self, views: Sequence[View], tasks: tuple[str, ...], advance: Callable[[int], None]
    ) -> list[Reading]:
        if not self.model.column_count:  # a student may read more than its teacher
            views = [replace(view, values=None) for view in views]
        readings: list[Reading] = [{} for _ in views]
        lengths = [len(view.units) for view in views]
        for indices in sorted_batches(lengths, self.model.budget):
            with self.model.memory_errors(views[indices[0]], Query(tasks)):
                found = self.model.emissions([views[index] for index in indices], tasks)
            for task, rows in found.items():
                if not np.abs(rows).max() < np.finfo(np.float16).max:
                    raise not_finite()
                for index, row in zip(indices, rows, strict=True):
                    readings[index][task] = row[: lengths[index]].astype(np.float16)
            advance(len(indices))
        return readings

    def in_tags_of(self, task: str, head: Head) -> Translation:
        """A label that the teacher lacks takes the scores of its first tag, which in NER is O."""
        own = {label: n for n, label in enumerate(tag_set(task, self.model.labels[task]).labels)}
        order = np.array([own.get(label, 0) for label in head.tags.labels])
        transitions, start, end = self.model.moves[task]
        moves = transitions[order][:, order], start[order], end[order]
        legal = map(np.array, head.tags.allowed_moves())
        return Translation(
            (order[:, None] * head.scores_a_tag + np.arange(head.scores_a_tag)).ravel(),
            np.array([label in own for label in head.tags.labels]),
            [np.where(a, b, np.float32(-np.inf)) for a, b in zip(legal, moves, strict=True)],
        )


@dataclass(frozen=True)
class Translation:
    """One of the teacher's heads, in the student's order of tags."""

    outputs: Array
    """For each of the student's outputs, the teacher's."""
    has: Array
    """(T,): whether the teacher has the tag."""
    moves: Sequence[Array]


def as_tensors(readings: Sequence[Reading], tasks: Sequence[str]) -> dict[str, torch.Tensor]:
    return {task: torch.from_numpy(np.concatenate([x[task] for x in readings])) for task in tasks}


def from_tensors(tensors: Mapping[str, torch.Tensor], views: Sequence[View]) -> list[Reading]:
    lengths = [len(view.units) for view in views]
    parts = zip(*(tensor.split(lengths) for tensor in tensors.values()), strict=True)  # type: ignore[no-untyped-call]
    return [{task: x.numpy() for task, x in zip(tensors, own, strict=True)} for own in parts]
