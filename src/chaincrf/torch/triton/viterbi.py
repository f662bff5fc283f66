"""The best path. It keeps no back pointers: the argmax is found again on the way back."""

import triton.language as tl

from chaincrf.engine import interface
from chaincrf.torch.triton.gold import score_path
from chaincrf.torch.triton.inputs import (
    MATRICES,
    Grid,
    Line,
    Parameters,
    Row,
    open_row,
    read_scores,
    starts_late,
)
from chaincrf.torch.triton.language import (
    BEST,
    IN_FLOAT32,
    IN_FLOAT64,
    INF,
    POSITIONS,
    flag,
    float64,
    given,
    jit,
    kernel,
    not_a_number,
    separate,
)
from chaincrf.torch.triton.precision import SHORT_ROW
from chaincrf.torch.triton.sweep import sweep

_NOT_FINITE = tl.constexpr(interface.NOT_FINITE)
_LATE_START = tl.constexpr(interface.LATE_START)
# Float32 is too coarse to rank scores below the first, and rounds by up to the second a step.
_LOWEST_IN_FLOAT32, _ROUNDING = tl.constexpr(-256.0), tl.constexpr(1e-5)


@jit
def _alpha(row: Row, step: tl.tensor, N: tl.constexpr) -> tl.tensor:
    tags = tl.arange(0, N)
    inside = (tags < row.num_tags) & flag(step >= 0)
    return tl.load(row.sweeps + step * row.num_tags + tags, inside, -INF)


@jit
def _into(matrices: tl.tensor, tag: tl.tensor, N: tl.constexpr) -> tl.tensor:
    """The transitions into a tag, or with N for a tag into the end."""
    return tl.load(matrices + (N + 1 + tag) * N + tl.arange(0, N))


@jit
def _follow_rivals(
    rivals: tl.tensor,
    best: tl.tensor,
    step: tl.tensor,
    budget: tl.tensor,
    row: Row,
    matrices: tl.tensor,
    N: tl.constexpr,
) -> tl.tensor:
    """Follow back each path that rounding could have favoured, until it joins the best one.

    Rounding errors add up for as long as two paths run apart, so they must join soon.

    Returns what is left of the `budget` of steps, which is negative if one did not.
    """
    for _ in range(tl.sum(rivals, 0)):
        ours, theirs, at = best, tl.argmax(rivals, 0, tie_break_left=True), step
        rivals = tl.where(tl.arange(0, N) == theirs, 0, rivals)
        while (ours != theirs) & (at > 0) & (budget >= 0):
            at -= 1
            alpha = _alpha(row, at, N)
            ours = tl.argmax(alpha + _into(matrices, ours, N), 0, tie_break_left=True)
            theirs = tl.argmax(alpha + _into(matrices, theirs, N), 0, tie_break_left=True)
            budget = tl.where(step - at > SHORT_ROW, -1, budget - 1)
    return budget


@jit
def _trace_back(
    path: tl.tensor, aligned: tl.tensor, row: Row, matrices: tl.tensor, N: tl.constexpr
) -> tl.tensor:
    """Write the best path, and return whether float32 was accurate enough to choose it.

    Ties go to the lowest last tag, and then to the lowest predecessor.
    """
    step, budget = row.steps - 1, 4 * row.steps
    alpha, onward = _alpha(row, step, N), _into(matrices, N, N)
    while step >= 0:
        earlier = _alpha(row, step - 1, N)
        position = tl.load(row.order + step)
        scores = alpha + onward
        best, tag = tl.max(scores, 0, return_indices=True, return_indices_tie_break_left=True)
        onward = _into(matrices, tag, N)
        tl.store(path + tl.where(aligned, position, step), tag.to(tl.int64))
        if scores.dtype == tl.float32:
            budget = tl.where(best < _LOWEST_IN_FLOAT32, -1, budget)
            if row.steps > SHORT_ROW:
                close = scores >= best - _ROUNDING * step.to(tl.int32).to(tl.float32)
                rivals = (close & (tl.arange(0, N) != tag)).to(tl.int32)
                budget = _follow_rivals(rivals, tag, step, budget, row, matrices, N)
        alpha = earlier
        step -= 1
    tl.debug_barrier()
    return budget >= 0


@separate
def _answer(
    source: Grid,
    shared: Parameters,
    opened: Row,
    path: tl.tensor,
    aligned: tl.tensor,
    TIER: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Whether float32 is fine enough for the row, whether it has a path, and that path's score."""
    tl.debug_barrier()
    row, matrices, shifts, offset = read_scores(source, shared, opened, TIER, BEST, N, C)
    usable = offset < INF
    lowest = float64(0)
    if usable & (row.steps > 0):
        lowest = sweep(row, matrices, BEST, N, W)
    found = usable & (lowest > -INF)
    trusted = flag(lowest >= _LOWEST_IN_FLOAT32) | (TIER != IN_FLOAT32)
    if trusted & found & (row.steps > 0):
        trusted = _trace_back(path, aligned, row, matrices, N)
    best = Line(path, 1, aligned & found & trusted)
    score, _, _ = score_path(best, source, shared, opened, shifts)
    return trusted, found, tl.where(usable, tl.where(found, score + offset, -INF), not_a_number())


@kernel
def best_paths(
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
    paths: tl.tensor,
    scores: tl.tensor,
    FIRST_TIER: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """Find each row's best path.

    With `scores`, `paths` is (B, L), aligned with the input, with -1 where there is no tag.

    Without, it is (B, L + 2), all that `decode` reads back: each row's tags, moved to the front,
    and in the last two places their count and the flags of suspect input.
    """
    shared = Parameters(transitions, start, end, allowed, workspace)
    index = tl.program_id(0).to(tl.int64)
    own = workspace + MATRICES * (N + 1) * N + index * slot_size
    aligned = given(scores)
    on = Line(mask + index * mask_row_stride, mask_stride, given(mask))
    row = open_row(own, on, Line(paths, 0, tl.full((), 0, tl.int1)), 0, length, num_tags)
    source = Grid(emissions + index * row_stride, position_stride, tag_stride)
    path = paths + index * tl.where(aligned, length, length + 2)

    done, found, score = tl.full((), 0, tl.int1), tl.full((), 0, tl.int1), float64(0)
    for TIER in tl.static_range(FIRST_TIER, IN_FLOAT64 + 1):
        if ~done:
            done, found, score = _answer(source, shared, row, path, aligned, TIER, N, W, C)
    for first in range(tl.where(found, row.steps, 0), length, POSITIONS):
        steps = first + tl.arange(0, POSITIONS).to(tl.int64)
        positions = tl.load(row.order + steps, steps < length, 0)
        tl.store(path + tl.where(aligned, positions, steps), -1, steps < length)

    tl.store(scores + index, score.to(scores.dtype.element_ty), aligned)
    suspect = tl.where(found, 0, _NOT_FINITE) | tl.where(starts_late(row), _LATE_START, 0)
    tl.store(path + length, row.steps, ~aligned)
    tl.store(path + length + 1, suspect, ~aligned)
