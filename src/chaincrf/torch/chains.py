"""Helpers for a `Chain` of tensors, in plain differentiable torch."""

from typing import NamedTuple

import torch
from torch import Tensor

from chaincrf.engine import checks, varying
from chaincrf.engine.interface import Chain, Objective, Scores
from chaincrf.torch.compat import is_traced

_HUGE = 1024.0


def may_read_values(tensor: Tensor) -> bool:
    """Whether the tensor has values yet: not on the meta device, nor in a CUDA graph's capture."""
    if tensor.is_cuda:
        with torch.cuda.device(tensor.device):
            return not torch.cuda.is_current_stream_capturing()
    return not tensor.is_meta


def precise_dtype(device: torch.device) -> torch.dtype:
    """The most precise dtype that the device computes in."""
    return torch.float32 if device.type == "mps" else torch.float64


def dense(tensor: Tensor) -> Tensor:
    """A contiguous tensor whose memory holds its true values, and not their lazy negation."""
    if tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    return tensor.contiguous().resolve_neg()


def positions_on(chain: Chain, objective: Objective | None = None) -> Tensor:
    """(B, L) bool: the mask, less the positions that the objective ignores."""
    on = chain.mask
    if on is None:
        on = chain.emissions.new_ones(chain.emissions.shape[:2], dtype=torch.bool)
    if objective is None or objective.tags is None or objective.ignore_index is None:
        return on
    return on & (objective.tags != objective.ignore_index)


def constrained_scores(chain: Chain, forbidden: float = -torch.inf) -> Scores:
    """The chain's scores, with `forbidden` for each transition that it forbids."""
    emissions, transitions, start, end, _, allowed = chain
    if allowed is not None:
        transitions = transitions.where(allowed[:-2], forbidden)
        start = start.where(allowed[-2], forbidden)
        end = end.where(allowed[-1], forbidden)
    return Scores(emissions, transitions, start, end)


def scores_of(chain: Chain) -> Scores:
    return Scores(chain.emissions, chain.transitions, chain.start, chain.end)


def with_dtype(chain: Chain, dtype: torch.dtype) -> Chain:
    return chain.with_scores(*[part.to(dtype) for part in scores_of(chain)])


def has_rows(transitions: Tensor) -> bool:
    return transitions.dim() == 4 and len(transitions) != 1


def rows_of(chain: Chain, rows: Tensor) -> Chain:
    emissions, transitions, start, end, mask, constraints = chain
    if has_rows(transitions):
        transitions = transitions.index_select(0, rows)
    mask = None if mask is None else mask[rows]
    return Chain(emissions.index_select(0, rows), transitions, start, end, mask, constraints)


def not_below_zero(values: Tensor) -> Tensor:
    """Clamp rounding errors at 0, without changing the gradient."""
    return values - values.detach().clamp(max=0)


def lower_huge(scores: Tensor, *dims: int) -> Tensor:
    """Subtract the maximum over `dims` if it is huge. Ordinary scores keep every bit."""
    peak = scores.detach().amax(dims, keepdim=True).nan_to_num(0.0, 0.0, 0.0)
    return scores - peak.where(peak.abs() > _HUGE, 0)


def is_ordinary(chain: Chain) -> bool:
    """Whether no score is huge, infinite or NaN. False wherever looking would be costly."""
    if not chain.emissions.is_cpu or is_traced(chain.emissions) or not chain.emissions.numel():
        return False
    ranges = (part.detach().aminmax() for part in scores_of(chain))
    return all(low.item() >= -_HUGE and high.item() <= _HUGE for low, high in ranges)


def without_shifts(chain: Chain) -> Chain:
    """The same distribution, with huge offsets subtracted from the scores.

    The kernels do this for themselves. In a sum outside them, such an offset would round the other
    scores away.
    """
    emissions, transitions, start, end = constrained_scores(chain)
    parts = lower_huge(transitions, -2, -1), lower_huge(start, 0), lower_huge(end, 0)
    return Chain(lower_huge(emissions, 2), *parts, chain.mask, chain.constraints)


