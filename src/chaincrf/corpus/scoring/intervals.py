"""95% intervals for F1 and for a difference in F1, by a seeded bootstrap over sentences."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

Counts = tuple[int, int]
"""For one sentence: its gold items plus its predicted ones, and how many of those were correct."""

_SAMPLES = 2000


def f1_interval(counts: Sequence[Counts], less: Sequence[Counts] | None = None) -> list[float]:
    """The interval of the F1 of `counts`, less that of another system on the same sentences."""
    # Sentences with equal counts are drawn as one kind, so a large file takes little longer.
    kinds = Counter(zip(counts, less or [(0, 0)] * len(counts), strict=True))
    chances = np.array(list(kinds.values())) / len(counts)
    draws = np.random.default_rng(0).multinomial(len(counts), chances, _SAMPLES)
    items, correct = np.tensordot(draws, np.array(list(kinds)), 1).T
    first, second = 2 * correct / np.maximum(items, 1)
    return [float(x) for x in np.percentile(first - second, [2.5, 97.5])]
