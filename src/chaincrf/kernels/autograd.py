"""The derivatives of the kernels, stated once for every back end.

The gradient of the log-partition is the marginals, and the gradient of those is the covariance
kernel. A derivative past that one raises, and so does forward mode, for want of a `jvp`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from chaincrf.kernels import ops
from chaincrf.kernels.dispatch import backend_for
from chaincrf.kernels.interface import Chain, Objective, Scores, constrained_scores, positions_on
from chaincrf.kernels.levelling import level
from chaincrf.kernels.paths import path_scores

Gradients = tuple[Tensor | None, ...]


class _Call(NamedTuple):
    """The arguments that take no gradient, as one: `apply` pays for each that it is given."""

    chain: Chain
    objective: Objective
    checks: ops.Checks


def total(chain: Chain, objective: Objective, checks: ops.Checks) -> Tensor:
    """(): the objective. The weights must need no gradient."""
    return _total(_Call(chain, objective, checks), torch.is_grad_enabled(), *chain[:4])


def rows(chain: Chain, objective: Objective, checks: ops.Checks) -> Tensor:
    """(B,), wide: each row's log-likelihood, or its log-partition if there are no tags."""
    return _rows(_Call(chain, objective, checks), *chain[:4])


def marginals(chain: Chain) -> Tensor:
    """(B, L, T): the gradient of the log-partition with respect to the emissions."""
    return _marginals(chain, *chain[:4])


def entropy(chain: Chain, other: Scores | None = None) -> Tensor:
    """(B,), wide: the entropy, plus a path's expected score under `other`, which is finite."""
    return _entropy(chain, *chain[:4], *(other or ()))


def not_below_zero(values: Tensor) -> Tensor:
    """Lift what rounding took below 0, and leave the gradient as it is."""
    return values - values.detach().clamp(max=0)


def _remember(ctx: Any, chain: Chain, *more: Tensor | None) -> None:
    ctx.save_for_backward(*chain, *more)


def _recall(ctx: Any) -> tuple[Chain, Any]:
    saved = ctx.saved_tensors
    return Chain(*saved[:6]), saved[6:]


def _remember_call(ctx: Any, call: _Call) -> None:
    tags, ignore_index, weights, scale, per_token = call.objective
    _remember(ctx, call.chain, tags, weights)
    ctx.settings = ignore_index, scale, per_token


class _Total(Function):
    """The row weights are known in advance, so the forward pass makes the gradient as well."""

    @staticmethod
    def forward(ctx: Any, call: _Call, grad_enabled: bool, *scores: Tensor) -> Tensor:
        with_gradient = grad_enabled and True in ctx.needs_input_grad
        result = ops.likelihood(call.chain, call.objective, with_gradient, call.checks)
        ctx.gradient = result.gradient
        _remember_call(ctx, call)
        return result.total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        # Handing the buffers over lets autograd keep them without a copy. A second backward
        # pass, or one that is itself to be differentiated, computes them anew.
        gradient, ctx.gradient = ctx.gradient, None
        if gradient is None or torch.is_grad_enabled():
            return None, None, *_recompute(ctx, grad)
        if not grad.is_cpu or grad.item() != 1:
            for part in gradient:
                part.mul_(grad)
        return None, None, *gradient


class _Rows(Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *scores: Tensor) -> Tensor:
        _remember_call(ctx, call)
        return ops.likelihood(call.chain, call.objective, False, call.checks).rows

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return None, *_recompute(ctx, grad)


def _recompute(ctx: Any, grad: Tensor) -> Gradients:
    """The gradient of a remembered call, given that of its total, (), or of its rows, (B,)."""
    chain, (tags, weights) = _recall(ctx)
    ignore_index, scale, per_token = ctx.settings
    objective = Objective(tags, ignore_index)
    factors = (grad * scale).to(chain.emissions.dtype).expand(len(chain.emissions))
    if weights is not None:
        factors = factors * weights
    if per_token:
        factors = factors / positions_on(chain, objective).sum().clamp(min=1)
    return _gradient(chain, objective, factors, *chain[:4])


