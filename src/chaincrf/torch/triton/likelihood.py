"""The log-likelihood with its gradient, and their sum over the programs.

Each program adds to sums of its own, and the order of all additions is fixed. So no result depends
on which program or thread finishes first.
"""

import triton.language as tl

from chaincrf.torch.triton.gold import count_path, score_path
from chaincrf.torch.triton.inputs import (
    MATRICES,
    Grid,
    Line,
    Parameters,
    Row,
    open_row,
    places,
    read_scores,
    starts_late,
    tile,
)
from chaincrf.torch.triton.language import (
    IN_LOGS,
    INF,
    LOGS,
    SCALED,
    flag,
    float64,
    given,
    jit,
    kernel,
    not_a_number,
    separate,
)
from chaincrf.torch.triton.posterior import count_transitions, write_marginals
from chaincrf.torch.triton.precision import checked_sweep

# A program's sums are the objective, the three counts of faults, and the transitions' gradient.
SUMMARY = tl.constexpr(4)
SUMS_AT_ONCE = tl.constexpr(64)
_PROGRAMS_AT_ONCE = tl.constexpr(16)


@jit
def _fill(cells: tl.tensor, count: tl.tensor, value: tl.tensor, SIZE: tl.constexpr) -> None:
    for first in range(0, count, SIZE):
        at = first + tl.arange(0, SIZE)
        tl.store(cells + at, value, at < count)
    tl.debug_barrier()


@jit
def _fill_rest(
    out: Grid, row: Row, done: tl.tensor, gives_nan: tl.tensor, N: tl.constexpr, C: tl.constexpr
) -> None:
    """Fill `out` from step `done` on: with NaN where a `gives_nan` row is on, and else with 0."""
    value = tl.where(gives_nan, not_a_number(), 0.0).to(out.first.dtype.element_ty)
    for first in range(done, row.length, C):
        steps, _, inside = tile(row, first, row.length, N, C)
        tl.store(places(out, row, steps, N), tl.where(steps < row.steps, value, 0.0), inside)