class _Steps(NamedTuple):
    """Where the steps of paths (B, n, L) stand. Each field broadcasts to that shape."""

    transitions: tuple[Tensor, ...]  # the index of the transition into each position
    is_first: Tensor  # whether no earlier position is on
    is_last: Tensor


def _steps(transitions: Tensor, path: Tensor, on: Tensor) -> _Steps:
    positions = torch.arange(path.shape[2], device=path.device)
    rows = torch.arange(path.shape[0], device=path.device)[:, None, None]
    latest = positions.where(on, -1).cummax(2).values
    previous = latest.roll(1, 2).masked_fill(positions == 0, -1)
    before = path.gather(2, previous.clamp(min=0).expand_as(path))
    index = varying.index_of(transitions, rows, positions, before, path)
    return _Steps(index, previous < 0, positions == latest[:, :, -1:])


def path_scores(scores: Scores, tags: Tensor, on: Tensor) -> Tensor:
    """(B, n), float64: the total score of each of `tags` (B, n, L), NaN if one is out of range."""
    batch, count, length = tags.shape
    precise = precise_dtype(tags.device)
    emissions, transitions, start, end = scores
    if length == 0:
        return emissions.sum((1, 2), dtype=precise)[:, None].expand(batch, count)
    on, path = on[:, None], tags.clamp(0, len(start) - 1)
    steps = _steps(transitions, path, on)
    total = (
        emissions.gather(2, path.mT).mT.to(precise)
        + torch.where(steps.is_first, start[path], transitions[steps.transitions])
        + end[path].where(steps.is_last, 0)
    )
    return total.masked_fill(path != tags, torch.nan).where(on, 0).sum(2)


def path_counts(chain: Chain, paths: Tensor, weights: Tensor) -> Scores:
    """How often `paths` (B, n, L) use each score, where each path counts with its weight (B, n).

    That is the gradient of the weighted sum of their scores.
    """
    if paths.shape[2] == 0:
        return Scores._make(map(torch.zeros_like, scores_of(chain)))
    on = positions_on(chain)[:, None]
    steps = _steps(chain.transitions, paths, on)
    # In float32, a CPU's threads would add to one place in no fixed order.
    each = weights[:, :, None].to(precise_dtype(paths.device)).where(on, 0)

    def count(like: Tensor, index: tuple[Tensor, ...], values: Tensor) -> Tensor:
        return values.new_zeros(like.shape).index_put(index, values, accumulate=True).to(like.dtype)

    return Scores(
        each.new_zeros(chain.emissions.shape).scatter_add(2, paths.mT, each.mT).to(weights.dtype),
        count(chain.transitions, steps.transitions, each.masked_fill(steps.is_first, 0)),
        count(chain.start, (paths,), each.where(steps.is_first, 0)),
        count(chain.end, (paths,), each.where(steps.is_last, 0)),
    )


def find_faults(chain: Chain, objective: Objective) -> Tensor:
    """The three booleans of `Likelihood.suspect`, computed without waiting for the device."""
    on = positions_on(chain, objective)
    late, tags = ~positions_on(chain)[:, :1].all(), objective.tags
    bad_tag = forbidden = torch.zeros_like(late)
    if tags is not None:
        bad_tag = (on & checks.out_of_range(tags, len(chain.start))).any()
    if tags is not None and chain.constraints is not None:
        shapes = chain.emissions.shape, chain.transitions.shape[-2:], *[chain.start.shape] * 2
        zeros = map(chain.start.new_zeros(()).expand, shapes)
        penalties = constrained_scores(Chain._make((*zeros, on, chain.constraints)))
        forbidden = path_scores(penalties, tags[:, None], on).isneginf().any()
    return torch.stack([late, bad_tag, forbidden])
