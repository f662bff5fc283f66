"""A training set's features and targets, and the batches that are made of them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from chaincrf.tagger.network.encoders.base import Batch
from chaincrf.tagger.network.heads import OFF, Head, Target
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.predict.predictor import Array
from chaincrf.tagger.text.units import columns_of
from chaincrf.tagger.train.examples import Example
from chaincrf.tagger.train.teacher import Teacher, TeacherHead
from chaincrf.tagger.train.variations import varied
from chaincrf.text.batching import padded, sorted_batches
from chaincrf.torch.distribution import LinearChain

# Lengths get this much relative noise before sorting, so that each epoch has different batches.
_NOISE = 0.03


class _Labels(NamedTuple):
    """One sentence's target for one layer of one head."""

    tags: Array
    allowed: Array | None = None
    """(L, T): the tags that fit the labels, if those leave a choice."""
    taught: Array | None = None
    """The teacher's emissions, which weigh the allowed paths."""
    competing: Array | None = None
    """(L, T): the tags that the loss normalises over: those that the labels or teacher score."""

    def first(self, length: int) -> "_Labels":
        """The target for only the first units."""
        return _Labels._make(None if part is None else part[:length] for part in self)


class TrainingSet:
    def __init__(
        self, examples: Sequence[Example], model: Model, teacher: Teacher | None = None
    ) -> None:
        self.examples, self._model = examples, model.train()
        self._sentences = [example.view.units for example in examples]
        self.lengths = list(map(len, self._sentences))
        self._teacher = {
            task: teacher.head_for(model.head(task))
            for task in model.tasks
            if teacher and any(task in example.emissions for example in examples)
        }
        self._labels = {
            task: [
                [self._labels_of(example, task, layer) for example in examples]
                for layer in range(model.head(task).nesting.layers)
            ]
            for task in model.tasks
        }

    def vary(self, seed: int, epoch: int) -> None:
        """Change the letter case of some sentences and drop some final stops, for one epoch."""
        self._sentences = varied(self.examples, np.random.default_rng([seed, epoch, 1]))
        vars(self).pop("_prepared", None)

    @cached_property
    def _prepared(self) -> Sequence[Any]:
        columns = columns_of([example.view for example in self.examples])
        if columns:
            columns = [x[: len(units)] for x, units in zip(columns, self._sentences, strict=True)]
        return self._model.encoder.prepare(self._sentences, columns)

    def collate(
        self, indices: Sequence[int], device: torch.device
    ) -> tuple[Batch, dict[str, Target]]:
        """A batch and each head's target. A row with no labels for a head is masked for it."""
        batch = self._model.encoder.collate([self._prepared[index] for index in indices])
        targets = {
            task: _target(
                self._model.head(task),
                [x[at].first(len(self._sentences[at])) for x in layers for at in indices],
                self._teacher.get(task),
                batch.mask.size(1),
                device,
            )
            for task, layers in self._labels.items()
        }
        return batch.to(device), targets

    def describe(self, indices: Sequence[int]) -> str:
        """For a message: how long these sentences are, and the lines of the first few."""
        chosen = [self.examples[index] for index in indices]
        lines = sorted(e.sentence.line for e in chosen if e.file == chosen[0].file)[:5]
        more = f" and {len(chosen) - len(lines)} more" if len(chosen) > len(lines) else ""
        what = f"{len(chosen)} texts of up to" if len(chosen) > 1 else "a text of"
        where = f"{'lines' if lines[1:] else 'line'} {', '.join(map(str, lines))}{more}"
        longest = max(self.lengths[index] for index in indices)
        return f"{what} {longest:,} units ({chosen[0].file}, {where})"

    def _labels_of(self, example: Example, task: str, layer: int) -> _Labels:
        if task not in example.tasks:
            return _Labels(np.zeros(0, np.int64))
        head, view = self._model.head(task), example.view
        sentence = head.nesting.layer(example.sentence, layer)
        tags, taught = head.gold(sentence, view), example.emissions.get(task)
        if taught is not None:
            known = np.split(taught, self._teacher[task].layers, 1)
            if layer >= len(known) and not example.is_labelled:
                return _Labels(np.zeros(0, np.int64))  # The teacher sees no entities this deep.
            taught = known[min(layer, len(known) - 1)]
        if not example.is_labelled:
            has = np.broadcast_to(self._teacher[task].has, (len(tags), len(head.tags)))
            if task != "ner":
                return _Labels(tags, has, taught, has)
            # Where the teacher finds an entity, the types that it lacks are ruled out. The tags
            # are all O, so that `miss_cost` does not pull the student away from its teacher.
            return _Labels(np.zeros_like(tags), has, taught, has | (tags > 0)[:, None])
        allowed = head.allowed(sentence, view, tags, example.types, layer)
        if allowed is None or taught is None:
            return _Labels(tags, allowed)
        # A tag that the teacher lacks competes only if it is gold, or the labels rule it out.
        is_gold = np.arange(len(head.tags)) == tags[:, None]
        competing = self._teacher[task].has | ~allowed | is_gold
        return _Labels(tags, allowed & competing, taught, competing)


def _target(
    head: Head,
    labels: Sequence[_Labels],
    teacher: TeacherHead | None,
    length: int,
    device: torch.device,
) -> Target:
    def stacked(field: str, rows: Sequence[int], fill: int) -> Tensor:
        parts = [getattr(labels[row], field) for row in rows]
        return torch.from_numpy(padded(parts, fill, length)).to(device)

    target = Target(stacked("tags", range(len(labels)), OFF))
    taught = [row for row, x in enumerate(labels) if x.taught is not None]
    if partial := [n for n, x in enumerate(labels) if x.allowed is not None and n not in taught]:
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
    competing = stacked("competing", taught, True)
    return target._replace(
        taught=taught, counts=counts, competing=None if competing.all() else competing
    )


class TrainingBatches:
    """Each epoch's batches, of at most `size` sentences and `budget` positions, or one sentence.

    Every epoch has batches of the same sizes, so the number of steps is known from the start.
    """

    def __init__(self, lengths: Sequence[int], size: int, budget: int, seed: int) -> None:
        self._lengths, self._seed = np.asarray(lengths), seed
        # The noise can put a sentence that is longer by this ratio into the same batch.
        stretch = (1 + _NOISE) / (1 - _NOISE)
        sizes = map(len, sorted_batches(lengths, int(budget / stretch), size))
        self._cuts = list(pairwise(accumulate(sizes, initial=0)))

    def __len__(self) -> int:
        return len(self._cuts)

    def of_epoch(self, epoch: int) -> list[list[int]]:
        """Batches of sentence indices, which depend on the seed and the epoch alone."""
        random = np.random.default_rng([self._seed, epoch])
        noisy = self._lengths * random.uniform(1 - _NOISE, 1 + _NOISE, len(self._lengths))
        order = np.argsort(-noisy).tolist()
        return [order[slice(*self._cuts[index])] for index in random.permutation(len(self))]
