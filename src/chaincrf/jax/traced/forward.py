"""The forward algorithm (Rabiner 1989), on logarithms, and the distribution that it gives.

Time comes first here. A row has L + 1 steps: one into each position, and one into the boundary tag
(see `with_boundary`). A step that is off leaves the state unchanged.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from chaincrf.engine.interface import Chain, Scores
from chaincrf.jax.scores import (
    Split,
    has_step,
    huge_shifts,
    is_broken,
    mask_of,
    or_zero,
    scores_of,
    with_boundary,
    zeros_like,
)


class Rows:
    """A batch's scores, prepared for the recursions.

    Huge shifts are moved to `offset`. NaN and +inf become 0, and their rows are marked `broken`.
    Transitions that vary are one list of matrices, and `places` (L + 1, B) holds each step's index
    into that list. For fixed transitions it is None.
    """

    def __init__(self, chain: Chain) -> None:
        self.mask, self.broken, shifts = mask_of(chain), is_broken(chain), huge_shifts(chain)
        pairs = zip(scores_of(chain), shifts, strict=True)
        self.scores = Scores._make(jnp.where(x < jnp.inf, x - shift, 0) for x, shift in pairs)
        self.offset = shifts.emissions[:, :, 0].sum(1, where=self.mask)
        self.offset += jnp.where(has_step(self.mask), shifts.transitions[..., 0, 0], 0).sum(1)
        self.offset += jnp.where(self.mask.any(1), shifts.start + shifts.end, 0)

        self.on = jnp.pad(self.mask.T, ((0, 1), (0, 0)), constant_values=True)
        self.transitions, self.places = with_boundary(self.scores), None
        if self.transitions.ndim == 4:
            rows, steps = self.transitions.shape[:2]
            self.places = jnp.broadcast_to(
                jnp.arange(rows * steps).reshape(rows, steps).T, self.on.shape
            )
            self.transitions = listed(self.transitions)
        self.emissions = by_step(self.scores.emissions, -jnp.inf).at[-1, :, -1].set(0)

    def next_places(self) -> Array | None:
        """For each step, the entry of `places` at the next step that is on."""
        if self.places is None:
            return None
        steps = jnp.where(self.on, jnp.arange(len(self.on))[:, None], len(self.on))
        following = jax.lax.cummin(steps, reverse=True)
        return jnp.take_along_axis(self.places, jnp.concatenate([following[1:], following[-1:]]), 0)

    def by_position(self, steps: Array, fill: float = 0) -> Array:
        """(L + 1, B, n) -> (B, L, n), with `fill` where the mask is off."""
        return jnp.where(self.mask[:, :, None], steps[:-1].swapaxes(0, 1), fill)

    def by_tag(self, steps: Array, fill: float = 0) -> Array:
        """`by_position`, without the boundary tag."""
        return self.by_position(steps[:, :, :-1], fill)

    def unless_broken(self, values: Array) -> Array:
        """Set to NaN each row whose input held NaN or +inf."""
        return jnp.where(self.broken, jnp.nan, values.T).T


def listed(matrices: Array) -> Array:
    return jax.lax.collapse(matrices, 0, 2) if matrices.ndim == 4 else matrices


def at_place(matrices: Array, place: Array | None, *tags: Array) -> Array:
    return matrices[tags if place is None else (place, *tags)]


def by_step(values: Array, fill: float) -> Array:
    """(B, L, T) -> (L + 1, B, T + 1)."""
    return jnp.pad(values.swapaxes(0, 1), ((0, 1), (0, 0), (0, 1)), constant_values=fill)


def sweep(
    reduce: Callable[[Split], tuple[Split, Any]],
    first: Array,
    emissions: Array,
    transitions: Array,
    places: Array | None,
    on: Array,
) -> tuple[Split, Array, Any]:
    """alpha[t, j] = emissions[t, j] + reduce_i(alpha[t - 1, i] + transitions[i, j]), less its peak.

    Returns the last alpha, the peaks, and at each step alpha[t - 1] and what else `reduce` gave.
    """

    def step(before: Split, here: Any) -> tuple[Split, Any]:
        emissions, place, on = here
        moves = Split.of(at_place(transitions, place))
        arriving, kept = reduce(before.at((..., None)).plus(moves))
        coarse, fine = arriving.plus(Split.of(emissions)).carried()
        peak = coarse.max(1)
        alpha = coarse - or_zero(peak)[:, None], fine
        after = Split._make(jnp.where(on[:, None], *two) for two in zip(alpha, before, strict=True))
        return after, (jnp.where(on, peak, 0), (before, kept))

    # The checkpoint keeps autodiff from storing T x T values for each step.
    checkpointed = jax.checkpoint(step, prevent_cse=False)
    start = Split(first, zeros_like(first))
    last, (peaks, kept) = jax.lax.scan(checkpointed, start, (emissions, places, on))
    return last, peaks, kept


def _logsumexp(ways: Split) -> tuple[Split, Split]:
    """Logsumexp over axis 1, returned twice, as `sweep` expects.

    All terms but the largest go through log1p. A plain sum near 1 would round the same way at every
    step, and in a long row that adds up.
    """
    coarse = ways.coarse.max(1)
    near = (ways.coarse - or_zero(coarse)[:, None]) + ways.fine
    fine = near.max(1, initial=-1)  # near 0, unless no way leads here
    is_top = near == fine[:, None]
    rest = jnp.where(is_top, 0, jnp.exp(near - fine[:, None])).sum(1)
    ties = jnp.maximum(is_top.sum(1, dtype=rest.dtype) - 1, 0)
    total = Split(coarse, fine + jnp.log1p(rest + ties)).carried()
    return total, total


class Expected(NamedTuple):
    """What the loss and its gradient need of each row."""

    log_partition: Split  # (B, L + 1): terms that add up to it, less the offset
    marginals: Array  # (L + 1, B, T + 1)
    counts: Array  # (B, T + 1, T + 1), of the transitions


class Step(NamedTuple):
    """The forward and backward results at a step. All fields but `place` are (..., T + 1)."""

    before: Split  # alpha at the nearest earlier position that is on
    arriving: Split  # logsumexp_i(before[i] + transitions[i, j])
    log_marginals: Array  # -inf where the step is off, and in a row with no path
    place: Array | None  # (...,)


class Posterior:
    """The distribution over each row's paths, as a Markov chain that runs from the end back."""

    def __init__(self, rows: Rows) -> None:
        # The backward algorithm is the forward one on the mirrored chain, so they share one loop.
        def both_ways(forward: Array, backward: Array) -> Array:
            return jnp.stack([forward, mirrored(backward)], 1)

        lanes = jax.vmap(partial(sweep, _logsumexp, rows.emissions[-1]), (1, 0, 1, 1), (0, 1, 1))
        last, peaks, (before, arriving) = lanes(
            both_ways(rows.emissions, rows.emissions),
            jnp.stack([rows.transitions, rows.transitions.mT]),
            jax.tree.map(both_ways, rows.places, rows.next_places()),
            both_ways(rows.on, rows.on),
        )
        beta = Split._make(mirrored(part[:, 1]).at[-1].set(0) for part in arriving)
        before, arriving, peaks = jax.tree.map(lambda x: x[:, 0], (before, arriving, peaks))
        joint = arriving.plus(Split.of(rows.emissions)).plus(beta).below_peak(2)
        # The sum is at least about 1, or 0 in a row with no path.
        joint -= jnp.log(jnp.maximum(jnp.exp(joint).sum(2, keepdims=True), 0.5))
        closing = jnp.pad(last.fine[0, :, -1:], ((0, 0), (rows.mask.shape[1], 0)))
        self.transitions, self.log_partition = rows.transitions, Split(peaks.T, closing)
        self.alive = (peaks.min(0) > -jnp.inf) & ~rows.broken
        counts = (rows.on & self.alive)[:, :, None]
        self.steps = Step(before, arriving, jnp.where(counts, joint, -jnp.inf), rows.places)

    def log_predecessors(self, step: Step) -> Array:
        """(..., T + 1, T + 1): [i, j] = log P(the step leaves tag i | it enters tag j)."""
        ways = step.before.at((..., None)).plus(Split.of(at_place(self.transitions, step.place)))
        return ways.minus(step.arriving.at((..., None, slice(None)))).rounded()

    def log_pairs(self, step: Step) -> Array:
        """(..., T + 1, T + 1): [i, j] = log P(the step leaves tag i and enters tag j)."""
        return self.log_predecessors(step) + step.log_marginals[..., None, :]


def mirrored(steps: Array) -> Array:
    return jnp.concatenate([steps[:-1][::-1], steps[-1:]])


def sum_over_steps(term: Callable[..., Array], *steps: Any) -> Array:
    """The compensated sum of `term` over the steps. A scan avoids arrays of B L T^2 entries."""

    def add(total: Split, here: Any) -> tuple[Split, None]:
        coarse, fine = Split.of(total.fine + term(*here))
        return Split(total.coarse + coarse, fine), None

    zero = zeros_like(term(*jax.tree.map(lambda x: x[0], steps)))
    return jax.lax.scan(add, Split(zero, zero), steps)[0].rounded()
