"""Exact samples."""

import torch
from torch import Tensor

from chaincrf.engine.interface import Chain
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.operators.define import Operator, Tensors, define


class _Sample(Operator):
    name = "sample"
    arguments = "Tensor uniforms"

    @staticmethod
    def compute(chain: Chain, uniforms: Tensor) -> Tensors:
        return (backend_for(chain.emissions).sample(chain, uniforms),)

    @staticmethod
    def shapes(chain: Chain, uniforms: Tensor) -> Tensors:
        return (uniforms.new_empty(uniforms.shape, dtype=torch.int64),)


_call = define(_Sample)


def sample(chain: Chain, uniforms: Tensor) -> Tensor:
    """(B, n, L) paths, from as many float64 draws from [0, 1)."""
    return _call(chain, uniforms=uniforms)[0]
