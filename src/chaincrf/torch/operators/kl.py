"""KL(p || q) = log Z(q) - log Z(p) + E[p's score - q's score], for paths drawn from p."""

from typing import Any

import torch
from torch import Tensor

from chaincrf.engine.interface import Chain, Objective, Scores
from chaincrf.torch.chains import (
    is_ordinary,
    precise_dtype,
    rows_of,
    scores_of,
    with_dtype,
    without_shifts,
)
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.operators.covariance import covariance
from chaincrf.torch.operators.define import (
    Gradients,
    Operator,
    Tensors,
    define,
    like_scores,
    named,
    per_row,
)
from chaincrf.torch.operators.gradient import gradient

# In nats a position. A smaller divergence is redone in float64: float32 has under four digits.
_LEAST_IN_FLOAT32 = 1e-3


class _Kl(Operator):
    name = "kl"
    arguments = ", ".join(
        [*(f"Tensor other_{part}" for part in Scores._fields), "Tensor? other_constraints"]
    )
    results = 6
    saved_results = ("has_gradient", *(f"along_{part}" for part in Scores._fields))
    differentiable = 0
    is_told_needs = True

    @staticmethod
    def compute(chain: Chain, **other: Any) -> Tensors:
        q = _other(chain, other)
        return _of_ordinary_scores(chain, q) or _of_any_scores(chain, q)

    @staticmethod
    def shapes(chain: Chain, **_: Any) -> Tensors:
        (values,) = per_row(chain)
        return values, torch.empty_like(values, dtype=torch.bool), *like_scores(chain)

    @staticmethod
    def backward(grad: Tensor, *, chain: Chain, needs: set[str], **kept: Any) -> Gradients:
        found: Gradients = {}
        grad = grad.where(kept["has_gradient"], 0).to(chain.emissions.dtype)
        if not needs.isdisjoint(Scores._fields):
            direction = Scores._make(kept[f"along_{part}"] for part in Scores._fields)
            found |= named(covariance(chain, direction, grad)[1])
        if not needs.issubset(Scores._fields):
            counts = gradient(_other(chain, kept), grad), gradient(chain, grad)
            found |= named(Scores._make(map(torch.sub, *counts)), "other_")
        return found


def _other(chain: Chain, given: dict[str, Any]) -> Chain:
    return Chain._make(given.get(f"other_{part}", chain.mask) for part in Chain._fields)


def _divergence(p: Chain, q: Chain, difference: Scores) -> Tensor:
    backend = backend_for(p.emissions)
    log_z: Tensor = backend.likelihood(q, Objective(), False).rows
    return log_z.sub_(backend.expectation(p, difference))


def _of_ordinary_scores(p: Chain, q: Chain) -> Tensors:
    """The fast path, for finite scores under equal constraints. Returns () for any others."""
    if not (is_ordinary(p) and is_ordinary(q)):
        return ()
    # Under the same constraints and finite scores, the two allow the same paths.
    ours, theirs = p.constraints, q.constraints
    if ours is not theirs and (ours is None or theirs is None or not torch.equal(ours, theirs)):
        return ()
    difference = Scores._make(map(torch.sub, scores_of(p), scores_of(q)))
    values = _divergence(p, q, difference)
    lengths = p.emissions.shape[1] if p.mask is None else p.mask.sum(1)
    (close,) = (values < _LEAST_IN_FLOAT32 * lengths).nonzero(as_tuple=True)
    if len(close) and p.emissions.dtype is torch.float32:
        p, q = (with_dtype(rows_of(chain, close), torch.float64) for chain in (p, q))
        values[close] = _divergence(p, q, Scores._make(map(torch.sub, scores_of(p), scores_of(q))))
    return values.clamp_(min=0), torch.ones_like(values, dtype=torch.bool), *difference


def _of_any_scores(p: Chain, q: Chain) -> Tensors:
    dtype, precise = p.emissions.dtype, precise_dtype(p.emissions.device)
    ours, theirs = ([s.to(precise) for s in scores_of(without_shifts(x))] for x in (p, q))
    pairs = list(zip(ours, theirs, strict=True))
    difference = Scores._make(a - b.nan_to_num(0.0, 0.0, 0.0) for a, b in pairs)
    p, q = (Chain._make((*scores, p.mask, None)) for scores in (ours, theirs))
    values = _divergence(p, q, difference)

    # The most steps that q forbids on any path that p allows, or -inf if p allows none. Asking
    # the marginals would miss a path whose probability underflows.
    counts = (b.isneginf().float().masked_fill(a.isneginf(), -torch.inf) for a, b in pairs)
    clashes = backend_for(p.emissions).top_k(Chain._make((*counts, p.mask, None)), 1)[1][:, 0]
    settled = ~values.isnan() & (clashes != 0)
    values = values.clamp(min=0).where(~settled, torch.where(clashes > 0, torch.inf, 0))
    return values, ~settled, *(part.to(dtype).nan_to_num(0.0, 0.0, 0.0) for part in difference)


_call = define(_Kl)


def kl(p: Chain, q: Chain) -> Tensor:
    """KL(p || q) for each row, in float64, under p's mask. The chains must have one dtype."""
    return _call(p, other_constraints=q.constraints, **named(scores_of(q), "other_"))[0]
