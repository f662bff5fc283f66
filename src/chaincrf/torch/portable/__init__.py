"""The back end in plain torch, for any device. It computes in float64 where the device can."""

import torch
from torch import Tensor

from chaincrf.engine.interface import (
    NOT_FINITE,
    Chain,
    Likelihood,
    Objective,
    Scores,
    Spans,
)
from chaincrf.torch.chains import positions_on
from chaincrf.torch.portable import log_marginals, moments, search
from chaincrf.torch.portable.rows import Rows
from chaincrf.torch.portable.scaled import posterior_of
from chaincrf.torch.portable.spans import span_gradient, span_log_probs


def _rows(chain: Chain, objective: Objective | None = None) -> Rows:
    return Rows(chain, positions_on(chain, objective))


class Portable:
    """See `Backend` for what each kernel computes."""

    def likelihood(self, chain: Chain, objective: Objective, with_gradient: bool) -> Likelihood:
        return moments.likelihood(_rows(chain, objective), objective, with_gradient)

    def marginals(self, chain: Chain) -> Tensor:
        rows = _rows(chain)
        marginals = posterior_of(rows, tolerated=1e-20).marginals.to(rows.dtype)
        return rows.scatter(marginals.masked_fill(rows.broken[:, None], torch.nan), 0)

    def log_marginals(self, chain: Chain) -> Tensor:
        return log_marginals.log_marginals(_rows(chain))

    def log_marginals_gradient(self, chain: Chain, weights: Tensor) -> Scores:
        return log_marginals.gradient(_rows(chain), weights)

    def expectation(self, chain: Chain, direction: Scores) -> Tensor:
        return moments.expectation(_rows(chain), direction)

    def covariance(self, chain: Chain, direction: Scores, weights: Tensor) -> tuple[Tensor, Scores]:
        return moments.covariance(_rows(chain), direction, weights)

    @torch.no_grad()
    def top_k(self, chain: Chain, k: int) -> tuple[Tensor, Tensor]:
        rows = _rows(chain)
        paths, scores = search.top_k(rows, k)
        return rows.scatter(paths, -1).mT.contiguous(), scores.to(rows.dtype)

    @torch.no_grad()
    def decode(self, chain: Chain) -> tuple[list[list[int]], int]:
        rows = _rows(chain)
        paths, suspect = search.best_paths(rows)
        padded, lengths = paths[:, :, 0].T.tolist(), rows.lengths.tolist()
        return [path[:length] for path, length in zip(padded, lengths, strict=True)], suspect

    @torch.no_grad()
    def sample(self, chain: Chain, uniforms: Tensor) -> Tensor:
        rows = _rows(chain)
        return rows.scatter(search.sample(rows, uniforms), -1).mT.contiguous()

    @torch.no_grad()
    def span_log_probs(self, chain: Chain, spans: Spans) -> tuple[Tensor, int]:
        on = positions_on(chain)
        return span_log_probs(Rows(chain, on), on, spans), NOT_FINITE

    def span_gradient(self, chain: Chain, spans: Spans, weights: Tensor) -> Scores:
        return span_gradient(self, chain, spans, weights)
