"""The likelihood kernel with its checks, which `total`, `rows` and `gradient` share."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from chaincrf.engine import checks
from chaincrf.engine.interface import LATE_START, NOT_FINITE, Chain, Likelihood, Objective
from chaincrf.torch.chains import (
    constrained_scores,
    find_faults,
    may_read_values,
    positions_on,
)
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.operators.define import may_check

TAGS = "Tensor? tags, int? ignore_index"
CHECKS = "bool check_tags, bool check_moves, bool check_first, str[]? labels, Tensor? cost"


class Checks(NamedTuple):
    """Which faults in the input are errors. The others give NaN or -inf.

    Saved graphs hold these names.
    """

    check_tags: bool = False
    check_moves: bool = False  # whether the path keeps to the constraints
    check_first: bool = False  # whether each row's first position is on
    labels: list[str] | None = None  # the tags' names, for messages
    cost: Tensor | None = None  # a bad one has made every row NaN


def as_arguments(wanted: Checks, chain: Chain) -> dict[str, Any]:
    return dict(
        zip(Checks._fields, wanted if may_check(chain.emissions) else Checks(), strict=True)
    )


def likelihood(
    chain: Chain, objective: Objective, with_gradient: bool, wanted: Checks
) -> Likelihood:
    result = backend_for(chain.emissions).likelihood(chain, objective, with_gradient)
    if isinstance(result.suspect, int) and not result.suspect:
        return result
    late_start, bad_path = _worth_checking(chain, objective, result, wanted)
    if wanted.check_first and late_start:
        checks.first_position_is_on(chain.mask)
    if wanted.check_tags and bad_path and objective.tags is not None:
        if wanted.cost is not None:
            checks.cost_is_a_margin(wanted.cost, bad_costs(wanted.cost))
        on = positions_on(chain, objective)
        checks.tags_in_range(objective.tags, on, len(chain.start))
        if wanted.check_moves and chain.constraints is not None:
            checks.path_is_allowed(objective.tags, on, chain.constraints, wanted.labels)
    not_finite = isinstance(result.suspect, int) and result.suspect & NOT_FINITE
    if not_finite and result.gradient is not None and chain.constraints is not None:
        # A path may have counted a forbidden transition, whose score is never used.
        masked = constrained_scores(Chain(*result.gradient, None, chain.constraints), forbidden=0)
        return result._replace(gradient=masked)
    return result


def bad_costs(cost: Tensor) -> Tensor:
    return ~(cost.isfinite() & (cost >= 0)) | (cost.diagonal() != 0).diag()


def _worth_checking(
    chain: Chain, objective: Objective, result: Likelihood, wanted: Checks
) -> tuple[bool, bool]:
    """Whether to check the first positions, and the path.

    On a GPU the answer is exact, so that a valid call waits for the device only this once.
    """
    suspect = result.suspect
    if isinstance(suspect, int) and chain.emissions.is_cpu:
        not_finite = wanted.check_tags and suspect & NOT_FINITE and not result.rows.isfinite().all()
        return bool(suspect & LATE_START), bool(not_finite)
    if not (wanted.check_tags or wanted.check_first) or not may_read_values(chain.emissions):
        return False, False
    faults = suspect if isinstance(suspect, Tensor) else find_faults(chain, objective)
    if wanted.cost is not None:
        faults = torch.cat([faults, bad_costs(wanted.cost).any()[None]])
    late_start, bad_tag, forbidden, *bad_cost = faults.tolist()
    return late_start, bad_tag or (forbidden and wanted.check_moves) or any(bad_cost)
