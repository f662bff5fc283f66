"""The forward algorithm (Rabiner 1989) and the marginals, in plain torch."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from chaincrf.torch.portable.rows import Rows

# exp of anything above this is a normal float64.
_NO_UNDERFLOW = -600.0


def forward(
    emissions: Tensor, transitions: Tensor | Callable[[int], Tensor], start: Tensor
) -> tuple[Tensor, Tensor]:
    """alpha[t, j] = emissions[t, j] + logsumexp_i(alpha[t - 1, i] + transitions[i, j]).

    Transitions that vary come as a function of the step.

    Returns alpha (L, B, T), shifted at each step to a maximum of 0, and those shifts (L, B). A CPU
    first tries the sum as a matrix product of exponentials, which is exact if no term underflows.
    """
    if (
        isinstance(transitions, Tensor)
        and emissions.is_cpu
        and emissions.dtype == torch.float64
        and (room := _NO_UNDERFLOW - _lowest_finite(transitions)) < 0
    ):
        factors = transitions.exp()
        alpha, shifts = sweep(emissions, start, lambda _, a: torch.mm(a.exp(), factors).log_())
        if _lowest_finite(alpha) > room:
            return alpha, shifts

    def step(t: int, alpha: Tensor) -> Tensor:
        matrices = transitions if isinstance(transitions, Tensor) else transitions(t)
        return (alpha[:, :, None] + matrices).logsumexp(1)

    return sweep(emissions, start, step)


def backward(rows: Rows) -> tuple[Tensor, Tensor]:
    """beta and its shifts, by `forward` on the reversed chain. beta[t] includes emissions[t]."""
    (emissions, transitions, _, end), mirror = rows.scores, (rows.mirror, rows.index)

    def leaving(t: int) -> Tensor:
        return rows.steps[rows.mirror[t - 1], rows.index].mT

    beta, shifts = forward(emissions[mirror], leaving if rows.varies else transitions.T, end)
    return beta[mirror], shifts[mirror]


def sweep(
    emissions: Tensor, start: Tensor, step: Callable[[int, Tensor], Tensor], every: int = 1
) -> tuple[Tensor, Tensor]:
    """alpha[t] = emissions[t] + step(t, alpha[t - 1]), less its maximum `every` so many steps.

    Also returns what was subtracted.
    """
    alpha, shifts, previous = emissions.clone(), emissions.new_zeros(*emissions.shape[:2], 1), None
    for t, current in enumerate(alpha.unbind()):
        previous = current.add_(start if previous is None else step(t, previous))
        if (t + 1) % every == 0:
            current -= torch.amax(current, 1, keepdim=True, out=shifts[t]).nan_to_num_(0, 0, 0)
    return alpha, shifts[..., 0]


def _lowest_finite(scores: Tensor) -> float:
    return float(scores.nan_to_num(neginf=0.0).min()) if scores.numel() else 0.0


def normalise(scores: Tensor, dim: int) -> Tensor:
    """A softmax that gives zeros where every score is -inf."""
    weights = (scores - scores.amax(dim, keepdim=True).nan_to_num_(0, 0, 0)).exp_()
    return weights.div_(weights.sum(dim, keepdim=True).clamp_(min=1))


class Posterior:
    """The distribution over each row's paths, as a Markov chain that runs from the end back.

    `log_partition` is that of the shifted scores, and the total of each step's `terms`.
    Rows that are not `alive` have no probability anywhere.
    """

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        emissions, transitions, start, end = rows.scores
        steps = rows.steps.__getitem__ if rows.varies else transitions
        self.alpha, self.shifts = forward(emissions, steps, start)
        ending = rows.at_last(self.alpha) + end
        self.closing = ending.logsumexp(1)
        self.terms = self.shifts.where(rows.on, 0)
        self.terms[rows.last, rows.index] += self.closing
        self.log_partition = rows.total(self.terms)
        self.alive = rows.filled & self.log_partition.isfinite()
        self.last_tag = normalise(ending, 1) * self.alive[:, None]

    def predecessors(self, t: int) -> Tensor:
        """(B, T, T): [b, i, j] = P(tag i at t - 1 | tag j at t)."""
        return normalise(self.alpha[t - 1, :, :, None] + self.rows.steps[t], 1)

    @cached_property
    def marginals(self) -> Tensor:
        """(L, B, T): marginals[t - 1, i] = sum_j P(i at t - 1 | j at t) marginals[t, j]."""
        marginals = self.last_tag * (self.rows.positions == self.rows.last)[..., None]
        at = marginals.unbind()
        for t in range(len(at) - 1, 0, -1):
            at[t - 1].add_((self.predecessors(t) * at[t][:, None]).sum(2))
        return marginals

    def transition_counts(self, arrivals: Tensor) -> Tensor:
        """How often each transition is expected, given the marginals times each row's weight."""
        counts = self.rows.no_counts()
        for t in range(1, len(self.alpha)):
            self.rows.count(counts, t, self.predecessors(t) * arrivals[t, :, None])
        return counts

    def expected_transitions(self, values: Tensor) -> Tensor:
        """(B,): the expected total of `values` over a path's transitions."""
        total, values = torch.zeros_like(self.log_partition), self.rows.by_step(values)
        for t in range(1, len(self.alpha)):
            total += ((self.predecessors(t) * values[t]).sum(1) * self.marginals[t]).sum(1)
        return total
