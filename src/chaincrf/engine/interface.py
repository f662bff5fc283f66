"""What every back end computes. Shapes use B rows, L positions and T tags.

A back end knows nothing of autograd and raises nothing about values: a row that it cannot answer
gets NaN or -inf. Results marked float64 are so on every device that has it, so that callers can
subtract two log-partitions without losing the difference.
"""

from typing import Any, NamedTuple, Protocol, TypeAlias

Array: TypeAlias = Any
"""A torch tensor, or an array of NumPy or JAX."""


class Scores(NamedTuple):
    """A number for each emission and transition: scores, or a gradient or direction for them.

    Transitions that vary are (B or 1, L or 1, T, T), and [b, t] scores the step into position t. A
    gradient or direction for them has their shape.
    """

    emissions: Array  # (B, L, T), any strides
    transitions: Array  # (T, T), [from, to]
    start: Array  # (T,)
    end: Array  # (T,)


class Chain(NamedTuple):
    """A batch of chains. The scores are all float32 or all float64, on one device."""

    emissions: Array
    transitions: Array
    start: Array
    end: Array
    mask: Array | None  # (B, L) bool, true where the position is on
    constraints: Array | None  # (T + 2, T) bool, true where allowed: the transitions, start, end

    def with_scores(
        self,
        emissions: Array = None,
        transitions: Array = None,
        start: Array = None,
        end: Array = None,
    ) -> "Chain":
        """A copy with the scores that are given. Older torch cannot trace `_replace` or `_make`."""
        return Chain(
            self.emissions if emissions is None else emissions,
            self.transitions if transitions is None else transitions,
            self.start if start is None else start,
            self.end if end is None else end,
            self.mask,
            self.constraints,
        )


class Objective(NamedTuple):
    """The number `scale * sum(weights * rows)`, where a row of weight 0 counts for nothing.

    A row's value is the log-likelihood of its `tags`, or its log-partition if there are none.
    """

    tags: Array | None = None  # (B, L) int64
    ignore_index: int | None = None  # a position that holds this tag is off
    weights: Array | None = None  # (B,), in the scores' dtype
    scale: float = 1.0
    per_token: bool = False  # also divide by the count of positions that are on


class Spans(NamedTuple):
    """Spans of a tag sequence, and the tags that are allowed just before and after each."""

    tags: Array  # (B, L) int64
    bounds: Array  # (N, 3) int64: row, start, stop
    before: Array | None  # (N, T) bool
    after: Array | None  # (N, T) bool


class Paths(NamedTuple):
    """Tags, with -1 where the mask is off or there is no path, and their unnormalised scores."""

    tags: Array
    scores: Array


def path_weights(xp: Any, gradient: Array, scores: Array) -> Array:
    """The weight of each path in a backward pass, given the gradient that reaches its score.

    A path that does not exist has none. A score of NaN passes NaN on, unless it is unused.
    """
    weights = xp.where(xp.isfinite(scores), gradient, 0)
    return xp.where(xp.isnan(scores) & (gradient != 0), xp.nan, weights)


# A back end's flags for input that may be wrong. Callers run their slow checks only if one is set.
# A back end that cannot tell without waiting for the device reports ANYTHING.
NOT_FINITE = 1  # some result is NaN or infinite
LATE_START = 2  # some row's first position is off
ANYTHING = NOT_FINITE | LATE_START


class Likelihood(NamedTuple):
    rows: Array  # (B,), float64
    total: Array  # (), the objective
    gradient: Scores | None  # of the objective
    # The flags above. Triton instead leaves three booleans on the device: whether a first position
    # is off, a tag is out of range, and a transition is forbidden. Its gradient is already 0 for
    # forbidden transitions.
    suspect: Any


class Backend(Protocol):
    """The kernels. All take O(B L T^2) time and O(B L T) memory, times k or n where given.

    Transitions that vary add their own size to that.
    """

    def likelihood(self, chain: Chain, objective: Objective, with_gradient: bool) -> Likelihood:
        """The objective and, if asked for, its gradient, in one pass."""

    def marginals(self, chain: Chain) -> Array:
        """(B, L, T): the probability of each tag at each position."""

    def log_marginals(self, chain: Chain) -> Array:
        """(B, L, T): the log-marginals, accurate even for tiny ones; -inf where the mask is off."""

    def log_marginals_gradient(self, chain: Chain, weights: Array) -> Scores:
        """The gradient of sum(weights * log-marginals). `weights` is 0 wherever those are -inf."""

    def expectation(self, chain: Chain, direction: Scores) -> Array:
        """(B,), float64: the log-partition less a path's expected total of `direction`.

        With the chain's own scores for direction, that is the entropy. -inf in `direction` counts
        as 0, and a row with no path gives 0.
        """

    def covariance(self, chain: Chain, direction: Scores, weights: Array) -> tuple[Array, Scores]:
        """Two derivatives along `direction`, which must be finite.

        The first is that of each row's log-partition, (B,). The second is that of the gradient of
        sum(weights * log-partitions), which is a Hessian-vector product.
        """

    def top_k(self, chain: Chain, k: int) -> tuple[Array, Array]:
        """The k best paths, (B, k, L), and their scores, (B, k)."""

    def decode(self, chain: Chain) -> tuple[list[list[int]], int]:
        """Each row's best path over its positions that are on, and the flags of suspect input."""

    def sample(self, chain: Chain, uniforms: Array) -> Array:
        """(B, n, L) paths, from as many float64 draws from [0, 1)."""

    def span_log_probs(self, chain: Chain, spans: Spans) -> tuple[Array, int]:
        """(N,) log-probabilities, NaN for a span or tag out of range; and the flags."""

    def span_gradient(self, chain: Chain, spans: Spans, weights: Array) -> Scores:
        """The gradient of sum(weights * log-probabilities). An impossible or bad span adds none."""