@separate
def _answer(
    source: Grid,
    gold: Line,
    shared: Parameters,
    opened: Row,
    out: Grid,
    counts: tl.tensor,
    weight: tl.tensor,
    writing: tl.tensor,
    counting: tl.tensor,
    TIER: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Compute one row in one tier.

    Returns whether the tier was accurate enough, whether it wrote the gradient, the row's value,
    and its counts of bad tags and of forbidden transitions.
    """
    SEMIRING: tl.constexpr = LOGS if TIER == IN_LOGS else SCALED
    tl.debug_barrier()
    row, matrices, shifts, offset = read_scores(source, shared, opened, TIER, SEMIRING, N, C)
    score, bad_tags, forbidden = score_path(gold, source, shared, opened, shifts)
    usable = (offset < INF) & (bad_tags == 0)
    trusted, log_partition, risk = checked_sweep(row, matrices, usable, SEMIRING, N, W, C)
    # People take the marginals' logarithm, so small ones matter there as they do not in a gradient.
    noise = 4 * risk
    trusted &= ~writing | counting | (noise < float64(1e-20))

    has_path = log_partition > -INF
    value = tl.where(gold.present, tl.minimum(score - log_partition, 0), log_partition + offset)
    value = tl.where(usable, tl.where(has_path, value, -INF), not_a_number())
    live = trusted & writing & usable & has_path & (row.steps > 0)
    if live:
        sign = tl.where(gold.present, -weight, weight)
        write_marginals(out, gold, row, counts, counting, sign, noise, SEMIRING, N, C)
        if counting:
            count_transitions(row, matrices, counts, sign, noise, SEMIRING, N, W)
    tl.debug_barrier()
    return trusted, live, value, bad_tags, forbidden


@kernel
def likelihood_rows(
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
    first_row: tl.int64,
    tags: tl.tensor,
    tags_row_stride: tl.int64,
    tags_stride: tl.int64,
    ignoring: tl.int32,
    ignore_index: tl.int64,
    weights: tl.tensor,
    tokens: tl.tensor,
    scale_bits: tl.int64,
    values: tl.tensor,
    gradient: tl.tensor,
    out_row_stride: tl.int64,
    out_position_stride: tl.int64,
    out_tag_stride: tl.int64,
    FIRST_TIER: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """Compute each row's value and its emissions' gradient, and add to its program's sums.

    The launch with a `first_row` of 0 starts those sums, and later launches add to them.

    Without `gradient` it gives only the values. Without `values` it leaves out the transitions'
    gradient, and then with no tags and a scale of 1, `gradient` is the marginals.
    """
    shared = Parameters(transitions, start, end, allowed, workspace)
    program = tl.program_id(0).to(tl.int64)
    index = first_row + program
    sums = workspace + MATRICES * (N + 1) * N + program * slot_size
    counts = sums + SUMMARY
    cells = (num_tags + 2) * num_tags
    counting = given(gradient) & given(values)
    if first_row == 0:
        _fill(sums, tl.where(counting, cells, 0) + SUMMARY, float64(0), C * N)

    source = Grid(emissions + index * row_stride, position_stride, tag_stride)
    gold = Line(tags + index * tags_row_stride, tags_stride, given(tags))
    row = open_row(
        counts + cells,
        Line(mask + index * mask_row_stride, mask_stride, given(mask)),
        Line(gold.first, gold.stride, gold.present & (ignoring != 0)),
        ignore_index,
        length,
        num_tags,
    )
    weight = tl.load(weights + index, given(weights), 1.0).to(tl.float64)
    scale = scale_bits.to(tl.int64).to(tl.float64, bitcast=True)
    weight *= scale / tl.maximum(tl.load(tokens, given(tokens), 1), 1)
    # Unlike `weight != 0`, this holds for NaN.
    matters = ~(weight == 0)
    out = Grid(gradient + index * out_row_stride, out_position_stride, out_tag_stride)
    writing = given(gradient) & matters

    done, live = tl.full((), 0, tl.int1), tl.full((), 0, tl.int1)
    value, bad_tags, forbidden = float64(0), tl.zeros((), tl.int32), tl.zeros((), tl.int32)
    for TIER in tl.static_range(FIRST_TIER, IN_LOGS + 1):
        if ~done:
            done, live, value, bad_tags, forbidden = _answer(
                source, gold, shared, row, out, counts, weight, writing, counting,
                TIER, N, W >> TIER, C,
            )  # fmt: skip
    tl.store(values + index, value, given(values))

    lanes = tl.arange(0, SUMMARY)
    faults = tl.where(lanes == 1, starts_late(row), tl.where(lanes == 2, bad_tags, forbidden))
    summary = tl.where(lanes == 0, tl.where(matters, weight * value, 0.0), faults)
    tl.atomic_add(sums + lanes, summary, sem="relaxed")

    if given(gradient):
        if live:
            count_path(gold, row, counts, weight)
        gives_nan = flag(matters & ~(value == value))
        _fill_rest(out, row, tl.where(live, row.steps, 0), gives_nan, N, C)
        _fill(counts, tl.where(counting & gives_nan, cells, 0), not_a_number(), C * N)


@kernel
def likelihood_sums(
    workspace: tl.tensor,
    first_slot: tl.int64,
    slot_size: tl.int64,
    programs: tl.int32,
    num_tags: tl.int32,
    allowed: tl.tensor,
    total: tl.tensor,
    faults: tl.tensor,
    transitions: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
) -> None:
    """Add up the programs' sums. A forbidden transition has no gradient."""
    at = tl.program_id(0) * SUMS_AT_ONCE + tl.arange(0, SUMS_AT_ONCE)
    cell = at - SUMMARY
    square = num_tags * num_tags
    is_transition = given(transitions) & (cell >= 0) & (cell < square + 2 * num_tags)
    parts = tl.zeros((_PROGRAMS_AT_ONCE, SUMS_AT_ONCE), tl.float64)
    for first in range(0, programs, _PROGRAMS_AT_ONCE):
        owners = first + tl.arange(0, _PROGRAMS_AT_ONCE).to(tl.int64)[:, None]
        inside = (owners < programs) & (is_transition | (cell < 0))[None, :]
        parts += tl.load(workspace + first_slot + owners * slot_size + at[None, :], inside, 0.0)
    free = tl.load(allowed + cell, is_transition & given(allowed), 1) != 0
    sums = tl.where(free, tl.sum(parts, 0), 0.0).to(total.dtype.element_ty)

    tl.store(total + at, sums, at == 0)
    tl.store(faults + (at - 1), sums != 0, (at > 0) & (cell < 0))
    tl.store(transitions + cell, sums, is_transition & (cell < square))
    tag = cell - square
    tl.store(start + tag, sums, is_transition & (tag >= 0) & (tag < num_tags))
    tl.store(end + (tag - num_tags), sums, is_transition & (tag >= num_tags))
