"""The kernels on JAX: those of `chaincrf.jax`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from chaincrf.jax import LinearChain, scores


def log_partition(emissions: Array, transitions: Array, mask: Array) -> Array:
    return LinearChain(emissions, transitions, mask=mask).log_partition()


def log_likelihood(emissions: Array, transitions: Array, mask: Array, tags: Array) -> Array:
    return LinearChain(emissions, transitions, mask=mask).log_prob(tags)


def path_score(emissions: Array, transitions: Array, mask: Array, tags: Array) -> Array:
    chain = LinearChain(emissions, transitions, mask=mask)._chain
    total = scores.path_score(scores.scores_of(chain), tags, mask)
    return jnp.where(scores.is_broken(chain), jnp.nan, total)


def marginals(emissions: Array, transitions: Array, mask: Array) -> Array:
    return LinearChain(emissions, transitions, mask=mask).marginals()


def viterbi(emissions: Array, transitions: Array, mask: Array) -> Array:
    return LinearChain(emissions, transitions, mask=mask).viterbi().tags.astype(jnp.int32)


def scored_viterbi(emissions: Array, transitions: Array, mask: Array) -> tuple[Array, Array]:
    tags, best = LinearChain(emissions, transitions, mask=mask).viterbi()
    return tags.astype(jnp.int32), best


def is_readable(tensor: Array) -> bool:
    return not isinstance(tensor, jax.core.Tracer)


def refuse_in_graph(flags: Array, message: str, values: dict[str, Array]) -> None:
    """A traced function cannot raise."""


def as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    return function
