"""Batches of sentences of similar length, so that little work goes into padding."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def sorted_batches(
    lengths: Sequence[int], budget: int, size: int | None = None, *, least_share: float = 0.0
) -> Iterator[list[int]]:
    """Group the indices of sentences into batches of similar length, the longest first.

    A batch has at most `size` sentences, and at most `budget` positions with its padding, unless
    it is one sentence. No sentence is shorter than `least_share` of its batch's longest.
    """
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    start = 0
    while start < len(order):
        longest = lengths[order[start]]
        batch = order[start : start + max(1, min(budget // longest, size or budget))]
        while lengths[batch[-1]] < least_share * longest:
            batch.pop()
        # A batch that is large enough to run well is not filled with far shorter sentences.
        while len(batch) * longest > budget // 4 and 4 * lengths[batch[-1]] < 3 * longest:
            batch.pop()
        yield batch
        start += len(batch)


def padded(rows: Sequence[NDArray[Any]], fill: int = 0, length: int = 0) -> NDArray[Any]:
    """Stack the rows, padded on the right to the longest row, or to `length` if that is more."""
    shape = len(rows), max(length, *map(len, rows)), *rows[0].shape[1:]
    batch = np.full(shape, fill, rows[0].dtype)
    for room, row in zip(batch, rows, strict=True):
        room[: len(row)] = row
    return batch
