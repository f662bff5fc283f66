"""A BiLSTM's output without gradient, in about half the arithmetic of torch's own kernel.

Most of an LSTM's work is the product of its input with the input weights, and most of our input
depends on the unit alone. So that product is taken once for each distinct unit. Padding costs
nothing, since the rows drop out as they end.
"""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Inputs(NamedTuple):
    """The input (B, L, I), split by whether a column depends on the unit alone."""

    own_columns: Tensor
    """(I,), boolean."""
    own: Tensor
    """(U, own columns), for each distinct unit."""
    which: Tensor
    """(B, L): each position's row of `own`."""
    rest: Tensor
    """(B, L, other columns)."""


def sweep(lstm: nn.LSTM, inputs: Inputs, mask: Tensor) -> Tensor:
    """(B, L, 2 H) for a bidirectional LSTM of one layer and no bias. Padding gets any vector.

    With the gates i, f, g, o = W x + R h, a step is

        c = sigmoid(f) c + sigmoid(i) tanh(g),    h = sigmoid(o) tanh(c)

    and tanh(x) = 2 sigmoid(2 x) - 1 leaves only sigmoids, which cost half as much. So the loop
    keeps 2 c, and the weights of g are doubled.
    """
    size = lstm.hidden_size
    by_input, by_state = _weights(lstm, "ih"), _weights(lstm, "hh")
    own_gates = (inputs.own @ by_input[:, inputs.own_columns]).flatten(0, 1)
    by_rest = by_input[:, ~inputs.own_columns]
    positions, counts = _in_step_order(mask)
    direction = torch.arange(2)[:, None]
    rows = inputs.which.take(positions) + direction * len(inputs.own)
    rest = inputs.rest.flatten(0, 1)
    states = own_gates.new_empty(2, positions.size(1), size)
    state, cell = own_gates.new_zeros(2, 2, counts[0], size)
    zero = own_gates.new_zeros(())
    for start, stop in pairwise(accumulate(counts, initial=0)):
        count = stop - start
        gates = torch.embedding(own_gates, rows[:, start:stop])
        if rest.size(1):
            gates.baddbmm_(torch.embedding(rest, positions[:, start:stop]), by_rest)
        i, f, g, o = gates.baddbmm_(state[:, :count], by_state).sigmoid_().chunk(4, 2)
        cell = (cell[:, :count] * f).addcmul_(i, g, value=4).sub_(i, alpha=2)
        state = torch.addcmul(zero, cell.sigmoid().sub_(0.5), o, value=2, out=states[:, start:stop])
    homes = positions.new_zeros(mask.numel(), 2)
    homes[positions, direction] = torch.arange(positions.numel()).view_as(positions)
    return torch.embedding(states.flatten(0, 1), homes).view(*mask.shape, 2 * size)


def _weights(lstm: nn.LSTM, kind: str) -> Tensor:
    """(2 directions, inputs, 4 H), with those of the gate g doubled."""
    both = torch.stack([getattr(lstm, f"weight_{kind}_l0{end}").T for end in ("", "_reverse")])
    both.chunk(4, 2)[2].mul_(2)
    return both


def _in_step_order(mask: Tensor) -> tuple[Tensor, list[int]]:
    """The flat positions (2 directions, N) in the order of reading, and how many each step reads.

    Within a step the longest rows come first, so that the rows still going are a prefix.
    """
    lengths, order = mask.sum(1).sort(descending=True, stable=True)
    step, rank = mask[order].T.nonzero().unbind(1)
    first = order[rank] * mask.size(1)
    positions = torch.stack([first + step, first + lengths[rank] - 1 - step])
    return positions, step.bincount().tolist()
