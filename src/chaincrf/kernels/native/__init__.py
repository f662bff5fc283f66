"""The back end in C++, for the CPU."""

import functools
import os

from chaincrf.kernels.native.backend import Native
from chaincrf.kernels.native.library import NotBuiltError, instruction_sets, load

__all__ = ["Native", "NotBuiltError", "default", "instruction_sets"]


@functools.cache
def default() -> Native:
    """The kernels for the instruction set that `CHAINCRF_ISA` names, or else the best one."""
    name = os.environ.get("CHAINCRF_ISA") or instruction_sets()[-1]
    return Native(name, load(name))
