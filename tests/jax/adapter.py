"""JAX's `LinearChain` behind tensors, so that the shared suite can ask it and differentiate it.

Each query is compiled, and JAX has float64 only where the scores do.
"""

import functools
import os

import jax
import numpy as np
import torch

from chaincrf.engine.interface import Paths
from chaincrf.jax import LinearChain

# XLA still rewrites the program. Only code generation, the slow part, is told to hurry.
QUICK_XLA = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


@functools.cache
def _compiled(backend, name, static):
    """`backend` only keeps apart what was compiled for each."""

    def query(chain, args, keywords):
        args = [x.build() if isinstance(x, OnTensors) else x for x in args]
        return getattr(chain.build(), name)(*static, *args, **keywords)

    def floats(*arguments):
        result = query(*arguments)
        return result.scores if isinstance(result, Paths) else result

    def backward(cotangent, *arguments):
        return jax.vjp(floats, *arguments)[1](cotangent)

    return [jax.jit(function, compiler_options=QUICK_XLA) for function in (query, backward)]


class _Query(torch.autograd.Function):
    @staticmethod
    def forward(context, functions, tree, *leaves):
        context.arguments = tree.unflatten([x.detach().numpy().copy() for x in leaves])
        context.is_double = any(x.dtype == torch.float64 for x in leaves)
        context.backward_function = functions[1]
        with jax.enable_x64(context.is_double):
            return jax.tree.map(_tensor, functions[0](*context.arguments))

    @staticmethod
    def backward(context, *cotangents):
        with jax.enable_x64(context.is_double):
            found = context.backward_function(cotangents[-1].numpy(), *context.arguments)
        pairs = zip(jax.tree.leaves(found), context.needs_input_grad[2:], strict=True)
        return None, None, *(_tensor(x) if is_needed else None for x, is_needed in pairs)


def _tensor(array):
    return torch.from_numpy(np.array(array, np.int64 if array.dtype.kind == "i" else None))


@jax.tree_util.register_pytree_node_class
class OnTensors:
    has_derivatives = True

    def __init__(self, *args, **keywords):
        self.given = args, keywords

    def build(self):
        return LinearChain(*self.given[0], **self.given[1])

    def tree_flatten(self):
        return self.given, None

    @classmethod
    def tree_unflatten(cls, _, given):
        return cls(*given[0], **given[1])

    def __getattr__(self, name):
        def query(*args, **keywords):
            if name == "sample":
                args = args[0], torch.tensor([0, 1], dtype=torch.uint32)
            static = tuple(x for x in args if isinstance(x, int))
            leaves, tree = jax.tree.flatten((self, args[len(static) :], keywords))
            if name == "sample":
                leaves = [x.detach() for x in leaves]
            functions = _compiled(os.environ["CHAINCRF_BACKEND"], name, static)
            result = _Query.apply(functions, tree, *leaves)
            return Paths(*result) if isinstance(result, tuple) else result

        return query
