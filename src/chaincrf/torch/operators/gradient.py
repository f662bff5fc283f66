"""The gradient of the weighted sum of the rows' log-likelihoods or log-partitions."""

from typing import Any

import torch
from torch import Tensor

from chaincrf.engine.interface import Chain, Objective, Scores
from chaincrf.torch.chains import constrained_scores, path_scores, positions_on
from chaincrf.torch.operators.covariance import covariance
from chaincrf.torch.operators.define import Gradients, Operator, Tensors, define, like_scores, named
from chaincrf.torch.operators.likelihood import TAGS, Checks, likelihood
from chaincrf.torch.operators.top_k import top_k


class _Gradient(Operator):
    name = "gradient"
    arguments = f"Tensor weights, {TAGS}"
    results = 4
    shapes = staticmethod(like_scores)

    @staticmethod
    def compute(chain: Chain, **objective: Any) -> Tensors:
        return tuple(likelihood(chain, Objective(**objective), True, Checks()).gradient or ())

    @staticmethod
    def backward(
        *grads: Tensor, chain: Chain, weights: Tensor, tags: Tensor | None, ignore_index: int | None
    ) -> Gradients:
        direction = Scores(*grads)
        if tags is None:
            expected, product = covariance(chain, direction, weights)
            return named(product) | {"weights": expected}
        on = positions_on(chain, Objective(tags, ignore_index))
        chain = chain._replace(mask=on)
        expected, product = covariance(chain, direction, -weights)
        # Forbidden transitions and rows with no path have no gradient, so none along a direction.
        free = constrained_scores(Chain(*direction, on, chain.constraints), forbidden=0)
        with torch.no_grad():
            no_path = top_k(chain, 1).scores[:, 0].isneginf()
        gold = path_scores(free, tags[:, None], on)[:, 0].masked_fill(no_path, 0)
        return named(product) | {"weights": gold.to(weights.dtype) - expected}


_call = define(_Gradient)


def gradient(
    chain: Chain, weights: Tensor, tags: Tensor | None = None, ignore_index: int | None = None
) -> Scores:
    weights = weights.to(chain.emissions.dtype)
    return Scores(*_call(chain, weights=weights, tags=tags, ignore_index=ignore_index))
