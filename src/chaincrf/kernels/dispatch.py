"""The choice of back end."""

import functools
import os
import warnings

from torch import Tensor

from chaincrf.errors import BackendError
from chaincrf.kernels import native
from chaincrf.kernels.interface import Backend
from chaincrf.kernels.portable import Portable

_PORTABLE = Portable()


def backend_for(emissions: Tensor) -> Backend:
    """The back end that `CHAINCRF_BACKEND` names, or else the fastest for the tensor's device."""
    forced = os.environ.get("CHAINCRF_BACKEND")
    if not forced:
        return _cpu_default() if emissions.is_cpu else _PORTABLE
    if forced == "portable":
        return _PORTABLE
    if forced != "native":
        raise BackendError(f"CHAINCRF_BACKEND must be 'portable' or 'native', got {forced!r}")
    if not emissions.is_cpu:
        raise BackendError(
            f"CHAINCRF_BACKEND=native runs on the CPU only, got tensors on {emissions.device}"
        )
    return native.default()


@functools.cache
def _cpu_default() -> Backend:
    try:
        return native.default()
    except native.NotBuiltError as error:
        warnings.warn(
            f"{error} The portable back end runs instead: the same results, more slowly.",
            RuntimeWarning,
            stacklevel=2,
        )
        return _PORTABLE
