"""`LinearChain` for NumPy: it checks the arguments of each query and calls the engine."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chaincrf.engine import checks, divergence, varying
from chaincrf.engine.interface import NOT_FINITE, Chain, Objective, Paths, Scores, Spans
from chaincrf.numpy.native import kernels

Array = NDArray[Any]


class LinearChain:
    """The arguments, methods and results of `chaincrf.LinearChain`, on NumPy arrays.

    It needs no torch and has no derivatives. `sample` takes a NumPy `Generator`.
    """

    def __init__(
        self,
        emissions: ArrayLike,
        transitions: ArrayLike,
        start: ArrayLike | None = None,
        end: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
        allowed: ArrayLike | None = None,
    ) -> None:
        kernels()
        emissions, *given = scores = checks.scores_fit(np, emissions, transitions, start, end)
        is_double = checks.needs_float64(*(part.dtype.name for part in scores))
        self._dtype = dtype = np.float64 if is_double else np.float32
        emissions = np.require(emissions, dtype, "A")
        on = np.ones(emissions.shape[:2], bool) if mask is None else np.array(mask, bool)
        checks.is_per_position("mask", on, emissions)
        if allowed is not None:
            flags = checks.flags(np, "allowed", allowed, emissions.shape)
            penalty = np.where(flags, dtype(0), -np.inf)
            with np.errstate(invalid="ignore"):  # adding keeps a forbidden tag's NaN or +inf
                emissions = np.add(emissions, penalty, dtype=dtype)
        # Copy the weights, which the caller may go on training. Per-step matrices are too large.
        weights = (
            np.require(part, dtype, "A")
            if varying.is_per_step(part)
            else np.array(part, dtype, order="C")
            for part in given
        )
        self._chain = Chain._make((emissions, *weights, on, None))

    def log_partition(self) -> Array:
        """(B,): the log of the sum of exp(score) over all paths."""
        return self._rounded(_log_partition(self._chain))

    def log_prob(self, tags: ArrayLike) -> Array:
        """(B,) for tags (B, L), or (B, n) for (B, n, L); -inf if impossible, or all -1."""
        chain, paths = self._chain, _indices("tags", tags)
        batch, length, num_tags = chain.emissions.shape
        if paths.ndim != 3:
            checks.is_per_position("tags", paths, chain.emissions)
            result = kernels().likelihood(chain, Objective(paths), False)
            if result.suspect & NOT_FINITE:
                return self.log_prob(paths[:, None])[:, 0]
            return self._rounded(result.rows)

        checks.has_shape("tags", paths, (batch, paths.shape[1], length))
        missing = checks.missing_paths(paths, self._on[:, None])
        paths = np.where(missing[:, :, None], 0, paths)
        checks.tags_in_range(paths, self._on[:, None], num_tags)
        scores = divergence.without_shifts(np, chain)
        log_partition = _log_partition(Chain(*scores, self._on, None))[:, None]
        with np.errstate(invalid="ignore"):
            totals = np.where(missing, -np.inf, _path_scores(scores, paths, self._on))
            log_probs = np.minimum(totals - log_partition, 0)
        return self._rounded(np.where(log_partition == -np.inf, -np.inf, log_probs))

    def marginals(self) -> Array:
        """(B, L, T): the probability of each tag at each position."""
        return self._rounded(kernels().marginals(self._chain))

    def log_marginals(self) -> Array:
        """(B, L, T): the log-marginals, with no underflow; -inf where the mask is off."""
        return self._rounded(kernels().log_marginals(self._chain))

    def pair_marginals(self) -> Array:
        """(B, L, T, T): the probability that the step into position t goes from tag i to tag j."""
        chain = varying.with_every_step(np, self._chain)
        counts: Any = kernels().likelihood(chain, Objective(), True).gradient
        return self._rounded(counts.transitions)

    def entropy(self) -> Array:
        """(B,): the entropy of each row's distribution over paths, in nats."""
        *scores, _, _ = self._chain
        return self._rounded(np.maximum(kernels().expectation(self._chain, Scores(*scores)), 0))

    def kl(self, other: "LinearChain") -> Array:
        """(B,): KL(self || other), in nats; +inf where `other` forbids a path of this chain."""
        checks.is_a_chain(other, LinearChain)
        checks.has_shape("other", other._chain.emissions, self._chain.emissions.shape)
        checks.masks_agree(self._on != other._on)
        p, q = varying.alike(np, self._chain, other._chain)
        with np.errstate(invalid="ignore"):
            kl: Array = divergence.kl(kernels(), np, p, q)[0]
        return kl.astype(np.promote_types(self._dtype, other._dtype))

    def viterbi(self) -> Paths:
        """The best path: `tags` (B, L) and `scores` (B,).

        Ties go to the lowest last tag, then to the lowest predecessor.
        """
        tags, scores = self.top_k(1)
        return Paths(tags[:, 0], scores[:, 0])

    def top_k(self, k: int) -> Paths:
        """The k best paths, best first: `tags` (B, k, L) and `scores` (B, k).

        Where a row has fewer paths, the rest have tags -1 and score -inf.
        """
        return Paths(*kernels().top_k(self._chain, checks.count("k", k, 1)))

    def sample(self, n: int, generator: np.random.Generator | None = None) -> Array:
        """(B, n, L): independent, exact draws from each row's distribution."""
        batch, length = self._on.shape
        uniforms = np.random.default_rng(generator).random((batch, checks.count("n", n, 0), length))
        tags: Array = kernels().sample(self._chain, uniforms)
        return tags

    def span_log_probs(
        self,
        tags: ArrayLike,
        spans: ArrayLike,
        *,
        before: ArrayLike | None = None,
        after: ArrayLike | None = None,
    ) -> Array:
        """(N,): log P(y[start:stop] = tags[b, start:stop]) for each (b, start, stop) of `spans`.

        `before` and `after`, boolean (N, T), give the tags that the nearest position that is on
        may take on each side of a span.
        """
        emissions = self._chain.emissions
        query = checks.spans_fit(np, _indices, emissions, Spans(tags, spans, before, after))
        log_probs, suspect = kernels().span_log_probs(self._chain, query)
        if suspect & NOT_FINITE:
            checks.spans_in_range(query, self._on, emissions.shape[2])
        return self._rounded(log_probs)

    @property
    def _on(self) -> Array:
        return np.asarray(self._chain.mask)

    def _rounded(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return values.astype(self._dtype, copy=False)


def _log_partition(chain: Chain) -> Array:
    rows: Array = kernels().likelihood(chain, Objective(), False).rows
    return rows


def _path_scores(scores: Scores, tags: Array, on: Array) -> Array:
    """(B, n): the total score of each of `tags` (B, n, L)."""
    totals = np.zeros(tags.shape[:2])
    for row in np.flatnonzero(on.any(1)):
        steps = np.flatnonzero(on[row])
        paths = tags[row][:, steps]
        totals[row] = scores.start[paths[:, 0]] + scores.end[paths[:, -1]]
        totals[row] += scores.emissions[row, steps, paths].sum(1)
        pairs = paths[:, :-1], paths[:, 1:]
        totals[row] += varying.transitions_at(scores.transitions, row, steps[1:], *pairs).sum(1)
    return totals


def _indices(name: str, values: ArrayLike) -> Array:
    checks.holds_integers(name, np.asarray(values).dtype.name)
    return np.require(values, np.int64, "A")
