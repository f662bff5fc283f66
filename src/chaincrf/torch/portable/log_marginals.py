"""The logarithms of the marginals and their gradient, in plain torch."""

import torch
from torch import Tensor

from chaincrf.engine.interface import Scores
from chaincrf.torch.portable.posterior import Posterior, backward, normalise
from chaincrf.torch.portable.rows import Rows


def _joint(posterior: Posterior, beta: Tensor) -> Tensor:
    """(L, B, T): the log-marginals. alpha and beta both hold the emissions, so one is removed."""
    rows, alpha = posterior.rows, posterior.alpha
    joint = (alpha + (beta - rows.scores.emissions)).masked_fill_(alpha.isneginf(), -torch.inf)
    return joint.log_softmax(2).where((rows.on & posterior.alive)[..., None], -torch.inf)


def log_marginals(rows: Rows) -> Tensor:
    logs = _joint(Posterior(rows), backward(rows)[0]).to(rows.dtype)
    return rows.scatter(logs.masked_fill(rows.broken[:, None], torch.nan), -torch.inf)


def gradient(rows: Rows, weights: Tensor) -> Scores:
    """The gradient of sum(weights * log-marginals).

    A weight on alpha[t, j] is shared among the tags at t - 1, in proportion to what each added to
    that sum. A weight on beta is shared among the tags at t + 1 in the same way.
    """
    posterior, beta = Posterior(rows), backward(rows)[0]
    own = rows.gather(weights).to(rows.precise)
    gives_nan = rows.broken & (own != 0).any(2).any(0)
    own = own.masked_fill_(rows.broken[:, None], 0)
    own -= _joint(posterior, beta).exp_() * own.sum(2, keepdim=True)
    back, onward, counts = own.clone(), own.clone(), rows.no_counts()
    for t in range(len(own) - 1, 0, -1):
        pairs = posterior.predecessors(t) * back[t, :, None]
        back[t - 1] += pairs.sum(2)
        rows.count(counts, t, pairs)
    for t in range(1, len(own)):
        leaving = onward[t - 1] * rows.on[t, :, None]
        pairs = normalise(rows.steps[t] + beta[t, :, None], 2) * leaving[..., None]
        onward[t] += pairs.sum(1)
        rows.count(counts, t, pairs)
    ends = back[0].sum(0), rows.at_last(onward).sum(0)
    return rows.scatter_gradient(Scores(back + onward - own, counts, *ends), gives_nan)
