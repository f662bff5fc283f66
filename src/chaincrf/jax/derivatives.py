"""The differentiable queries. First derivatives are expected counts; second ones, covariances."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array

from chaincrf.engine.checks import NO_HIGHER_DERIVATIVE
from chaincrf.engine.interface import Chain, Scores, Spans, path_weights
from chaincrf.jax import kernels
from chaincrf.jax.scores import (
    mask_of,
    or_zero,
    path_score,
    scores_of,
    step_scores,
    without_shifts,
    zeros_like,
)


def _with_backward(kernel: Callable[..., Any]) -> Callable[..., Callable[..., Any]]:
    """A decorator that turns `backward(cotangent, result, *arguments)` into `kernel` with a VJP."""

    def decorate(backward: Callable[..., Any]) -> Callable[..., Any]:
        function = jax.custom_vjp(kernel)

        def forward(*arguments: Any) -> Any:
            # Not `kernel`, since an outer transformation may differentiate this in turn.
            result = function(*arguments)
            return result, (result, *arguments)

        function.defvjp(forward, lambda kept, cotangent: backward(cotangent, *kept))
        return function

    return decorate


def _for_chain(gradient: Scores) -> Chain:
    return Chain(*gradient, None, None)


def _refuse(*_: Any) -> NoReturn:
    raise NotImplementedError(NO_HIGHER_DERIVATIVE)


_covariance, _log_marginals_gradient, _span_gradient = (
    _with_backward(kernel)(_refuse)
    for kernel in (kernels.covariance, kernels.log_marginals_gradient, kernels.span_gradient)
)


@_with_backward(kernels.gradient)
def _gradient(
    direction: Scores, _: Any, chain: Chain, tags: Array | None, weights: Array, __: Any
) -> Any:
    if tags is None:
        expected, product = _covariance(chain, direction, weights)
        return _for_chain(product), None, expected, None
    expected, product = _covariance(chain, direction, -weights)
    # Impossible transitions and rows with no path have no gradient, so they add nothing here.
    possible = Scores._make(
        jnp.where(score == -jnp.inf, 0, part) for score, part in zip(chain, direction, strict=False)
    )
    has_path = kernels.likelihood(chain, None) > -jnp.inf
    gold = jnp.where(has_path, path_score(possible, tags, mask_of(chain)), 0)
    return _for_chain(product), None, gold - expected, None


@_with_backward(kernels.likelihood_ahead)
def _likelihood_ahead(cotangents: Any, results: Any, chain: Chain, tags: Array | None) -> Any:
    return _for_chain(_gradient(chain, tags, cotangents[0], results[1])), None


# The gradient is computed in advance only when the call is being differentiated.
likelihood = jax.custom_vjp(kernels.likelihood)
likelihood.defvjp(
    lambda *arguments: jax.vjp(lambda *given: _likelihood_ahead(*given)[0], *arguments),
    lambda backward, weights: backward(weights),
)


def _along(part: str, cotangent: Array, result: Array, chain: Chain) -> Any:
    """The backward pass of the marginals of `part`, which is "emissions" or "transitions"."""
    # A marginal of 0 is constant, so drop its cotangent: a loss with log(0) sends NaN or inf there.
    cotangent = jnp.where(result != 0, cotangent, 0)
    is_used = (cotangent != 0).any(tuple(range(1, cotangent.ndim))).astype(cotangent.dtype)
    direction = Scores._make(map(zeros_like, scores_of(chain)))._replace(**{part: cotangent})
    return (_for_chain(_covariance(chain, direction, is_used)[1]),)


def _pair_marginals(chain: Chain) -> Any:
    """The log-partition's gradient for the transitions, which must have a matrix for each step."""
    ones = zeros_like(chain.emissions.sum((1, 2))) + 1
    return kernels.gradient(chain, None, ones, None).transitions


marginals = _with_backward(kernels.marginals)(partial(_along, "emissions"))
pair_marginals = _with_backward(_pair_marginals)(partial(_along, "transitions"))


@_with_backward(kernels.log_marginals)
def log_marginals(cotangent: Array, result: Array, chain: Chain) -> Any:
    weights = jnp.where(result == -jnp.inf, 0, cotangent)
    return (_for_chain(_log_marginals_gradient(chain, weights)),)


@_with_backward(kernels.span_log_probs)
def span_log_probs(weights: Array, _: Array, chain: Chain, spans: Spans) -> Any:
    return _for_chain(_span_gradient(chain, spans, weights)), None


@_with_backward(lambda values, *_: values)
def path_scores(
    cotangent: Array, values: Array, _: Array, scores: Scores, tags: Array, mask: Array
) -> Any:
    """Gives `values` (B, n), which a search found to be the scores of `tags`, their gradient."""
    paths, finite = jnp.maximum(tags, 0), Scores._make(map(or_zero, scores))
    _, counts = jax.vjp(lambda x: step_scores(x, paths, mask).fine.sum(2), finite)
    return None, *counts(path_weights(jnp, cotangent, values)), None, None


@_with_backward(kernels.entropy)
def entropy(weights: Array, _: Any, chain: Chain) -> Any:
    """The gradient is minus the covariance of the counts with the score (Li and Eisner 2009)."""
    direction = Scores._make(map(or_zero, without_shifts(chain)))
    return (_for_chain(_covariance(chain, direction, -weights)[1]),)


@_with_backward(kernels.kl)
def kl(cotangents: tuple[Array, Any], results: tuple[Array, Array], p: Chain, q: Chain) -> Any:
    weights = jnp.where(results[1], cotangents[0], 0)
    pairs = zip(without_shifts(p), without_shifts(q), strict=True)
    direction = Scores._make(or_zero(ours - theirs) for ours, theirs in pairs)
    counts = map(jnp.subtract, *(_gradient(chain, None, weights, None) for chain in (q, p)))
    return _for_chain(_covariance(p, direction, weights)[1]), _for_chain(Scores._make(counts))
