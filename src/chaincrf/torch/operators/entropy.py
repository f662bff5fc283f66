"""The entropy, with the gradient of Li and Eisner (2009)."""

from typing import Any

import torch
from torch import Tensor

from chaincrf.engine.interface import Chain, Scores
from chaincrf.torch.chains import is_ordinary, scores_of, without_shifts
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.operators.covariance import covariance
from chaincrf.torch.operators.define import Gradients, Operator, Tensors, define, named, per_row
from chaincrf.torch.operators.gradient import gradient


class _Entropy(Operator):
    """log Z - E[scores - other], which without `other` is the entropy.

    Only programs that the first release exported pass `other`, for their `kl`. It is finite.
    """

    name = "entropy"
    arguments = ", ".join(f"Tensor? other_{part}" for part in Scores._fields)
    shapes = staticmethod(per_row)

    @staticmethod
    def compute(chain: Chain, **other: Any) -> Tensors:
        return (backend_for(chain.emissions).expectation(chain, _difference(chain, other)),)

    @staticmethod
    def backward(grad: Tensor, *, chain: Chain, **other: Any) -> Gradients:
        grad = grad.to(chain.emissions.dtype)
        direction = _difference(chain, other)
        if not is_ordinary(chain):
            difference = _difference(without_shifts(chain), other)
            direction = Scores._make(part.nan_to_num(0.0, 0.0, 0.0) for part in difference)
        own = named(covariance(chain, direction, -grad)[1])
        if other["other_emissions"] is None:
            return own
        return own | named(gradient(chain, grad), "other_")


def _difference(chain: Chain, other: dict[str, Any]) -> Scores:
    if other["other_emissions"] is None:
        return scores_of(chain)
    theirs = (other[f"other_{part}"] for part in Scores._fields)
    return Scores._make(map(torch.sub, scores_of(chain), theirs))


_call = define(_Entropy)


def entropy(chain: Chain) -> Tensor:
    """(B,), float64."""
    return _call(chain, **named(Scores(None, None, None, None), "other_"))[0]
