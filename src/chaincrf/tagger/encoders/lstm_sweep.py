"""A BiLSTM's output without gradient, on the native library, in half of torch's arithmetic.

Most of an LSTM's work is the product of its input with the input weights, and most of our input
depends on the unit alone. So that product is taken once for each distinct unit. Padding costs
nothing, since the rows drop out as they end.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.native import Native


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


def kernels_for(lstm: nn.LSTM) -> Native | None:
    """The native kernels, if they are in use and can run this LSTM."""
    weight = next(lstm.parameters())
    fits = weight.is_cpu and weight.dtype is torch.float32 and lstm.hidden_size % 16 == 0
    return backend if fits and isinstance(backend := backend_for(weight), Native) else None


def sweep(kernels: Native, lstm: nn.LSTM, inputs: Inputs, mask: Tensor) -> Tensor:
    """(B, L, 2 H) for a bidirectional LSTM of one layer and no bias. Padding gets zeros."""
    by_input, by_state = (
        torch.stack([getattr(lstm, f"weight_{kind}_l0{end}") for end in ("", "_reverse")]).mT
        for kind in ("ih", "hh")
    )
    own_gates = inputs.own @ by_input[:, inputs.own_columns]
    weights = torch.cat([by_input[:, ~inputs.own_columns], by_state], 1)
    states = weights.new_zeros(*mask.shape, 2 * lstm.hidden_size, dtype=torch.float32)
    kernels.lstm(
        own_gates=own_gates.float(),
        which=inputs.which.long(),
        rest=inputs.rest.float(),
        weights=weights.float(),
        lengths=mask.sum(1),
        states=states,
    )
    return states
