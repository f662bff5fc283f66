"""The derivatives of the kernels, stated once for every back end.

The gradient of the log-partition is the marginals, and the gradient of those is the covariance
kernel. A derivative past that one raises, and so does forward mode, for want of a `jvp`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from chaincrf.torch import ops
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.interface import (
    Chain,
    Objective,
    Scores,
    constrained_scores,
    positions_on,
    precise_dtype,
)
from chaincrf.torch.levelling import level
from chaincrf.torch.operators import (
    Gradients,
    Kernel,
    Tensors,
    define,
    is_traced,
    may_check,
    save,
    saved,
)
from chaincrf.torch.paths import path_scores

_TAGS = "Tensor? tags, int? ignore_index"
_CHECKS = "bool check_tags, bool check_moves, bool check_first, str[]? labels, Tensor? cost"


def total(chain: Chain, objective: Objective, per_row: bool, checks: ops.Checks) -> Tensor:
    """(): the objective, divided by B if `per_row`. The weights must need no gradient."""
    if not is_traced(chain.emissions):
        call = chain, _divided(objective, per_row, chain), checks, torch.is_grad_enabled()
        return _eager_total(call, *chain[:4])
    with_gradient = torch.is_grad_enabled() and any(part.requires_grad for part in chain[:4])
    return _total(*chain, *objective, per_row, with_gradient, *_traced_checks(checks, chain))[0]


def rows(chain: Chain, objective: Objective, checks: ops.Checks) -> Tensor:
    """(B,), wide: each row's log-likelihood, or its log-partition if there are no tags."""
    return _rows(*chain, objective.tags, objective.ignore_index, *_traced_checks(checks, chain))[0]


def marginals(chain: Chain) -> Tensor:
    """(B, L, T): the gradient of the log-partition with respect to the emissions."""
    return _marginals(*chain)[0]


def entropy(chain: Chain, other: Scores | None = None) -> Tensor:
    """(B,), wide: the entropy, plus a path's expected score under `other`, which is finite."""
    return _entropy(*chain, *([None] * 4 if other is None else other))[0]


def not_below_zero(values: Tensor) -> Tensor:
    """Lift what rounding took below 0, and leave the gradient as it is."""
    return values - values.detach().clamp(max=0)


def _traced_checks(checks: ops.Checks, chain: Chain) -> ops.Checks:
    return checks if may_check(chain.emissions) else ops.Checks()


def _divided(objective: Objective, per_row: bool, chain: Chain) -> Objective:
    if not per_row:
        return objective
    tags, ignore_index, weights, scale, per_token = objective
    scale /= chain.emissions.shape[0] or 1
    return Objective(tags, ignore_index, weights, scale, per_token)


def _split(args: Sequence[Any]) -> tuple[Chain, Sequence[Any]]:
    return Chain(*args[:6]), args[6:]


def _per_row(emissions: Tensor, *_: Any) -> Tensors:
    return (emissions.new_empty(emissions.shape[0], dtype=precise_dtype(emissions.device)),)


def _like_scores(*args: Any) -> Tensors:
    return tuple(part.new_empty(part.shape) for part in args[:4])


def _recompute(chain: Chain, objective: Objective, grad: Tensor) -> Tensors:
    """The objective's gradient, given that of its total, (), or of its rows, (B,)."""
    tags, ignore_index, weights, scale, per_token = objective
    factors = (grad * scale).to(chain.emissions.dtype).expand(chain.emissions.shape[0])
    if weights is not None:
        factors = factors * weights
    if per_token:
        factors = factors / positions_on(chain, objective).sum().clamp(min=1)
    return _gradient(*chain, factors, tags, ignore_index)


