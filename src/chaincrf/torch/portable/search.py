"""Best paths (Viterbi 1967) and random paths (Chib 1996), in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from chaincrf.torch.portable.posterior import Posterior, normalise, sweep
from chaincrf.torch.portable.rows import Rows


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


def _viterbi(rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
    """delta[t, j] = emissions[t, j] + max_i (delta[t - 1, i] + transitions[i, j]), less its peak.

    A maximum is several times cheaper without its index, so that is found on the way back.
    """
    (emissions, _, start, end), steps = rows.scores, rows.steps.unbind()
    delta, shifts = sweep(emissions, start, lambda t, d: (d[:, :, None] + steps[t]).amax(1))
    scores, final = (rows.at_last(delta) + end).max(1)
    # Where there is one matrix, it is transposed, since rows are quicker to gather than columns.
    columns, path = None if rows.varies else rows.scores.transitions.T.contiguous(), [final]
    befores, ons = delta.unbind(), rows.on.unbind()
    for t in range(len(delta) - 1, 0, -1):
        tags = path[-1]
        ways = steps[t][rows.index, :, tags] if columns is None else columns.index_select(0, tags)
        path.append(ways.add_(befores[t - 1]).argmax(1).where(ons[t], final))
    return torch.stack(path[::-1])[..., None], scores[:, None], shifts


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
    path = [final]
    for pointer, on in zip(pointers[::-1], rows.on[..., None].unbind()[:0:-1], strict=True):
        path.append(pointer.gather(1, path[-1]).where(on, final))
    return torch.stack(path[::-1]) // k, scores, shifts


def sample(rows: Rows, uniforms: Tensor) -> Tensor:
    """Draw the last tag, then each tag given the next. Returns compacted paths (L, B, n)."""
    posterior = Posterior(rows)
    draws = rows.gather(uniforms.mT)
    path = torch.zeros_like(draws, dtype=torch.int64)
    end = rows.scores.end
    for t in range(len(path) - 1, -1, -1):
        after = min(t + 1, len(path) - 1)
        following = rows.steps[after].mT[rows.index[:, None], path[after]]
        onward = end.where(rows.is_last[t, :, None, None], following)
        cumulative = normalise(posterior.alpha[t, :, None] + onward, 2).cumsum(2)
        passed = cumulative <= draws[t, :, :, None] * cumulative[:, :, -1:]
        # The second test keeps a draw that rounds up to the total on a tag that can occur.
        path[t] = (passed & (cumulative < cumulative[:, :, -1:])).sum(2)
    return path.where(posterior.alive[:, None], -1)
