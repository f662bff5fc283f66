"""Helpers on scores, in plain differentiable JAX, that stay accurate without float64."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding

from chaincrf.engine.interface import Chain, Scores
from chaincrf.engine.varying import transitions_at

_GRID, _EXACT_BELOW, _HUGE = 256.0, 2.0**15, 1024.0


class Split(NamedTuple):
    """A number held as coarse + fine, for more precision than float32 has.

    Coarse parts are multiples of 1/256, so float32 adds them exactly. Fine parts are so small that
    their rounding errors do not matter.
    """

    coarse: Array
    fine: Array

    @staticmethod
    def of(values: Array) -> "Split":
        """Split the values. The gradient goes through the fine part."""
        coarse = jnp.where(abs(values) < _EXACT_BELOW, jnp.round(values * _GRID) / _GRID, values)
        coarse = jax.lax.stop_gradient(coarse)
        return Split(coarse, jnp.where(jnp.isfinite(values), values - coarse, 0))

    def plus(self, other: "Split") -> "Split":
        return Split(self.coarse + other.coarse, self.fine + other.fine)

    def minus(self, other: "Split") -> "Split":
        """Subtract `other`, which may be -inf only where `self` is. The result is -inf there."""
        return Split(self.coarse - or_zero(other.coarse), self.fine - other.fine)

    def carried(self) -> "Split":
        """Move what has built up in the fine part to the coarse part."""
        carry = jax.lax.stop_gradient(jnp.round(self.fine * _GRID) / _GRID)
        return Split(self.coarse + carry, self.fine - carry)

    def below_peak(self, axis: int) -> Array:
        """Subtract the largest coarse part along `axis`, and round to one array."""
        return (self.coarse - or_zero(self.coarse.max(axis, keepdims=True))) + self.fine

    def at(self, index: object) -> "Split":
        return Split(self.coarse[index], self.fine[index])

    def take(self, indices: Array, axis: int) -> "Split":
        return Split._make(jnp.take_along_axis(part, indices, axis) for part in self)

    def rounded(self) -> Array:
        return self.coarse + self.fine


def or_zero(values: Array) -> Array:
    """Replace NaN and infinities with 0."""
    return jnp.where(jnp.isfinite(values), values, 0)


def logsumexp(values: Array, axis: int | None = None) -> Array:
    """Logsumexp that keeps the axis. Unlike JAX's, its gradient is not NaN where all is -inf."""
    peak = jax.lax.stop_gradient(values).max(axis, keepdims=True)
    total = jnp.exp(values - or_zero(peak)).sum(axis, keepdims=True)
    return peak + jnp.log(jnp.where(total > 0, total, 1))


def varying_zero(like: Array) -> Array:
    """A scalar 0. Under `shard_map`, adding it types a value as varying by shard, like `like`."""
    return jax.lax.stop_gradient(like)[:0].sum()


def zeros_like(values: Array) -> Array:
    """Zeros that vary by shard as `values` do. JAX 0.6's `zeros_like` loses that type."""
    return jnp.zeros(values.shape, values.dtype) + varying_zero(values).astype(values.dtype)


def auto_sharded(function: Callable[..., Any], like: Any, *arguments: Any) -> Any:
    """Call `function` with automatic sharding, and shard its results like the types `like`.

    On a mesh's explicit axes, JAX would ask for the sharding of each gather and each loop's state.
    """
    meshes = (jax.typeof(argument).sharding.mesh for argument in arguments)
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*arguments)
    wanted = jax.tree.map(lambda x: NamedSharding(mesh, x.sharding.spec), like)
    run = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=wanted)
    return run(*arguments)


def scores_of(chain: Chain) -> Scores:
    return Scores(chain.emissions, chain.transitions, chain.start, chain.end)


class Ahead(NamedTuple):
    """What the forward pass leaves for the gradient. A back end fills in the parts it needs."""

    gradient: Scores  # of the rows' sum; the traced kernels put the marginals in its emissions
    counts: Array  # (B, T + 1, T + 1): each row's expected transitions, as in `with_boundary`


def no_ahead(chain: Chain) -> Ahead:
    zeros, size = Scores._make(map(zeros_like, scores_of(chain))), len(chain.start) + 1
    return Ahead(zeros, jnp.tile(zeros.emissions[:, :0].sum((1, 2), keepdims=True), (size, size)))


