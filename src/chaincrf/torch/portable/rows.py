"""Converts a batch to the form that the portable recursions take, and their results back."""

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

    Transitions that vary are (L or 1, B, T, T). `steps` views either kind as (L, B, T, T).
    """

    def __init__(self, chain: Chain, on: Tensor) -> None:
        self.batch, self.width, self.num_tags = chain.emissions.shape
        self.dtype, self.given_shape = chain.emissions.dtype, chain.transitions.shape
        self.varies = len(self.given_shape) == 4
        self.precise = precise_dtype(on.device)
        self.index = torch.arange(self.batch, device=on.device)
        on = self._at_least_one_step(on)
        self.order = on.logical_not().to(torch.uint8).argsort(dim=1, stable=True).T  # (L, B)
        self.lengths = on.sum(1)
        steps = torch.arange(len(self.order), device=on.device)[:, None]
        self.on = steps < self.lengths
        self.has_step = self.on & (steps > 0)
        self.is_last = steps == self.lengths - 1
        self.last = (self.lengths - 1).clamp(min=0)
        self.filled = self.lengths > 0

        emissions, transitions, *ends = self.gather_scores(constrained_scores(chain))
        self.broken = _unusable(emissions.amax((0, 2)))
        self.broken |= self.filled & _unusable(torch.cat(ends)).any()
        is_read = self.has_step if self.varies else self.on
        self.broken |= (_unusable(transitions.amax((-2, -1))) & is_read).any(0)
        emissions.nan_to_num_(0.0, 0.0, -torch.inf)
        weights = [part.nan_to_num(0.0, 0.0, -torch.inf) for part in (transitions, *ends)]
        self.shifts = Scores(peak(emissions), peak(weights[0], (-2, -1)), *map(peak, weights[1:]))
        self.scores = Scores._make(map(Tensor.sub_, (emissions, *weights), self.shifts))
        self.steps = self.by_step(self.scores.transitions)
        self.offset = (
            self.shifts.emissions.sum((0, 2))
            + self.shifts.transitions[..., 0, 0].where(self.has_step, 0).sum(0)
            + (self.shifts.start + self.shifts.end).where(self.filled, 0)
        )

    def by_step(self, transitions: Tensor) -> Tensor:
        return transitions.expand(*self.on.shape, -1, -1)

    def _at_least_one_step(self, values: Tensor) -> Tensor:
        return values if self.width else pad(values, (0, 0) * (values.dim() - 2) + (0, 1))

    def gather(self, values: Tensor) -> Tensor:
        """(B, L, ...) as given -> (L, B, ...) compacted, with 0 past each row's end."""
        taken = self._at_least_one_step(values)[self.index, self.order]
        return taken.masked_fill_(~self._spread(self.on, taken), 0)

    def gather_scores(self, scores: Scores) -> Scores:
        emissions, transitions, start, end = scores
        if self.varies:
            transitions = transitions.expand(self.batch, -1, -1, -1)
            is_shared = self.given_shape[1] == 1
            transitions = transitions.transpose(0, 1) if is_shared else self.gather(transitions)
        parts = self.gather(emissions), transitions, start, end
        return Scores._make(part.to(self.precise) for part in parts)

    def scatter(self, values: Tensor, fill: float) -> Tensor:
        """(L, B, ...) compacted -> (B, L, ...) as given, with `fill` where the mask is off."""
        result = values.new_empty(self.batch, len(values), *values.shape[2:])
        result[self.index, self.order] = values.where(self._spread(self.on, values), fill)
        return result if self.width else result[:, :0].clone()

    def scatter_gradient(self, gradient: Scores, gives_nan: Tensor) -> Scores:
        """The gradient in the caller's layout. Each score that a `gives_nan` row reads gets NaN."""
        emissions, transitions, start, end = gradient
        emissions = emissions.masked_fill(gives_nan[:, None], torch.nan)
        start, end = (part.masked_fill(gives_nan.any(), torch.nan) for part in (start, end))
        if not self.varies:
            transitions = transitions.masked_fill(gives_nan.any(), torch.nan)
        else:
            is_shared, reads = self.given_shape[1] == 1, self.has_step & gives_nan
            reads = reads.any(0, keepdim=True) if is_shared else reads
            transitions = transitions.masked_fill(reads[..., None, None], torch.nan)
            transitions = transitions.transpose(0, 1) if is_shared else self.scatter(transitions, 0)
            transitions = transitions.sum_to_size(self.given_shape)
        parts = self.scatter(emissions.to(self.dtype), 0), transitions, start, end
        return Scores._make(part.to(self.dtype) for part in parts)

    def no_counts(self) -> Tensor:
        """Zeros for a gradient of the transitions."""
        return self.scores.transitions.new_zeros(self.scores.transitions.shape)

    def count(self, counts: Tensor, t: int, pairs: Tensor) -> None:
        """Add step t's (B, T, T) to a gradient of the transitions."""
        if self.varies:
            counts[t % len(counts)] += pairs
        else:
            counts += pairs.sum(0)

    def places(self, path: Tensor) -> tuple[Tensor, ...]:
        """The index of the transitions that a compacted path takes, (L - 1, B)."""
        if not self.varies:
            return path[:-1], path[1:]
        t = torch.arange(1, len(path), device=path.device) % len(self.scores.transitions)
        return t[:, None], self.index, path[:-1], path[1:]

    def at_last(self, values: Tensor) -> Tensor:
        """(L, B, ...) -> (B, ...): each row's values at its last position."""
        return values[self.last, self.index]

    def path_scores(self, path: Tensor) -> Tensor:
        """(L, B): what each position of a compacted path adds to its score, less the end."""
        emissions, transitions, start, _ = self.scores
        weights = torch.cat([start[path[:1]], transitions[self.places(path)]])
        return (emissions.gather(2, path[..., None])[..., 0] + weights).where(self.on, 0)

    @staticmethod
    def _spread(flags: Tensor, like: Tensor) -> Tensor:
        return flags.view(*flags.shape, *[1] * (like.dim() - 2))
