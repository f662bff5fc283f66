"""Best paths (Viterbi 1967), random paths (Chib 1996), and the probabilities of spans."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from chaincrf.engine.interface import Chain, Scores, Spans
from chaincrf.jax.scores import Split, logsumexp, steps_of, zeros_like
from chaincrf.jax.traced.forward import Posterior, Rows, at_place, sweep
from chaincrf.jax.traced.moments import by_autodiff

_SPANS_AT_ONCE = 256


def top_k(chain: Chain, *, k: int) -> tuple[Array, Array]:
    """The forward algorithm with the k best ways to each tag. A state is tag * k + rank."""
    rows = Rows(chain)
    batch, size = rows.emissions.shape[1:]

    def best(ways: Split) -> tuple[Split, Array]:
        near = ways.below_peak(1).mT
        # Both `argmax` and `top_k` break ties towards the lowest state.
        chosen = near.argmax(2, keepdims=True) if k == 1 else jax.lax.top_k(near, k)[1]
        kept = (part.mT.reshape(batch, size * k) for part in ways.take(chosen.mT, 1))
        return Split._make(kept), chosen.astype(jnp.int32).reshape(batch, size * k)

    def back(state: Array, here: tuple[Array, Array]) -> tuple[Array, Array]:
        pointers, on = here
        return jnp.where(on[:, None], jnp.take_along_axis(pointers, state, 1), state), state // k

    emissions, transitions = rows.emissions.repeat(k, 2), rows.transitions.repeat(k, -2)
    first = jnp.where(jnp.arange(size * k) % k == 0, emissions[-1], -jnp.inf)
    last, peaks, (_, pointers) = sweep(best, first, emissions, transitions, rows.places, rows.on)
    ends = zeros_like(pointers[0, :, :k]) + (size - 1) * k + jnp.arange(k, dtype=jnp.int32)
    _, tags = jax.lax.scan(back, ends, (pointers, rows.on), reverse=True)
    coarse, fine = last.at((slice(None), slice(-k, None)))
    tags = jnp.where((coarse > -jnp.inf) & ~rows.broken[:, None], tags, -1)
    scores = (peaks.sum(0)[:, None] + coarse) + fine + rows.offset[:, None]
    return rows.by_position(tags, -1).mT.astype(int), rows.unless_broken(scores)


def sample(chain: Chain, uniforms: Array) -> Array:
    """Draw the last tag, then each tag given the next."""
    rows = Rows(chain)
    posterior = Posterior(rows)

    def back(following: Array, here: Any) -> tuple[Array, Array]:
        alpha, draws, place, on = here
        arriving = at_place(rows.transitions.mT, place, following)
        ways = alpha.at((slice(None), None)).plus(Split.of(arriving))
        cumulative = jnp.exp(ways.below_peak(2)).cumsum(2)
        total = cumulative[:, :, -1:]
        # The second test keeps a draw that rounds up to the total on a tag that can occur.
        tags = ((cumulative <= draws[:, :, None] * total) & (cumulative < total)).sum(2)
        return jnp.where(on[:, None], tags, following), tags

    ends = zeros_like(uniforms.sum(2) + chain.start[0]).astype(int) + len(chain.start)
    places = jax.tree.map(lambda x: x[:-1, :, None], rows.next_places())
    alpha = posterior.steps.before.at(slice(1, None))
    steps = alpha, uniforms.transpose(2, 0, 1), places, rows.on[:-1]
    _, tags = jax.lax.scan(back, ends, steps, reverse=True)
    return jnp.where((rows.mask & posterior.alive[:, None])[:, None], tags.transpose(1, 2, 0), -1)


def span_log_probs(chain: Chain, spans: Spans) -> Array:
    """log of P(step out of the span) * P(each tag in it | the next) * P(step in | first tag)."""
    rows = Rows(chain)
    posterior, (batch, length, num_tags) = Posterior(rows), chain.emissions.shape
    if 0 in (batch, len(spans.bounds)):
        return jnp.full(len(spans.bounds), jnp.nan, chain.emissions.dtype)
    left, entered = (part[:, 0].T for part in steps_of(spans.tags[:, None], rows.mask, num_tags))
    leaving = posterior.steps.before.take(left[:, :, None], 2).at((..., 0))
    arriving = posterior.steps.arriving.take(entered[:, :, None], 2).at((..., 0))
    moved = Split.of(at_place(rows.transitions, rows.places, left, entered))
    given_next = leaving.plus(moved).minus(arriving).rounded()
    stray = jnp.pad(entered[:-1] != spans.tags.T, ((0, 1), (0, 0)))
    positions, tags = jnp.arange(length + 1), jnp.arange(num_tags + 1)

    def one(span: Any) -> Array:
        (row, start, stop), *sides = span
        before, after = (
            True if side is None else jnp.pad(side, (0, 1), constant_values=True) for side in sides
        )
        on = rows.on[:, row]
        inside = on & (positions >= start) & (positions < stop)
        first, following = inside.argmax(), (on & (positions >= stop)).argmax()
        into, out = (
            jax.tree.map(lambda x, t=t: x[t, row], posterior.steps) for t in (first, following)
        )
        last = jnp.where(inside.any(), jnp.equal(tags, left[following, row]), before)
        ways_out = jnp.where(last[:, None] & after, posterior.log_pairs(out), -jnp.inf)
        total = logsumexp(ways_out)[0, 0]
        total += given_next[:, row].sum(where=inside & (positions > first))
        ways_in = posterior.log_predecessors(into)[:, entered[first, row]]
        total += jnp.where(inside.any(), logsumexp(jnp.where(before, ways_in, -jnp.inf))[0], 0)
        valid = (row >= 0) & (row < batch) & (start >= 0) & (start <= stop) & (stop <= length)
        valid &= ~rows.broken[row] & ~(inside & stray[:, row]).any()
        return jnp.where(valid, jnp.minimum(total, 0), jnp.nan)

    each = spans.bounds, spans.before, spans.after
    log_probs: Array = jax.lax.map(one, each, batch_size=_SPANS_AT_ONCE)
    return log_probs


def span_gradient(chain: Chain, spans: Spans, weights: Array) -> Scores:
    rows = jnp.arange(len(chain.emissions))[:, None]
    is_used = ((spans.bounds[:, 0] == rows) & (weights != 0)).any(1)
    return by_autodiff(lambda given: span_log_probs(given, spans), chain, weights, is_used)
