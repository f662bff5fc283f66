"""The dynamic programs in TensorFlow's own operators, for XLA, GPUs and exported models.

Each kernel takes emissions (B, L, T), transitions (T, T) and a boolean mask (B, L), and costs
O(B L T^2) time. Inside, time comes first and numbers are float64. A sweep is one pass along the
rows. It leaves its state unchanged at a position that is off, which cuts that out of the chain.
"""

import functools
from collections.abc import Callable
from math import inf, nan
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from chaincrf.keras.kernels import Tensor
from chaincrf.keras.kernels.tensorflow_xla import compiled, scan

State = tuple[Tensor, ...]

_FLOAT64 = np.finfo(np.float64)
_FEW_TAGS = 24


class Posterior(NamedTuple):
    """A number for each row, and its derivatives for the emissions and for the transitions."""

    value: Tensor  # (B,)
    tags: Tensor  # (L, B, T)
    counts: Tensor  # (B, T, T)


class Rows:
    """Float64, time-major scores, shifted to a maximum of 0 at each step.

    The shifts change no probability, and `offset` holds what they took from each path. Rows with
    NaN or +inf are marked `broken`. What is computed for those, or where the mask is off, is junk.
    """

    def __init__(self, emissions: Tensor, transitions: Tensor, mask: Tensor) -> None:
        self.dtype = emissions.dtype
        self.on = _swap(mask)
        shifts = _swap(_shift(emissions, 2))
        shift = _shift(transitions, None)
        self.emissions = tf.cast(_swap(emissions), tf.float64) - shifts[:, :, None]
        self.transitions = tf.cast(transitions, tf.float64) - shift
        count = self.total(tf.cast(self.on, tf.float64))
        self.offset = self.total(shifts) + tf.where(count > 0, shift * (count - 1), 0.0)
        self.broken = ~(self.offset < inf)

    def zeros(self) -> Tensor:
        """(B, T)."""
        return tf.zeros_like(self.offset[:, None] + self.transitions[0])

    def no_counts(self) -> Tensor:
        """(B, T, T)."""
        return tf.zeros_like(self.offset[:, None, None] + self.transitions)

    def total(self, steps: Tensor) -> Tensor:
        """(L, B) -> (B,): the sum over the positions that are on."""
        return tf.reduce_sum(tf.where(self.on, steps, 0.0), axis=0)

    def results(self, posterior: Posterior, broken: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """In the caller's layout and dtype: NaN for the rows that are `broken`, 0 where off."""
        value, tags, counts = (tf.cast(part, self.dtype) for part in posterior)
        tags = tf.where(self.on[:, :, None], tf.where(~broken[:, None], tags, nan), 0.0)
        counts = tf.where(~broken[:, None, None], counts, nan)
        return tf.where(~broken, value, nan), _swap(tags), counts


def _swap(x: Tensor) -> Tensor:
    return tf.transpose(x, [1, 0, *range(2, len(x.shape))])


def _shift(scores: Tensor, axis: int | None) -> Tensor:
    """The float64 peak, which is +inf for NaN: not every device's maximum lets a NaN through."""
    return tf.cast(_peak(tf.where(scores < inf, scores, inf), axis), tf.float64)


def _peak(scores: Tensor, axis: int | None) -> Tensor:
    """The maximum, as a shift that is safe to subtract."""
    peak = tf.reduce_max(scores, axis=axis)
    return tf.where(peak > -inf, peak, 0.0)


def _logsumexp(scores: Tensor, axis: int) -> Tensor:
    peak = _peak(scores, axis)
    return peak + tf.math.log(tf.reduce_sum(tf.exp(scores - tf.expand_dims(peak, axis)), axis=axis))


def _softmax(scores: Tensor) -> Tensor:
    """Over axis 1, with zeros where every score is -inf."""
    weights = tf.exp(scores - _peak(scores, 1)[:, None])
    total = tf.reduce_sum(weights, axis=1)[:, None]
    return weights / tf.where(total > 0, total, 1.0)


def scaled(rows: Rows) -> tuple[Posterior, Tensor]:
    """Forward and backward as products of exponentials, and whether underflow was negligible.

    With E = exp(transitions), x = exp(emissions), and c the sum that scales alpha to 1:

        alpha[t] = x[t] * (alpha[t - 1] E) / c[t]
        beta[t - 1] = E (x[t] * beta[t]) / c[t] + r[t]

    Underflow can take at most d = 4 T tiny from an entry of alpha, so r[t] = d sum(beta[t]) / c[t]
    bounds the probability that step t lost. Adding it keeps beta an upper bound.
    """
    factors, x, on = tf.exp(rows.transitions), tf.exp(rows.emissions), rows.on[:, :, None]
    reverse, d = _swap(factors), 4 * factors.shape[0] * _FLOAT64.tiny

    def forward(prior: Tensor, x: Tensor, on: Tensor) -> tuple[Tensor, State]:
        alpha = prior * x
        c = tf.reduce_sum(alpha, axis=1, keepdims=True)
        alpha = alpha / c
        return tf.where(on, tf.matmul(alpha, factors), prior), (alpha, c)

    def backward(state: State, x: Tensor, c: Tensor, on: Tensor) -> tuple[State, State]:
        beta, ahead = state
        r = d * tf.reduce_sum(beta, axis=1, keepdims=True) / c
        here = x * beta / c
        state = tf.where(on, tf.matmul(here, reverse) + r, beta), tf.where(on, here, ahead)
        return state, (beta, ahead, r)

    zeros = rows.zeros()
    _, (alpha, c) = scan(forward, zeros + 1, x, on)
    _, (beta, ahead, r) = scan(backward, (zeros + 1, zeros), x, c, on, reverse=True)
    alpha = tf.where(on, alpha, 0.0)
    lost = rows.total(r[:, :, 0])
    counts = factors * tf.einsum("lbi,lbj->bij", alpha, ahead)
    posterior = Posterior(rows.total(tf.math.log(c[:, :, 0])), alpha * beta, counts)
    return posterior, tf.reduce_all((lost < _FLOAT64.eps) | rows.broken)


def _best_ways(delta: Tensor, transitions: Tensor) -> Tensor:
    """max_i(delta[:, i] + transitions[i]). For few tags, XLA is faster with that written out."""
    size = transitions.shape[0]
    if size > _FEW_TAGS:
        return tf.reduce_max(delta[:, :, None] + transitions, axis=1)
    return functools.reduce(tf.maximum, (delta[:, i : i + 1] + transitions[i] for i in range(size)))


def _forward(
    rows: Rows, reduce: Callable[[Tensor, int], Tensor], advance: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """alpha[t, j] = emissions[t, j] + reduce_i(alpha[t - 1, i] + transitions[i, j]).

    `advance` gives the second term. Returns alpha, shifted at each step so that it reduces to 0,
    and the sum of those shifts: the log-partition under logsumexp, and the best score under max.
    """

    def step(prior: Tensor, emissions: Tensor, on: Tensor) -> tuple[Tensor, State]:
        alpha = prior + emissions
        shift = reduce(alpha, 1)
        alpha -= tf.where(shift > -inf, shift, 0.0)[:, None]
        onward = advance(alpha)
        return tf.where(on[:, None], onward, prior), (alpha, shift)

    _, (alpha, shifts) = scan(step, rows.zeros(), rows.emissions, rows.on)
    return alpha, rows.total(shifts)


def _log_forward(rows: Rows) -> tuple[Tensor, Tensor]:
    return _forward(rows, _logsumexp, lambda a: _logsumexp(a[:, :, None] + rows.transitions, 1))


def _predecessors(rows: Rows, alpha: Tensor) -> Tensor:
    """(B, T, T): [b, i, j] = P(tag i here | tag j at the next position that is on)."""
    return _softmax(alpha[:, :, None] + rows.transitions)


def log_domain(rows: Rows) -> Posterior:
    """marginals[t, i] = sum_j P(i at t | j at t + 1) marginals[t + 1, j], with no underflow."""
    alpha, log_partition = _log_forward(rows)

    def step(state: State, alpha: Tensor, on: Tensor) -> tuple[State, State]:
        ahead, counts, is_last = state
        pairs = tf.where(on[:, None], _predecessors(rows, alpha) * ahead[:, None], 0.0)
        here = tf.where(is_last, tf.exp(alpha), tf.reduce_sum(pairs, axis=2))
        return (tf.where(on, here, ahead), counts + pairs, is_last & ~on), (here,)

    state = rows.zeros(), rows.no_counts(), rows.zeros() == 0
    (_, counts, _), (tags,) = scan(step, state, alpha, rows.on[:, :, None], reverse=True)
    return Posterior(log_partition, tags, counts)


def _posterior(rows: Rows) -> Posterior:
    quick, is_accurate = scaled(rows)
    return Posterior(*tf.cond(is_accurate, lambda: quick, lambda: log_domain(rows)))


def _path(rows: Rows, tags: Tensor) -> tuple[Posterior, Tensor]:
    """A path's shifted score with its tag and transition counts, and the rows to set to NaN."""
    tags, every = _swap(tags), tf.range(rows.transitions.shape[0])

    def step(latest: Tensor, tag: Tensor, on: Tensor) -> tuple[Tensor, State]:
        return tf.where(on, tag, latest), (latest,)

    nothing = tf.zeros_like(rows.offset, tf.int32) - 1
    _, (previous,) = scan(step, nothing, tags, rows.on)
    taken = (tags[:, :, None] == every) & rows.on[:, :, None]
    left = previous[:, :, None] == every
    counts = tf.einsum("lbi,lbj->bij", tf.cast(left, tf.float32), tf.cast(taken, tf.float32))
    counts = tf.cast(counts, tf.float64)
    score = rows.total(tf.reduce_sum(tf.where(taken, rows.emissions, 0.0), axis=2))
    score += tf.reduce_sum(tf.where(counts > 0, counts * rows.transitions, 0.0), axis=(1, 2))
    out_of_range = tf.reduce_any(rows.on & ((tags < 0) | (tags >= every.shape[0])), axis=0)
    return Posterior(score, tf.cast(taken, tf.float64), counts), rows.broken | out_of_range


@compiled("BLT TT BL -> B BLT BTT")
def log_partition(emissions: Tensor, transitions: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
    """The log-partition, the marginals, and each row's expected counts of transitions."""
    rows = Rows(emissions, transitions, mask)
    posterior = _posterior(rows)
    return rows.results(posterior._replace(value=posterior.value + rows.offset), rows.broken)


@compiled("BLT TT BL BL -> B BLT BTT")
def path_score(
    emissions: Tensor, transitions: Tensor, mask: Tensor, tags: Tensor
) -> tuple[Tensor, ...]:
    """The score of `tags`, and its derivatives."""
    rows = Rows(emissions, transitions, mask)
    path, broken = _path(rows, tags)
    return rows.results(path._replace(value=path.value + rows.offset), broken)


@compiled("BLT TT BL BL -> B BLT BTT")
def log_likelihood(
    emissions: Tensor, transitions: Tensor, mask: Tensor, tags: Tensor
) -> tuple[Tensor, ...]:
    """The log-likelihood of `tags`, and its derivatives."""
    rows = Rows(emissions, transitions, mask)
    path, broken = _path(rows, tags)
    posterior = _posterior(rows)
    alive, value = posterior.value > -inf, path.value - posterior.value
    allowed = rows.transitions > -inf  # as in the engine, a forbidden transition has no gradient
    difference = Posterior(
        tf.where(alive, tf.where(value < 0, value, 0.0), -inf),
        tf.where(alive[:, None], path.tags - posterior.tags, 0.0),
        tf.where(alive[:, None, None] & allowed, path.counts - posterior.counts, 0.0),
    )
    return rows.results(difference, broken)


@compiled("BLT TT BL BLT BTT -> BLT BTT")
def covariance(
    emissions: Tensor, transitions: Tensor, mask: Tensor, by_tag: Tensor, by_transition: Tensor
) -> tuple[Tensor, ...]:
    """How the marginals and the expected counts change as each row's scores go along a direction.

    This is `log_domain`, differentiated. The direction is set to 0 wherever the probability is 0,
    because a loss with log(0) sends NaN or inf there.
    """
    rows = Rows(emissions, transitions, mask)
    alpha, _ = _log_forward(rows)
    on, posterior, zeros = rows.on[:, :, None], log_domain(rows), rows.zeros()
    by_tag, by_transition = (
        tf.where(tf.cast(share, rows.dtype) != 0, tf.cast(direction, tf.float64), 0.0)
        for share, direction in (
            (posterior.tags, _swap(by_tag)),
            (posterior.counts, by_transition),
        )
    )

    def forward(prior: Tensor, alpha: Tensor, by_tag: Tensor, on: Tensor) -> tuple[Tensor, State]:
        """The expected total of the direction up to each tag here, less its mean."""
        total = prior + by_tag
        total -= tf.reduce_sum(tf.exp(alpha) * total, axis=1, keepdims=True)
        onward = tf.reduce_sum(
            _predecessors(rows, alpha) * (total[:, :, None] + by_transition), axis=1
        )
        return tf.where(on, onward, prior), (total, onward)

    def backward(state: State, alpha: Tensor, *step: Tensor) -> tuple[State, State]:
        (ahead, change, counts, is_last), (marginals, total, onward, on) = state, step
        surprise = total[:, :, None] + by_transition - onward[:, None]
        pairs = _predecessors(rows, alpha) * (change[:, None] + ahead[:, None] * surprise)
        pairs = tf.where(on[:, None], pairs, 0.0)
        here = tf.where(is_last, marginals * total, tf.reduce_sum(pairs, axis=2))
        ahead, change = tf.where(on, marginals, ahead), tf.where(on, here, change)
        return (ahead, change, counts + pairs, is_last & ~on), (here,)

    _, totals = scan(forward, zeros, alpha, by_tag, on)
    state = zeros, zeros, rows.no_counts(), zeros == 0
    steps = alpha, posterior.tags, *totals, on
    (_, _, counts, _), (tags,) = scan(backward, state, *steps, reverse=True)
    asked = tf.reduce_any(tf.reduce_any(tf.where(on, by_tag, 0.0) != 0, axis=2), axis=0)
    asked |= tf.reduce_any(by_transition != 0, axis=(1, 2))
    return rows.results(Posterior(posterior.value, tags, counts), rows.broken & asked)[1:]


@compiled("BLT TT BL -> BL B", whole=True)
def viterbi(emissions: Tensor, transitions: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
    """The best path and its score. The argmax is found on the way back, along that path alone."""
    rows = Rows(emissions, transitions, mask)
    delta, score = _forward(rows, tf.reduce_max, lambda d: _best_ways(d, rows.transitions))
    # One more tag stands for the end of the row, which every tag reaches at no cost.
    arriving = tf.concat([_swap(rows.transitions), tf.zeros_like(rows.transitions[:1])], axis=0)

    def step(ahead: Tensor, delta: Tensor, on: Tensor) -> tuple[Tensor, State]:
        tag = tf.argmax(delta + tf.gather(arriving, ahead), 1, tf.int32)
        return tf.where(on, tag, ahead), (tag,)

    end = tf.zeros_like(score, tf.int32) + transitions.shape[0]
    _, (tags,) = scan(step, end, delta, rows.on, reverse=True)
    found = rows.on & (score > -inf) & ~rows.broken
    score = tf.cast(score + rows.offset, rows.dtype)
    return _swap(tf.where(found, tags, -1)), tf.where(~rows.broken, score, nan)
