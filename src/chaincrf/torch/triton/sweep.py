"""The recursion, stated once for its three semirings and both precisions.

An (S, N) tensor holds one vector for each of the S sweeps that run side by side.
"""

import triton.language as tl

from chaincrf.torch.triton.inputs import Row
from chaincrf.torch.triton.language import (
    BEST,
    INF,
    LN2,
    LOGS,
    SCALED,
    as_shift,
    flag,
    float64,
    inner,
    jit,
)


@jit
def floor_of(like: tl.tensor, N: tl.constexpr) -> tl.tensor:
    """Twice the most that underflow can change an entry by in one step."""
    return tl.full((), 16 * N * 2.0 ** (-126 if like.dtype == tl.float32 else -1022), like.dtype)


@jit
def load(pointers: tl.tensor, inside: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    """Load the values where `inside` is true, and give the semiring's zero elsewhere."""
    return tl.load(pointers, inside, 0.0 if SEMIRING == SCALED else -INF)


@jit
def times(a: tl.tensor, b: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    return a * b if SEMIRING == SCALED else a + b


@jit
def _add_up(terms: tl.tensor, SEMIRING: tl.constexpr, AXIS: tl.constexpr) -> tl.tensor:
    """The semiring's sum along an axis: logsumexp for LOGS, and the maximum for BEST."""
    total = tl.max(terms, AXIS)
    if SEMIRING == LOGS:
        peak = as_shift(total)
        total = peak + tl.log(tl.sum(tl.exp(terms - tl.expand_dims(peak, AXIS)), AXIS))
    return total


@jit
def log_inner(a: tl.tensor, b: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    """(S, 1), float64: the logarithm of each pair's inner product."""
    if SEMIRING == SCALED:
        total = tl.log(inner(a, b).to(tl.float64))
    else:
        total = _add_up(a + b, SEMIRING, 1)[:, None].to(tl.float64)
    return total


@jit
def normalise(mass: tl.tensor, SEMIRING: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Bring each vector's largest entry near 1. Also returns the logarithm of each divisor, which
    for SCALED is an integer to base 2.

    A scaled vector is first lifted by the floor, to bound from above whatever underflow lost. Its
    divisor is a power of two, which rounds nothing and is found by an integer maximum.
    """
    if SEMIRING != SCALED:
        shift = as_shift(tl.max(mass, 1, keep_dims=True))
        mass -= shift
    elif mass.dtype == tl.float32:
        mass += floor_of(mass, mass.shape[1])
        shift = tl.max(mass.to(tl.int32, bitcast=True) >> 23, 1, keep_dims=True) - 127
        mass *= ((127 - shift) << 23).to(tl.float32, bitcast=True)
    else:
        mass += floor_of(mass, mass.shape[1])
        exponents = (mass.to(tl.int64, bitcast=True) >> 52).to(tl.int32)
        shift = tl.max(exponents, 1, keep_dims=True) - 1023
        mass *= ((1023 - shift).to(tl.int64) << 52).to(tl.float64, bitcast=True)
    return mass, shift


@jit
def in_nats(shift: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    return shift.to(tl.float64) * float64(LN2 if SEMIRING == SCALED else 1)


@jit
def _columns(
    matrices: tl.tensor,
    columns: tl.tensor,
    row: Row,
    SEMIRING: tl.constexpr,
    S: tl.constexpr,
    N: tl.constexpr,
) -> tl.tensor:
    """(N, S, W): W columns of each side's matrix. In this order a thread sums a whole column."""
    lines, sides = tl.arange(0, N)[:, None, None], tl.arange(0, S)[None, :, None]
    tops = matrices + (sides * (N + 1) * N + columns[None, None, :])
    return load(tops + lines.to(tl.int64) * N, lines < row.num_tags, SEMIRING)


@jit
def _product(alpha: tl.tensor, columns: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    terms = times(tl.trans(alpha)[:, :, None], columns, SEMIRING)
    if SEMIRING == SCALED:
        # Four at a time: in one long sum, float32 would drop the small terms after a large one.
        for _ in tl.static_range(4):
            if terms.shape[0] > 4:
                fours = tl.reshape(terms, 4, terms.shape[0] // 4, terms.shape[1], terms.shape[2])
                terms = tl.sum(fours, 0)
        total = tl.sum(terms, 0)
    else:
        total = _add_up(terms, SEMIRING, 0)
    return total


@jit
def advance(
    alpha: tl.tensor, row: Row, matrices: tl.tensor, SEMIRING: tl.constexpr, W: tl.constexpr
) -> tl.tensor:
    """One step over the transitions, which are read from memory up to W columns at a time."""
    S: tl.constexpr = alpha.shape[0]
    N: tl.constexpr = alpha.shape[1]
    # A lone sweep runs among other work, beside which a wide tile would spill. On logarithms it
    # would be slow to compile, since each exponential is a long stretch of code.
    ALONE: tl.constexpr = 64 if alpha.dtype == tl.float32 else 32
    WIDEST: tl.constexpr = 16 if SEMIRING == LOGS else ALONE if S == 1 else W
    WIDTH: tl.constexpr = W if W < WIDEST else WIDEST
    scratch = row.scratch + tl.arange(0, S)[:, None] * row.num_tags
    for first in range(0, row.num_tags, WIDTH):
        columns = first + tl.arange(0, WIDTH)
        part = _product(alpha, _columns(matrices, columns, row, SEMIRING, S, N), SEMIRING)
        tl.store(scratch + columns[None, :], part, columns[None, :] < row.num_tags)
    tl.debug_barrier()
    tags = tl.arange(0, N)[None, :]
    arriving = load(scratch + tags, tags < row.num_tags, SEMIRING)
    tl.debug_barrier()
    return arriving


@jit
def sweep(
    row: Row, matrices: tl.tensor, SEMIRING: tl.constexpr, N: tl.constexpr, W: tl.constexpr
) -> tl.tensor:
    """The forward algorithm, and for sums the backward one beside it, which is its mirror image.

        arriving[0] = start
        alpha[t] = arriving[t] * scores[t], normalised
        arriving[t + 1, j] = sum_i alpha[t, i] * transitions[i, j]

    Sums keep `arriving` in each side's table, and return the log-partition. BEST keeps `alpha`,
    and returns the most that the best score fell in one step. With no path, both give -inf.
    If W is N the transitions stay in registers.
    """
    S: tl.constexpr = 1 if SEMIRING == BEST else 2
    side, tags = tl.arange(0, S)[:, None], tl.arange(0, N)[None, :]
    real = tags < row.num_tags
    table = row.sweeps + row.length.to(tl.int64) * side * row.num_tags
    at = (row.steps - 1) * side * row.num_tags + tags
    stride = (1 - 2 * side) * row.num_tags
    if W == N:
        transitions = _columns(matrices, tl.arange(0, N), row, SEMIRING, S, N)

    arriving = tl.load(matrices + (side * (N + 1) + N) * N + tags)
    scores = load(row.scores + at, real, SEMIRING)
    alpha = arriving
    total = tl.zeros((S, 1), tl.int64 if SEMIRING == SCALED else arriving.dtype)
    for step in range(row.steps):
        # Asked for a step ahead, so that the wait for memory overlaps the arithmetic.
        more = flag(row.steps > step + 1)
        upcoming = load(row.scores + at + stride, real & more, SEMIRING)
        alpha, shift = normalise(times(arriving, scores, SEMIRING), SEMIRING)
        tl.store(table + at, alpha if SEMIRING == BEST else arriving, real)
        if W == N:
            arriving = _product(alpha, transitions, SEMIRING)
        else:
            arriving = advance(alpha, row, matrices, SEMIRING, W)
        total = tl.minimum(total, shift) if SEMIRING == BEST else total + shift
        scores = upcoming
        at += stride
    tl.debug_barrier()

    ending = tl.load(matrices + ((1 - side) * (N + 1) + N) * N + tags)
    closing, taken = log_inner(alpha, ending, SEMIRING), in_nats(total, SEMIRING)
    result = tl.minimum(taken, closing) if SEMIRING == BEST else taken + closing
    return tl.max(tl.max(tl.where(side == 0, result, -INF), 1), 0)


@jit
def backward_table(row: Row) -> tl.tensor:
    return row.sweeps + row.length.to(tl.int64) * row.num_tags


@jit
def step_of(
    row: Row, step: tl.tensor, SEMIRING: tl.constexpr, N: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """(1, N) each: what arrives at a step from before, its scores, and what arrives from after."""
    tags = tl.arange(0, N)[None, :]
    at, real = step * row.num_tags + tags, tags < row.num_tags
    return (
        load(row.sweeps + at, real, SEMIRING),
        load(row.scores + at, real, SEMIRING),
        load(backward_table(row) + at, real, SEMIRING),
    )
