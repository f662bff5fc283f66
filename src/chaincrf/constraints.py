"""The moves that a layer allows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from chaincrf.kernels.operators import is_traced
from chaincrf.schemes import TagSet


def table(source: TagSet | Sequence[Any], num_tags: int) -> Tensor:
    """The three masks as one (T + 2, T) table, on the CPU.

    It is no buffer of the layer: it stays out of the state dict, and it keeps its values when a
    model is built on the meta device and filled in later.
    """
    if isinstance(source, TagSet):
        if len(source) != num_tags:
            raise ValueError(f"constraints has {len(source)} labels, but num_tags is {num_tags}")
        source = source.allowed_moves()
    if not isinstance(source, Sequence) or len(source) != 3 or isinstance(source[0], str):
        raise ValueError(
            "constraints must be a TagSet, such as TagSet(labels), or three boolean masks "
            f"(transitions, start, end), got {source!r:.80}"
        )
    transitions = _mask("transitions", source[0], (num_tags, num_tags))
    start, end = _mask("start", source[1], (num_tags,)), _mask("end", source[2], (num_tags,))
    # Made in inference mode, the table could never be saved for a backward pass.
    with torch.inference_mode(False):
        return torch.cat([transitions, start[None], end[None]])


class DeviceCopies:
    """A layer's table on each device that it has met. Its `nn.DataParallel` replicas share this."""

    def __init__(self) -> None:
        self._copies: dict[torch.device, Tensor] = {}

    def beside(self, moves: Tensor, tensor: Tensor) -> Tensor:
        """`moves`, on the device of `tensor`."""
        if tensor.is_cpu and moves.is_cpu:
            return moves
        device = tensor.device
        if device in self._copies:
            return self._copies[device]
        if is_traced(tensor):
            return moves.to(device)
        with torch.inference_mode(False):
            return self._copies.setdefault(device, moves.to(device))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return DeviceCopies, ()


def _mask(name: str, value: Any, shape: tuple[int, ...]) -> Tensor:
    if isinstance(value, Tensor) and value.is_meta:
        raise ValueError(
            f"the {name} mask of constraints is on the meta device and holds no values; "
            'make it with device="cpu", or pass a TagSet'
        )
    mask = torch.as_tensor(value, device="cpu")
    if mask.shape != shape or mask.dtype is not torch.bool:
        raise ValueError(
            f"the {name} mask of constraints must be boolean with shape {shape}, true where "
            f"allowed, got {mask.dtype} with shape {tuple(mask.shape)}"
        )
    return mask
