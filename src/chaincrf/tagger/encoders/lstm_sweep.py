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
    """(B, L, 2 H) for a bidirectional LSTM of one layer and no bias; 0 where `mask` is off.

    With the gates i, f, g, o = W x + R h, a step is

        c = sigmoid(f) c + sigmoid(i) tanh(g),    h = sigmoid(o) tanh(c)

    and tanh(x) = 2 sigmoid(2 x) - 1 leaves only sigmoids, which cost half as much. The loop keeps
    2 c and h / 2, and the weights take up the factors.
    """
    size = lstm.hidden_size
    by_input, by_state = _weights(lstm, "ih"), 2 * _weights(lstm, "hh")
    own_gates = (inputs.own @ by_input[:, inputs.own_columns]).flatten(0, 1)
    by_rest = by_input[:, ~inputs.own_columns]
    positions, counts = _in_step_order(mask)
    rows = inputs.which.flatten()[positions] + torch.tensor([[0], [len(inputs.own)]])
    rest = inputs.rest.flatten(0, 1)[positions]
    halves = own_gates.new_empty(*positions.shape, size)
    half, cell = own_gates.new_zeros(2, 2, counts[0], size)
    for start, stop in pairwise(accumulate(counts, initial=0)):
        count = stop - start
        gates = nn.functional.embedding(rows[:, start:stop], own_gates)
        if rest.size(2):
            gates.baddbmm_(rest[:, start:stop], by_rest)
        i, f, g, o = gates.baddbmm_(half[:, :count], by_state).sigmoid_().chunk(4, 2)
        cell = (cell[:, :count] * f).addcmul_(i, g, value=4).sub_(i, alpha=2)
        half = torch.mul(cell.sigmoid().sub_(0.5), o, out=halves[:, start:stop])
    hidden = halves.new_zeros(2 * mask.numel(), size)
    places = 2 * positions + torch.tensor([[0], [1]])
    hidden.index_copy_(0, places.flatten(), halves.mul_(2).flatten(0, 1))
    return hidden.view(*mask.shape, 2 * size)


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
