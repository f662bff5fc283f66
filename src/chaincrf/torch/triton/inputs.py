"""Copying the scores into the workspace, in the form that the recursion takes.

Every group of scores is shifted to a maximum of 0, which changes no probability. NaN is read as
+inf, so either makes the sum of the shifts non-finite, and such a row goes no further.
"""

from typing import NamedTuple

import triton.language as tl

from chaincrf.torch.triton.language import INF, STRETCH, as_shift, float64, given, jit


class Tables(NamedTuple):
    """Two sheets of (N + 1) x N: the transitions with the start below them, and then the mirrored
    chain, which is the transposed transitions with the end below them."""

    logs: tl.tensor
    factors: tl.tensor  # their exponentials
    allowed: tl.tensor  # the constraints, (T + 2, T), or null
    each_shift: tl.tensor  # what was taken from each transition
    ends_shift: tl.tensor  # and from the start and end together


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
    peaks: tl.tensor  # (L,): each step's largest emission
    relay: tl.tensor  # (T,): the next vector, while it is put together from tiles
    scores: tl.tensor  # (L, T): the shifted emissions, or their exponentials
    sweeps: tl.tensor  # (L, T) for each sweep


@jit
def _read(scores: tl.tensor, inside: tl.tensor) -> tl.tensor:
    values = tl.load(scores, inside, -INF).to(tl.float64)
    return tl.where(values < INF, values, INF)


@jit
def _read_moves(
    scores: tl.tensor, allowed: tl.tensor, first: tl.tensor, at: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    free = tl.load(allowed + first + at, inside & given(allowed), 1) != 0
    return tl.where(free, _read(scores + at, inside), -INF)


@jit
def _write_moves(
    sheets: tl.tensor, at: tl.tensor, values: tl.tensor, N: tl.constexpr, SUMS: tl.constexpr
) -> None:
    tl.store(sheets + at, values)
    if SUMS:
        tl.store(sheets + 2 * (N + 1) * N + at, tl.exp(values))


@jit
def read_tables(
    transitions: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    allowed: tl.tensor,
    sheets: tl.tensor,
    num_tags: tl.tensor,
    N: tl.constexpr,
    C: tl.constexpr,
    SUMS: tl.constexpr,
) -> Tables:
    """Lines from T to N - 1 of a sheet hold no transition, and may be left unwritten.

    All programs share the one copy, so that it stays in the cache. Each writes the whole of it,
    with the same bits, before it reads any, so none has to wait for another.
    """
    tags = tl.arange(0, N)
    real = tags < num_tags
    columns = tags[None, :]
    highest = tl.full((C, N), -INF, tl.float64)
    for first in range(0, num_tags, C):
        lines = first + tl.arange(0, C)[:, None]
        inside = (lines < num_tags) & real[None, :]
        values = _read_moves(transitions, allowed, 0, lines * num_tags + columns, inside)
        highest = tl.maximum(highest, values)
    each_shift = as_shift(tl.max(tl.max(highest, 1), 0))

    ends_shift = float64(0)
    for side in range(2):
        for first in range(0, num_tags, C):
            lines = first + tl.arange(0, C)[:, None]
            inside = (lines < num_tags) & real[None, :]
            at = lines * num_tags + columns if side == 0 else columns * num_tags + lines
            values = _read_moves(transitions, allowed, 0, at, inside) - each_shift
            _write_moves(sheets, (side * (N + 1) + lines) * N + columns, values, N, SUMS)
        source = start if side == 0 else end
        opening = _read_moves(source, allowed, (num_tags + side) * num_tags, tags, real)
        shift = as_shift(tl.max(opening, 0))
        _write_moves(sheets, (side * (N + 1) + N) * N + tags, opening - shift, N, SUMS)
        ends_shift += shift
    tl.debug_barrier()
    return Tables(sheets, sheets + 2 * (N + 1) * N, allowed, each_shift, ends_shift)


@jit
def open_row(
    room: tl.tensor,
    mask: Line,
    ignored: Line,
    ignore_index: tl.tensor,
    length: tl.tensor,
    num_tags: tl.tensor,
) -> Row:
    """Cut out the positions that are off. The row takes (2 + T) L + T values, and the sweeps'."""
    order = room.to(tl.pointer_type(tl.int64), bitcast=True)
    steps = tl.zeros((), tl.int64)
    for first in range(0, length, STRETCH):
        positions = first + tl.arange(0, STRETCH).to(tl.int64)
        inside = positions < length
        on = inside & (tl.load(mask.first + positions * mask.stride, inside & mask.present, 1) != 0)
        tags = tl.load(ignored.first + positions * ignored.stride, inside & ignored.present, 0)
        on &= ~(ignored.present & (tags == ignore_index))
        ones = on.to(tl.int32)
        before = steps + (tl.cumsum(ones, 0) - ones)
        tl.store(order + tl.where(on, before, length - 1 - (positions - before)), positions, inside)
        steps += tl.sum(ones, 0)
    tl.debug_barrier()
    relay = room + 2 * length
    scores = relay + num_tags
    sweeps = scores + length.to(tl.int64) * num_tags
    return Row(length, steps, num_tags, order, room + length, relay, scores, sweeps)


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
def read_emissions(
    emissions: Grid,
    row: Row,
    tables: Tables,
    N: tl.constexpr,
    C: tl.constexpr,
    AS_FACTORS: tl.constexpr,
) -> tl.tensor:
    """Fill `row.scores`, and return what all the shifts take from each path's score."""
    shifts = tl.zeros((C, 1), tl.float64)
    for first in range(0, row.steps, C):
        steps, at, inside = tile(row, first, row.steps, N, C)
        values = _read(places(emissions, row, steps, N), inside)
        peaks = as_shift(tl.max(values, 1, keep_dims=True))
        values -= peaks
        if AS_FACTORS:
            values = tl.exp(values)
        tl.store(row.scores + at, values, inside)
        tl.store(row.peaks + steps, peaks, steps < row.steps)
        shifts += peaks
    tl.debug_barrier()
    total = tl.sum(tl.sum(shifts, 1), 0) + tables.each_shift * (row.steps - 1) + tables.ends_shift
    return tl.where(row.steps > 0, total, 0.0)
