"""The kernels on torch, as calls of the torch layer's operators.

Keras finds shapes by running a model on the meta device, where there is nothing to compute on.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from chaincrf.engine.interface import Chain, Objective
from chaincrf.keras.kernels import do_nothing
from chaincrf.torch import compat
from chaincrf.torch.chains import path_scores, scores_of
from chaincrf.torch.operators import marginals as marginals_operator
from chaincrf.torch.operators.gradient import gradient
from chaincrf.torch.operators.likelihood import Checks, likelihood
from chaincrf.torch.operators.rows import rows
from chaincrf.torch.operators.top_k import top_k


def _chain(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Chain:
    zeros = transitions.new_zeros(transitions.shape[0])
    return Chain(emissions, transitions, zeros, zeros, mask, None)


class _RowsOfAMean(Function):
    """The per-row likelihoods, in one kernel call if the loss is their mean, as it is in `fit`.

    The forward pass also computes the gradient of minus the mean. The backward pass rescales that
    if all rows have one weight, and calls the kernel again if they do not.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Chain, Objective], *_: Tensor) -> Tensor:
        chain, objective = call
        ctx.guess = -1 / max(chain.emissions.shape[0], 1)
        result = likelihood(chain, Objective(objective.tags, scale=ctx.guess), True, Checks())
        ctx.save_for_backward(*chain, objective.tags)
        ctx.ready = result.gradient
        return result.rows.to(chain.emissions.dtype)

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        ready, ctx.ready = ctx.ready, None  # autograd takes the buffers, so use them only once
        if ready is not None and not torch.is_grad_enabled() and not compat.is_traced(weights):
            distinct = set(weights.tolist())
            # A row of weight 0 counts for nothing, even if its gradient is NaN.
            if len(distinct) == 1 and (weight := distinct.pop()):
                factor = weight / ctx.guess
                if math.isclose(factor, 1, rel_tol=torch.finfo(weights.dtype).eps):
                    return None, *ready[:2]
                return None, ready.emissions.mul_(factor), ready.transitions.mul_(factor)
        *chain, tags = ctx.saved_tensors
        return None, *gradient(Chain(*chain), weights, tags)[:2]


def _rows(chain: Chain, objective: Objective) -> Tensor:
    emissions, transitions = chain[:2]
    if emissions.is_meta:
        return emissions.new_empty(len(emissions))
    # Reading the weights would make a GPU wait.
    is_eager = emissions.is_cpu and not any(map(compat.is_traced, chain[:2]))
    needs_gradient = emissions.requires_grad or transitions.requires_grad
    if is_eager and needs_gradient and torch.is_grad_enabled():
        return _RowsOfAMean.apply((chain, objective), emissions, transitions)  # type: ignore[no-untyped-call]
    return rows(chain, objective, Checks()).to(emissions.dtype)


def log_partition(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    return _rows(_chain(emissions, transitions, mask), Objective())


def log_likelihood(emissions: Tensor, transitions: Tensor, mask: Tensor, tags: Tensor) -> Tensor:
    return _rows(_chain(emissions, transitions, mask), Objective(tags.long()))


def path_score(emissions: Tensor, transitions: Tensor, mask: Tensor, tags: Tensor) -> Tensor:
    scores = scores_of(_chain(emissions, transitions, mask))
    total = path_scores(scores, tags.long()[:, None], mask)[:, 0].to(emissions.dtype)
    broken = (mask[..., None] & ~(emissions < torch.inf)).flatten(1).any(1)
    broken |= mask.any(1) & ~(transitions < torch.inf).all()
    return total.masked_fill(broken, torch.nan)


def marginals(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    if emissions.is_meta:
        return torch.empty_like(emissions)
    return marginals_operator.marginals(_chain(emissions, transitions, mask))


def viterbi(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    return scored_viterbi(emissions.detach(), transitions.detach(), mask)[0]


def scored_viterbi(emissions: Tensor, transitions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if emissions.is_meta:
        return torch.empty_like(mask, dtype=torch.int32), emissions.new_empty(len(emissions))
    tags, scores = top_k(_chain(emissions, transitions, mask), 1)
    return tags[:, 0].int(), scores[:, 0]


def to_list(tensor: Tensor) -> Any:
    if torch.compiler.is_compiling() or tensor.is_meta:
        return None
    try:
        return tensor.tolist()
    except RuntimeError:  # under `torch.func.vmap`
        return None


eagerly = torch.compiler.disable
assert_in_graph = warn_if_untracked = do_nothing
