"""What every back end computes. Shapes use B rows, L positions and T tags.

A back end knows nothing of autograd and raises nothing about values: a row that it cannot answer
gets NaN or -inf. "Wide" results are float64 where the device has it, so that callers can subtract
two log-partitions without losing the difference.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Scores(NamedTuple):
    """One number for each emission and each move: scores, or a gradient or direction for them."""

    emissions: Tensor  # (B, L, T), any strides
    transitions: Tensor  # (T, T), [from, to]
    start: Tensor  # (T,)
    end: Tensor  # (T,)


class Chain(NamedTuple):
    """A batch of chains. The scores are all float32 or all float64, on one device."""

    emissions: Tensor
    transitions: Tensor
    start: Tensor
    end: Tensor
    mask: Tensor | None  # (B, L) bool, true where the position is on
    constraints: Tensor | None  # (T + 2, T) bool, true where allowed: the transitions, start, end


class Objective(NamedTuple):
    """The number `scale * sum(weights * rows)`, where a row of weight 0 counts for nothing.

    A row's value is the log-likelihood of its `tags`, or its log-partition if there are none.
    """

    tags: Tensor | None = None  # (B, L) int64
    ignore_index: int | None = None  # a position that holds this tag is off
    weights: Tensor | None = None  # (B,), in the scores' dtype
    scale: float = 1.0
    per_token: bool = False  # also divide by the count of positions that are on


class Spans(NamedTuple):
    """Stretches of a tagging, and the tags that may stand on either side of each."""

    tags: Tensor  # (B, L) int64
    bounds: Tensor  # (N, 3) int64: row, start, stop
    before: Tensor | None  # (N, T) bool
    after: Tensor | None  # (N, T) bool


# What a back end reports as possibly wrong, so that clean input pays for no check. One that
# cannot tell without reading from the device reports ANYTHING.
NOT_FINITE = 1  # some result is NaN or infinite
LATE_START = 2  # some row's first position is off
ANYTHING = NOT_FINITE | LATE_START


class Likelihood(NamedTuple):
    rows: Tensor  # (B,), wide
    total: Tensor  # (), the objective
    gradient: Scores | None  # of the objective
    # Or, from a back end that finds the faults on the device and leaves them there, (3,) bool:
    # whether some row starts late, some tag is out of range, and some move is forbidden. Its
    # gradient is then already 0 for the forbidden moves.
    suspect: int | Tensor


class Backend(Protocol):
    """The kernels. All take O(B L T^2) time and O(B L T) memory, times k or n where given."""

    def likelihood(self, chain: Chain, objective: Objective, with_gradient: bool) -> Likelihood:
        """The objective, and in the same pass its gradient."""

    def marginals(self, chain: Chain) -> Tensor:
        """(B, L, T): the probability of each tag at each position."""

    def expectation(self, chain: Chain, direction: Scores) -> Tensor:
        """(B,), wide: the log-partition less a path's expected total of `direction`.

        With the chain's own scores for direction, that is the entropy. -inf in `direction` counts
        as 0, and a row with no path gives 0.
        """

    def covariance(self, chain: Chain, direction: Scores, weights: Tensor) -> tuple[Tensor, Scores]:
        """The derivatives along a finite `direction` of each row's log-partition, (B,), and of
        the gradient of their weighted sum: a Hessian-vector product."""

    def top_k(self, chain: Chain, k: int) -> tuple[Tensor, Tensor]:
        """The k best paths, (B, k, L), and their scores, (B, k)."""

    def decode(self, chain: Chain) -> tuple[list[list[int]], int]:
        """Each row's best path over its positions that are on, and what is suspect."""

    def sample(self, chain: Chain, uniforms: Tensor) -> Tensor:
        """(B, n, L) paths, from as many wide draws from [0, 1)."""

    def span_log_probs(self, chain: Chain, spans: Spans) -> tuple[Tensor, int]:
        """(N,) log-probabilities, NaN for a span or tag out of range, and what is suspect."""


def precise_dtype(device: torch.device) -> torch.dtype:
    """The most precise dtype that the device computes in."""
    return torch.float32 if device.type == "mps" else torch.float64


def dense(tensor: Tensor) -> Tensor:
    """The values in order, as memory holds them: a view can also be lazily negated."""
    if tensor.is_contiguous() and not tensor.is_neg():
        return tensor
    return tensor.contiguous().resolve_neg()


def positions_on(chain: Chain, objective: Objective | None = None) -> Tensor:
    """(B, L) bool: the mask, less the positions that the objective ignores."""
    on = chain.mask
    if on is None:
        on = chain.emissions.new_ones(chain.emissions.shape[:2], dtype=torch.bool)
    if objective is None or objective.tags is None or objective.ignore_index is None:
        return on
    return on & (objective.tags != objective.ignore_index)


def constrained_scores(chain: Chain, forbidden: float = -torch.inf) -> Scores:
    """The chain's scores, with `forbidden` for each move that it forbids."""
    emissions, transitions, start, end, _, moves = chain
    if moves is not None:
        transitions = transitions.where(moves[:-2], forbidden)
        start = start.where(moves[-2], forbidden)
        end = end.where(moves[-1], forbidden)
    return Scores(emissions, transitions, start, end)
