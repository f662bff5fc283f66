"""The logarithms of the marginals, with a gradient that stays accurate for tiny marginals."""

from torch import Tensor

from chaincrf.engine.interface import Chain, Scores
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.operators.define import (
    Gradients,
    LastDerivative,
    Operator,
    Tensors,
    define,
    named,
)


class _LogMarginals(Operator):
    name = "log_marginals"
    results = 2
    saved_results = ("impossible",)
    differentiable = 0

    @staticmethod
    def compute(chain: Chain) -> Tensors:
        logs = backend_for(chain.emissions).log_marginals(chain)
        return logs, logs.isneginf()

    @staticmethod
    def shapes(chain: Chain) -> Tensors:
        logs = chain.emissions.new_empty(chain.emissions.shape)
        return logs, logs.isneginf()

    @staticmethod
    def backward(grad: Tensor, *, chain: Chain, impossible: Tensor) -> Gradients:
        return named(Scores(*_call_gradient(chain, weights=grad.masked_fill(impossible, 0))))


class _LogMarginalsGradient(LastDerivative):
    name = "log_marginals_gradient"
    arguments = "Tensor weights"

    @staticmethod
    def compute(chain: Chain, weights: Tensor) -> Tensors:
        return tuple(backend_for(chain.emissions).log_marginals_gradient(chain, weights))


_call, _call_gradient = define(_LogMarginals), define(_LogMarginalsGradient)


def log_marginals(chain: Chain) -> Tensor:
    return _call(chain)[0]
