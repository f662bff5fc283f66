"""The log-likelihood, the derivatives of the log-partition, entropy and divergence."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from chaincrf.engine.checks import out_of_range
from chaincrf.engine.interface import Chain, Scores
from chaincrf.jax.scores import (
    Ahead,
    has_step,
    no_ahead,
    path_score,
    scores_of,
    step_scores,
    with_boundary,
    zeros_like,
)
from chaincrf.jax.traced import scaled
from chaincrf.jax.traced.forward import (
    Expected,
    Posterior,
    Rows,
    Step,
    at_place,
    by_step,
    listed,
    sum_over_steps,
)


def likelihood(chain: Chain, tags: Array | None) -> Array:
    return likelihood_ahead(chain, tags)[0]


def likelihood_ahead(chain: Chain, tags: Array | None) -> tuple[Array, Ahead]:
    """Fixed transitions give each row's marginals and counts in advance, and others give none."""
    rows, ahead = Rows(chain), no_ahead(chain)
    if rows.places is None:
        log_z, marginals, counts = _expected(rows)
        ahead = Ahead(ahead.gradient._replace(emissions=rows.by_tag(marginals)), counts)
    else:
        log_z = Posterior(rows).log_partition
    if tags is None:
        return rows.unless_broken(log_z.coarse.sum(1) + log_z.fine.sum(1) + rows.offset), ahead
    gold = step_scores(rows.scores, tags[:, None], rows.mask).at((slice(None), 0))
    coarse, fine = gold.minus(log_z)
    return rows.unless_broken(jnp.minimum(coarse.sum(1) + fine.sum(1), 0)), ahead


def _expected(rows: Rows) -> Expected:
    """From scaled probabilities or, if a row fails their guard, from logarithms."""

    def exact() -> Expected:
        posterior = Posterior(rows)
        counts = sum_over_steps(lambda x: jnp.exp(posterior.log_pairs(x)), posterior.steps)
        return Expected(posterior.log_partition, jnp.exp(posterior.steps.log_marginals), counts)

    quick, trusted = scaled.expected(rows)
    return jax.lax.cond(_everywhere(trusted), lambda: quick, exact)


# It reduces over the axes of `vmap` too. With a mapped condition, `cond` would run both branches.
_everywhere = jax.custom_batching.custom_vmap(lambda flags: flags.all())
_everywhere.def_vmap(lambda _, __, flags: (_everywhere(flags), False))


def gradient(chain: Chain, tags: Array | None, weights: Array, ahead: Ahead | None) -> Scores:
    rows = Rows(chain)
    if rows.places is None:
        ahead = ahead or likelihood_ahead(chain, None)[1]
        live = jnp.where(ahead.counts[:, -1].any(1) & ~rows.broken, weights, 0)
        marginals, moved = ahead.gradient.emissions, (ahead.counts * live[:, None, None]).sum(0)
    else:
        posterior = Posterior(rows)
        live = jnp.where(posterior.alive, weights, 0)

        def add(counts: Array, step: Step) -> tuple[Array, None]:
            pairs = jnp.exp(posterior.log_pairs(step)) * live[:, None, None]
            return _count(counts, step, pairs), None

        marginals = rows.by_tag(jnp.exp(posterior.steps.log_marginals))
        moved = jax.lax.scan(add, zeros_like(rows.transitions), posterior.steps)[0]
    counts, invalid = _as_scores(rows, marginals * live[:, None, None], moved), rows.broken
    if tags is not None:
        (gold,) = jax.vjp(lambda scores: path_score(scores, tags, rows.mask), rows.scores)[1](live)
        # A comparison joins the kernel that uses it, where a scatter would take four of its own.
        is_gold = rows.mask[:, :, None] & (tags[:, :, None] == jnp.arange(len(chain.start)))
        gold = gold._replace(emissions=jnp.where(is_gold, live[:, None, None], 0))
        counts = Scores._make(map(jnp.subtract, gold, counts))
        invalid |= (rows.mask & out_of_range(tags, len(chain.start))).any(1)
    return _with_nan(rows, counts, invalid & (weights != 0))


def _count(counts: Array, step: Step, pairs: Array) -> Array:
    return counts + pairs.sum(0) if step.place is None else counts.at[step.place].add(pairs)


def marginals(chain: Chain) -> Array:
    return jnp.exp(log_marginals(chain))


def log_marginals(chain: Chain) -> Array:
    rows = Rows(chain)
    found = Posterior(rows).steps.log_marginals
    return rows.by_tag(jnp.where(rows.broken[:, None], jnp.nan, found), -jnp.inf)


def log_marginals_gradient(chain: Chain, weights: Array) -> Scores:
    return by_autodiff(log_marginals, chain, weights, (weights != 0).any((1, 2)))


