"""Batches of sentences of like length, so that little work goes into padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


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
