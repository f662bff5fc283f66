"""Packs arrays into the structs of csrc/api.h, and calls the native kernels.

For a small batch this file is much of the cost, so keep it thin.
"""

import sys
from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence

from chaincrf.engine import library, structs
from chaincrf.engine.interface import Array, Chain, Likelihood, Objective, Scores, Spans

_NO_SCORES = (0,) * len(structs.Scores.format)


class Kernels(ABC):
    """The native `Backend`. A subclass says how its framework's arrays lie in memory."""

    def __init__(self) -> None:
        self.instruction_set, self._library = library.load()
        self._kernels = {k: getattr(self._library, f"chaincrf_{k}") for k in library.KERNELS}

    @abstractmethod
    def address(self, values: Array | None) -> int:
        """The address of the first element, or 0 for None."""

    @abstractmethod
    def grid(self, values: Array | None) -> tuple[int, ...]:
        """The address and the first two strides, counted in elements. Zeros for None."""

    @abstractmethod
    def dense(self, values: Array, /) -> Array:
        """The same values, contiguous."""

    @abstractmethod
    def dense_along_tags(self, values: Array, /) -> Array:
        """The same values (B, L, T), contiguous at least in the last dimension."""

    @abstractmethod
    def dense_matrices(self, values: Array, /) -> Array:
        """The same values (B, L, T, T), contiguous at least in the last two dimensions."""

    @abstractmethod
    def empty(self, like: Array, shape: tuple[int, ...], dtype: str | None = None) -> Array: ...

    @abstractmethod
    def empty_like(self, values: Array, /) -> Array:
        """An empty array with the same memory layout, which saves autograd a copy."""

    def threads(self) -> tuple[int, int]:
        """The address of the framework's parallel loop, or 0 for none; and the thread count."""
        return 0, library.own_threads()

    def rows_in_double(self) -> int:
        """How many rows so far were computed in float64 because float32 was not exact enough."""
        return int(self._library.chaincrf_rows_in_double())

    def likelihood(self, chain: Chain, objective: Objective, with_gradient: bool) -> Likelihood:
        scores = emissions, _, start, _ = self._readable(chain)
        tags, ignore_index, weights, scale, per_token = objective
        weights = None if weights is None else self.dense(weights)
        rows, total = self.empty(emissions, (emissions.shape[0],), "float64"), self.empty(start, ())
        gradient = self._like(scores) if with_gradient else None
        arguments = structs.LikelihoodArgs.pack(
            tags=self.grid(tags),
            ignores=ignore_index is not None,
            ignore_index=ignore_index or 0,
            weights=self.address(weights),
            scale=scale,
            per_token=per_token,
            rows=self.address(rows),
            total=self.address(total),
            gradient=self._addresses(gradient) if gradient else _NO_SCORES,
        )
        status = self._run("likelihood", chain, arguments, scores)
        return Likelihood(rows, total, gradient, status)

    def marginals(self, chain: Chain) -> Array:
        marginals = self.empty(chain.emissions, chain.emissions.shape)
        arguments = structs.MarginalsArgs.pack(marginals=self.grid(marginals))
        self._run("marginals", chain, arguments)
        return marginals

    def log_marginals(self, chain: Chain) -> Array:
        logs = self.empty(chain.emissions, chain.emissions.shape)
        arguments = structs.LogMarginalsArgs.pack(values=self.grid(logs), gradient=_NO_SCORES)
        self._run("log_marginals", chain, arguments)
        return logs

    def log_marginals_gradient(self, chain: Chain, weights: Array) -> Scores:
        scores, weights = self._readable(chain), self.dense_along_tags(weights)
        gradient = self._like(scores)
        arguments = structs.LogMarginalsArgs.pack(
            values=self.grid(weights), gradient=self._addresses(gradient)
        )
        self._run("log_marginals", chain, arguments, scores)
        return gradient

    def expectation(self, chain: Chain, direction: Scores) -> Array:
        along = self._readable(direction)
        values = self.empty(chain.emissions, chain.emissions.shape[:1], "float64")
        arguments = structs.ExpectationArgs.pack(
            direction=self._addresses(along), values=self.address(values)
        )
        self._run("expectation", chain, arguments)
        return values

    def covariance(self, chain: Chain, direction: Scores, weights: Array) -> tuple[Array, Scores]:
        scores, along = self._readable(chain), self._readable(direction)
        weights = self.dense(weights)
        expected, product = self.empty_like(weights), self._like(scores)
        arguments = structs.CovarianceArgs.pack(
            direction=self._addresses(along),
            weights=self.address(weights),
            expected=self.address(expected),
            product=self._addresses(product),
        )
        self._run("covariance", chain, arguments, scores)
        return expected, product

    def top_k(self, chain: Chain, k: int) -> tuple[Array, Array]:
        batch, length, _ = chain.emissions.shape
        tags = self.empty(chain.emissions, (batch, k, length), "int64")
        scores = self.empty(chain.emissions, (batch, k))
        arguments = structs.TopKArgs.pack(k=k, tags=self.address(tags), scores=self.address(scores))
        self._run("top_k", chain, arguments)
        return tags, scores

    def decode(self, chain: Chain) -> tuple[list[list[int]], int]:
        batch, length, num_tags = chain.emissions.shape
        # Plain arrays: they turn into lists several times faster than tensors do.
        tags, lengths = array("i", [0]) * (batch * length), array("q", [0]) * batch
        arguments = structs.DecodeArgs.pack(
            tags=tags.buffer_info()[0], lengths=lengths.buffer_info()[0]
        )
        status = self._run("decode", chain, arguments)
        if num_tags > 256 or sys.byteorder != "little":
            return [
                tags[b * length : b * length + n].tolist() for b, n in enumerate(lengths)
            ], status
        low = tags.tobytes()[::4]  # the low byte of each tag, which converts faster still
        return [list(low[b * length : b * length + n]) for b, n in enumerate(lengths)], status

    def sample(self, chain: Chain, uniforms: Array) -> Array:
        uniforms = self.dense(uniforms)
        tags = self.empty(uniforms, uniforms.shape, "int64")
        arguments = structs.SampleArgs.pack(
            count=uniforms.shape[1], uniforms=self.address(uniforms), tags=self.address(tags)
        )
        self._run("sample", chain, arguments)
        return tags

    def span_log_probs(self, chain: Chain, spans: Spans) -> tuple[Array, int]:
        log_probs = self.empty(chain.emissions, spans.bounds.shape[:1])
        return log_probs, self._spans(chain, spans, log_probs, None)

    def span_gradient(self, chain: Chain, spans: Spans, weights: Array) -> Scores:
        gradient = self._like(self._readable(chain))
        self._spans(chain, spans, self.dense(weights), gradient)
        return gradient

    def _spans(self, chain: Chain, spans: Spans, values: Array, gradient: Scores | None) -> int:
        given = {"bounds": spans.bounds, "before": spans.before, "after": spans.after}
        held = {name: None if part is None else self.dense(part) for name, part in given.items()}
        arguments = structs.SpansArgs.pack(
            tags=self.grid(spans.tags),
            count=len(spans.bounds),
            values=self.address(values),
            gradient=self._addresses(gradient) if gradient else _NO_SCORES,
            **{name: self.address(part) for name, part in held.items()},
        )
        return self._run("spans", chain, arguments)

    def _readable(self, scores: Scores | Chain) -> tuple[Array, ...]:
        """The scores in the kernels' layout. They may be copies: keep them until the call ends."""
        dense, transitions = self.dense, scores.transitions
        transitions = (
            dense(transitions) if transitions.ndim == 2 else self.dense_matrices(transitions)
        )
        emissions = self.dense_along_tags(scores.emissions)
        return emissions, transitions, dense(scores.start), dense(scores.end)

    def _like(self, scores: Sequence[Array]) -> Scores:
        """Empty arrays for the gradient of scores from `_readable`."""
        (emissions, transitions, start, end), like = scores, self.empty_like
        counts = (
            like(transitions) if transitions.ndim == 2 else self.empty(start, transitions.shape)
        )
        return Scores(like(emissions), counts, like(start), like(end))

    def _addresses(self, scores: Sequence[Array]) -> tuple[int, ...]:
        emissions, transitions, start, end = scores
        address = self.address
        matrices = (
            (address(transitions), 0, 0) if transitions.ndim == 2 else self._steps(transitions)
        )
        return *self.grid(emissions), *matrices, address(start), address(end)

    def _steps(self, transitions: Array) -> tuple[int, ...]:
        """The address and strides of transitions that vary. A stride of 0 marks a shared matrix."""
        (data, *strides), sizes = self.grid(transitions), transitions.shape[:2]
        # An empty array's strides are arbitrary, and may be 0.
        pairs = zip(sizes, strides if all(sizes) else (1, 1), strict=True)
        return data, *(0 if size == 1 else stride for size, stride in pairs)

    def _run(
        self, kernel: str, chain: Chain, arguments: bytes, scores: Sequence[Array] = ()
    ) -> int:
        scores = scores or self._readable(chain)
        batch, length, num_tags = scores[0].shape
        packed = structs.Chain.pack(
            is_double=scores[0].itemsize == 8,
            batch=batch,
            length=length,
            tags=num_tags,
            scores=self._addresses(scores),
            mask=self.grid(chain.mask),
            constraints=self.address(chain.constraints),
            threads=self.threads(),
            varies=scores[1].ndim == 4,
        )
        status = self._call(kernel, packed, arguments)
        if status < 0:
            raise MemoryError(f"no memory for a CRF over {batch} x {length} x {num_tags} scores")
        return status

    def _call(self, kernel: str, chain: bytes, arguments: bytes) -> int:
        status: int = self._kernels[kernel](chain, arguments)
        return status
