"""The probability of a span: the forward algorithm again over its steps, with the tags that it
rules out removed, against the same steps with none removed (Culotta and McCallum 2004)."""

from typing import NamedTuple

import triton.language as tl

from chaincrf.torch.triton.inputs import (
    MATRICES,
    Grid,
    Line,
    Parameters,
    Row,
    open_row,
    read_scores,
)
from chaincrf.torch.triton.language import (
    IN_FLOAT32,
    IN_LOGS,
    INF,
    LOGS,
    POSITIONS,
    SCALED,
    flag,
    float64,
    given,
    jit,
    kernel,
    not_a_number,
    separate,
)
from chaincrf.torch.triton.precision import checked_sweep
from chaincrf.torch.triton.sweep import advance, in_nats, log_inner, normalise, step_of, times


class Spans(NamedTuple):
    tags: Line
    bounds: tl.tensor  # (count, 3)
    count: tl.tensor
    before: tl.tensor  # (count, T), or null
    after: tl.tensor
    log_probs: tl.tensor


@jit
def _steps_before(row: Row, position: tl.tensor) -> tl.tensor:
    inside = position < row.length
    return tl.where(inside, tl.load(row.ranks + position, inside, 0), row.steps)


@jit
def _log_prob(
    spans: Spans,
    n: tl.tensor,
    row: Row,
    matrices: tl.tensor,
    fallback: tl.tensor,
    SEMIRING: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
) -> tl.tensor:
    """Span n's log-probability. `fallback` is 0 if the row has a path, and else the result."""
    start = _steps_before(row, tl.load(spans.bounds + 3 * n + 1))
    stop = _steps_before(row, tl.load(spans.bounds + 3 * n + 2))
    first, last = tl.maximum(start - 1, 0), tl.minimum(stop, row.steps - 1)
    tags = tl.arange(0, N)[None, :]
    real, swept = tags < row.num_tags, flag(fallback == 0)
    bad_tags = tl.full((), 0, tl.int1)
    total = tl.zeros((1, 1), tl.float64)
    held = tl.zeros((1, N), row.scores.dtype.element_ty)
    for step in range(first, last + 1):
        within = flag(start <= step) & flag(stop > step)
        position = tl.load(row.order + step)
        tag = tl.load(spans.tags.first + position * spans.tags.stride, within, 0)
        bad_tags |= (tag < 0) | (tag >= row.num_tags)
        if swept:
            side = spans.before if start > step else spans.after
            kept = tl.load(side + n * row.num_tags + tags, real & given(side) & ~within, 1) != 0
            kept &= (tags == tag) | ~within
            arriving, scores, onward = step_of(row, step, SEMIRING, N)
            held = arriving if first == step else advance(held, row, matrices, SEMIRING, W)
            held = tl.where(
                kept, times(held, scores, SEMIRING), 0.0 if SEMIRING == SCALED else -INF
            )
            held, shift = normalise(held, SEMIRING)
            alpha, whole = normalise(times(arriving, scores, SEMIRING), SEMIRING)
            total += in_nats(shift - whole, SEMIRING)
            if last == step:
                total += log_inner(held, onward, SEMIRING) - log_inner(alpha, onward, SEMIRING)
    log_prob = tl.minimum(tl.sum(tl.sum(total, 1), 0), 0)
    return tl.where(bad_tags, not_a_number(), tl.where(swept, log_prob, fallback))


@separate
def _answer(
    source: Grid,
    shared: Parameters,
    opened: Row,
    spans: Spans,
    index: tl.tensor,
    TIER: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
) -> tl.tensor:
    """Compute the row's spans in one tier, and return whether it was accurate enough for all."""
    SEMIRING: tl.constexpr = LOGS if TIER == IN_LOGS else SCALED
    tl.debug_barrier()
    row, matrices, _shifts, offset = read_scores(source, shared, opened, TIER, SEMIRING, N, C)
    usable = offset < INF
    trusted, log_partition, risk = checked_sweep(row, matrices, usable, SEMIRING, N, W, C)
    fallback = tl.where(usable, tl.where(log_partition > -INF, float64(0), -INF), not_a_number())
    least_exact = tl.log(risk * float64(2.0**26 if TIER == IN_FLOAT32 else 2.0**55))

    for first in range(0, tl.where(trusted, spans.count, 0), POSITIONS):
        numbers = first + tl.arange(0, POSITIONS).to(tl.int64)
        at, inside = spans.bounds + 3 * numbers, numbers < spans.count
        start, stop = tl.load(at + 1, inside, 0), tl.load(at + 2, inside, 0)
        ours = tl.load(at, inside, -1) == index
        ours = (ours & (start >= 0) & (start <= stop) & (stop <= row.length)).to(tl.int32)
        for _span in range(tl.sum(ours, 0)):
            n = first + tl.argmax(ours, 0, tie_break_left=True).to(tl.int64)
            ours = tl.where(numbers == n, 0, ours)
            log_prob = _log_prob(spans, n, row, matrices, fallback, SEMIRING, N, W)
            tl.store(spans.log_probs + n, log_prob.to(spans.log_probs.dtype.element_ty))
            trusted &= ~(log_prob < least_exact)
    tl.debug_barrier()
    return trusted


@kernel
def span_rows(
    emissions: tl.tensor,
    row_stride: tl.int64,
    position_stride: tl.int64,
    tag_stride: tl.int64,
    transitions: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    allowed: tl.tensor,
    mask: tl.tensor,
    mask_row_stride: tl.int64,
    mask_stride: tl.int64,
    length: tl.int64,
    num_tags: tl.int32,
    workspace: tl.tensor,
    slot_size: tl.int64,
    tags: tl.tensor,
    tags_row_stride: tl.int64,
    tags_stride: tl.int64,
    bounds: tl.tensor,
    count: tl.int64,
    before: tl.tensor,
    after: tl.tensor,
    log_probs: tl.tensor,
    FIRST_TIER: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """Each program answers the spans that lie inside its row, and leaves the others alone."""
    shared = Parameters(transitions, start, end, allowed, workspace)
    index = tl.program_id(0).to(tl.int64)
    own = workspace + MATRICES * (N + 1) * N + index * slot_size
    on = Line(mask + index * mask_row_stride, mask_stride, given(mask))
    done = tl.full((), 0, tl.int1)
    row = open_row(own, on, Line(tags, 0, done), 0, length, num_tags)
    source = Grid(emissions + index * row_stride, position_stride, tag_stride)
    tagging = Line(tags + index * tags_row_stride, tags_stride, given(tags))
    spans = Spans(tagging, bounds, count, before, after, log_probs)
    for TIER in tl.static_range(FIRST_TIER, IN_LOGS + 1):
        if ~done:
            done = _answer(source, shared, row, spans, index, TIER, N, W >> TIER, C)