def mask_of(chain: Chain) -> Array:
    """The chain's mask, which in this package is never None."""
    return cast(Array, chain.mask)


def huge_shifts(chain: Chain) -> Scores:
    """The maximum of each position's scores and of each weight, where it is huge; otherwise 0.

    Subtracting it changes no probability. Left in, it would round the other scores away.
    """
    emissions, transitions, *ends = jax.lax.stop_gradient(scores_of(chain))
    highest = emissions.max(2, keepdims=True), transitions.max((-2, -1), keepdims=True)
    peaks = map(or_zero, (*highest, *(part.max() for part in ends)))
    return Scores._make(jnp.where(abs(peak) > _HUGE, peak, 0) for peak in peaks)


def without_shifts(chain: Chain) -> Scores:
    return Scores._make(map(jnp.subtract, scores_of(chain), huge_shifts(chain)))


def has_step(mask: Array) -> Array:
    """(B, L): the positions that are on, except each row's first."""
    return mask & (mask.cumsum(1) > 1)


def is_broken(chain: Chain) -> Array:
    """(B,): whether a score that the row uses is NaN or +inf."""
    emissions, transitions, start, end = (~(part < jnp.inf) for part in scores_of(chain))
    mask, moved = mask_of(chain), transitions.any((-2, -1))
    if transitions.ndim == 4:
        moved &= has_step(mask)
    broken: Array = (mask & (emissions.any(2) | moved | start.any() | end.any())).any(1)
    return broken


def with_boundary(scores: Scores) -> Array:
    """(T + 1, T + 1): the transitions with a boundary tag T, which comes before and after each row.

    Row T holds the start scores and column T the end scores. [T, T] is 0, for an empty row.
    Transitions that vary by position gain one more matrix, for the step into the boundary.
    """
    transitions = scores.transitions
    if transitions.ndim == 4 and transitions.shape[1] != 1:
        transitions = jnp.pad(transitions, ((0, 0), (0, 1), (0, 0), (0, 0)))
    end, start = (
        jnp.broadcast_to(part, (*transitions.shape[:-2], *part.shape))
        for part in (scores.end[:, None], jnp.pad(scores.start, (0, 1))[None])
    )
    return jnp.concatenate([jnp.concatenate([transitions, end], -1), start], -2)


def steps_of(tags: Array, mask: Array, num_tags: int) -> tuple[Array, Array]:
    """For paths (B, n, L), the tag that each of L + 1 steps leaves and the one that it enters. The
    last step enters the boundary. Tags are clipped to their range."""
    ends = (0, 0), (0, 0), (1, 1)
    path = jnp.pad(jnp.clip(tags, 0, num_tags - 1), ends, constant_values=num_tags)
    on = jnp.pad(mask[:, None], ((0, 0), (0, 0), (1, 0)))
    latest = jax.lax.cummax(jnp.where(on, jnp.arange(on.shape[2]), 0), axis=2)
    return jnp.take_along_axis(path, latest, 2), path[:, :, 1:]


def step_scores(scores: Scores, tags: Array, mask: Array) -> Split:
    """(B, n, L + 1): what each step adds to the score of `tags` (B, n, L); NaN if out of range."""
    left, entered = steps_of(tags, mask, len(scores.start))
    on, closing = mask[:, None], ((0, 0), (0, 0), (0, 1))
    emitted = jnp.take_along_axis(scores.emissions, entered[:, :, :-1].mT, 2).mT
    emitted = jnp.where(on, jnp.where(entered[:, :, :-1] == tags, emitted, jnp.nan), 0)
    # Not `jnp.indices`, which refuses the symbolic shapes of an export.
    row, step = jnp.arange(left.shape[0])[:, None, None], jnp.arange(left.shape[2])[None, None]
    indices = row, step, left, entered
    moved = auto_sharded(transitions_at, jax.typeof(left), with_boundary(scores), *indices)
    moved = jnp.where(jnp.pad(on, closing, constant_values=True), moved, 0)
    return Split.of(jnp.pad(emitted, closing)).plus(Split.of(moved))


def path_score(scores: Scores, tags: Array, mask: Array) -> Array:
    """(B,): the total score of `tags` (B, L)."""
    return step_scores(scores, tags[:, None], mask).rounded().sum((1, 2))
