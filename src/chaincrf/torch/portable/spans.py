"""The probabilities of spans, in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from chaincrf.engine.interface import Spans
from chaincrf.torch.portable.posterior import Posterior, forward
from chaincrf.torch.portable.rows import Rows


def span_log_probs(rows: Rows, on: Tensor, spans: Spans) -> Tensor:
    """The paths up to the span, times the span, times the paths after it, over all paths."""
    if rows.batch == 0:
        return rows.offset.new_full((len(spans.bounds),), torch.nan, dtype=rows.dtype)
    asked_row, asked_start, asked_stop = spans.bounds.unbind(1)
    row = asked_row.clamp(0, rows.batch - 1)
    start, stop = asked_start.clamp(0, rows.width), asked_stop.clamp(0, rows.width)
    stray = (row != asked_row) | (start != asked_start) | (stop != asked_stop) | (start > stop)
    compacted = pad(on.cumsum(1), (1, 0))
    start, stop = compacted[row, start], compacted[row, stop]

    posterior = Posterior(rows)
    sides = _Sides(rows, posterior, row, spans)
    tags = rows.gather(spans.tags)
    path = tags.clamp(0, rows.num_tags - 1)

    first, last = start.minimum(rows.last[row]), (stop - 1).clamp(min=0)
    inside = _range_sums(rows.path_scores(path) - posterior.shifts, row, start + 1, stop)
    log_probs = sides.enter(first, path[first, row]) + inside + sides.leave(last, path[last, row])

    log_probs = log_probs.where(stop > start, sides.gap(start)).clamp(max=0)
    log_probs = log_probs.where(posterior.alive[row], posterior.log_partition[row])
    stray |= _range_sums(path != tags, row, start, stop)
    return log_probs.masked_fill(stray, torch.nan).to(rows.dtype)


def _range_sums(values: Tensor, row: Tensor, start: Tensor, stop: Tensor) -> Tensor:
    """(N,): the sums of values[start:stop, row], from blocks of 1, 2, 4, ... positions.

    In a difference of running sums, a huge or infinite value outside a range would spoil it.
    """
    total, count = values.new_zeros(len(row)), (stop - start).clamp(min=0)
    size, length = 1, len(values)
    while size <= length:
        wanted = count & size != 0
        total = total.where(~wanted, total + values[start.clamp(max=len(values) - 1), row])
        start = start + (count & size)
        values, size = values[:-size] + values[size:], 2 * size
    return total


class _Sides:
    """The mass on each side of N spans, scaled so that enter + leave at one position is the log
    of its marginal."""

    def __init__(self, rows: Rows, posterior: Posterior, row: Tensor, spans: Spans) -> None:
        self.rows, self.posterior, self.row = rows, posterior, row
        free = rows.offset.new_zeros(len(row), rows.num_tags)
        self.before, self.after = (
            free if side is None else free.where(side, -torch.inf) for side in spans[2:]
        )
        # The backward algorithm is the forward algorithm on the mirrored chain.
        emissions, transitions, _, end = rows.scores
        steps = torch.arange(len(emissions), device=row.device)[:, None]
        mirror = (rows.last - steps).where(rows.on, steps), rows.index
        beta, shifts, _ = forward(emissions[mirror], transitions.T, end)
        self.beta = beta[mirror]
        excess = (shifts[mirror] - posterior.shifts).where(rows.on, 0)
        self.scale = excess.flip(0).cumsum(0).flip(0) - posterior.closing

    def _previous(self, t: Tensor) -> Tensor:
        return self.posterior.alpha[(t - 1).clamp(min=0), self.row] + self.before

    def _next(self, t: Tensor) -> Tensor:
        t = t.minimum(self.rows.last[self.row])
        return self.beta[t, self.row] + self.scale[t, self.row, None] + self.after

    def enter(self, t: Tensor, tag: Tensor) -> Tensor:
        emissions, transitions, start, _ = self.rows.scores
        arriving = (self._previous(t) + transitions.T[tag]).logsumexp(1).where(t > 0, start[tag])
        return arriving + emissions[t, self.row, tag] - self.posterior.shifts[t, self.row]

    def leave(self, t: Tensor, tag: Tensor) -> Tensor:
        _, transitions, _, end = self.rows.scores
        onward = (transitions[tag] + self._next(t + 1)).logsumexp(1)
        return onward.where(
            t < self.rows.last[self.row], end[tag] - self.posterior.closing[self.row]
        )

    def gap(self, t: Tensor) -> Tensor:
        """For a span that holds no position: only its neighbours, t - 1 and t, are restricted."""
        _, transitions, start, end = self.rows.scores
        previous = self._previous(t)
        arriving = torch.empty_like(previous)
        # In slices, each no larger than the emissions or one step of the recursion.
        size = max(self.rows.batch, self.beta.numel() // transitions.numel())
        for part, result in zip(
            torch.split(previous, size), torch.split(arriving, size), strict=True
        ):
            torch.logsumexp(part[:, :, None] + transitions, 1, out=result)
        between = (arriving.where(t[:, None] > 0, start) + self._next(t)).logsumexp(1)
        closing = (previous + end).logsumexp(1) - self.posterior.closing[self.row]
        return between.where(t < self.rows.lengths[self.row], closing)