class _Total(Kernel):
    """The row weights are known in advance, so the forward pass makes the gradient as well.

    It divides by B itself: a compiler would fix a float argument, and so the batch size.
    """

    name = "total"
    arguments = (
        f"{_TAGS}, Tensor? weights, float scale, bool per_token, bool per_row, "
        f"bool with_gradient, {_CHECKS}"
    )
    results = 5

    @staticmethod
    def compute(*args: Any) -> Tensors:
        chain, (*objective, per_row, with_gradient) = _split(args[:13])
        divided = _divided(Objective(*objective), per_row, chain)
        result = ops.likelihood(chain, divided, with_gradient, ops.Checks(*args[13:]))
        return result.total, *(result.gradient or _Total.shapes(*args)[1:])

    @staticmethod
    def shapes(*args: Any) -> Tensors:
        emissions, with_gradient = args[0], args[12]
        unused = (emissions.new_empty(0) for _ in range(4))
        return emissions.new_empty(()), *(_like_scores(*args) if with_gradient else unused)

    @staticmethod
    def remember(ctx: Any, arguments: tuple[Any, ...], results: Tensors) -> None:
        ctx.mark_non_differentiable(*results[1:])
        ctx.set_materialize_grads(False)
        save(ctx, (*arguments[:13], *results[1:]))

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> Gradients:
        if grad is None:
            return ()
        values = saved(ctx)
        chain, (*objective, per_row, with_gradient) = _split(values[:13])
        if with_gradient and not torch.is_grad_enabled():
            return tuple(part * grad for part in values[13:])
        rows = torch.sym_max(chain.emissions.shape[0], 1) if per_row else 1  # type: ignore[no-untyped-call]
        return _recompute(chain, Objective(*objective), grad / rows)


class _EagerTotal(Function):
    """`_Total` for the usual training step, where each microsecond and each copy shows."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Chain, Objective, ops.Checks, bool], *_: Tensor) -> Tensor:
        chain, objective, checks, grad_enabled = call
        with_gradient = grad_enabled and True in ctx.needs_input_grad
        result = ops.likelihood(chain, objective, with_gradient, checks)
        tags, ignore_index, weights, scale, per_token = objective
        ctx.save_for_backward(*chain, tags, weights)
        ctx.kept = result.gradient, ignore_index, scale, per_token
        return result.total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        # Handing the buffers over lets autograd keep them without a copy. A second backward
        # pass, or one that is itself to be differentiated or batched, computes them anew.
        gradient, ignore_index, scale, per_token = ctx.kept
        ctx.kept = None, ignore_index, scale, per_token
        if gradient is None or torch.is_grad_enabled() or is_traced(grad):
            chain, (tags, weights) = _split(ctx.saved_tensors)
            objective = Objective(tags, ignore_index, weights, scale, per_token)
            return None, *_recompute(chain, objective, grad)
        if not grad.is_cpu or grad.item() != 1:
            torch._foreach_mul_(gradient, grad)
        return None, *gradient


class _Rows(Kernel):
    name = "rows"
    arguments = f"{_TAGS}, {_CHECKS}"
    shapes = _per_row

    @staticmethod
    def compute(*args: Any) -> Tensors:
        chain, (tags, ignore_index, *checks) = _split(args)
        objective = Objective(tags, ignore_index)
        return (ops.likelihood(chain, objective, False, ops.Checks(*checks)).rows,)

    @staticmethod
    def remember(ctx: Any, arguments: tuple[Any, ...], results: Tensors) -> None:
        save(ctx, arguments[:8])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        chain, (tags, ignore_index) = _split(saved(ctx))
        return _gradient(*chain, grad.to(chain.emissions.dtype), tags, ignore_index)


class _Gradient(Kernel):
    """The gradient of the weighted sum of the rows' values."""

    name = "gradient"
    arguments = f"Tensor weights, {_TAGS}"
    results = 4
    shapes = _like_scores

    @staticmethod
    def compute(*args: Any) -> Tensors:
        chain, (weights, tags, ignore_index) = _split(args)
        objective = Objective(tags, ignore_index, weights)
        return tuple(ops.likelihood(chain, objective, True, ops.Checks()).gradient or ())

    @staticmethod
    def backward(ctx: Any, *direction: Tensor) -> Gradients:
        chain, (weights, tags, ignore_index) = _split(saved(ctx))
        if tags is None:
            expected, *product = _covariance(*chain, weights, *direction)
            return *product, None, None, expected
        on = positions_on(chain, Objective(tags, ignore_index))
        chain = chain._replace(mask=on)
        expected, *product = _covariance(*chain, -weights, *direction)
        # Forbidden moves and rows with no path have no gradient, and so none along a direction.
        free = constrained_scores(Chain(*Scores(*direction), on, chain.constraints), forbidden=0)
        with torch.no_grad():
            no_path = rows(chain, Objective(), ops.Checks()).isneginf()
        gold = path_scores(free, tags[:, None], on)[:, 0].masked_fill(no_path, 0)
        return *product, None, None, gold.to(weights.dtype) - expected


