"""The probability of each tag at each position."""

import torch
from torch import Tensor

from chaincrf.engine.interface import Chain, Scores
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.operators.covariance import covariance
from chaincrf.torch.operators.define import Gradients, Operator, Tensors, define, named


class _Marginals(Operator):
    name = "marginals"
    arguments = ""

    @staticmethod
    def compute(chain: Chain) -> Tensors:
        return (backend_for(chain.emissions).marginals(chain),)

    @staticmethod
    def shapes(chain: Chain) -> Tensors:
        return (chain.emissions.new_empty(chain.emissions.shape),)

    @staticmethod
    def backward(grad: Tensor, *, chain: Chain) -> Gradients:
        # A tag that cannot occur has a constant marginal, whatever comes back for it: the usual
        # losses send NaN or inf there, from log(0).
        with torch.no_grad():
            possible = marginals(chain) != 0
        grad = grad.where(possible, 0)
        is_used = (grad != 0).flatten(1).any(1)
        zeros = map(torch.zeros_like, (chain.transitions, chain.start, chain.end))
        return named(covariance(chain, Scores(grad, *zeros), is_used.to(grad.dtype))[1])


_call = define(_Marginals)


def marginals(chain: Chain) -> Tensor:
    """(B, L, T): the gradient of the log-partition with respect to the emissions."""
    return _call(chain)[0]
