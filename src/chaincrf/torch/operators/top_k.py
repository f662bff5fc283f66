"""The best paths, as tensors or as lists."""

from collections.abc import Callable

import torch
from torch import Tensor

from chaincrf.engine import checks
from chaincrf.engine.interface import LATE_START, NOT_FINITE, Chain, Paths, path_weights
from chaincrf.torch import compat, onnx
from chaincrf.torch.chains import path_counts
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.operators.define import Gradients, Operator, Tensors, define, named


class _TopK(Operator):
    name = "top_k"
    arguments = "int k"
    results = 2
    saved_results = ("tags", "scores")
    differentiable = 1

    @staticmethod
    def compute(chain: Chain, k: int) -> Tensors:
        return backend_for(chain.emissions).top_k(chain, k)

    @staticmethod
    def shapes(chain: Chain, k: int) -> Tensors:
        batch, length, _ = chain.emissions.shape
        tags = chain.emissions.new_empty((batch, k, length), dtype=torch.int64)
        return tags, chain.emissions.new_empty((batch, k))

    @staticmethod
    def backward(grad: Tensor, *, chain: Chain, k: int, tags: Tensor, scores: Tensor) -> Gradients:
        return named(path_counts(chain, tags.clamp(min=0), path_weights(torch, grad, scores)))


_call = define(_TopK)


def top_k(chain: Chain, k: int) -> Paths:
    """The k best paths, (B, k, L), and their scores, (B, k)."""
    if k == 1 and torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export():
        tags, scores = onnx.viterbi(chain)
        return Paths(tags[:, None], scores[:, None])
    return Paths(*_call(chain, k=k))


def decode(chain: Chain, validate: bool) -> list[list[int]]:
    """Each row's best path over its positions that are on."""
    if not compat.is_traced(chain.emissions):
        return _decode(chain, validate)
    if torch.compiler.is_dynamo_compiling():
        # Where the graph must be whole, the compiler's error quotes the next line.
        return _outside_graph(chain, validate)  # decode returns lists; viterbi() returns tensors
    if torch.compiler.is_compiling() or compat.is_capturing_fx():
        raise RuntimeError(
            "decode returns Python lists, which a graph cannot hold; "
            "crf.distribution(emissions, mask).viterbi() returns tensors"
        )
    # Under a transform the tensors are wrappers, which only an operator sees through.
    tags, scores = top_k(chain, 1)
    if validate:
        checks.first_position_is_on(chain.mask)
    checks.every_row_has_a_path(scores[:, 0])
    return [[tag for tag in row if tag >= 0] for row in compat.to_list(tags[:, 0])]


def _outside_graph(chain: Chain, validate: bool) -> list[list[int]]:
    eager: Callable[..., list[list[int]]] = torch.compiler.disable(_decode)  # type: ignore[no-untyped-call]
    return eager(chain, validate)


def _decode(chain: Chain, validate: bool) -> list[list[int]]:
    backend = backend_for(chain.emissions)
    paths, suspect = backend.decode(chain)
    if validate and suspect & LATE_START:
        checks.first_position_is_on(chain.mask)
    if suspect & NOT_FINITE:
        checks.every_row_has_a_path(backend.top_k(chain, 1)[1][:, 0])
    return paths
