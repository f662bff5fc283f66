"""From the two sweeps to the marginals and the expected counts."""

import triton.language as tl

from chaincrf.torch.triton.gold import tags_at
from chaincrf.torch.triton.inputs import Grid, Line, Row, places, tile
from chaincrf.torch.triton.language import POSITIONS, SCALED, as_shift, flag, inner, jit, separate
from chaincrf.torch.triton.precision import reciprocal
from chaincrf.torch.triton.sweep import backward_table, load, normalise, times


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
    noise: tl.tensor,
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
        onward = times(scores, load(backward_table(row) + at, inside, SEMIRING), SEMIRING)
        if SEMIRING == SCALED:
            gain = onward * reciprocal(inner(arriving, onward), N)
            marginals = _denoised(arriving * gain, noise)
        else:
            marginals = _softmax(arriving + onward, 1)
            gain = marginals
        alpha, _ = normalise(times(arriving, scores, SEMIRING), SEMIRING)
        tl.debug_barrier()
        tl.store(row.sweeps + at, alpha, inside)
        tl.store(backward_table(row) + at, gain, inside)

        chosen = gold.present & (tags == tags_at(gold, row, steps))
        values = weight.to(gain.dtype) * tl.where(chosen, marginals - 1, marginals)
        tl.store(places(out, row, steps, N), values.to(out.first.dtype.element_ty), inside)
        if counting & ((first == 0) | (first + C >= row.steps)):
            ends = tl.broadcast_to(counts + row.num_tags * row.num_tags + tags, (C, N))
            added, last = values.to(tl.float64), steps == row.steps - 1
            tl.atomic_add(ends, added, inside & (steps == 0), sem="relaxed")
            tl.atomic_add(ends + row.num_tags, added, inside & last, sem="relaxed")
    tl.debug_barrier()


@jit
def _denoised(probabilities: tl.tensor, noise: tl.tensor) -> tl.tensor:
    """Set to 0 what the underflow floor could account for, so impossible tags get exactly 0."""
    return tl.where(probabilities > noise.to(probabilities.dtype), probabilities, 0.0)


@separate
def count_transitions(
    row: Row,
    matrices: tl.tensor,
    counts: tl.tensor,
    weight: tl.tensor,
    noise: tl.tensor,
    SEMIRING: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
) -> None:
    """counts[i, j] += weight * sum_t P(i at t - 1 | j at t) marginals[t, j].

    When scaled, each term is alpha[t - 1, i] transitions[i, j] gain[t, j]. The steps are added a
    block at a time, since one long float32 sum would drift.
    """
    tl.debug_barrier()
    # Threads lie along the last axes first. With the columns in groups, each thread holds a few
    # rows of a few columns, and not a whole column, for which it would load all of alpha.
    WIDTH: tl.constexpr = W if W < 8 else 8
    GROUPS: tl.constexpr = W // WIDTH
    tags, within = tl.arange(0, N)[None, :, None], tl.arange(0, WIDTH)[None, :]
    real = tags < row.num_tags
    # In memory the groups are stacked: Triton's releases lay out an access on three axes unalike.
    stacked = tl.arange(0, GROUPS * N)[:, None]
    for first in range(0, row.num_tags, W):
        columns = first + tl.arange(0, GROUPS)[:, None, None] * WIDTH + within[None, :, :]
        real_columns = columns < row.num_tags
        i, j = stacked % N, first + stacked // N * WIDTH + within
        inside = (i < row.num_tags) & (j < row.num_tags)
        for begin in range(1, row.steps, POSITIONS):
            alphas = row.sweeps + (begin - 1) * row.num_tags.to(tl.int64)
            gains = backward_table(row) + begin * row.num_tags.to(tl.int64)
            alpha = load(alphas + tags, real, SEMIRING)
            gain = tl.load(gains + columns, real_columns, 0.0)
            sums = tl.zeros((GROUPS, N, WIDTH), gain.dtype)
            if SEMIRING != SCALED:
                logs = load(matrices + i * N + j, inside, SEMIRING).reshape(GROUPS, N, WIDTH)
            for step in range(begin, tl.minimum(begin + POSITIONS, row.steps)):
                alphas += row.num_tags
                gains += row.num_tags
                next_alpha = load(alphas + tags, real, SEMIRING)
                next_gain = tl.load(gains + columns, real_columns & flag(row.steps > step + 1), 0.0)
                sums += (alpha if SEMIRING == SCALED else _softmax(alpha + logs, 1)) * gain
                alpha = next_alpha
                gain = next_gain
            added = sums.reshape(GROUPS * N, WIDTH)
            if SEMIRING == SCALED:
                factors = load(matrices + i * N + j, inside, SEMIRING)
                added = _denoised(added * factors, noise)
            tl.atomic_add(counts + i * row.num_tags + j, weight * added, inside, sem="relaxed")
            tl.debug_barrier()
    tl.debug_barrier()
