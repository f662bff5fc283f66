"""Best paths and random paths, in plain torch."""

import torch
from torch import Tensor

from chaincrf.kernels.portable.posterior import Posterior, normalise
from chaincrf.kernels.portable.rows import Rows, peak


def _best(candidates: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k highest along the last dimension, and their indices; the lowest index wins a tie."""
    if k == 1:
        return candidates.max(-1, keepdim=True)
    values, indices = candidates.sort(dim=-1, descending=True, stable=True)
    return values[..., :k], indices[..., :k].contiguous()


def top_k(rows: Rows, k: int) -> tuple[Tensor, Tensor]:
    """delta[t, j, :] = emissions[t, j] + the k best of delta[t - 1, i, :] + transitions[i, j].

    A state is tag * k + rank. Returns compacted paths (L, B, k) and their scores (B, k).
    """
    emissions, transitions, start, end = rows.scores
    arriving = transitions.T.repeat_interleave(k, 1)
    delta = emissions.new_full((*emissions.shape, k), -torch.inf)
    delta[0, :, :, 0] = emissions[0] + start
    states = delta.flatten(2)[:, :, None].unbind()
    shifts, pointers = [], []
    for t, (current, emission) in enumerate(zip(delta, emissions[..., None], strict=True)):
        if t:
            best, pointer = _best(states[t - 1] + arriving, k)
            torch.add(best, emission, out=current)
            pointers.append(pointer.flatten(1))
        shifts.append(peak(current, (1, 2)))
        current -= shifts[-1]

    scores, final = _best((rows.at_last(delta) + end[:, None]).flatten(1), k)
    offset = torch.stack(shifts)[:, :, 0, 0].where(rows.on, 0).sum(0) + rows.offset
    path = [final]
    for pointer, on in zip(pointers[::-1], rows.on[..., None].unbind()[:0:-1], strict=True):
        path.append(pointer.gather(1, path[-1]).where(on, final))

    found = (scores > -torch.inf) & ~rows.broken[:, None]
    only_empty_path = torch.full_like(scores, -torch.inf)
    only_empty_path[:, 0] = 0
    scores = (scores + offset[:, None]).where(rows.filled[:, None], only_empty_path)
    scores = scores.masked_fill(rows.broken[:, None], torch.nan).to(rows.dtype)
    return (torch.stack(path[::-1]) // k).where(found, -1), scores


def sample(rows: Rows, uniforms: Tensor) -> Tensor:
    """Draw the last tag, then each tag given the next. Returns compacted paths (L, B, n)."""
    posterior = Posterior(rows)
    draws = rows.gather(uniforms.mT)
    path = torch.zeros_like(draws, dtype=torch.int64)
    _, transitions, _, end = rows.scores
    for t in range(len(path) - 1, -1, -1):
        following = transitions.T[path[min(t + 1, len(path) - 1)]]
        onward = end.where(rows.is_last[t, :, None, None], following)
        cumulative = normalise(posterior.alpha[t, :, None] + onward, 2).cumsum(2)
        passed = cumulative <= draws[t, :, :, None] * cumulative[:, :, -1:]
        # The second test keeps a draw that rounds up to the total on a tag that can occur.
        path[t] = (passed & (cumulative < cumulative[:, :, -1:])).sum(2)
    return path.where(posterior.alive[:, None], -1)
