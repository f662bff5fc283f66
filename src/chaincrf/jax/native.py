"""The kernels on a CPU, as calls of the C++ engine. They are traced with 64-bit types enabled."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from chaincrf.engine import divergence
from chaincrf.engine.interface import Chain, Objective, Scores, Spans
from chaincrf.engine.kernels import Kernels
from chaincrf.jax import ffi
from chaincrf.jax.scores import Ahead, no_ahead, scores_of, varying_zero


class _Engine:
    def __getattr__(self, kernel: str) -> Any:
        return lambda *arguments: ffi.call(getattr(Kernels, kernel), *arguments)


_engine: Any = _Engine()
marginals, covariance = _engine.marginals, _engine.covariance
log_marginals, log_marginals_gradient = _engine.log_marginals, _engine.log_marginals_gradient


def _objective(tags: Array | None, weights: Array | None) -> Objective:
    return Objective(None if tags is None else tags.astype(jnp.int64), weights=weights)


def likelihood(chain: Chain, tags: Array | None) -> Any:
    return _engine.likelihood(chain, _objective(tags, None), False).rows


def likelihood_ahead(chain: Chain, tags: Array | None) -> tuple[Array, Any]:
    """The rows, and the gradient of their sum. Scaled, that serves any sum or mean of the rows."""
    result = _engine.likelihood(chain, _objective(tags, None), True)
    return result.rows, no_ahead(chain)._replace(gradient=result.gradient)


def gradient(chain: Chain, tags: Array | None, weights: Array, ahead: Ahead | None) -> Any:
    def recompute() -> Any:
        found = _engine.likelihood(chain, _objective(tags, weights), True).gradient
        # Under shard_map this marks them as varying by shard, as the other branch's results are.
        return Scores._make(part + varying_zero(weights) for part in found)

    if ahead is None:
        return recompute()
    weight = weights.max(initial=-jnp.inf)
    is_shared = (weights == weight).all() & (weight != 0) & jnp.isfinite(weight)
    ready = ahead.gradient
    return jax.lax.cond(is_shared, lambda: Scores._make(weight * part for part in ready), recompute)


def entropy(chain: Chain) -> Array:
    return jnp.maximum(_engine.expectation(chain, scores_of(chain)), 0)


def kl(p: Chain, q: Chain) -> tuple[Array, Array]:
    return divergence.kl(_engine, jnp, p, q)


def top_k(chain: Chain, *, k: int) -> Any:
    return _engine.top_k(chain, k)


def sample(chain: Chain, uniforms: Array) -> Any:
    return _engine.sample(chain, uniforms.astype(jnp.float64))


def _in_int64(spans: Spans) -> Spans:
    return spans._replace(tags=spans.tags.astype(jnp.int64), bounds=spans.bounds.astype(jnp.int64))


def span_log_probs(chain: Chain, spans: Spans) -> Any:
    return _engine.span_log_probs(chain, _in_int64(spans))[0]


def span_gradient(chain: Chain, spans: Spans, weights: Array) -> Any:
    return _engine.span_gradient(chain, _in_int64(spans), weights)
