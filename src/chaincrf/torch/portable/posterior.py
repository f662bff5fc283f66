"""The forward algorithm (Rabiner 1989) and the marginals, in plain torch."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from chaincrf.torch.portable.rows import Rows, peak

# exp of anything above this is a normal float64, with room to sum many reciprocals.
_NO_UNDERFLOW = -600.0


def forward(
    emissions: Tensor, transitions: Tensor | Callable[[int], Tensor], start: Tensor
) -> tuple[Tensor, Tensor, bool]:
    """alpha[t, j] = emissions[t, j] + logsumexp_i(alpha[t - 1, i] + transitions[i, j]).

    Transitions that vary come as a function of the step.

    Returns alpha (L, B, T), shifted at each step to a maximum of 0; those shifts (L, B); and
    whether the sum could be taken as a matrix product of exponentials. That is exact when no term
    underflows, which alpha shows. Only a CPU tries it, since reading alpha would stall a GPU.
    """
    if (
        isinstance(transitions, Tensor)
        and emissions.is_cpu
        and (room := _NO_UNDERFLOW - _lowest_finite(transitions)) < 0
    ):
        factors = transitions.exp()
        alpha, shifts = sweep(emissions, start, lambda _, a: torch.mm(a.exp(), factors).log_())
        if _lowest_finite(alpha) > room:
            return alpha, shifts, True

    def step(t: int, alpha: Tensor) -> Tensor:
        matrices = transitions if isinstance(transitions, Tensor) else transitions(t)
        return (alpha[:, :, None] + matrices).logsumexp(1)

    return *sweep(emissions, start, step), False


def backward(rows: Rows) -> tuple[Tensor, Tensor]:
    """beta and its shifts, by `forward` on the reversed chain. beta[t] includes emissions[t]."""
    emissions, transitions, _, end = rows.scores
    steps = torch.arange(len(emissions), device=end.device)[:, None]
    mirror = (rows.last - steps).where(rows.on, steps), rows.index

    def leaving(t: int) -> Tensor:
        return rows.steps[mirror[0][t - 1], rows.index].mT

    beta, shifts, _ = forward(emissions[mirror], leaving if rows.varies else transitions.T, end)
    return beta[mirror], shifts[mirror]


def sweep(
    emissions: Tensor, start: Tensor, step: Callable[[int, Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """alpha[t] = emissions[t] + step(t, alpha[t - 1]), less its maximum; and those maxima."""
    alpha = emissions.clone()
    shifts: list[Tensor] = []
    previous = None
    for t, current in enumerate(alpha.unbind()):
        current += start if previous is None else step(t, previous)
        shifts.append(peak(current))
        previous = current.sub_(shifts[-1])
    return alpha, torch.stack(shifts)[..., 0]


def _lowest_finite(scores: Tensor) -> float:
    return float(scores.nan_to_num(neginf=0.0).min()) if scores.numel() else 0.0


def normalise(scores: Tensor, dim: int) -> Tensor:
    """A softmax that gives zeros where every score is -inf."""
    weights = (scores - peak(scores, dim)).exp_()
    return weights.div_(weights.sum(dim, keepdim=True).clamp_(min=1))


class Posterior:
    """The distribution over each row's paths, as a Markov chain that runs from the end back.

    `log_partition` is that of the shifted scores: NaN for a broken row, 0 for an empty one.
    Rows that are not `alive` have no probability anywhere.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        emissions, transitions, start, end = rows.scores
        steps = rows.steps.__getitem__ if rows.varies else transitions
        self.alpha, self.shifts, self._by_product = forward(emissions, steps, start)
        ending = rows.at_last(self.alpha) + end
        self.closing = ending.logsumexp(1)
        total = self.shifts.where(rows.on, 0).sum(0) + self.closing
        self.log_partition = total.where(rows.filled, 0).masked_fill(rows.broken, torch.nan)
        self.alive = rows.filled & self.log_partition.isfinite()
        self.last_tag = normalise(ending, 1) * self.alive[:, None]

    def predecessors(self, t: int) -> Tensor:
        """(B, T, T): [b, i, j] = P(tag i at t - 1 | tag j at t)."""
        return normalise(self.alpha[t - 1, :, :, None] + self.rows.steps[t], 1)

    @cached_property
    def _factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """`predecessors` as a product: left[t - 1, b, i] * middle[i, j] * right[t - 1, b, j]."""
        left, middle = self.alpha[:-1].exp(), self.rows.scores.transitions.exp()
        return left, middle, (left @ middle).reciprocal_().nan_to_num_(posinf=0.0)

    @cached_property
    def marginals(self) -> Tensor:
        """(L, B, T): marginals[t - 1, i] = sum_j P(i at t - 1 | j at t) marginals[t, j]."""
        marginals = self.last_tag * self.rows.is_last[..., None]
        at = marginals.unbind()
        if self._by_product:
            left, middle, right = self._factors
            lefts, rights, backward = left.unbind(), right.unbind(), middle.T
            for t in range(len(at) - 1, 0, -1):
                at[t - 1].addcmul_(lefts[t - 1], torch.mm(at[t] * rights[t - 1], backward))
        else:
            for t in range(len(at) - 1, 0, -1):
                at[t - 1].add_((self.predecessors(t) * at[t][:, None]).sum(2))
        return marginals

    def transition_counts(self, weights: Tensor) -> Tensor:
        """How often each transition is expected in the weighted rows."""
        if self._by_product:
            left, middle, right = self._factors
            arrivals = (self.marginals[1:] * right).mul_(weights[:, None])
            return middle * (left.flatten(0, 1).T @ arrivals.flatten(0, 1))
        counts = self.rows.no_counts()
        for t in range(1, len(self.alpha)):
            arrivals = self.marginals[t] * weights[:, None]
            self.rows.count(counts, t, self.predecessors(t) * arrivals[:, None])
        return counts

    def expected_transitions(self, values: Tensor) -> Tensor:
        """(B,): the expected total of `values` over a path's transitions."""
        if self._by_product:
            left, middle, right = self._factors
            return ((left @ (middle * values)) * right * self.marginals[1:]).sum((0, 2))
        total, values = torch.zeros_like(self.log_partition), self.rows.by_step(values)
        for t in range(1, len(self.alpha)):
            total += ((self.predecessors(t) * values[t]).sum(1) * self.marginals[t]).sum(1)
        return total
