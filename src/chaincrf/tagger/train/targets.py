"""A training set's features and targets, computed once, and the batches that are made of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from chaincrf.tagger.network.encoders import Batch
from chaincrf.tagger.network.heads import OFF, Head, Target
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.predict.predictor import Array
from chaincrf.tagger.text.units import columns_of
from chaincrf.tagger.train.examples import Example
from chaincrf.tagger.train.teacher import Teacher, Translation
from chaincrf.text.batching import padded
from chaincrf.torch.distribution import LinearChain


class _Lesson(NamedTuple):
    """What one sentence tells one head."""

    tags: Array
    allowed: Array | None = None
    """(L, T), where the labels leave a choice."""
    taught: Array | None = None
    """The teacher's emissions, to make that choice."""
    judged: Array | None = None
    """(L, T): the tags that the labels or the teacher speak of. The others are not denied."""


class TrainingSet:
    def __init__(
        self, examples: Sequence[Example], model: Model, teacher: Teacher | None = None
    ) -> None:
        self.examples, self._model = examples, model.train()
        views = [example.view for example in examples]
        self.lengths = [len(view.units) for view in views]
        self._prepared = model.encoder.prepare([view.units for view in views], columns_of(views))
        self._teacher = {
            task: teacher.in_tags_of(task, model.head(task))
            for task in model.tasks
            if teacher and any(task in example.reading for example in examples)
        }
        self._lessons = {
            task: [self._lesson(example, task) for example in examples] for task in model.tasks
        }

    def collate(
        self, indices: Sequence[int], device: torch.device
    ) -> tuple[Batch, dict[str, Target]]:
        """A batch and each head's target. A row is off for a head that it has no labels for."""
        batch = self._model.encoder.collate([self._prepared[index] for index in indices])
        targets = {
            task: _target(
                self._model.head(task),
                [lessons[index] for index in indices],
                self._teacher.get(task),
                batch.mask.size(1),
                device,
            )
            for task, lessons in self._lessons.items()
        }
        return batch.to(device), targets

    def describe(self, indices: Sequence[int]) -> str:
        """How long these sentences are, and where the first few stand."""
        chosen = [self.examples[index] for index in indices]
        lines = sorted(e.sentence.line for e in chosen if e.file == chosen[0].file)[:5]
        more = f" and {len(chosen) - len(lines)} more" if len(chosen) > len(lines) else ""
        what = f"{len(chosen)} texts of up to" if len(chosen) > 1 else "a text of"
        return (
            f"{what} {max(self.lengths[index] for index in indices):,} units "
            f"({chosen[0].file}, line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}{more})"
        )

    def _lesson(self, example: Example, task: str) -> _Lesson:
        if task not in example.tasks:
            return _Lesson(np.zeros(0, np.int64))
        head, sentence, view = self._model.head(task), example.sentence, example.view
        tags, taught = head.gold(sentence, view), example.reading.get(task)
        if not example.is_labelled:
            has = np.broadcast_to(self._teacher[task].has, (len(tags), len(head.tags)))
            # What the teacher takes for an entity is not of a type that it lacks.
            judged = has | (tags > 0)[:, None] if task == "ner" else has
            # With no entity marked there is no cost for a miss, so the student leans as its
            # teacher does.
            return _Lesson(tags * (task != "ner"), has, taught, judged)
        allowed = head.allowed(sentence, view, tags, example.types)
        if allowed is None or taught is None:
            return _Lesson(tags, allowed)
        # A tag that is ruled out, or that is the gold one, is what the labels speak of.
        is_gold = np.arange(len(head.tags)) == tags[:, None]
        judged = self._teacher[task].has | ~allowed | is_gold
        return _Lesson(tags, allowed & judged, taught, judged)


def _target(
    head: Head,
    lessons: Sequence[_Lesson],
    teacher: Translation | None,
    length: int,
    device: torch.device,
) -> Target:
    def stacked(field: str, rows: Sequence[int], fill: int) -> Tensor:
        parts = [getattr(lessons[row], field) for row in rows]
        return torch.from_numpy(padded(parts, fill, length)).to(device)

    target = Target(stacked("tags", range(len(lessons)), OFF))
    taught = [row for row, x in enumerate(lessons) if x.taught is not None]
    if partial := [n for n, x in enumerate(lessons) if x.allowed is not None and n not in taught]:
        target = target._replace(partial=partial, allowed=stacked("allowed", partial, True))
    if teacher is None or not taught:
        return target
    emissions, _, mask = head.positions(
        stacked("taught", taught, 0)[:, :, teacher.outputs].float(), target.tags[taught]
    )
    scores = [emissions, *(torch.from_numpy(part).to(device) for part in teacher.moves)]
    chain = LinearChain(
        *(part.requires_grad_() for part in scores),
        mask=mask,
        allowed=stacked("allowed", taught, 1),
    )
    counts = torch.autograd.grad(chain.log_partition().sum(), scores)
    judged = stacked("judged", taught, True)
    return target._replace(taught=taught, counts=counts, judged=None if judged.all() else judged)
