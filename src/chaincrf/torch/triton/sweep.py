"""The recursion, stated once for its three semirings."""

import math

import triton.language as tl

from chaincrf.torch.triton.inputs import Row, Tables
from chaincrf.torch.triton.language import INF, as_shift, flag, float64, inner, jit

SCALED = tl.constexpr(0)  # sums of probabilities, rescaled at each step
LOGS = tl.constexpr(1)  # the same sums on logarithms: T x T exponentials a step, and always right
BEST = tl.constexpr(2)  # maxima of scores

# More than underflow can take from an entry in one step, which is under 4 T 2^-1022.
FLOOR = tl.constexpr(2.0**-1000)
_LN2 = tl.constexpr(math.log(2))


@jit
def load(pointers: tl.tensor, inside: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    """With the semiring's zero outside."""
    return tl.load(pointers, inside, 0.0 if SEMIRING == SCALED else -INF)


@jit
def times(a: tl.tensor, b: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    return a * b if SEMIRING == SCALED else a + b


@jit
def _add_up(terms: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    if SEMIRING == SCALED:
        total = tl.sum(terms, 0)
    elif SEMIRING == LOGS:
        peak = as_shift(tl.max(terms, 0))
        total = peak + tl.log(tl.sum(tl.exp(terms - peak), 0))
    else:
        total = tl.max(terms, 0)
    return total


@jit
def normalise(
    mass: tl.tensor, SEMIRING: tl.constexpr, BY_LINE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Bring a vector's largest entry near 1, or that of each line of a tile. Also returns the
    logarithm of the divisor.

    A scaled vector is first lifted by FLOOR, so it bounds from above whatever underflow lost. Its
    divisor is a power of two, which rounds nothing and is found by an integer maximum.
    """
    if SEMIRING == SCALED:
        mass += float64(FLOOR)
        exponents = (mass.to(tl.int64, bitcast=True) >> 52).to(tl.int32)
        exponent = tl.max(exponents, BY_LINE, keep_dims=BY_LINE == 1) - 1023
        mass *= ((1023 - exponent).to(tl.int64) << 52).to(tl.float64, bitcast=True)
        shift = exponent.to(tl.float64) * float64(_LN2)
    else:
        shift = as_shift(tl.max(mass, BY_LINE, keep_dims=BY_LINE == 1))
        mass -= shift
    return mass, shift


@jit
def columns_of(
    sheet: tl.tensor, columns: tl.tensor, row: Row, SEMIRING: tl.constexpr, N: tl.constexpr
) -> tl.tensor:
    lines = tl.arange(0, N)[:, None]
    return load(sheet + lines * N + columns[None, :], lines < row.num_tags, SEMIRING)


@jit
def sweep(
    row: Row,
    tables: Tables,
    side: tl.tensor,
    SEMIRING: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
) -> tl.tensor:
    """The forward algorithm on side 0, and on side 1 the backward one, which is its mirror image.

        arriving[0] = start
        alpha[t] = arriving[t] * scores[t], normalised
        arriving[t + 1, j] = sum_i alpha[t, i] * transitions[i, j]

    Keeps `arriving` in the side's table, or for BEST `alpha`, and returns the log of the sum over
    all paths. If W is N the transitions stay in registers; if not, they are read at each step.
    """
    sheets = tables.factors if SEMIRING == SCALED else tables.logs
    sheet = sheets + side * (N + 1) * N
    tags = tl.arange(0, N)
    real = tags < row.num_tags
    table = row.sweeps + row.length.to(tl.int64) * side * row.num_tags
    at = (row.steps - 1) * side * row.num_tags
    stride = (1 - 2 * side) * row.num_tags
    if W == N:
        transitions = columns_of(sheet, tags, row, SEMIRING, N)

    arriving = tl.load(sheet + N * N + tags)
    scores = load(row.scores + at + tags, real, SEMIRING)
    alpha = arriving
    total = float64(0)
    for step in range(row.steps):
        # Asked for a step ahead, so that the wait for memory overlaps the arithmetic.
        more = flag(row.steps > step + 1)
        upcoming = load(row.scores + at + stride + tags, real & more, SEMIRING)
        alpha, shift = normalise(times(arriving, scores, SEMIRING), SEMIRING, 0)
        tl.store(table + at + tags, alpha if SEMIRING == BEST else arriving, real)
        if W == N:
            arriving = _add_up(times(alpha[:, None], transitions, SEMIRING), SEMIRING)
        else:
            for first in range(0, row.num_tags, W):
                columns = first + tl.arange(0, W)
                terms = times(
                    alpha[:, None], columns_of(sheet, columns, row, SEMIRING, N), SEMIRING
                )
                tl.store(row.relay + columns, _add_up(terms, SEMIRING), columns < row.num_tags)
            tl.debug_barrier()
            arriving = load(row.relay + tags, real, SEMIRING)
            tl.debug_barrier()
        total += shift
        scores = upcoming
        at += stride
    tl.debug_barrier()

    ending = tl.load(sheets + ((1 - side) * (N + 1) + N) * N + tags)
    if SEMIRING == SCALED:
        closing = tl.log(inner(alpha, ending, 0))
    else:
        closing = _add_up(alpha + ending, SEMIRING)
    return total + closing
