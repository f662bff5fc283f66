"""The choice of back end."""

import functools
import os
import warnings

import torch
from torch import Tensor

from chaincrf.engine.interface import Backend
from chaincrf.engine.library import NotBuiltError, forced_backend
from chaincrf.errors import BackendError
from chaincrf.torch import native
from chaincrf.torch.portable import Portable
from chaincrf.torch.triton import Triton

_PORTABLE = Portable()
_TRITON = Triton(forced=False)
_FORCED_TRITON = Triton(forced=True)


def backend_for(emissions: Tensor) -> Backend:
    """The back end that `CHAINCRF_BACKEND` names, or else the fastest for the tensor's device."""
    forced = forced_backend("torch", "native", "portable", "triton")
    if not forced:
        if emissions.is_cpu:
            return _cpu_default()
        return _TRITON if emissions.is_cuda and _runs_triton(emissions.get_device()) else _PORTABLE
    if forced == "portable":
        return _PORTABLE
    if forced == "triton":
        return _forced_triton(emissions)
    if not emissions.is_cpu:
        raise BackendError(
            f"CHAINCRF_BACKEND=native runs on the CPU only, got tensors on {emissions.device}"
        )
    return native.default()


@functools.cache
def _runs_triton(device: int) -> bool:
    """Whether the card is NVIDIA's, and Volta or later. torch calls AMD's cards CUDA too."""
    return torch.version.hip is None and torch.cuda.get_device_capability(device) >= (7, 0)


def _forced_triton(emissions: Tensor) -> Backend:
    if not (emissions.is_cuda or (emissions.is_cpu and os.environ.get("TRITON_INTERPRET") == "1")):
        raise BackendError(
            "CHAINCRF_BACKEND=triton runs on CUDA tensors, or with TRITON_INTERPRET=1 slowly on "
            f"the CPU, got tensors on {emissions.device}"
        )
    return _FORCED_TRITON


@functools.cache
def _cpu_default() -> Backend:
    try:
        return native.default()
    except NotBuiltError as error:
        warnings.warn(
            f"{error} The portable back end runs instead: the same results, more slowly.",
            RuntimeWarning,
            stacklevel=2,
        )
        return _PORTABLE
