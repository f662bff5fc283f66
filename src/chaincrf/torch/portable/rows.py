"""A batch in the form that the portable recursions take, and the way back from it."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from chaincrf.engine.interface import Chain, Scores
from chaincrf.torch.chains import constrained_scores, precise_dtype


def peak(scores: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    """The maximum, as a shift that is safe to subtract: 0 where every score is -inf."""
    return scores.amax(dim, keepdim=True).nan_to_num_(0.0, 0.0, 0.0)


def _unusable(scores: Tensor) -> Tensor:
    return ~(scores < torch.inf)


class Rows:
    """Float64, time-major scores with each row's positions that are on moved to the front.

    Every group of scores is shifted to a maximum of 0, which changes no probability; `offset`
    holds what that took from each path. There is always at least one step, and no NaN: rows that
    held one, or +inf, are marked `broken` and computed on harmless numbers.
    """

    def __init__(self, chain: Chain, on: Tensor) -> None:
        self.batch, self.width, self.num_tags = chain.emissions.shape
        self.dtype = chain.emissions.dtype
        self.precise = precise_dtype(on.device)
        self.index = torch.arange(self.batch, device=on.device)
        on = self._at_least_one_step(on)
        self.order = on.logical_not().to(torch.uint8).argsort(dim=1, stable=True).T  # (L, B)
        self.lengths = on.sum(1)
        steps = torch.arange(len(self.order), device=on.device)[:, None]
        self.on = steps < self.lengths
        self.is_last = steps == self.lengths - 1
        self.last = (self.lengths - 1).clamp(min=0)
        self.filled = self.lengths > 0

        emissions, *weights = self.gather_scores(constrained_scores(chain))
        self.broken = _unusable(emissions.amax((0, 2)))
        self.broken |= self.filled & torch.stack([_unusable(m).any() for m in weights]).any()
        emissions.nan_to_num_(0.0, 0.0, -torch.inf)
        weights = [part.nan_to_num(0.0, 0.0, -torch.inf) for part in weights]
        self.shifts = Scores(peak(emissions), *(peak(part.flatten()) for part in weights))
        self.scores = Scores(
            emissions.sub_(self.shifts.emissions), *map(torch.sub, weights, self.shifts[1:])
        )
        ends = (self.shifts.start + self.shifts.end).where(self.filled, 0)
        self.offset = self.shifts.emissions.sum((0, 2)) + self.shifts.transitions * self.last + ends

    def _at_least_one_step(self, values: Tensor) -> Tensor:
        return values if self.width else pad(values, (0, 0) * (values.dim() - 2) + (0, 1))

    def gather(self, values: Tensor) -> Tensor:
        """(B, L, ...) as given -> (L, B, ...) compacted, with 0 past each row's end."""
        taken = self._at_least_one_step(values)[self.index, self.order]
        return taken.masked_fill_(~self._spread(self.on, taken), 0)

    def gather_scores(self, scores: Scores) -> Scores:
        return Scores(*(x.to(self.precise) for x in (self.gather(scores.emissions), *scores[1:])))

    def scatter(self, values: Tensor, fill: float) -> Tensor:
        """(L, B, ...) compacted -> (B, L, ...) as given, with `fill` where the mask is off."""
        result = values.new_empty(self.batch, len(values), *values.shape[2:])
        result[self.index, self.order] = values.where(self._spread(self.on, values), fill)
        return result if self.width else result[:, :0].clone()

    def scatter_scores(self, scores: Scores) -> Scores:
        emissions, *weights = (part.to(self.dtype) for part in scores)
        return Scores(self.scatter(emissions, 0), *weights)

    def at_last(self, values: Tensor) -> Tensor:
        """(L, B, ...) -> (B, ...): each row's values at its last position."""
        return values[self.last, self.index]

    def path_scores(self, path: Tensor) -> Tensor:
        """(L, B): what each position of a compacted path adds to its score, less the end."""
        emissions, transitions, start, _ = self.scores
        weights = torch.cat([start[path[:1]], transitions[path[:-1], path[1:]]])
        return (emissions.gather(2, path[..., None])[..., 0] + weights).where(self.on, 0)

    @staticmethod
    def _spread(flags: Tensor, like: Tensor) -> Tensor:
        return flags.view(*flags.shape, *[1] * (like.dim() - 2))
