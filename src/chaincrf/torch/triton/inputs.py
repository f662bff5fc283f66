"""Copying the scores into the workspace, in the form that the recursion takes.

Every group of scores is shifted to a maximum near 0, which changes no probability. NaN is read as
+inf, so either makes the sum of the shifts non-finite, and such a row goes no further.

A tier's `matrices` are two, in the recursion's semiring: the transitions with the start below them,
and then the mirrored chain, which is the transposed transitions with the end below them.
"""

from typing import NamedTuple

import triton.language as tl

from chaincrf.torch.triton.language import (
    IN_FLOAT32,
    INF,
    LN2,
    POSITIONS,
    SCALED,
    as_shift,
    exp_over_power,
    float64,
    given,
    jit,
)

MATRICES = tl.constexpr(6)  # of (N + 1) x N at the front of the workspace: two for each tier
_LARGEST_IN_FLOAT32 = tl.constexpr(2048.0)  # within what `exp_over_power` reduces exactly


class Parameters(NamedTuple):
    """What all rows share."""

    transitions: tl.tensor
    start: tl.tensor
    end: tl.tensor
    allowed: tl.tensor  # the constraints, (T + 2, T), or null
    workspace: tl.tensor


class Shifts(NamedTuple):
    """What was taken from each of the parameters, in nats."""

    transitions: tl.tensor
    start: tl.tensor
    end: tl.tensor


class Line(NamedTuple):
    """One value for each position of a row, as the caller laid them out. May be null."""

    first: tl.tensor
    stride: tl.tensor
    present: tl.tensor


class Grid(NamedTuple):
    """One value for each position and tag of a row, as the caller laid them out."""

    first: tl.tensor
    position_stride: tl.tensor
    tag_stride: tl.tensor


class Row(NamedTuple):
    """A row's part of the workspace. Step t is its t-th position that is on."""

    length: tl.tensor
    steps: tl.tensor
    num_tags: tl.tensor
    order: tl.tensor  # (L,) int64: the position of each step, and then the positions that are off
    ranks: tl.tensor  # (L,) int64: the steps before each position
    peaks: tl.tensor  # (L,) float64: what was taken from each step's emissions, in nats
    scratch: tl.tensor  # (2, T): the next vectors, while they are put together from tiles
    scores: tl.tensor  # (L, T): the shifted emissions, or their exponentials
    sweeps: tl.tensor  # (L, T) for each sweep


@jit
def _read(scores: tl.tensor, inside: tl.tensor, like: tl.tensor) -> tl.tensor:
    values = tl.load(scores, inside, -INF)
    return tl.where(values < INF, values, INF).to(like.dtype.element_ty)


