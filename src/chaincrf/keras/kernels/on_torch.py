"""The kernels on torch: those of the torch layer.

Keras finds shapes by running a model on the meta device, where there is nothing to compute on.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from chaincrf.engine.interface import Chain, Objective
from chaincrf.torch.chains import path_scores, scores_of
from chaincrf.torch.operators import marginals as marginals_operator
from chaincrf.torch.operators.likelihood import Checks
from chaincrf.torch.operators.rows import rows
from chaincrf.torch.operators.top_k import top_k


def _chain(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Chain:
    zeros = transitions.new_zeros(len(transitions))
    return Chain(emissions, transitions, zeros, zeros, mask, None)


def _rows(chain: Chain, objective: Objective) -> Tensor:
    emissions = chain.emissions
    if emissions.is_meta:
        return emissions.new_empty(len(emissions))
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


def _best(emissions: Tensor, transitions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    if emissions.is_meta:
        return torch.empty_like(mask, dtype=torch.int32), emissions.new_empty(len(emissions))
    tags, scores = top_k(_chain(emissions.detach(), transitions.detach(), mask), 1)
    return tags[:, 0].int(), scores[:, 0]


def viterbi(emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    return _best(emissions, transitions, mask)[0]


def scored_viterbi(emissions: Tensor, transitions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    tags, scores = _best(emissions, transitions, mask)
    if torch.is_grad_enabled() and (emissions.requires_grad or transitions.requires_grad):
        along = path_score(emissions, transitions, tags >= 0, tags)
        scores = scores + (along - along.detach())
    return tags, scores


def is_readable(tensor: Tensor) -> bool:
    return not tensor.is_meta and not torch.compiler.is_compiling()


def refuse_in_graph(flags: Tensor, message: str, values: dict[str, Tensor]) -> None:
    """Reading the flags would break the compiled graph."""


def as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    return function
