"""Converts a batch to the form that the portable recursions take, and their results back."""

from functools import cached_property

import torch
from torch import Tensor

from chaincrf.engine.interface import Chain, Scores
from chaincrf.torch.chains import constrained_scores, precise_dtype, rows_of


def take(values: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """values[first, second], which a CPU copies several times as fast by whole lines."""
    places = second.add(first, alpha=values.shape[1])
    lines = values.flatten(0, 1).index_select(0, places.flatten())
    return lines.view(places.shape + values.shape[2:])


def _take_or_fill(values: Tensor, places: Tensor, fill: float) -> Tensor:
    """The lines of `values.flatten(0, 1)` at `places`, which count from 1. Place 0 gives `fill`."""
    filler = values.new_full((1, *values.shape[2:]), fill)
    lines = torch.cat([filler, values.flatten(0, 1)]).index_select(0, places.flatten())
    return lines.view(places.shape + values.shape[2:])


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
        self.index, self._given = torch.arange(self.batch, device=on.device), (chain, on)
        self.lengths, self._ranks = on.sum(1), on.cumsum(1).mul_(on)
        # Each position that is on sends its place to its rank. The others go to a spare step 0.
        places = torch.arange(1, on.numel() + 1, device=on.device).view(on.shape)
        sources = places.new_zeros(max(self.width, 1) + 1, self.batch)
        self._sources = sources.scatter_(0, self._ranks.T, places.T)[1:]
        self.on = self._sources > 0  # (L, B)
        self.last, self.filled = (self.lengths - 1).clamp_(min=0), self.lengths > 0

        emissions, transitions, *ends = self.gather_scores(constrained_scores(chain))
        parts = emissions, transitions.clone(), torch.stack(ends)
        tops = emissions.amax(2, True), transitions.amax((-2, -1), True), parts[2].amax(1, True)
        moved = tops[1][..., 0, 0].where(self.has_step, 0) if self.varies else tops[1]
        highest = tops[0][..., 0].maximum(moved.maximum(tops[2].max())).amax(0)
        self.broken = self.filled & ~(highest < torch.inf)
        # Subtracting a top that is NaN or +inf leaves only NaN and -inf.
        emissions, transitions, both = (
            part.sub_(top.nan_to_num(torch.nan, torch.inf, 0)).nan_to_num_(0, 0, -torch.inf)
            for part, top in zip(parts, tops, strict=True)
        )
        shifts = [top.nan_to_num_(0.0, 0.0, 0.0) for top in tops]
        self.shifts = Scores(*shifts[:2], *shifts[2].unbind())
        self.scores = Scores(emissions, transitions, *both.unbind())

    @cached_property
    def positions(self) -> Tensor:
        return torch.arange(len(self.on), device=self.on.device)[:, None].expand_as(self.on)

    @cached_property
    def has_step(self) -> Tensor:
        return self.on & (self.positions > 0)

    @cached_property
    def mirror(self) -> Tensor:
        """(L, B): the steps that reverse each row, and leave what is past its end."""
        return (self.last - self.positions).where(self.on, self.positions)

    @cached_property
    def steps(self) -> Tensor:
        return self.by_step(self.scores.transitions)

    @property
    def offset(self) -> Tensor:
        emissions, transitions, start, end = self.shifts
        moved = transitions[..., 0, 0].where(self.has_step, 0).sum(0)
        return emissions.sum((0, 2)) + moved + (start + end).where(self.filled, 0)

    def select(self, rows: Tensor) -> "Rows":
        chain, on = self._given
        return Rows(rows_of(chain, rows), on[rows])

    def by_step(self, transitions: Tensor) -> Tensor:
        return transitions.expand(*self.on.shape, -1, -1)

    def gather(self, values: Tensor) -> Tensor:
        """(B, L, ...) as given -> (L, B, ...) compacted, with 0 past each row's end."""
        return _take_or_fill(values, self._sources, 0)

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
        places = (self.index[:, None] + (1 - self.batch)).add(self._ranks, alpha=self.batch)
        return _take_or_fill(values, places.clamp_(min=0), fill)

    def scatter_gradient(self, gradient: Scores, gives_nan: Tensor) -> Scores:
        """The gradient in the caller's layout. Each score that a `gives_nan` row reads gets NaN."""
        emissions, transitions, start, end = gradient
        emissions = emissions.to(self.dtype).add_(torch.where(gives_nan, torch.nan, 0)[:, None])
        any_nan = gives_nan.any()
        start, end = start.masked_fill(any_nan, torch.nan), end.masked_fill(any_nan, torch.nan)
        if not self.varies:
            transitions = transitions.masked_fill(any_nan, torch.nan)
        else:
            is_shared, reads = self.given_shape[1] == 1, self.has_step & gives_nan
            reads = reads.any(0, keepdim=True) if is_shared else reads
            transitions = transitions.masked_fill(reads[..., None, None], torch.nan)
            transitions = transitions.transpose(0, 1) if is_shared else self.scatter(transitions, 0)
            transitions = transitions.sum_to_size(self.given_shape)
        parts = self.scatter(emissions, 0), transitions, start, end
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

    def total(self, terms: Tensor) -> Tensor:
        """(L, B) -> (B,): the sums, with NaN for a broken row and 0 for an empty one."""
        return terms.sum(0).where(self.filled, 0).masked_fill_(self.broken, torch.nan)

    def at_last(self, values: Tensor) -> Tensor:
        """(L, B, ...) -> (B, ...): each row's values at its last position."""
        return values[self.last, self.index]

    def path_scores(self, path: Tensor) -> Tensor:
        """(L, B): what each position of a compacted path adds to its score, less the end."""
        emissions, transitions, start, _ = self.scores
        weights = torch.cat([start[path[:1]], transitions[self.places(path)]])
        return (emissions.gather(2, path[..., None])[..., 0] + weights).where(self.on, 0)