@jit
def read_allowed(
    scores: tl.tensor, allowed: tl.tensor, first: tl.tensor, at: tl.tensor, inside: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The scores, with -inf where they are forbidden; and the mask of those that are allowed."""
    free = tl.load(allowed + first + at, inside & given(allowed), 1) != 0
    return tl.where(free, _read(scores + at, inside, scores), -INF), free


@jit
def _shift_for(peak: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    """The shift for scores with this peak. Scaled float32 takes a power of 2, which is exact."""
    shift = as_shift(peak)
    if SEMIRING == SCALED and peak.dtype == tl.float32:
        powers = tl.floor(shift * (1 / LN2) + 0.5)
        shift = tl.where(tl.abs(shift) <= _LARGEST_IN_FLOAT32, powers, INF)
    return shift


@jit
def _in_nats(shift: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    unit = float64(LN2 if SEMIRING == SCALED and shift.dtype == tl.float32 else 1)
    return shift.to(tl.float64) * unit


@jit
def _shifted(values: tl.tensor, shift: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    if SEMIRING != SCALED:
        values -= shift
    elif values.dtype == tl.float32:
        values = exp_over_power(values, shift)
    else:
        values = tl.exp(values - shift)
    return values


@jit
def _as_float32(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.pointer_type(tl.float32), bitcast=True)


@jit
def _read_parameters(
    shared: Parameters,
    matrices: tl.tensor,
    num_tags: tl.tensor,
    SEMIRING: tl.constexpr,
    N: tl.constexpr,
    C: tl.constexpr,
) -> Shifts:
    """Copy the transitions into the workspace. Rows T to N - 1 of a matrix may stay unwritten.

    All programs share the one copy, so that it stays in the cache. Each writes the whole of it,
    with the same bits, before it reads any, so none has to wait for another.
    """
    tags = tl.arange(0, N)
    real = tags < num_tags
    columns = tags[None, :]
    highest = tl.full((C, N), -INF, shared.transitions.dtype.element_ty)
    for first in range(0, num_tags, C):
        lines = first + tl.arange(0, C)[:, None]
        inside = (lines < num_tags) & real[None, :]
        at = lines * num_tags + columns
        values, _ = read_allowed(shared.transitions, shared.allowed, 0, at, inside)
        highest = tl.maximum(highest, values)
    each_shift = _shift_for(tl.max(tl.max(highest, 1), 0).to(matrices.dtype.element_ty), SEMIRING)

    start_shift, end_shift = float64(0), float64(0)
    for side in range(2):
        for first in range(0, num_tags, C):
            lines = first + tl.arange(0, C)[:, None]
            inside = (lines < num_tags) & real[None, :]
            at = lines * num_tags + columns if side == 0 else columns * num_tags + lines
            values, _ = read_allowed(shared.transitions, shared.allowed, 0, at, inside)
            cells = matrices + (side * (N + 1) + lines) * N + columns
            tl.store(cells, _shifted(values.to(each_shift.dtype), each_shift, SEMIRING))
        source = shared.start if side == 0 else shared.end
        edge, _free = read_allowed(source, shared.allowed, (num_tags + side) * num_tags, tags, real)
        opening = edge.to(each_shift.dtype)
        shift = _shift_for(tl.max(opening, 0), SEMIRING)
        tl.store(matrices + (side * (N + 1) + N) * N + tags, _shifted(opening, shift, SEMIRING))
        start_shift, end_shift = end_shift, _in_nats(shift, SEMIRING)
    tl.debug_barrier()
    return Shifts(_in_nats(each_shift, SEMIRING), start_shift, end_shift)


@jit
def open_row(
    slot: tl.tensor,
    mask: Line,
    ignored: Line,
    ignore_index: tl.tensor,
    length: tl.tensor,
    num_tags: tl.tensor,
) -> Row:
    """Cut out the positions that are off. The row takes (3 + T) L + 2 T values and its sweeps."""
    order = slot.to(tl.pointer_type(tl.int64), bitcast=True)
    steps = tl.zeros((), tl.int64)
    for first in range(0, length, POSITIONS):
        positions = first + tl.arange(0, POSITIONS).to(tl.int64)
        inside = positions < length
        on = inside & (tl.load(mask.first + positions * mask.stride, inside & mask.present, 1) != 0)
        tags = tl.load(ignored.first + positions * ignored.stride, inside & ignored.present, 0)
        on &= ~(ignored.present & (tags == ignore_index))
        ones = on.to(tl.int32)
        before = steps + (tl.cumsum(ones, 0) - ones)
        tl.store(order + tl.where(on, before, length - 1 - (positions - before)), positions, inside)
        tl.store(order + length + positions, before, inside)
        steps += tl.sum(ones, 0)
    tl.debug_barrier()
    peaks, scratch = slot + 2 * length, slot + 3 * length
    scores = scratch + 2 * num_tags
    sweeps = scores + length.to(tl.int64) * num_tags
    return Row(length, steps, num_tags, order, order + length, peaks, scratch, scores, sweeps)


@jit
def starts_late(row: Row) -> tl.tensor:
    return (row.steps == 0) | (tl.load(row.order) != 0)


@jit
def tile(
    row: Row, first: tl.tensor, stop: tl.tensor, N: tl.constexpr, C: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """C steps from `first`, (C, 1); their places in a table, (C, N); and which of those exist."""
    steps = first + tl.arange(0, C).to(tl.int64)[:, None]
    tags = tl.arange(0, N)[None, :]
    return steps, steps * row.num_tags + tags, (steps < stop) & (tags < row.num_tags)


@jit
def places(grid: Grid, row: Row, steps: tl.tensor, N: tl.constexpr) -> tl.tensor:
    """(C, N): where the caller keeps these steps."""
    positions = tl.load(row.order + steps, steps < row.length, 0)
    tags = tl.arange(0, N).to(tl.int64)[None, :]
    return grid.first + positions * grid.position_stride + tags * grid.tag_stride


@jit
def read_scores(
    emissions: Grid,
    shared: Parameters,
    row: Row,
    TIER: tl.constexpr,
    SEMIRING: tl.constexpr,
    N: tl.constexpr,
    C: tl.constexpr,
) -> tuple[Row, tl.tensor, Shifts, tl.tensor]:
    """The row and the matrices in this tier, the shifts, and all that is taken from a path."""
    matrices = shared.workspace + TIER * 2 * (N + 1) * N
    if TIER == IN_FLOAT32:
        matrices = _as_float32(matrices)
        row = Row(
            row.length, row.steps, row.num_tags, row.order, row.ranks, row.peaks,
            _as_float32(row.scratch), _as_float32(row.scores), _as_float32(row.sweeps),
        )  # fmt: skip
    shifts = _read_parameters(shared, matrices, row.num_tags, SEMIRING, N, C)
    taken = tl.zeros((C, 1), tl.float64)
    for first in range(0, row.steps, C):
        steps, at, inside = tile(row, first, row.steps, N, C)
        values = _read(places(emissions, row, steps, N), inside, matrices)
        peaks = _shift_for(tl.max(values, 1, keep_dims=True), SEMIRING)
        tl.store(row.scores + at, _shifted(values, peaks, SEMIRING), inside)
        tl.store(row.peaks + steps, _in_nats(peaks, SEMIRING), steps < row.steps)
        taken += _in_nats(peaks, SEMIRING)
    tl.debug_barrier()
    total = tl.sum(tl.sum(taken, 1), 0) + shifts.transitions * (row.steps - 1)
    total += shifts.start + shifts.end
    return row, matrices, shifts, tl.where(row.steps > 0, total, 0.0)
