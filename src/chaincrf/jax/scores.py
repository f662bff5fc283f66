"""Small steps on scores, in plain differentiable JAX, that lose nothing without float64."""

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
    """The number coarse + fine. Coarse parts are multiples of 1/256, so float32 adds them exactly,
    and fine parts are so small that their roundings do not matter."""

    coarse: Array
    fine: Array

    @staticmethod
    def of(values: Array) -> "Split":
        """Any gradient goes through the fine part."""
        coarse = jnp.where(abs(values) < _EXACT_BELOW, jnp.round(values * _GRID) / _GRID, values)
        coarse = jax.lax.stop_gradient(coarse)
        return Split(coarse, jnp.where(jnp.isfinite(values), values - coarse, 0))

    def plus(self, other: "Split") -> "Split":
        return Split(self.coarse + other.coarse, self.fine + other.fine)

    def minus(self, other: "Split") -> "Split":
        """`other` must be -inf only where this is, and then so is the result."""
        return Split(self.coarse - or_zero(other.coarse), self.fine - other.fine)

    def carried(self) -> "Split":
        """The same number, with a fine part that is small again."""
        carry = Split.of(self.fine)
        return Split(self.coarse + carry.coarse, carry.fine)

    def below_peak(self, axis: int) -> Array:
        """Rounded, after the subtraction that leaves the largest along `axis` near 0."""
        return (self.coarse - or_zero(self.coarse.max(axis, keepdims=True))) + self.fine

    def at(self, index: object) -> "Split":
        return Split(self.coarse[index], self.fine[index])

    def take(self, indices: Array, axis: int) -> "Split":
        return Split._make(jnp.take_along_axis(part, indices, axis) for part in self)

    def rounded(self) -> Array:
        return self.coarse + self.fine


def or_zero(values: Array) -> Array:
    """0 in place of NaN and infinities."""
    return jnp.where(jnp.isfinite(values), values, 0)


def logsumexp(values: Array, axis: int | None = None) -> Array:
    """With the axis kept. JAX's own has a gradient of NaN where all the values are -inf."""
    peak = jax.lax.stop_gradient(values).max(axis, keepdims=True)
    total = jnp.exp(values - or_zero(peak)).sum(axis, keepdims=True)
    return peak + jnp.log(jnp.where(total > 0, total, 1))


def varying_zero(like: Array) -> Array:
    """0, but under `shard_map` what it is added to varies by shard as `like` does."""
    return jax.lax.stop_gradient(like)[:0].sum()


def zeros_like(values: Array) -> Array:
    """That of JAX 0.6 forgets whether the values vary by shard."""
    return jnp.zeros(values.shape, values.dtype) + varying_zero(values).astype(values.dtype)


def auto_sharded(function: Callable[..., Any], like: Any, *arguments: Any) -> Any:
    """`function(*arguments)`, with results that are sharded as the types `like` are.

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


def mask_of(chain: Chain) -> Array:
    """In this package a chain always has one."""
    return cast(Array, chain.mask)


def huge_shifts(chain: Chain) -> Scores:
    """Any huge score that all the tags of a step share. Taking it out changes no probability, and
    leaving it in would swallow the other scores."""
    emissions, transitions, *ends = jax.lax.stop_gradient(scores_of(chain))
    highest = emissions.max(2, keepdims=True), transitions.max((-2, -1), keepdims=True)
    peaks = map(or_zero, (*highest, *(part.max() for part in ends)))
    return Scores._make(jnp.where(abs(peak) > _HUGE, peak, 0) for peak in peaks)


def without_shifts(chain: Chain) -> Scores:
    return Scores._make(map(jnp.subtract, scores_of(chain), huge_shifts(chain)))


def has_step(mask: Array) -> Array:
    """(B, L): the positions that are on, but for each row's first."""
    return mask & (mask.cumsum(1) > 1)


def is_broken(chain: Chain) -> Array:
    """(B,): the rows that NaN or +inf spoils."""
    emissions, transitions, start, end = (~(part < jnp.inf) for part in scores_of(chain))
    mask, moved = mask_of(chain), transitions.any((-2, -1))
    if transitions.ndim == 4:
        moved &= has_step(mask)
    broken: Array = (mask & (emissions.any(2) | moved | start.any() | end.any())).any(1)
    return broken


def with_boundary(scores: Scores) -> Array:
    """(T + 1, T + 1): the transitions, where tag T stands before each row and after it. Its line is
    the start, its column the end, and its step to itself the one path of an empty row.

    Transitions that vary by position gain a matrix for the last step, into that boundary.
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
