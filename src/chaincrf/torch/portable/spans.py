"""The probabilities of spans and their gradient, in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from chaincrf.engine.interface import Backend, Chain, Objective, Scores, Spans
from chaincrf.torch.chains import has_rows, positions_on, rows_of
from chaincrf.torch.portable.posterior import Posterior, backward
from chaincrf.torch.portable.rows import Rows

_MOST_CELLS = 2**21  # the scores of the spans that are differentiated at once


def span_log_probs(rows: Rows, on: Tensor, spans: Spans) -> Tensor:
    """Each span's log-probability: the mass before it, in it and after it, over the partition."""
    if rows.batch == 0:
        return rows.offset.new_full((len(spans.bounds),), torch.nan, dtype=rows.dtype)
    asked_row, asked_start, asked_stop = spans.bounds.unbind(1)
    row = asked_row.clamp(0, rows.batch - 1)
    start, stop = asked_start.clamp(0, rows.width), asked_stop.clamp(0, rows.width)
    is_invalid = (row != asked_row) | (start != asked_start) | (stop != asked_stop) | (start > stop)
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
    is_invalid |= _range_sums(path != tags, row, start, stop)
    return log_probs.masked_fill(is_invalid, torch.nan).to(rows.dtype)


def span_gradient(backend: Backend, chain: Chain, spans: Spans, weights: Tensor) -> Scores:
    """The gradient of the spans' weighted log-probabilities.

    A span's probability is the partition of its row with the span's tags fixed, over that of the
    free row. So each span becomes a row of its own for the likelihood kernel.
    """
    batch, length, num_tags = chain.emissions.shape
    log_probs = backend.span_log_probs(chain, spans)[0]
    row, start, stop = spans.bounds[:, :, None].unbind(1)
    row = row[:, 0].clamp(0, batch - 1)
    kept = weights.where(log_probs > -torch.inf, 0)
    # A row that holds NaN must keep a weight, so that it makes the gradient NaN.
    by_row = weights.new_zeros(batch)
    if batch:
        is_broken = backend.likelihood(chain, Objective(), False).rows.isnan()
        by_row.index_add_(0, row, weights.abs().where(is_broken[row], -kept))
    total = _counts(backend, chain, by_row)
    if not (batch and length):
        return total

    positions = torch.arange(length, device=row.device)
    tags, on = torch.arange(num_tags, device=row.device), positions_on(chain)
    cells = length * num_tags + (chain.transitions[0].numel() if has_rows(chain.transitions) else 0)
    size = max(batch, _MOST_CELLS // cells)
    for part in (slice(first, first + size) for first in range(0, len(row), size)):
        own = rows_of(chain, row[part])
        earlier, later = (
            on[row[part]] & x for x in (positions < start[part], positions >= stop[part])
        )
        allowed = (spans.tags[row[part], :, None] == tags) | (earlier | later)[..., None]
        nearest = earlier & (earlier.flip(1).cumsum(1).flip(1) == 1), later & (later.cumsum(1) == 1)
        for side, place in zip((spans.before, spans.after), nearest, strict=True):
            if side is not None:
                allowed &= side[part, None] | ~place[..., None]
        own = own._replace(emissions=own.emissions.where(allowed, -torch.inf))
        for whole, share in zip(total, _counts(backend, own, kept[part]), strict=True):
            if whole.dim() == 3 or has_rows(whole):
                whole.index_add_(0, row[part], share)
            else:
                whole += share
    return total


def _counts(backend: Backend, chain: Chain, weights: Tensor) -> Scores:
    return Scores(*backend.likelihood(chain, Objective(weights=weights), True).gradient or ())


def _range_sums(values: Tensor, row: Tensor, start: Tensor, stop: Tensor) -> Tensor:
    """(N,): the sums of values[start:stop, row], from blocks of 1, 2, 4, ... positions.

    In a difference of running sums, a huge or infinite value outside a range would corrupt the sum.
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
        self.beta, shifts = backward(rows)
        excess = (shifts - posterior.shifts).where(rows.on, 0)
        self.scale = excess.flip(0).cumsum(0).flip(0) - posterior.closing

    def _previous(self, t: Tensor) -> Tensor:
        return self.posterior.alpha[(t - 1).clamp(min=0), self.row] + self.before

    def _next(self, t: Tensor) -> Tensor:
        t = t.minimum(self.rows.last[self.row])
        return self.beta[t, self.row] + self.scale[t, self.row, None] + self.after

    def enter(self, t: Tensor, tag: Tensor) -> Tensor:
        emissions, _, start, _ = self.rows.scores
        ways = self.rows.steps[t, self.row, :, tag]
        arriving = (self._previous(t) + ways).logsumexp(1).where(t > 0, start[tag])
        return arriving + emissions[t, self.row, tag] - self.posterior.shifts[t, self.row]

    def leave(self, t: Tensor, tag: Tensor) -> Tensor:
        last, closing = self.rows.last[self.row], self.posterior.closing[self.row]
        ways = self.rows.steps[(t + 1).minimum(last), self.row, tag]
        onward = (ways + self._next(t + 1)).logsumexp(1)
        return onward.where(t < last, self.rows.scores.end[tag] - closing)

    def gap(self, t: Tensor) -> Tensor:
        """For a span that holds no position: only its neighbours, t - 1 and t, are restricted."""
        _, transitions, start, end = self.rows.scores
        previous = self._previous(t)
        arriving = torch.empty_like(previous)
        # In slices, each no larger than the emissions or one step of the recursion.
        size = max(self.rows.batch, self.beta.numel() // self.rows.num_tags**2)
        step = t.minimum(self.rows.last[self.row])
        for first in range(0, len(t), size):
            part = slice(first, first + size)
            ways = self.rows.steps[step[part], self.row[part]] if self.rows.varies else transitions
            torch.logsumexp(previous[part, :, None] + ways, 1, out=arriving[part])
        between = (arriving.where(t[:, None] > 0, start) + self._next(t)).logsumexp(1)
        closing = (previous + end).logsumexp(1) - self.posterior.closing[self.row]
        return between.where(t < self.rows.lengths[self.row], closing)
