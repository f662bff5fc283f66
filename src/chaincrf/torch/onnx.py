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
    unusable = [_count_unusable(part) for part in (transitions.flatten(), start, end)]
    filled = on.long().sum(1) > 0
    broken = filled & (_count_unusable(emissions.flatten(1)) + sum(unusable) > 0)

    # A huge score that a whole step shares must not swallow the others.
    emissions, shifts = _lowered(emissions)
    transitions, shift = _lowered(transitions.double().flatten())
    (start, first), (end, last) = _lowered(start.double()), _lowered(end.double())
    steps = on.double().sum(1)
    offset = shifts.sum(1) + torch.where(filled, shift * (steps - 1) + first + last, 0)
    arriving = torch.cat([transitions.view(num_tags, num_tags), start[None]]).T.contiguous()
    states = torch.arange(num_tags + 1, device=on.device)

    def advance(delta: Tensor, step: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        scores, is_on = step
        candidates = delta[:, None] + arriving
        best, peak = _lowered(candidates.amax(2) + scores)
        moved = torch.cat([best, torch.full_like(best[:, :1], -torch.inf)], 1)
        following = torch.where(is_on[:, None], moved, delta)
        return following, (candidates.argmax(2), torch.where(is_on, peak, 0))

    def retreat(state: Tensor, step: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        pointers, is_on = step
        before = pointers.gather(1, state.clamp(max=num_tags - 1)[:, None])[:, 0]
        return torch.where(is_on, before, state), torch.where(is_on, state, -1)

    waiting = emissions.new_zeros(batch, num_tags + 1).masked_fill(states < num_tags, -torch.inf)
    delta, (pointers, peaks) = scan(advance, waiting, (emissions.transpose(0, 1), on.T))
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
