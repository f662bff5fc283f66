"""The kernels on JAX, as calls of `chaincrf.jax`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from chaincrf.jax import LinearChain, derivatives, scores
from chaincrf.keras.kernels import do_nothing, unchanged


def log_partition(emissions: Array, transitions: Array, mask: Array) -> Array:
    return LinearChain(emissions, transitions, mask=mask).log_partition()


def log_likelihood(emissions: Array, transitions: Array, mask: Array, tags: Array) -> Array:
    return derivatives.likelihood(LinearChain(emissions, transitions, mask=mask)._chain, tags)


def path_score(emissions: Array, transitions: Array, mask: Array, tags: Array) -> Array:
    chain = LinearChain(emissions, transitions, mask=mask)._chain
    total = scores.path_score(scores.scores_of(chain), tags, mask)
    return jnp.where(scores.is_broken(chain), jnp.nan, total)


def marginals(emissions: Array, transitions: Array, mask: Array) -> Array:
    return LinearChain(emissions, transitions, mask=mask).marginals()


def viterbi(emissions: Array, transitions: Array, mask: Array) -> Array:
    return scored_viterbi(emissions, transitions, mask)[0]


def scored_viterbi(emissions: Array, transitions: Array, mask: Array) -> tuple[Array, Array]:
    tags, best = LinearChain(emissions, transitions, mask=mask).viterbi()
    return tags.astype(jnp.int32), best


def to_list(tensor: Array) -> Any:
    if isinstance(tensor, jax.core.Tracer):
        tensor = jax.lax.stop_gradient(tensor)  # under `jax.grad` alone, this has values
    return None if isinstance(tensor, jax.core.Tracer) else tensor.tolist()


as_written = outside_torch_graph = unchanged
assert_in_graph = warn_if_untracked = do_nothing
