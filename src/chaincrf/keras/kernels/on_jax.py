"""The kernels on JAX, as calls of `chaincrf.jax`.

Emissions (B, L, T) and transitions (T, T) are both float32 or both float64. The mask is boolean and
the tags are int32, both (B, L). A tag out of range gives NaN.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from chaincrf.jax import LinearChain, derivatives, scores
from chaincrf.keras.kernels import do_nothing


def log_partition(emissions: Array, transitions: Array, mask: Array) -> Array:
    return LinearChain(emissions, transitions, mask=mask).log_partition()


def log_likelihood(emissions: Array, transitions: Array, mask: Array, tags: Array) -> Array:
    return derivatives.likelihood(LinearChain(emissions, transitions, mask=mask)._chain, tags)


def path_score(emissions: Array, transitions: Array, mask: Array, tags: Array) -> Array:
    """(B,): the unnormalised score of the tags."""
    chain = LinearChain(emissions, transitions, mask=mask)._chain
    total = scores.path_score(scores.scores_of(chain), tags, mask)
    return jnp.where(scores.is_broken(chain), jnp.nan, total)


def marginals(emissions: Array, transitions: Array, mask: Array) -> Array:
    return LinearChain(emissions, transitions, mask=mask).marginals()


def viterbi(emissions: Array, transitions: Array, mask: Array) -> Array:
    """(B, L): the best path, with -1 where the mask is off or there is no best path."""
    return scored_viterbi(emissions, transitions, mask)[0]


def scored_viterbi(emissions: Array, transitions: Array, mask: Array) -> tuple[Array, Array]:
    """The best path, and its score (B,), which is differentiable."""
    tags, best = LinearChain(emissions, transitions, mask=mask).viterbi()
    return tags.astype(jnp.int32), best


def to_list(tensor: Array) -> Any:
    """The tensor's values, as from NumPy's `tolist`, or None while it is being traced."""
    if isinstance(tensor, jax.core.Tracer):
        tensor = jax.lax.stop_gradient(tensor)  # under `jax.grad` alone, this has values
    return None if isinstance(tensor, jax.core.Tracer) else tensor.tolist()


assert_in_graph = warn_if_untracked = do_nothing
