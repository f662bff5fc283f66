"""The transitions that a layer allows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from chaincrf.engine.checks import constraint_masks
from chaincrf.tags.schemes import TagSet
from chaincrf.torch.compat import is_traced


def table(source: TagSet | Sequence[Any], num_tags: int) -> Tensor:
    """The three masks as one (T + 2, T) table, on the CPU.

    The layer does not register it as a buffer. So it stays out of the state dict, and keeps its
    values when a model is built on the meta device.
    """
    if isinstance(source, TagSet) and len(source) != num_tags:
        raise ValueError(f"constraints has {len(source)} labels, but num_tags is {num_tags}")
    transitions, start, end = constraint_masks(source, _on_the_cpu, num_tags)
    # Made in inference mode, the table could never be saved for a backward pass.
    with torch.inference_mode(False):
        return torch.cat([transitions, start[None], end[None]])


class DeviceCopies:
    """Caches a layer's constraints on each device. Its `nn.DataParallel` replicas share this."""

    def __init__(self) -> None:
        self._copies: dict[torch.device, Tensor] = {}

    def beside(self, constraints: Tensor, tensor: Tensor) -> Tensor:
        """`constraints`, on the device of `tensor`."""
        if tensor.is_cpu and constraints.is_cpu:
            return constraints
        device = tensor.device
        if device in self._copies:
            return self._copies[device]
        if is_traced(tensor):
            return constraints.to(device)
        with torch.inference_mode(False):
            return self._copies.setdefault(device, constraints.to(device))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return DeviceCopies, ()


def _on_the_cpu(mask: Any) -> Tensor:
    if isinstance(mask, Tensor) and mask.is_meta:
        raise ValueError(
            "a mask of constraints is on the meta device and holds no values; "
            'make it with device="cpu", or pass a TagSet'
        )
    return torch.as_tensor(mask, device="cpu")
