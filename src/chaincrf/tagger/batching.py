"""Batches of sentences of like length, so that little work goes into padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

# Lengths are blurred by this share before sorting, so that a sentence meets new neighbours
# in every epoch.
_BLUR = 0.1


def training_batches(lengths: Sequence[int], size: int, seed: int, epoch: int) -> list[list[int]]:
    """One epoch's batches of sentence indices. They depend on the arguments alone."""
    random = np.random.default_rng([seed, epoch])
    blurred = np.asarray(lengths) * random.uniform(1 - _BLUR, 1 + _BLUR, len(lengths))
    order = np.argsort(blurred).tolist()
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    return [batches[index] for index in random.permutation(len(batches))]


def tagging_batches(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """The indices of all sentences, none empty, in batches of at most `budget` positions.

    Padding counts. A sentence longer than the budget is a batch of its own.
    """
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    start = 0
    while start < len(order):
        longest = lengths[order[start]]
        batch = order[start : start + max(1, budget // longest)]
        # Where lengths are spread thin, a full batch would hold much padding.
        while len(batch) * longest > budget // 4 and 4 * lengths[batch[-1]] < 3 * longest:
            batch.pop()
        yield batch
        start += len(batch)