class _Gradient(Function):
    """The gradient of the weighted sum of the rows' values."""

    @staticmethod
    def forward(
        ctx: Any, chain: Chain, objective: Objective, weights: Tensor, *scores: Tensor
    ) -> Gradients:
        _remember(ctx, chain, objective.tags, weights)
        ctx.ignore_index = objective.ignore_index
        weighted = objective._replace(weights=weights)
        return tuple(ops.likelihood(chain, weighted, True, ops.Checks()).gradient or ())

    @staticmethod
    def backward(ctx: Any, *direction: Tensor) -> Gradients:
        chain, (tags, weights) = _recall(ctx)
        if tags is None:
            return None, None, *_covariance(chain, weights, *direction, *chain[:4])
        on = positions_on(chain, Objective(tags, ctx.ignore_index))
        chain = chain._replace(mask=on)
        expected, *product = _covariance(chain, -weights, *direction, *chain[:4])
        # Forbidden moves and rows with no path have no gradient, and so none along a direction.
        free = constrained_scores(Chain(*Scores(*direction), on, chain.moves), forbidden=0)
        with torch.no_grad():
            no_path = rows(chain, Objective(), ops.Checks()).isneginf()
        gold = path_scores(free, tags[:, None], on)[:, 0].masked_fill(no_path, 0)
        return None, None, gold.to(weights.dtype) - expected, *product


class _Marginals(Function):
    @staticmethod
    def forward(ctx: Any, chain: Chain, *scores: Tensor) -> Tensor:
        _remember(ctx, chain)
        return backend_for(chain.emissions).marginals(chain)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        chain, _ = _recall(ctx)
        # A tag that cannot occur has a constant marginal, whatever comes back for it: the usual
        # losses send NaN or inf there, from log(0).
        with torch.no_grad():
            possible = backend_for(grad).marginals(chain) != 0
        grad = grad.where(possible, 0)
        unused = (grad == 0).flatten(1).all(1)
        zeros = [torch.zeros_like(part) for part in chain[1:4]]
        return None, *_covariance(chain, (~unused).to(grad.dtype), grad, *zeros, *chain[:4])[1:]


class _Entropy(Function):
    """log Z - E[s - other], for scores s. The marginals cancel in its gradient for s."""

    @staticmethod
    def forward(ctx: Any, chain: Chain, *scores: Tensor) -> Tensor:
        own, other = scores[:4], scores[4:]
        _remember(ctx, chain, *other)
        return backend_for(chain.emissions).expectation(chain, _difference(own, other))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        chain, other = _recall(ctx)
        grad = grad.to(chain.emissions.dtype)
        direction = [
            part.where(part.isfinite(), 0) for part in _difference(level(chain)[:4], other)
        ]
        own = _covariance(chain, -grad, *direction, *chain[:4])[1:]
        return None, *own, *(_gradient(chain, Objective(), grad, *chain[:4]) if other else ())


def _difference(own: tuple[Tensor, ...], other: tuple[Tensor, ...]) -> Scores:
    return Scores(*(map(torch.sub, own, other) if other else own))


class _Covariance(Function):
    """Takes the scores as inputs too, so that any further derivative has to come through here."""

    @staticmethod
    def forward(ctx: Any, chain: Chain, weights: Tensor, *parts: Tensor) -> Gradients:
        backend = backend_for(chain.emissions)
        expected, product = backend.covariance(chain, Scores(*parts[:4]), weights)
        return expected, *product

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        raise NotImplementedError(
            "chaincrf differentiates the log-likelihood and the log-partition twice, and "
            "marginals, entropy and kl once; a higher derivative was asked for"
        )


_total: Callable[..., Tensor] = _Total.apply
_rows: Callable[..., Tensor] = _Rows.apply
_marginals: Callable[..., Tensor] = _Marginals.apply
_entropy: Callable[..., Tensor] = _Entropy.apply
_gradient: Callable[..., tuple[Tensor, ...]] = _Gradient.apply
_covariance: Callable[..., tuple[Tensor, ...]] = _Covariance.apply
