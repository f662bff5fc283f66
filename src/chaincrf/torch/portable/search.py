"""Best paths (Viterbi 1967) and random paths (Chib 1996), in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from chaincrf.engine.interface import ANYTHING, LATE_START
from chaincrf.torch.portable.posterior import Posterior, normalise, sweep
from chaincrf.torch.portable.rows import Rows

_FEW_CELLS = 4096  # up to this many B T^2, a step's time is that of starting its operators
_UNSHIFTED_STEPS, _LOWEST_UNSHIFTED = 64, -4096.0


def top_k(rows: Rows, k: int) -> tuple[Tensor, Tensor]:
    """The k best compacted paths (L, B, k), with -1 where they run out, and their scores (B, k)."""
    paths, scores, shifts = _viterbi(rows) if k == 1 else _k_best(rows, k)
    found = (scores > -torch.inf) & ~rows.broken[:, None]
    offset = shifts.where(rows.on, 0).sum(0) + rows.offset
    only_empty_path = torch.full_like(scores, -torch.inf)
    only_empty_path[:, 0] = 0
    scores = (scores + offset[:, None]).where(rows.filled[:, None], only_empty_path)
    scores = scores.masked_fill(rows.broken[:, None], torch.nan)
    return paths.where(found, -1), scores


def best_paths(rows: Rows) -> tuple[Tensor, int]:
    """The paths of `top_k(rows, 1)`, and the flags of suspect input. It waits for the device.

    float64 seldom needs to subtract a peak, unless the best path meets a huge score.
    """
    if rows.precise == torch.float64:
        paths, scores, shifts = _viterbi(rows, _UNSHIFTED_STEPS)
        if (torch.cat([scores.T, shifts]) > _LOWEST_UNSHIFTED).all() and not rows.broken.any():
            return paths, LATE_START
    paths, scores = top_k(rows, 1)
    return paths, LATE_START if scores.isfinite().all() else ANYTHING


def _viterbi(rows: Rows, every: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """delta[t, j] = emissions[t, j] + max_i (delta[t - 1, i] + transitions[i, j]), less its peak.

    On a CPU a large maximum is several times cheaper without its index, which is then found on the
    way back.
    """
    (emissions, transitions, start, end), pointers = rows.scores, []
    steps = rows.steps.unbind() if rows.varies else [transitions] * len(emissions)
    keeps_pointers = not end.is_cpu or rows.batch * rows.num_tags**2 <= _FEW_CELLS

    def step(t: int, delta: Tensor) -> Tensor:
        ways = delta.unsqueeze(2) + steps[t]
        if not keeps_pointers:
            return ways.amax(1)
        values, indices = ways.max(1)
        pointers.append(indices)
        return values

    delta, shifts = sweep(emissions, start, step, every)
    scores, final = (rows.at_last(delta) + end).max(1, keepdim=True)
    if keeps_pointers:
        return _follow(rows, pointers, final), scores, shifts
    # Where there is one matrix, it is transposed, since rows are quicker to gather than columns.
    columns, path = None if rows.varies else transitions.T.contiguous(), [final[:, 0]]
    befores, ons = delta.unbind(), rows.on.unbind()
    for t in range(len(delta) - 1, 0, -1):
        tags = path[-1]
        ways = steps[t][rows.index, :, tags] if columns is None else columns.index_select(0, tags)
        path.append(ways.add_(befores[t - 1]).argmax(1).where(ons[t], tags))
    return torch.stack(path[::-1])[..., None], scores, shifts


def _follow(rows: Rows, pointers: list[Tensor], final: Tensor) -> Tensor:
    """(L, B, k): the states that lead to `final`. Each round doubles the pointers' reach."""
    if not pointers:
        return final[None]
    states = torch.arange(pointers[0].shape[1], device=final.device)
    table = torch.stack(pointers).where(rows.on[1:, :, None], states)
    for reach in (2**n for n in range((len(table) - 1).bit_length())):
        near = table[:-reach]
        near.copy_(near.gather(2, table[reach:]))
    return torch.cat([table.gather(2, final.expand(len(table), -1, -1)), final[None]])


def _k_best(rows: Rows, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Viterbi that keeps the k best paths into each tag. A state is tag * k + rank."""
    (emissions, _, start, end), pointers = rows.scores, []

    def best(candidates: Tensor) -> tuple[Tensor, Tensor]:
        # A stable sort leaves ties to the lowest state.
        values, indices = candidates.sort(dim=-1, descending=True, stable=True)
        return values[..., :k].flatten(1), indices[..., :k].flatten(1).clone()

    def step(t: int, delta: Tensor) -> Tensor:
        ways = torch.unflatten(delta, 1, (-1, k))[:, None] + rows.steps[t].mT[..., None]
        values, indices = best(ways.flatten(2))
        pointers.append(indices)
        return values

    first = pad(start[:, None], (0, k - 1), value=-torch.inf).flatten()
    delta, shifts = sweep(emissions.repeat_interleave(k, 2), first, step)
    scores, final = best(rows.at_last(delta) + end.repeat_interleave(k))
    return _follow(rows, pointers, final) // k, scores, shifts


def sample(rows: Rows, uniforms: Tensor) -> Tensor:
    """Draw the last tag, then each tag given the next. Returns compacted paths (L, B, n)."""
    posterior = Posterior(rows)
    draws = rows.gather(uniforms.mT)
    path = torch.zeros_like(draws, dtype=torch.int64)
    end = rows.scores.end
    for t in range(len(path) - 1, -1, -1):
        after = min(t + 1, len(path) - 1)
        following = rows.steps[after].mT[rows.index[:, None], path[after]]
        onward = end.where((rows.last == t)[:, None, None], following)
        cumulative = normalise(posterior.alpha[t, :, None] + onward, 2).cumsum(2)
        passed = cumulative <= draws[t, :, :, None] * cumulative[:, :, -1:]
        # The second test keeps a draw that rounds up to the total on a tag that can occur.
        path[t] = (passed & (cumulative < cumulative[:, :, -1:])).sum(2)
    return path.where(posterior.alive[:, None], -1)
