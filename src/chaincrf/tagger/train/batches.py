"""The batches of each training epoch."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from chaincrf.text.batching import sorted_batches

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
