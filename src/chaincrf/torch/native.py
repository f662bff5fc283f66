"""Tensors in, the structs of csrc/api.h out. Each call here is on the clock: keep it thin."""

import ctypes
import functools
import os
from array import array
from collections.abc import Callable
from pathlib import Path
from struct import Struct

import torch
from torch import Tensor

from chaincrf.engine.library import NotBuiltError, instruction_sets, load
from chaincrf.torch.interface import Chain, Likelihood, Objective, Scores, Spans, dense

__all__ = ["Native", "NotBuiltError", "default", "instruction_sets"]

_CHAIN = Struct("16q")
_LIKELIHOOD = Struct("6qd9q")
_NO_GRID = (0, 0, 0)
_NO_SCORES = (0,) * 6


def _pack(*fields: int) -> bytes:
    return array("q", fields).tobytes()


def _address(tensor: Tensor | None) -> int:
    if tensor is None:
        return 0
    address = tensor.data_ptr()
    if not address and tensor.numel():
        raise TypeError(
            f"the native kernels need tensors that hold their own data, got {type(tensor)}; "
            "CHAINCRF_BACKEND=portable uses only torch's operators"
        )
    return address


def _grid(tensor: Tensor | None) -> tuple[int, ...]:
    return _NO_GRID if tensor is None else (_address(tensor), *tensor.stride()[:2])


def _fields(scores: Scores) -> tuple[int, ...]:
    emissions, transitions, start, end = scores
    return *_grid(emissions), _address(transitions), _address(start), _address(end)


def _readable(scores: Scores | Chain) -> Scores:
    """The scores as the kernels read them: contiguous along the tags. Hold on to the result."""
    emissions = scores[0]
    if emissions.stride()[2] != 1 or emissions.is_neg():
        emissions = dense(emissions)
    return Scores(emissions, dense(scores[1]), dense(scores[2]), dense(scores[3]))


def _empty_like(chain: Chain) -> Scores:
    """Room for a gradient, time-major if the emissions are, which saves autograd a copy."""
    emissions = torch.empty_like(chain.emissions)
    if emissions.stride()[2] != 1:
        emissions = emissions.new_empty(emissions.shape)
    transitions = torch.empty_like(chain.transitions).contiguous()
    return Scores(
        emissions, transitions, torch.empty_like(chain.start), torch.empty_like(chain.end)
    )


