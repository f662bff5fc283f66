"""The best path. It keeps no back pointers: the argmax is found again on the way back."""

import triton.language as tl

from chaincrf.engine import interface
from chaincrf.torch.triton.inputs import (
    Grid,
    Line,
    Row,
    Tables,
    open_row,
    read_emissions,
    read_tables,
    starts_late,
)
from chaincrf.torch.triton.language import (
    INF,
    STRETCH,
    flag,
    float64,
    given,
    jit,
    kernel,
    not_a_number,
)
from chaincrf.torch.triton.sweep import BEST, sweep

_NOT_FINITE = tl.constexpr(interface.NOT_FINITE)
_LATE_START = tl.constexpr(interface.LATE_START)


@jit
def _trace_back(
    path: tl.tensor, aligned: tl.tensor, row: Row, tables: Tables, N: tl.constexpr
) -> None:
    """Ties go to the lowest last tag, and then to the lowest predecessor."""
    tags = tl.arange(0, N)
    real = tags < row.num_tags
    mirrored = tables.logs + (N + 1) * N
    onward = tl.load(mirrored + N * N + tags)
    step = row.steps - 1
    alpha = tl.load(row.sweeps + step * row.num_tags + tags, real, -INF)
    while step >= 0:
        earlier = tl.load(
            row.sweeps + (step - 1) * row.num_tags + tags, real & flag(step > 0), -INF
        )
        position = tl.load(row.order + step)
        tag = tl.argmax(alpha + onward, 0, tie_break_left=True)
        onward = tl.load(mirrored + tag * N + tags)
        tl.store(path + tl.where(aligned, position, step), tag.to(tl.int64))
        alpha = earlier
        step -= 1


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
    room: tl.int64,
    paths: tl.tensor,
    scores: tl.tensor,
    N: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """With `scores`, `paths` is (B, L), aligned with the input, with -1 where there is no tag.

    Without, it is (B, L + 2), all that `decode` reads back: each row's tags, moved to the front,
    and in the last two places their count and what is suspect.
    """
    tables = read_tables(transitions, start, end, allowed, workspace, num_tags, N, C, False)
    index = tl.program_id(0).to(tl.int64)
    own = workspace + 4 * (N + 1) * N + index * room
    aligned = given(scores)
    on = Line(mask + index * mask_row_stride, mask_stride, given(mask))
    row = open_row(own, on, Line(paths, 0, tl.full((), 0, tl.int1)), 0, length, num_tags)
    source = Grid(emissions + index * row_stride, position_stride, tag_stride)
    offset = read_emissions(source, row, tables, N, C, False)
    usable = offset < INF
    best = float64(0)
    if usable & (row.steps > 0):
        best = sweep(row, tables, 0, BEST, N, W)

    found = usable & (best > -INF)
    path = paths + index * tl.where(aligned, length, length + 2)
    if found & (row.steps > 0):
        _trace_back(path, aligned, row, tables, N)
    for first in range(tl.where(found, row.steps, 0), length, STRETCH):
        steps = first + tl.arange(0, STRETCH).to(tl.int64)
        positions = tl.load(row.order + steps, steps < length, 0)
        tl.store(path + tl.where(aligned, positions, steps), -1, steps < length)

    score = tl.where(usable, best + offset, not_a_number())
    tl.store(scores + index, score.to(scores.dtype.element_ty), aligned)
    suspect = tl.where(found, 0, _NOT_FINITE) | tl.where(starts_late(row), _LATE_START, 0)
    tl.store(path + length, row.steps, ~aligned)
    tl.store(path + length + 1, suspect, ~aligned)
