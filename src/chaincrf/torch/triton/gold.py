"""The given path: its score, its faults and its transition counts."""

import triton.language as tl

from chaincrf.torch.triton.inputs import Grid, Line, Parameters, Row, Shifts, read_allowed
from chaincrf.torch.triton.language import POSITIONS, jit, separate


@jit
def tags_at(gold: Line, row: Row, steps: tl.tensor) -> tl.tensor:
    """The path's tags at these steps: 0 outside the row, and -1 for a tag that is out of range."""
    inside = gold.present & (steps >= 0) & (steps < row.steps)
    tags = tl.load(gold.first + tl.load(row.order + steps, inside, 0) * gold.stride, inside, 0)
    return tl.where((tags >= 0) & (tags < row.num_tags), tags, -1).to(tl.int32)


@separate
def score_path(
    gold: Line, emissions: Grid, shared: Parameters, row: Row, shifts: Shifts
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The path's shifted score, and two flags: a tag out of range, and a forbidden transition."""
    tl.debug_barrier()
    score = tl.zeros((POSITIONS,), tl.float64)
    bad_tags = tl.zeros((POSITIONS,), tl.int32)
    forbidden = tl.zeros((POSITIONS,), tl.int32)
    for first in range(0, tl.where(gold.present, row.steps, 0), POSITIONS):
        steps = first + tl.arange(0, POSITIONS).to(tl.int64)
        tags = tags_at(gold, row, steps)
        previous = tags_at(gold, row, steps - 1)
        bad_tags |= (tags < 0).to(tl.int32)
        usable = (steps < row.steps) & (tags >= 0) & (previous >= 0)
        last = usable & (steps == row.steps - 1)

        positions = tl.load(row.order + steps, usable, 0)
        at = positions * emissions.position_stride + tags.to(tl.int64) * emissions.tag_stride
        emission = tl.load(emissions.first + at, usable, 0.0).to(tl.float64)
        score += emission - tl.load(row.peaks + steps, usable, 0.0)

        # The transition into each step. In the constraints, the start and end are two more rows.
        square = row.num_tags * row.num_tags
        inner, opening = usable & (steps > 0), usable & (steps == 0)
        cells = previous * row.num_tags + tags
        between, free = read_allowed(shared.transitions, shared.allowed, 0, cells, inner)
        start, may_start = read_allowed(shared.start, shared.allowed, square, tags, opening)
        end, may_end = read_allowed(shared.end, shared.allowed, square + row.num_tags, tags, last)
        score += tl.where(inner, between - shifts.transitions, 0.0)
        score += tl.where(opening, start - shifts.start, 0.0)
        score += tl.where(last, end - shifts.end, 0.0)
        forbidden |= (~(free & may_start & may_end)).to(tl.int32)
    total, out_of_range, not_allowed = tl.sum(score, 0), tl.sum(bad_tags, 0), tl.sum(forbidden, 0)
    tl.debug_barrier()
    return total, out_of_range, not_allowed


@jit
def count_path(gold: Line, row: Row, counts: tl.tensor, weight: tl.tensor) -> None:
    """Count the path's transitions. All addends are equal, so their order changes no bit."""
    for first in range(1, tl.where(gold.present, row.steps, 0), POSITIONS):
        steps = first + tl.arange(0, POSITIONS).to(tl.int64)
        cells = tags_at(gold, row, steps - 1) * row.num_tags + tags_at(gold, row, steps)
        tl.atomic_add(counts + cells, weight, steps < row.steps, sem="relaxed")
    tl.debug_barrier()
