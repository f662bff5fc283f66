"""Batches of sentences of like length, so that little work goes into padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Lengths are blurred by this share before sorting, so that a sentence meets new neighbours
# in every epoch.
_BLUR = 0.1


class TrainingBatches:
    """Each holds at most `size` sentences and `budget` positions, or else one sentence.

    Every epoch has batches of the same sizes, so the number of steps is known from the start.
    """

    def __init__(self, lengths: Sequence[int], size: int, budget: int, seed: int) -> None:
        self._lengths, self._seed = np.asarray(lengths), seed
        # Blurring can give a sentence's place to one that is longer by this ratio.
        stretch = (1 + _BLUR) / (1 - _BLUR)
        sizes = map(len, sorted_batches(lengths, int(budget / stretch), size))
        self._cuts = list(pairwise(accumulate(sizes, initial=0)))

    def __len__(self) -> int:
        return len(self._cuts)

    def of_epoch(self, epoch: int) -> list[list[int]]:
        """Batches of sentence indices, which depend on the seed and the epoch alone."""
        random = np.random.default_rng([self._seed, epoch])
        blurred = self._lengths * random.uniform(1 - _BLUR, 1 + _BLUR, len(self._lengths))
        order = np.argsort(-blurred).tolist()
        return [order[slice(*self._cuts[index])] for index in random.permutation(len(self))]


def sorted_batches(
    lengths: Sequence[int], budget: int, size: int | None = None
) -> Iterator[list[int]]:
    """The indices of all sentences, none empty, in batches of at most `budget` positions.

    Padding counts. A sentence longer than the budget is a batch of its own.
    """
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    start = 0
    while start < len(order):
        longest = lengths[order[start]]
        batch = order[start : start + max(1, min(budget // longest, size or budget))]
        # Where lengths are spread thin, a full batch would hold much padding.
        while len(batch) * longest > budget // 4 and 4 * lengths[batch[-1]] < 3 * longest:
            batch.pop()
        yield batch
        start += len(batch)


def padded(rows: Sequence[NDArray[Any]], fill: int = 0, length: int = 0) -> NDArray[Any]:
    """The rows in one array, filled on the right to the longest, or to `length`."""
    shape = len(rows), max(length, *map(len, rows)), *rows[0].shape[1:]
    batch = np.full(shape, fill, rows[0].dtype)
    for room, row in zip(batch, rows, strict=True):
        room[: len(row)] = row
    return batch
