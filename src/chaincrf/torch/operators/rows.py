"""Each row's log-likelihood or log-partition."""

from typing import Any

from torch import Tensor

from chaincrf.engine.interface import Chain, Objective
from chaincrf.torch.operators.define import Gradients, Operator, Tensors, define, named, per_row
from chaincrf.torch.operators.gradient import gradient
from chaincrf.torch.operators.likelihood import CHECKS, TAGS, Checks, as_arguments, likelihood


class _Rows(Operator):
    name = "rows"
    arguments = f"{TAGS}, {CHECKS}"
    shapes = staticmethod(per_row)

    @staticmethod
    def compute(
        chain: Chain, tags: Tensor | None, ignore_index: int | None, **wanted: Any
    ) -> Tensors:
        return (likelihood(chain, Objective(tags, ignore_index), False, Checks(**wanted)).rows,)

    @staticmethod
    def backward(
        grad: Tensor, *, chain: Chain, tags: Tensor | None, ignore_index: int | None, **_: Any
    ) -> Gradients:
        return named(gradient(chain, grad, tags, ignore_index))


_call = define(_Rows)


def rows(chain: Chain, objective: Objective, wanted: Checks) -> Tensor:
    """(B,), float64: the log-likelihoods of the objective's tags, or else the log-partitions."""
    checks = as_arguments(wanted, chain)
    return _call(chain, tags=objective.tags, ignore_index=objective.ignore_index, **checks)[0]


def log_partition(chain: Chain) -> Tensor:
    return rows(chain, Objective(), Checks())
