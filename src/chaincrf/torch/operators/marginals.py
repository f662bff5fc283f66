"""The probability of each tag at each position, and of each transition at each step."""

from collections.abc import Callable

import torch
from torch import Tensor

from chaincrf.engine.interface import Chain, Objective, Scores
from chaincrf.engine.varying import with_every_step
from chaincrf.torch.chains import scores_of
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.operators.covariance import covariance
from chaincrf.torch.operators.define import Gradients, Operator, Tensors, define, named


class _Marginals(Operator):
    name = "marginals"

    @staticmethod
    def compute(chain: Chain) -> Tensors:
        return (backend_for(chain.emissions).marginals(chain),)

    @staticmethod
    def shapes(chain: Chain) -> Tensors:
        return (chain.emissions.new_empty(chain.emissions.shape),)

    @staticmethod
    def backward(grad: Tensor, *, chain: Chain) -> Gradients:
        return _along("emissions", grad, marginals, chain)


class _PairMarginals(Operator):
    """Takes a chain that has its own matrix of transitions for each step."""

    name = "pair_marginals"

    @staticmethod
    def compute(chain: Chain) -> Tensors:
        counts = backend_for(chain.emissions).likelihood(chain, Objective(), True).gradient
        return (counts.transitions,) if counts else ()

    @staticmethod
    def shapes(chain: Chain) -> Tensors:
        return (chain.transitions.new_empty(chain.transitions.shape),)

    @staticmethod
    def backward(grad: Tensor, *, chain: Chain) -> Gradients:
        return _along("transitions", grad, pair_marginals, chain)


def _along(part: str, grad: Tensor, query: Callable[[Chain], Tensor], chain: Chain) -> Gradients:
    # The marginal of an impossible tag is constant. Drop its gradient, which the log(0) in the
    # usual losses makes NaN or inf.
    with torch.no_grad():
        possible = query(chain) != 0
    grad = grad.where(possible, 0)
    is_used = (grad != 0).flatten(1).any(1)
    zeros = Scores._make(x.new_zeros(x.shape[-2:]).expand(x.shape) for x in scores_of(chain))
    return named(covariance(chain, zeros._replace(**{part: grad}), is_used.to(grad.dtype))[1])


_call, _call_pairs = define(_Marginals), define(_PairMarginals)


def marginals(chain: Chain) -> Tensor:
    """(B, L, T): the gradient of the log-partition with respect to the emissions."""
    return _call(chain)[0]


def pair_marginals(chain: Chain) -> Tensor:
    """(B, L, T, T): the gradient of the log-partition with respect to each step's transitions."""
    return _call_pairs(with_every_step(torch, chain))[0]
