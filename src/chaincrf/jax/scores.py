"""Small steps on scores, in plain differentiable JAX, that lose nothing without float64."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from chaincrf.engine.interface import Chain, Scores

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


def varying_zero(like: Array) -> Array:
    """0, but under `shard_map` what it is added to varies by shard as `like` does."""
    return jax.lax.stop_gradient(like)[:0].sum()


def zeros_like(values: Array) -> Array:
    """That of JAX 0.6 forgets whether the values vary by shard."""
    return jnp.zeros(values.shape, values.dtype) + varying_zero(values).astype(values.dtype)


def scores_of(chain: Chain) -> Scores:
    return Scores(chain.emissions, chain.transitions, chain.start, chain.end)


def mask_of(chain: Chain) -> Array:
    """In this package a chain always has one."""
    return cast(Array, chain.mask)


def huge_shifts(chain: Chain) -> Scores:
    """Any huge score that all the tags of a step share. Taking it out changes no probability, and
    leaving it in would swallow the other scores."""
    emissions, *weights = jax.lax.stop_gradient(scores_of(chain))
    peaks = map(or_zero, (emissions.max(2, keepdims=True), *(part.max() for part in weights)))
    return Scores._make(jnp.where(abs(peak) > _HUGE, peak, 0) for peak in peaks)


def without_shifts(chain: Chain) -> Scores:
    return Scores._make(map(jnp.subtract, scores_of(chain), huge_shifts(chain)))


def is_broken(chain: Chain) -> Array:
    """(B,): the rows that NaN or +inf spoils."""
    emissions, *weights = (~(part < jnp.inf) for part in scores_of(chain))
    everywhere = jnp.stack([part.any() for part in weights]).any()
    broken: Array = (mask_of(chain) & (emissions.any(2) | everywhere)).any(1)
    return broken


def with_boundary(scores: Scores) -> Array:
    """(T + 1, T + 1): the transitions, where tag T stands before each row and after it. Its line is
    the start, its column the end, and its step to itself the one path of an empty row."""
    start = jnp.pad(scores.start, (0, 1))
    return jnp.block([[scores.transitions, scores.end[:, None]], [start[None]]])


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
    moved = with_boundary(scores)[left, entered]
    moved = jnp.where(jnp.pad(on, closing, constant_values=True), moved, 0)
    return Split.of(jnp.pad(emitted, closing)).plus(Split.of(moved))


def path_score(scores: Scores, tags: Array, mask: Array) -> Array:
    """(B,): the total score of `tags` (B, L)."""
    return step_scores(scores, tags[:, None], mask).rounded().sum((1, 2))
