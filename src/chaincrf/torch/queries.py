"""The kernels that have no derivative."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from chaincrf.torch import checks, onnx, ops
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.interface import Chain, Spans
from chaincrf.torch.operators import Kernel, Tensors, define, is_traced, may_check


def top_k(chain: Chain, k: int) -> Tensors:
    """The k best paths, (B, k, L), and their scores, (B, k)."""
    if k == 1 and torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export():
        tags, scores = onnx.viterbi(chain)
        return tags[:, None], scores[:, None]
    return _top_k(*chain, k)


def decode(chain: Chain, validate: bool) -> list[list[int]]:
    """Each row's best path over its positions that are on."""
    if not is_traced(chain.emissions):
        return ops.decode(chain, validate)
    if torch.compiler.is_dynamo_compiling():
        outside: Callable[..., list[list[int]]] = torch.compiler.disable(ops.decode)  # type: ignore[no-untyped-call]
        return outside(chain, validate)
    if torch.compiler.is_compiling() or torch._C._get_dispatch_mode(_FX_CAPTURE) is not None:
        raise RuntimeError(
            "decode returns Python lists, which a graph cannot hold; "
            "crf.distribution(emissions, mask).viterbi() returns tensors"
        )
    # Under a transform the tensors are wrappers, which only an operator sees through.
    tags, scores = top_k(chain, 1)
    if validate:
        checks.first_position_is_on(chain.mask)
    checks.every_row_has_a_path(scores[:, 0])
    return [[tag for tag in row if tag >= 0] for row in tags[:, 0].tolist()]


def sample(chain: Chain, uniforms: Tensor) -> Tensor:
    """(B, n, L) paths, from as many wide draws from [0, 1)."""
    return _sample(*chain, uniforms)[0]


def span_log_probs(chain: Chain, spans: Spans, validate: bool) -> Tensor:
    """(N,): the log-probability of each span."""
    return _spans(*chain, *spans, validate and may_check(chain.emissions))[0]


class _TopK(Kernel):
    name = "top_k"
    arguments = "int k"
    results = 2

    @staticmethod
    def compute(*args: Any) -> Tensors:
        return backend_for(args[0]).top_k(Chain(*args[:6]), args[6])

    @staticmethod
    def shapes(*args: Any) -> Tensors:
        emissions, k = args[0], args[6]
        batch, length, _ = emissions.shape
        tags = emissions.new_empty((batch, k, length), dtype=torch.int64)
        return tags, emissions.new_empty((batch, k))


class _Sample(Kernel):
    name = "sample"
    arguments = "Tensor uniforms"

    @staticmethod
    def compute(*args: Any) -> Tensors:
        return (backend_for(args[0]).sample(Chain(*args[:6]), args[6]),)

    @staticmethod
    def shapes(*args: Any) -> Tensors:
        return (args[6].new_empty(args[6].shape, dtype=torch.int64),)


class _Spans(Kernel):
    name = "span_log_probs"
    arguments = "Tensor tags, Tensor bounds, Tensor? before, Tensor? after, bool validate"

    @staticmethod
    def compute(*args: Any) -> Tensors:
        return (ops.span_log_probs(Chain(*args[:6]), Spans(*args[6:10]), args[10]),)

    @staticmethod
    def shapes(*args: Any) -> Tensors:
        return (args[0].new_empty(args[7].shape[0]),)


_FX_CAPTURE = torch._C._TorchDispatchModeKey.PROXY
_top_k = define(_TopK)
_sample = define(_Sample)
_spans = define(_Spans)