class Native:
    """See `Backend` for what each kernel computes."""

    def __init__(self, instruction_set: str, library: ctypes.CDLL) -> None:
        self.instruction_set = instruction_set
        self._library = library
        self._parallel_for = parallel_for()

    def threads(self) -> int:
        return torch.get_num_threads() if self._parallel_for else 1

    def rows_in_double(self) -> int:
        """How many rows so far have left the fast path, float32 not being exact enough."""
        return int(self._library.chaincrf_rows_in_double())

    def _run(self, kernel: Callable[[bytes, bytes], int], chain: Chain, arguments: bytes) -> int:
        scores = _readable(chain)
        batch, length, num_tags = scores[0].shape
        packed = _CHAIN.pack(
            scores[0].dtype is torch.float64,
            batch,
            length,
            num_tags,
            *_fields(scores),
            *_grid(chain.mask),
            _address(chain.constraints),
            self._parallel_for,
            torch.get_num_threads(),
        )
        status = kernel(packed, arguments)
        if status < 0:
            raise MemoryError(f"no memory for a CRF over {batch} x {length} x {num_tags} scores")
        return status

    def likelihood(self, chain: Chain, objective: Objective, with_gradient: bool) -> Likelihood:
        tags, ignore_index, weights, scale, per_token = objective
        emissions, weights = chain.emissions, None if weights is None else dense(weights)
        rows = emissions.new_empty(emissions.shape[0], dtype=torch.float64)
        total = emissions.new_empty(())
        gradient = _empty_like(chain) if with_gradient else None
        arguments = _LIKELIHOOD.pack(
            *_grid(tags),
            ignore_index is not None,
            ignore_index or 0,
            _address(weights),
            scale,
            per_token,
            rows.data_ptr(),
            total.data_ptr(),
            *(_NO_SCORES if gradient is None else _fields(gradient)),
        )
        status = self._run(self._library.chaincrf_likelihood, chain, arguments)
        return Likelihood(rows, total, gradient, status)

    def marginals(self, chain: Chain) -> Tensor:
        marginals = chain.emissions.new_empty(chain.emissions.shape)
        self._run(self._library.chaincrf_marginals, chain, _pack(*_grid(marginals)))
        return marginals

    def expectation(self, chain: Chain, direction: Scores) -> Tensor:
        direction = _readable(direction)
        values = chain.emissions.new_empty(chain.emissions.shape[0], dtype=torch.float64)
        arguments = _pack(*_fields(direction), values.data_ptr())
        self._run(self._library.chaincrf_expectation, chain, arguments)
        return values

    def covariance(self, chain: Chain, direction: Scores, weights: Tensor) -> tuple[Tensor, Scores]:
        direction, weights = _readable(direction), dense(weights)
        expected, product = torch.empty_like(weights), _empty_like(chain)
        arguments = _pack(
            *_fields(direction), _address(weights), expected.data_ptr(), *_fields(product)
        )
        self._run(self._library.chaincrf_covariance, chain, arguments)
        return expected, product

    def top_k(self, chain: Chain, k: int) -> tuple[Tensor, Tensor]:
        batch, length, _ = chain.emissions.shape
        tags = chain.emissions.new_empty((batch, k, length), dtype=torch.int64)
        scores = chain.emissions.new_empty((batch, k))
        self._run(self._library.chaincrf_top_k, chain, _pack(k, tags.data_ptr(), scores.data_ptr()))
        return tags, scores

    def decode(self, chain: Chain) -> tuple[list[list[int]], int]:
        batch, length, _ = chain.emissions.shape
        # Plain arrays: they turn into lists several times faster than tensors do.
        tags, lengths = array("i", [0]) * (batch * length), array("q", [0]) * batch
        arguments = _pack(tags.buffer_info()[0], lengths.buffer_info()[0])
        status = self._run(self._library.chaincrf_decode, chain, arguments)
        return [tags[b * length : b * length + n].tolist() for b, n in enumerate(lengths)], status

    def sample(self, chain: Chain, uniforms: Tensor) -> Tensor:
        uniforms = uniforms.contiguous()
        tags = torch.empty_like(uniforms, dtype=torch.int64)
        arguments = _pack(uniforms.shape[1], uniforms.data_ptr(), tags.data_ptr())
        self._run(self._library.chaincrf_sample, chain, arguments)
        return tags

    def span_log_probs(self, chain: Chain, spans: Spans) -> tuple[Tensor, int]:
        arrays = [None if part is None else dense(part) for part in spans[1:]]
        count = spans.bounds.shape[0]
        log_probs = chain.emissions.new_empty(count)
        arguments = _pack(*_grid(spans.tags), count, *map(_address, arrays), log_probs.data_ptr())
        return log_probs, self._run(self._library.chaincrf_spans, chain, arguments)

    def lstm(
        self, own_gates: Tensor, which: Tensor, rest: Tensor, weights: Tensor, lengths: Tensor
    ) -> Tensor:
        """The states (B, L, 2 H) of the tagger's BiLSTM, in float32. `LstmArgs` has the shapes.

        A direction's gates at a position are `own_gates[which]`, plus the product of `weights`
        with `rest` and the state before, side by side.
        """
        _, distinct, width = own_gates.shape
        batch, length, rest_size = rest.shape
        states = weights.new_zeros(batch, length, width // 2, dtype=torch.float32)
        given = own_gates.float(), which.long(), rest.float(), weights.float(), lengths.long()
        arrays = [*map(dense, given), states]
        sizes = batch, length, distinct, rest_size, width // 4
        if self._library.chaincrf_lstm(_pack(*sizes, *map(_address, arrays), self._parallel_for)):
            raise MemoryError(f"no memory for an LSTM over {batch} x {length} positions")
        return states


@functools.cache
def parallel_for() -> int:
    """The address of torch's own parallel loop, or 0 before torch 2.10.

    Borrowing torch's threads follows `torch.set_num_threads`, and brings in no second OpenMP
    runtime to hang a forked worker.
    """
    # Windows looks for a symbol in one library only, and not in those that it depends on.
    for path in (torch._C.__file__, Path(torch.__file__).parent / "lib" / "torch_cpu.dll"):
        try:
            function = ctypes.CDLL(str(path)).torch_parallel_for
        except (OSError, AttributeError):
            continue
        return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


@functools.cache
def default() -> Native:
    """The kernels for the instruction set that `CHAINCRF_ISA` names, or else the best one."""
    name = os.environ.get("CHAINCRF_ISA") or instruction_sets()[-1]
    return Native(name, load(name))
