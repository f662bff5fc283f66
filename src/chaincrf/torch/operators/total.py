"""A loss that is summed over the rows. The forward pass computes its gradient too."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from chaincrf.engine.interface import Chain, Objective, Scores
from chaincrf.torch import compat
from chaincrf.torch.chains import positions_on, scores_of
from chaincrf.torch.operators.define import Gradients, Operator, Tensors, define, like_scores, named
from chaincrf.torch.operators.gradient import gradient
from chaincrf.torch.operators.likelihood import CHECKS, TAGS, Checks, as_arguments, likelihood


def total(chain: Chain, objective: Objective, per_row: bool, wanted: Checks) -> Tensor:
    """(): the objective, divided by B if `per_row`. The weights must need no gradient."""
    emissions, transitions, start, end, _, _ = chain
    if not compat.is_traced(emissions):
        call = chain, _divided(objective, per_row, chain), wanted, torch.is_grad_enabled()
        return _eager(call, emissions, transitions, start, end)
    needed = torch.is_grad_enabled() and any(part.requires_grad for part in scores_of(chain))
    fields = dict(zip(Objective._fields, objective, strict=True))
    checks = as_arguments(wanted, chain)
    return _call(chain, per_row=per_row, with_gradient=needed, **fields, **checks)[0]


class _Total(Operator):
    """The traced form. It divides by B itself: a `scale` of 1 / B would compile for one B only."""

    name = "total"
    arguments = (
        f"{TAGS}, Tensor? weights, float scale, bool per_token, bool per_row, "
        f"bool with_gradient, {CHECKS}"
    )
    results = 5
    saved_results = Scores._fields
    differentiable = 0

    @staticmethod
    def compute(chain: Chain, per_row: bool, with_gradient: bool, **fields: Any) -> Tensors:
        objective = _divided(_objective(fields), per_row, chain)
        wanted = Checks._make(fields[name] for name in Checks._fields)
        result = likelihood(chain, objective, with_gradient, wanted)
        return result.total, *(result.gradient or _no_gradient(chain))

    @staticmethod
    def shapes(chain: Chain, with_gradient: bool, **_: Any) -> Tensors:
        parts = like_scores(chain) if with_gradient else _no_gradient(chain)
        return chain.emissions.new_empty(()), *parts

    @staticmethod
    def backward(
        grad: Tensor, *, chain: Chain, per_row: bool, with_gradient: bool, **kept: Any
    ) -> Gradients:
        if with_gradient and not torch.is_grad_enabled():
            return {part: kept[part] * grad for part in Scores._fields}
        rows = torch.sym_max(chain.emissions.shape[0], 1) if per_row else 1  # type: ignore[no-untyped-call]
        return named(_recompute(chain, _objective(kept), grad / rows))


class _EagerTotal(Function):
    """The eager form of `_Total`, with less overhead and no copy of the gradient."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Chain, Objective, Checks, bool], *_: Tensor) -> Any:
        chain, objective, wanted, grad_enabled = call
        result = likelihood(chain, objective, grad_enabled and True in ctx.needs_input_grad, wanted)
        tags, ignore_index, weights, scale, per_token = objective
        ctx.save_for_backward(*chain, tags, weights)
        ctx.kept = result.gradient, ignore_index, scale, per_token
        return result.total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Handing the buffers over lets autograd keep them without a copy. A second backward
        # pass, or one that is itself to be differentiated or batched, computes them anew.
        ready, ignore_index, scale, per_token = ctx.kept
        ctx.kept = None, ignore_index, scale, per_token
        if ready is None or torch.is_grad_enabled() or compat.is_traced(grad):
            *chain, tags, weights = ctx.saved_tensors
            objective = Objective(tags, ignore_index, weights, scale, per_token)
            return None, *_recompute(Chain(*chain), objective, grad)
        if not grad.is_cpu or grad.item() != 1:
            compat.multiply_each(ready, grad)
        return None, *ready


def _objective(fields: dict[str, Any]) -> Objective:
    return Objective._make(fields[name] for name in Objective._fields)


def _no_gradient(chain: Chain) -> Tensors:
    return tuple(chain.emissions.new_empty(0) for _ in Scores._fields)


def _divided(objective: Objective, per_row: bool, chain: Chain) -> Objective:
    if not per_row or (batch := chain.emissions.shape[0]) <= 1:
        return objective
    tags, ignore_index, weights, scale, per_token = objective
    return Objective(tags, ignore_index, weights, scale / batch, per_token)


def _recompute(chain: Chain, objective: Objective, grad: Tensor) -> Scores:
    factors = (grad * objective.scale).to(chain.emissions.dtype).expand(chain.emissions.shape[0])
    if objective.weights is not None:
        factors = factors * objective.weights
    if objective.per_token:
        factors = factors / positions_on(chain, objective).sum().clamp(min=1)
    return gradient(chain, factors, objective.tags, objective.ignore_index)


# This skips the checks of `Function.apply`, which `is_traced` has already made.
_eager: Callable[..., Tensor] = super(Function, _EagerTotal).apply
_call = define(_Total)
