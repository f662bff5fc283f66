"""NumPy's `LinearChain` behind tensors, so that the shared suite can ask it."""

import numpy as np
import torch

from chaincrf.numpy import LinearChain


def _array(value):
    if isinstance(value, torch.Generator):
        return np.random.default_rng(value.initial_seed())
    if isinstance(value, OnTensors):
        return value.chain
    return value.detach().numpy() if isinstance(value, torch.Tensor) else value


def _call(function, args, keywords):
    return function(*map(_array, args), **{name: _array(x) for name, x in keywords.items()})


class OnTensors:
    has_derivatives = False

    def __init__(self, *args, **keywords):
        self.chain = _call(LinearChain, args, keywords)

    def __getattr__(self, name):
        def query(*args, **keywords):
            result = _call(getattr(self.chain, name), args, keywords)
            if isinstance(result, tuple):
                return result._make(map(torch.from_numpy, result))
            return torch.from_numpy(result)

        return query
