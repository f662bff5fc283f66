"""The kernels on TensorFlow and JAX: the sweeps, and their derivatives.

A sweep gives each row's value together with its gradient, so the way back only weighs the rows.
The gradient of that gradient is the covariance kernel, and a derivative past it raises.
"""

from collections.abc import Callable
from typing import Any

from chaincrf.keras.kernels import Tensor, sweeps
from chaincrf.keras.kernels.arrays import xp

as_written, is_readable, refuse_in_graph = xp.as_written, xp.is_readable, xp.refuse_in_graph


def _weigh(by_tag: Tensor, by_transition: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    weights = weights[:, None, None]
    return xp.weigh(by_tag, weights), xp.reduce_sum(xp.weigh(by_transition, weights), axis=0)


def _too_high(kept: None, gradient: Any) -> Any:
    raise NotImplementedError(
        "chaincrf differentiates the log-likelihood and the log-partition twice, and the "
        "marginals once; a higher derivative was asked for"
    )


_covariance = xp.with_gradient(lambda *arguments: (sweeps.covariance(*arguments), None), _too_high)


def _with_curvature(sweep: Callable[..., Any], sign: int) -> Callable[..., Any]:
    """A sweep with all three results differentiable. Its Hessian is `sign` covariances."""

    def forward(*arguments: Tensor) -> Any:
        results = sweep(*arguments)
        return results, (arguments, results[1:])

    def backward(kept: Any, gradients: Any) -> Any:
        arguments, slopes = kept
        by_tag, by_transition = _weigh(slopes[0], slopes[1], gradients[0])
        tags, counts = _covariance(*arguments[:3], *gradients[1:])
        rest = [None] * len(arguments[2:])
        return by_tag + sign * tags, by_transition + sign * xp.reduce_sum(counts, axis=0), *rest

    return xp.with_gradient(forward, backward)  # type: ignore[no-any-return]


def _value(sweep: Callable[..., Any], unused: int) -> Callable[..., Tensor]:
    """A sweep's first result alone, so that a first derivative never builds the covariance."""

    def forward(*arguments: Tensor) -> Any:
        value, *slopes = sweep(*arguments)
        return value, slopes

    def backward(slopes: Any, gradient: Tensor) -> Any:
        return *_weigh(slopes[0], slopes[1], gradient), *[None] * unused

    return xp.with_gradient(forward, backward)  # type: ignore[no-any-return]


_posterior = _with_curvature(sweeps.log_partition, 1)

log_partition = _value(_posterior, unused=1)
log_likelihood = _value(_with_curvature(sweeps.log_likelihood, -1), unused=2)
path_score = _value(sweeps.path_score, unused=2)


def marginals(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    return _posterior(emissions, transitions, mask)[1]


def viterbi(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    return sweeps.viterbi(emissions, transitions, mask)[0]


def _along_path(kept: Any, gradient: Tensor) -> Any:
    emissions, transitions, tags = kept
    _, by_tag, by_transition = sweeps.path_score(emissions, transitions, tags >= 0, tags)
    return *_weigh(by_tag, by_transition, gradient), None, None


_best_score = xp.with_gradient(lambda *arguments: (arguments[3], arguments[:3]), _along_path)


def scored_viterbi(emissions: Tensor, transitions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    tags, score = sweeps.viterbi(emissions, transitions, mask)
    return tags, _best_score(emissions, transitions, tags, score)