def by_autodiff(
    query: Callable[[Chain], Array], chain: Chain, weights: Array, is_used: Array
) -> Scores:
    """The gradient of the weighted sum of the query's finite results. `is_used` is (B,)."""
    values, back = jax.vjp(lambda x: query(chain._replace(**x._asdict())), scores_of(chain))
    rows = Rows(chain)
    return _with_nan(
        rows, back(jnp.where(jnp.isfinite(values), weights, 0))[0], rows.broken & is_used
    )


def entropy(chain: Chain) -> Array:
    """The sum of each step's conditional entropy. Unlike log Z - E[score], it cancels nothing."""
    rows = Rows(chain)
    posterior = Posterior(rows)

    def term(step: Step) -> Array:
        return _mean(posterior.log_pairs(step), -posterior.log_predecessors(step))

    return rows.unless_broken(jnp.maximum(sum_over_steps(term, posterior.steps), 0))


def kl(p: Chain, q: Chain) -> tuple[Array, Array]:
    rows, other_rows = Rows(p), Rows(q)
    ours, theirs = Posterior(rows), Posterior(other_rows)

    def term(step: Step, other: Step) -> Array:
        ratios = ours.log_predecessors(step) - theirs.log_predecessors(other)
        return _mean(ours.log_pairs(step), ratios)

    values = jnp.maximum(sum_over_steps(term, ours.steps, theirs.steps), 0)
    values = rows.unless_broken(other_rows.unless_broken(values))
    return values, jnp.isnan(values) | (ours.alive & (values < jnp.inf))


def _mean(log_pairs: Array, values: Array) -> Array:
    """(B,): the expected value. An infinite one counts even if its probability underflows to 0."""
    terms = jnp.where(values == jnp.inf, jnp.inf, jnp.exp(log_pairs) * values)
    return terms.sum((1, 2), where=log_pairs > -jnp.inf)


def covariance(chain: Chain, direction: Scores, weights: Array) -> tuple[Array, Scores]:
    """marginals[t - 1, i] = sum_j P(i | j) marginals[t, j], differentiated along `direction`."""
    rows = Rows(chain)
    posterior, along = Posterior(rows), listed(with_boundary(direction))
    steps, on = posterior.steps, rows.on[:, :, None]
    local = jnp.where(jnp.exp(steps.log_marginals) > 0, by_step(direction.emissions, 0), 0)

    def forward(before: Array, here: Any) -> tuple[Array, Any]:
        """The expected total of the direction up to each tag, less its mean."""
        step, local, on = here
        ways = before[:, :, None] + at_place(along, step.place)
        onward = (jnp.exp(posterior.log_predecessors(step)) * ways).sum(1)
        mean = (jnp.exp(step.log_marginals) * (onward + local)).sum(1, keepdims=True)
        return jnp.where(on, onward + local - mean, before), (before, onward, mean)

    def backward(state: tuple[Array, Array], here: Any) -> tuple[Any, Array]:
        (change, counts), (step, before, onward, on) = state, here
        surprise = before[:, :, None] + at_place(along, step.place) - onward[:, None]
        pairs = change[:, None] + jnp.exp(step.log_marginals)[:, None] * surprise
        pairs = jnp.where(on[:, None], jnp.exp(posterior.log_predecessors(step)) * pairs, 0)
        counts = _count(counts, step, pairs * weights[:, None, None])
        return (jnp.where(on, pairs.sum(2), change), counts), change * weights[:, None]

    zeros = zeros_like(local[0])
    _, (*totals, means) = jax.lax.scan(forward, zeros, (steps, local, on))
    state = zeros, zeros_like(along)
    (_, counts), changes = jax.lax.scan(backward, state, (steps, *totals, on), reverse=True)
    product = _as_scores(rows, rows.by_tag(changes), counts)
    product = _with_nan(rows, product, rows.broken & (weights != 0))
    return rows.unless_broken(means.sum((0, 2))), product


def _as_scores(rows: Rows, by_tag: Array, by_transition: Array) -> Scores:
    """The gradient, with that of the start and the end taken out of the transitions'."""
    (weights,) = jax.vjp(lambda x: listed(with_boundary(x)), rows.scores)[1](by_transition)
    return Scores(by_tag, *weights[1:])


def _with_nan(rows: Rows, gradient: Scores, invalid: Array) -> Scores:
    """Set to NaN the gradient of each score that an `invalid` row uses."""
    everywhere = transitions = invalid.any()
    if rows.places is not None:
        shared = tuple(axis for axis in (0, 1) if gradient.transitions.shape[axis] == 1)
        reads = has_step(rows.mask) & invalid[:, None]
        transitions = reads.any(shared, keepdims=True)[:, :, None, None]
    places = (rows.mask & invalid[:, None])[:, :, None], transitions, everywhere, everywhere
    return Scores._make(
        jnp.where(x, jnp.nan, part) for x, part in zip(places, gradient, strict=True)
    )
