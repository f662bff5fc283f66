"""Runs both sweeps of a row in one tier, and checks that the tier was accurate enough.

The rules are the native kernels': csrc/crf/precision.h gives the reasons for the numbers.
"""

from typing import NamedTuple

import triton.language as tl

from chaincrf.torch.triton.inputs import Row, tile
from chaincrf.torch.triton.language import SCALED, flag, float64, inner, jit, separate
from chaincrf.torch.triton.sweep import (
    advance,
    backward_table,
    floor_of,
    normalise,
    step_of,
    sweep,
)

SHORT_ROW = tl.constexpr(256)
_PROBE_EVERY, _PROBE_WITHIN = tl.constexpr(128), tl.constexpr(64)


class SweepResult(NamedTuple):
    trusted: tl.tensor
    log_partition: tl.tensor  # of the shifted scores
    risk: tl.tensor  # the most probability that underflow can have added or lost


@jit
def reciprocal(overlap: tl.tensor, N: tl.constexpr) -> tl.tensor:
    """1 / overlap, kept finite. A row with an overlap near 0 goes to the next tier anyway."""
    return 1 / tl.maximum(overlap, floor_of(overlap, N) * 65536)


@jit
def _risk(row: Row, N: tl.constexpr, C: tl.constexpr) -> tl.tensor:
    """An upper bound on the probability that underflow added or lost.

    Both scaled sweeps are upper bounds, and what the floor added at a step is worth at most
    2 floor (sum(forward) + sum(backward) + 1) / overlap of the whole, where
    overlap = sum(forward * scores * backward) there.
    """
    worth = tl.zeros((C, N), row.scores.dtype.element_ty)
    for first in range(0, row.steps, C):
        steps, at, inside = tile(row, first, row.steps, N, C)
        arriving = tl.load(row.sweeps + at, inside, 0.0)
        scores = tl.load(row.scores + at, inside, 0.0)
        onward = tl.load(backward_table(row) + at, inside, 0.0)
        scale = reciprocal(inner(arriving * scores, onward), N)
        worth += tl.where(steps < row.steps, (arriving + onward + 1 / N) * scale, 0.0)
    tl.debug_barrier()
    risk = tl.sum(tl.sum(worth, 1), 0) * floor_of(worth, N) * 2
    return risk.to(tl.float64)


@jit
def _keeps_forgetting(row: Row, matrices: tl.tensor, N: tl.constexpr, W: tl.constexpr) -> tl.tensor:
    """Whether the row forgets disturbances quickly, so that rounding errors cannot add up.

    Each probe gives the tags of one step random weights, and follows them forward until they
    move the marginals by less than 1 / length.
    """
    forgets = flag(row.steps > 0)
    for first in range(_PROBE_WITHIN, row.steps - _PROBE_WITHIN, _PROBE_EVERY):
        step = first + tl.zeros((), tl.int64)
        probe, scores, onward = step_of(row, step, SCALED, N)
        probe *= 0.5 + tl.rand(first, tl.arange(0, N))[None, :]
        felt = forgets
        while felt & (step < first + _PROBE_WITHIN):
            alpha, _ = normalise(probe * scores, SCALED)
            probe = advance(alpha, row, matrices, SCALED, W)
            step += 1
            arriving, scores, onward = step_of(row, step, SCALED, N)
            onward *= scores
            moved = probe * (onward * reciprocal(inner(probe, onward), N))
            moved -= arriving * (onward * reciprocal(inner(arriving, onward), N))
            felt = tl.sum(tl.sum(tl.abs(moved), 1), 0) * row.steps.to(tl.float32) >= 1
        forgets &= ~felt
    tl.debug_barrier()
    return forgets


@separate
def checked_sweep(
    row: Row,
    matrices: tl.tensor,
    usable: tl.tensor,
    SEMIRING: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
) -> SweepResult:
    """Sweep a row if it is `usable`, and say whether the result can be trusted.

    A row that float32 cannot use may still fit float64, so it is passed on as not trusted.
    """
    IS_FLOAT32: tl.constexpr = row.scores.dtype.element_ty == tl.float32
    tl.debug_barrier()
    log_partition, risk = float64(0), float64(0)
    trusted = flag(usable) | (not IS_FLOAT32)
    if usable & (row.steps > 0):
        log_partition = sweep(row, matrices, SEMIRING, N, W)
        if SEMIRING == SCALED:
            risk = _risk(row, N, C)
            trusted = risk < float64(2.0**-26 if IS_FLOAT32 else 2.0**-542)
        if IS_FLOAT32:  # noqa: SIM102 (decided at compile time, and the next at run time)
            if trusted & (row.steps > SHORT_ROW):
                trusted = _keeps_forgetting(row, matrices, N, W)
    tl.debug_barrier()
    return SweepResult(trusted, log_partition, risk)
