"""The log-likelihood and the derivatives of the log-partition, in plain torch."""

import torch
from torch import Tensor

from chaincrf.engine.interface import ANYTHING, Likelihood, Objective, Scores
from chaincrf.torch.portable.posterior import Posterior
from chaincrf.torch.portable.rows import Rows
from chaincrf.torch.portable.scaled import Scaled, posterior_of


def likelihood(rows: Rows, objective: Objective, with_gradient: bool) -> Likelihood:
    posterior = posterior_of(rows)
    path = None
    if objective.tags is None:
        values = posterior.log_partition + rows.offset
    else:
        tags = rows.gather(objective.tags)
        path = tags.clamp(0, rows.num_tags - 1)
        # Step by step, since in float32 the two totals would cancel most of their digits.
        values = (rows.path_scores(path) - posterior.terms).sum(0)
        values = (values + rows.scores.end[rows.at_last(path)]).clamp(max=0)
        values = values.where(posterior.alive, posterior.log_partition)
        values = values.masked_fill((path != tags).any(0), torch.nan)

    weights = torch.full_like(values, objective.scale)
    if objective.weights is not None:
        weights = weights * objective.weights
    if objective.per_token:
        weights = weights / rows.lengths.sum().clamp(min=1)
    total = (weights * values).where(weights != 0, 0).sum().to(rows.dtype)

    gradient = None
    if with_gradient:
        counts = _gradient(posterior, path, weights.where(posterior.alive, 0))
        gradient = _finish(rows, counts, values.isnan() & (weights != 0))
    return Likelihood(values, total, gradient, ANYTHING)


def _gradient(
    posterior: Posterior | Scaled, path: Tensor | None, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """The expected counts of tags and transitions or, given a path, its counts minus those."""
    sign = 1 if path is None else -1
    emissions = posterior.marginals * (sign * weights[:, None])
    transitions = posterior.transition_counts(emissions)
    if path is not None:
        each = weights.where(posterior.rows.on, 0)
        emissions.scatter_add_(2, path[..., None], each[..., None])
        transitions.index_put_(posterior.rows.places(path), each[1:], accumulate=True)
    return emissions, transitions


def _finish(rows: Rows, counts: tuple[Tensor, Tensor], gives_nan: Tensor) -> Scores:
    """The full gradient. The start's and end's are those of the first and last emissions."""
    emissions, transitions = counts
    start, end = emissions[0].sum(0), rows.at_last(emissions).sum(0)
    return rows.scatter_gradient(Scores(emissions, transitions, start, end), gives_nan)


def expectation(rows: Rows, direction: Scores) -> Tensor:
    posterior = posterior_of(rows)
    # Taking the same shifts from both terms keeps huge scores from cancelling.
    emissions, transitions, start, end = (
        (part - shift).masked_fill(part.isneginf(), 0).nan_to_num()
        for part, shift in zip(rows.gather_scores(direction), rows.shifts, strict=True)
    )
    expected = (
        (posterior.marginals * emissions).sum((0, 2))
        + posterior.expected_transitions(transitions)
        + (posterior.marginals[0] * start + rows.at_last(posterior.marginals) * end).sum(1)
    )
    values = (posterior.log_partition - expected).where(posterior.alive, 0)
    return values.masked_fill(rows.broken, torch.nan)


def covariance(rows: Rows, direction: Scores, weights: Tensor) -> tuple[Tensor, Scores]:
    """The covariance of each count with f, a path's total of `direction`. It comes from

    prefix[t, j] = E[f up to t | j at t] and suffix[t, j] = P(j at t) E[f after t | j at t],
    where each step's mean is taken out of f, so that neither grows with the length.
    """
    posterior = Posterior(rows)
    marginals, weights = posterior.marginals, weights.to(rows.precise)
    local, along, start, end = rows.gather_scores(direction)
    along = rows.by_step(along)
    local[0] += start
    local[rows.last, rows.index] += end
    local.masked_fill_(marginals == 0, 0)

    prefix = torch.empty_like(local)
    expected = torch.zeros_like(weights)
    for t in range(len(local)):
        prefix[t] = local[t]
        if t:
            prefix[t] += (posterior.predecessors(t) * (prefix[t - 1, :, :, None] + along[t])).sum(1)
        mean = (marginals[t] * prefix[t]).sum(1, keepdim=True)
        prefix[t] -= mean
        local[t] -= mean
        expected += mean[:, 0]

    suffix = torch.zeros_like(local)
    transitions = rows.no_counts()
    for t in range(len(local) - 1, 0, -1):
        predecessors, here = posterior.predecessors(t), marginals[t, :, None]
        onward = predecessors * (suffix[t, :, None] + here * (local[t, :, None] + along[t]))
        suffix[t - 1] = onward.sum(2)
        pairs = onward + predecessors * here * prefix[t - 1, :, :, None]
        rows.count(transitions, t, pairs * weights[:, None, None])

    emissions = (marginals * prefix + suffix) * weights[:, None]
    product = _finish(rows, (emissions, transitions), rows.broken & (weights != 0))
    return expected.masked_fill(rows.broken, torch.nan).to(rows.dtype), product
