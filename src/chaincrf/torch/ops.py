"""A kernel and its checks as one step, with no autograd.

Everything that branches on a tensor's values happens inside these functions, so that each can
stand as one opaque operator in a compiled graph.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from chaincrf.torch import checks
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.interface import (
    LATE_START,
    NOT_FINITE,
    Chain,
    Likelihood,
    Objective,
    Spans,
    constrained_scores,
    positions_on,
)


class Checks(NamedTuple):
    """Which faults in the input are errors. The others give NaN or -inf."""

    tags: bool = False
    moves: bool = False
    first_position: bool = False
    labels: list[str] | None = None  # the tags' names, for messages
    cost: Tensor | None = None  # a bad one has made every row NaN


def likelihood(
    chain: Chain, objective: Objective, with_gradient: bool, wanted: Checks
) -> Likelihood:
    result = backend_for(chain.emissions).likelihood(chain, objective, with_gradient)
    late_start, bad_path = _worth_checking(chain, objective, result, wanted)
    if wanted.first_position and late_start:
        checks.first_position_is_on(chain.mask)
    if wanted.tags and bad_path and objective.tags is not None:
        if wanted.cost is not None:
            checks.cost_is_a_margin(wanted.cost)
        on = positions_on(chain, objective)
        checks.tags_in_range(objective.tags, on, len(chain.start))
        if wanted.moves and chain.constraints is not None:
            checks.path_is_allowed(objective.tags, on, chain.constraints, wanted.labels)
    not_finite = isinstance(result.suspect, int) and result.suspect & NOT_FINITE
    if not_finite and result.gradient is not None and chain.constraints is not None:
        # A path may have counted a forbidden move, whose score is never used.
        masked = constrained_scores(Chain(*result.gradient, None, chain.constraints), forbidden=0)
        return result._replace(gradient=masked)
    return result


def _worth_checking(
    chain: Chain, objective: Objective, result: Likelihood, wanted: Checks
) -> tuple[bool, bool]:
    """Whether to check the first positions, and the path.

    Off the CPU this is the call's one read from the device, so it must be exact: a check follows
    only if it is going to raise.
    """
    suspect = result.suspect
    if isinstance(suspect, int) and chain.emissions.is_cpu:
        not_finite = wanted.tags and suspect & NOT_FINITE and not result.rows.isfinite().all()
        return bool(suspect & LATE_START), bool(not_finite)
    if not (wanted.tags or wanted.first_position) or not checks.may_read_values(chain.emissions):
        return False, False
    faults = suspect if isinstance(suspect, Tensor) else checks.find_faults(chain, objective)
    if wanted.cost is not None:
        faults = torch.cat([faults, checks.bad_costs(wanted.cost).any()[None]])
    late_start, stray, forbidden, *bad_cost = faults.tolist()
    return late_start, stray or (forbidden and wanted.moves) or any(bad_cost)


def decode(chain: Chain, check_first_position: bool) -> list[list[int]]:
    backend = backend_for(chain.emissions)
    paths, suspect = backend.decode(chain)
    if check_first_position and suspect & LATE_START:
        checks.first_position_is_on(chain.mask)
    if suspect & NOT_FINITE:
        checks.every_row_has_a_path(backend.top_k(chain, 1)[1][:, 0])
    return paths


def span_log_probs(chain: Chain, spans: Spans, validate: bool) -> Tensor:
    log_probs, suspect = backend_for(chain.emissions).span_log_probs(chain, spans)
    if validate and suspect & NOT_FINITE and checks.may_read_values(log_probs):
        checks.spans_in_range(chain, spans)
    return log_probs
