"""From the two sweeps to the log-partition, the marginals and the expected counts."""

import triton.language as tl

from chaincrf.torch.triton.gold import tags_at
from chaincrf.torch.triton.inputs import Grid, Line, Row, Tables, places, tile
from chaincrf.torch.triton.language import INF, as_shift, flag, float64, inner, jit
from chaincrf.torch.triton.sweep import SCALED, columns_of, load, normalise, sweep, times

# Both scaled sweeps are upper bounds, and what FLOOR added at a step is worth at most
# 4 T^2 FLOOR / overlap of the whole, where overlap = sum(forward * scores * backward) there.
# With every overlap above the first number, all that was added or lost is below the second.
_LEAST_OVERLAP = tl.constexpr(2.0**-400)
_NOISE = tl.constexpr(2.0**-540)


@jit
def both_sweeps(
    row: Row, tables: Tables, SEMIRING: tl.constexpr, N: tl.constexpr, W: tl.constexpr
) -> tl.tensor:
    """The log-partition of the shifted scores, which either sweep gives."""
    log_partition = float64(0)
    for side in range(2):
        log_partition = sweep(row, tables, side, SEMIRING, N, W)
    return log_partition


@jit
def _backward_table(row: Row) -> tl.tensor:
    return row.sweeps + row.length.to(tl.int64) * row.num_tags


@jit
def scaling_was_exact(row: Row, N: tl.constexpr, C: tl.constexpr) -> tl.tensor:
    """False if a state that underflowed could matter, and for a row with no path."""
    least = tl.full((C, N), INF, tl.float64)
    for first in range(0, row.steps, C):
        _, at, inside = tile(row, first, row.steps, N, C)
        mass = tl.load(row.sweeps + at, inside, 0.0) * tl.load(row.scores + at, inside, 0.0)
        overlap = inner(mass, tl.load(_backward_table(row) + at, inside, 0.0), 1)
        least = tl.minimum(least, tl.where(inside, overlap, INF))
    tl.debug_barrier()
    return tl.min(tl.min(least, 1), 0) > float64(_LEAST_OVERLAP)


@jit
def _softmax(logs: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Zeros where every score is -inf."""
    weights = tl.exp(logs - as_shift(tl.max(logs, AXIS, keep_dims=True)))
    return weights * (1 / tl.maximum(tl.sum(weights, AXIS, keep_dims=True), 1.0))


@jit
def write_marginals(
    out: Grid,
    gold: Line,
    row: Row,
    counts: tl.tensor,
    counting: tl.tensor,
    weight: tl.tensor,
    SEMIRING: tl.constexpr,
    N: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """out = weight * marginals, less `weight` at each gold tag. Its first and last steps are also
    added to the start's and end's counts.

    Leaves alpha in the forward table, and in the backward one the gain that `count_transitions`
    takes: marginals / arriving when scaled, or else the marginals.
    """
    tags = tl.arange(0, N)[None, :]
    for first in range(0, row.steps, C):
        steps, at, inside = tile(row, first, row.steps, N, C)
        arriving = load(row.sweeps + at, inside, SEMIRING)
        scores = load(row.scores + at, inside, SEMIRING)
        onward = times(scores, load(_backward_table(row) + at, inside, SEMIRING), SEMIRING)
        if SEMIRING == SCALED:
            overlap = inner(arriving, onward, 1)
            gain = onward * (1 / tl.maximum(overlap, float64(_LEAST_OVERLAP)))
            marginals = _denoised(arriving * gain)
        else:
            marginals = _softmax(arriving + onward, 1)
            gain = marginals
        alpha, _ = normalise(times(arriving, scores, SEMIRING), SEMIRING, 1)
        tl.debug_barrier()
        tl.store(row.sweeps + at, alpha, inside)
        tl.store(_backward_table(row) + at, gain, inside)

        chosen = gold.present & (tags == tags_at(gold, row, steps))
        values = weight * tl.where(chosen, marginals - 1, marginals)
        tl.store(places(out, row, steps, N), values.to(out.first.dtype.element_ty), inside)
        ends = tl.broadcast_to(counts + row.num_tags * row.num_tags + tags, (C, N))
        inside &= counting
        tl.atomic_add(ends, values, inside & (steps == 0), sem="relaxed")
        tl.atomic_add(ends + row.num_tags, values, inside & (steps == row.steps - 1), sem="relaxed")
    tl.debug_barrier()


@jit
def _denoised(probabilities: tl.tensor) -> tl.tensor:
    """What FLOOR alone could account for becomes 0, as an impossible tag or transition must."""
    return tl.where(probabilities > float64(_NOISE), probabilities, 0.0)


@jit
def count_transitions(
    row: Row,
    tables: Tables,
    counts: tl.tensor,
    weight: tl.tensor,
    SEMIRING: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
) -> None:
    """counts[i, j] += weight * sum_t P(i at t - 1 | j at t) marginals[t, j].

    When scaled, each term is alpha[t - 1, i] transitions[i, j] gain[t, j].
    """
    tags = tl.arange(0, N)
    real = tags < row.num_tags
    for first in range(0, row.num_tags, W):
        columns = first + tl.arange(0, W)
        real_columns = columns < row.num_tags
        alphas = row.sweeps
        gains = _backward_table(row) + row.num_tags
        alpha = load(alphas + tags, real, SEMIRING)
        gain = tl.load(gains + columns, real_columns & flag(row.steps > 1), 0.0)
        sums = tl.zeros((N, W), tl.float64)
        if SEMIRING != SCALED:
            transitions = columns_of(tables.logs, columns, row, SEMIRING, N)
        for step in range(1, row.steps):
            alphas += row.num_tags
            gains += row.num_tags
            next_alpha = load(alphas + tags, real, SEMIRING)
            next_gain = tl.load(gains + columns, real_columns & flag(row.steps > step + 1), 0.0)
            if SEMIRING == SCALED:
                sums += alpha[:, None] * gain[None, :]
            else:
                sums += _softmax(alpha[:, None] + transitions, 0) * gain[None, :]
            alpha = next_alpha
            gain = next_gain
        if SEMIRING == SCALED:
            sums = _denoised(sums * columns_of(tables.factors, columns, row, SEMIRING, N))
        cells = counts + (tags[:, None] * row.num_tags + columns[None, :])
        tl.atomic_add(cells, weight * sums, real[:, None] & real_columns[None, :], sem="relaxed")
    tl.debug_barrier()
