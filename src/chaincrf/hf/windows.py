"""Runs the encoder on rows that hold several windows of one long text, end to end."""

from typing import Any

import torch
from torch import Tensor, nn


def encode_windows(encoder: nn.Module, inputs: dict[str, Any], window_of_piece: Tensor) -> Any:
    """The encoder's output, after it has read each window as a row of its own.

    The hidden states go back to their places in the (B, L) batch. The attentions stay per window.

    Args:
        window_of_piece: (B, L), each piece's window, counted from 1 in each row. Padding has 0.
    """
    real = window_of_piece > 0
    row_and_window = torch.stack([real.nonzero()[:, 0], window_of_piece[real]])
    _, lengths = row_and_window.unique_consecutive(dim=1, return_counts=True)  # type: ignore[no-untyped-call]
    filled = torch.arange(int(lengths.max()), device=real.device) < lengths[:, None]
    per_piece = {
        name: _move(value, real, filled)
        for name, value in inputs.items()
        if isinstance(value, Tensor) and value.shape[:2] == real.shape
    }
    per_piece["attention_mask"] = filled.long()
    output = encoder(**inputs | per_piece)
    output.last_hidden_state = _move(output.last_hidden_state, filled, real)
    if output.get("hidden_states"):
        output.hidden_states = tuple(_move(layer, filled, real) for layer in output.hidden_states)
    return output


def _move(values: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """The values that the mask `source` selects, placed where `target` is on, among zeros."""
    moved = values.new_zeros(*target.shape, *values.shape[2:])
    moved[target.to(values.device)] = values[source.to(values.device)]
    return moved
