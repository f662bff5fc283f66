"""A Hessian-vector product of the log-partition."""

from typing import Any

from torch import Tensor

from chaincrf.engine.interface import Chain, Scores
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.operators.define import LastDerivative, Tensors, define, like_scores, named


class _Covariance(LastDerivative):
    name = "covariance"
    arguments = ", ".join(["Tensor weights", *(f"Tensor along_{part}" for part in Scores._fields)])
    results = 5

    @staticmethod
    def compute(chain: Chain, weights: Tensor, **along: Tensor) -> Tensors:
        direction = Scores._make(along[f"along_{part}"] for part in Scores._fields)
        expected, product = backend_for(chain.emissions).covariance(chain, direction, weights)
        return expected, *product

    @staticmethod
    def shapes(chain: Chain, weights: Tensor, **_: Any) -> Tensors:
        return weights.new_empty(weights.shape), *like_scores(chain)


_call = define(_Covariance)


def covariance(chain: Chain, direction: Scores, weights: Tensor) -> tuple[Tensor, Scores]:
    """See `Backend.covariance`."""
    expected, *product = _call(chain, weights=weights, **named(direction, "along_"))
    return expected, Scores(*product)
