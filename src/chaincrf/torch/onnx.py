"""Viterbi in operators that ONNX has, with loops whose length stays free in the exported graph."""

import torch
from torch import Tensor

from chaincrf.engine.interface import Chain
from chaincrf.torch import compat
from chaincrf.torch.chains import constrained_scores, positions_on


def viterbi(chain: Chain) -> tuple[Tensor, Tensor]:
    """Tags (B, L) and scores (B,), as `Backend.top_k` gives them for k = 1.

    The start and the end are one more state, numbered T, which a row stays in until its first
    position that is on. So holes, left padding and empty rows need no cases of their own.
    """
    scan = compat.scan()
    emissions, transitions, start, end = (part.detach() for part in constrained_scores(chain))
    batch, _, num_tags = emissions.shape
    on = positions_on(chain)
    emissions = torch.where(on[:, :, None], emissions, 0).double()
    filled = on.long().sum(1) > 0
    has_step = on & (on.long().cumsum(1) > 1)
    varies = transitions.dim() == 4
    bad_steps = (_count_unusable(transitions.flatten(-2)) * (has_step if varies else on)).sum(1)
    unusable = _count_unusable(emissions.flatten(1)) + _count_unusable(torch.cat([start, end]))
    broken = filled & (unusable + bad_steps > 0)

    # Subtract each step's maximum, or a huge one would round the other scores away.
    if varies:
        transitions = torch.where(has_step[:, :, None, None], transitions, 0)
    emissions, shifts = _lowered(emissions)
    transitions, shift = _lowered(transitions.double().flatten(-2))
    (start, first), (end, last) = _lowered(start.double()), _lowered(end.double())
    ends = torch.where(filled, first + last, 0)
    offset = (shifts + torch.where(has_step, shift, 0)).sum(1) + ends
    transitions = torch.unflatten(transitions, -1, (num_tags, num_tags))
    starting = start.expand(*transitions.shape[:-2], 1, num_tags)
    arriving = torch.cat([transitions, starting], -2).transpose(-2, -1).contiguous()
    states = torch.arange(num_tags + 1, device=on.device)

    def advance(delta: Tensor, step: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        scores, is_on, *own = step
        candidates = delta[:, None] + (own[0] if varies else arriving)
        best, peak = _lowered(candidates.amax(2) + scores)
        moved = torch.cat([best, torch.full_like(best[:, :1], -torch.inf)], 1)
        following = torch.where(is_on[:, None], moved, delta)
        return following, (candidates.argmax(2), torch.where(is_on, peak, 0))

    def retreat(state: Tensor, step: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        pointers, is_on = step
        before = pointers.gather(1, state.clamp(max=num_tags - 1)[:, None])[:, 0]
        return torch.where(is_on, before, state), torch.where(is_on, state, -1)

    waiting = emissions.new_zeros(batch, num_tags + 1).masked_fill(states < num_tags, -torch.inf)
    steps = (emissions, on, arriving) if varies else (emissions, on)
    delta, (pointers, peaks) = scan(advance, waiting, tuple(x.transpose(0, 1) for x in steps))
    closing = delta + torch.cat([end, end.new_zeros(1)])
    scores = closing.amax(1)
    _, backwards = scan(retreat, closing.argmax(1), (pointers.flip(0), on.T.flip(0)))
    tags = torch.where(((scores > -torch.inf) & ~broken)[:, None], backwards.flip(0).T, -1)
    scores = (scores + peaks.sum(0) + offset).to(chain.emissions.dtype)
    return tags, scores.masked_fill(broken, torch.nan)


def _count_unusable(scores: Tensor) -> Tensor:
    return (~(scores < torch.inf)).long().sum(-1)


def _lowered(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The scores less their maximum over the last dimension, and that maximum: 0 if it is -inf."""
    peak = scores.amax(-1)
    peak = peak.masked_fill(peak == -torch.inf, 0)
    return scores - peak[..., None], peak