class _Marginals(Kernel):
    name = "marginals"
    arguments = ""

    @staticmethod
    def compute(*args: Any) -> Tensors:
        return (backend_for(args[0]).marginals(Chain(*args)),)

    @staticmethod
    def shapes(*args: Any) -> Tensors:
        return _like_scores(args[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        chain = Chain(*saved(ctx))
        # A tag that cannot occur has a constant marginal, whatever comes back for it: the usual
        # losses send NaN or inf there, from log(0).
        with torch.no_grad():
            possible = marginals(chain) != 0
        grad = grad.where(possible, 0)
        unused = (grad == 0).flatten(1).all(1)
        zeros = [torch.zeros_like(part) for part in chain[1:4]]
        return _covariance(*chain, (~unused).to(grad.dtype), grad, *zeros)[1:]


class _Entropy(Kernel):
    """log Z - E[s - other], for scores s. The marginals cancel in its gradient for s."""

    name = "entropy"
    arguments = ", ".join(f"Tensor? other_{part}" for part in Scores._fields)
    shapes = _per_row

    @staticmethod
    def compute(*args: Any) -> Tensors:
        chain, other = _split(args)
        return (backend_for(chain.emissions).expectation(chain, _difference(chain, other)),)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        chain, other = _split(saved(ctx))
        grad = grad.to(chain.emissions.dtype)
        direction = [part.where(part.isfinite(), 0) for part in _difference(level(chain), other)]
        own = _covariance(*chain, -grad, *direction)[1:]
        if other[0] is None:
            return own
        return *own, None, None, *_gradient(*chain, grad, None, None)


def _difference(chain: Chain, other: Sequence[Any]) -> Scores:
    return Scores(*(chain[:4] if other[0] is None else map(torch.sub, chain[:4], other)))


class _Covariance(Kernel):
    name = "covariance"
    arguments = ", ".join(["Tensor weights", *(f"Tensor along_{part}" for part in Scores._fields)])
    results = 5

    @staticmethod
    def compute(*args: Any) -> Tensors:
        chain, (weights, *direction) = _split(args)
        backend = backend_for(chain.emissions)
        expected, product = backend.covariance(chain, Scores(*direction), weights)
        return expected, *product

    @staticmethod
    def shapes(*args: Any) -> Tensors:
        return args[0].new_empty(args[0].shape[0]), *_like_scores(*args)

    @staticmethod
    def remember(ctx: Any, arguments: tuple[Any, ...], results: Tensors) -> None:
        """There is no derivative to keep anything for."""

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        raise NotImplementedError(
            "chaincrf differentiates the log-likelihood and the log-partition twice, and "
            "marginals, entropy and kl once; a higher derivative was asked for"
        )


# `Function.apply` would ask again what `is_traced` has settled.
_eager_total: Callable[..., Tensor] = super(Function, _EagerTotal).apply
_total = define(_Total)
_rows = define(_Rows)
_gradient = define(_Gradient)
_marginals = define(_Marginals)
_entropy = define(_Entropy)
_covariance = define(_Covariance)
