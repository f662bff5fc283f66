"""Forward-backward on rescaled probabilities (Rabiner 1989), with a bound on any underflow."""

import torch
from torch import Tensor

from chaincrf.torch.chains import may_read_values
from chaincrf.torch.portable.posterior import Posterior
from chaincrf.torch.portable.rows import Rows, take

# float64 has the range to go several steps unscaled, and to keep clear of slow subnormal numbers.
_DOUBLE_FLOOR, _DOUBLE_STEPS = 1e-250, 16


def posterior_of(rows: Rows, tolerated: float = 1.0) -> "Posterior | Scaled":
    """`Scaled` if its guard can be read. A marginal below `tolerated` may then become 0."""
    if rows.varies or not rows.batch or not may_read_values(rows.on):
        return Posterior(rows)
    return Scaled(rows, min(tolerated, torch.finfo(rows.precise).eps / 8))


@torch.inference_mode()  # which makes each of the many small operators cheaper
def _sweeps(alpha: Tensor, moves: Tensor, first: Tensor, floor: float) -> tuple[Tensor, Tensor]:
    """Multiply each alpha[t] by arriving[t] = alpha[t - 1] @ moves / scales[t - 1], in two lanes.

    A step that is rescaled gains the floor. Returns arriving and scales, as (L, 2, B, T or 1).
    """
    arriving, scales = torch.empty_like(alpha), torch.ones_like(alpha[..., :1])
    is_double, least = alpha.dtype == torch.float64, moves.new_full((), floor)
    previous = arriving[0] = first
    for t, (current, into) in enumerate(zip(alpha.unbind(), arriving.unbind(), strict=True)):
        if t and is_double:
            torch.bmm(previous, moves, out=into)
        elif t:  # in float32, a matrix product would lose the small terms that follow a large one
            torch.sum(previous[:, :, None] * moves.mT[:, None], 3, out=into)
        if is_double and (t + 1) % _DOUBLE_STEPS:
            previous = current.mul_(into)
        else:
            torch.addcmul(least, into, current, out=current)
            previous = current / torch.amax(current, 2, keepdim=True, out=scales[t])
    return arriving, scales


class Scaled:
    """What `Posterior` gives, for fixed transitions. Rows that fail the guard still go to it."""

    def __init__(self, rows: Rows, tolerated: float) -> None:
        emissions, transitions, *ends = rows.scores
        self.rows, self._moves = rows, transitions.exp()
        # What underflow takes can grow by T with each step until the next rescaling.
        steps = _DOUBLE_STEPS if rows.precise == torch.float64 else 1
        floor = max(_DOUBLE_FLOOR, 4 * rows.num_tags**steps * torch.finfo(rows.precise).tiny)
        # The backward algorithm is the forward one on the mirrored chain, in a second lane.
        mirror, index = rows.mirror, rows.index
        alpha = take(emissions.exp(), torch.stack([rows.positions, mirror], 1), index)
        moves, first = torch.stack([self._moves, self._moves.T]), torch.stack(ends).exp_()[:, None]
        arriving, scales = _sweeps(alpha, moves, first, floor)
        joint = take(alpha.flatten(0, 1), 2 * mirror + 1, index).mul_(arriving[:, 0])
        overlap = joint.sum(2)
        inverse = overlap.reciprocal().where(rows.on, 0)

        # The floor exceeds what underflow takes, and `risk` bounds the probability that it added.
        risk = inverse.sum(0) * ((2 * rows.num_tags * arriving.amax() + 1) * floor)
        self.alive = rows.filled & ~rows.broken
        is_trusted = self.alive & (risk < tolerated / 2)
        self._failed = (self.alive ^ is_trusted).nonzero()[:, 0]
        joint *= inverse.where(is_trusted, 0)[..., None]
        # A tag that only the floor has reached gets exactly 0.
        self.marginals = torch.threshold_(joint, 2 * risk.where(is_trusted, 0).max().item(), 0)
        # P(i at t - 1 | j at t) = before[t - 1, i] moves[i, j] / arriving[t, j]
        self._before = alpha[:-1, 0] / scales[:-1, 0]
        self._arriving = arriving[1:, 0].clamp(min=floor)
        self.terms = overlap.where(rows.positions == rows.last, scales[:, 0, :, 0])
        self.terms = self.terms.where(rows.on, 1).log_()

        self._exact = Posterior(rows.select(self._failed)) if len(self._failed) else None
        if self._exact:
            self._arriving[:, self._failed] = torch.inf
            self.terms[:, self._failed] = self._exact.terms
            self.alive[self._failed] = self._exact.alive
            self.marginals[:, self._failed] = self._exact.marginals
        self.log_partition = rows.total(self.terms)

    def transition_counts(self, arrivals: Tensor) -> Tensor:
        left, right = self._before.flatten(0, 1), (arrivals[1:] / self._arriving).flatten(0, 1)
        # With `out`, autocast leaves a product alone.
        counts = torch.mm(left.T, right, out=self.rows.no_counts()).mul_(self._moves)
        if self._exact:
            counts += self._exact.transition_counts(arrivals[:, self._failed])
        return counts

    def expected_transitions(self, values: Tensor) -> Tensor:
        # Impossible tags are taken out, since a huge value would magnify their floor.
        left = (self._before * self.marginals[:-1].sign()).flatten(0, 1)
        onward = torch.mm(left, self._moves * values, out=torch.empty_like(left))
        total = (self.marginals[1:] / self._arriving * onward.view_as(self._before)).sum((0, 2))
        if self._exact:
            total[self._failed] = self._exact.expected_transitions(values)
        return total
