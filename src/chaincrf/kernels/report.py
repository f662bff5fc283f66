"""What runs on this machine, in words."""

import os
import platform

import torch

from chaincrf import __version__
from chaincrf.kernels import native
from chaincrf.kernels.dispatch import backend_for


def describe() -> dict[str, str]:
    facts = {
        "chaincrf": __version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": torch.__version__,
    }
    try:
        kernels = native.default()
    except native.NotBuiltError as error:
        facts["back ends"] = f"portable ({error})"
        facts["threads"] = str(torch.get_num_threads())
    else:
        facts["back ends"] = "native, portable"
        supported = ", ".join(native.instruction_sets())
        facts["instruction set"] = f"{kernels.instruction_set} (of {supported})"
        facts["threads"] = str(kernels.threads())
    forced = " (set by CHAINCRF_BACKEND)" if os.environ.get("CHAINCRF_BACKEND") else ""
    facts["on the CPU"] = type(backend_for(torch.empty(0))).__name__.lower() + forced
    if torch.cuda.is_available():
        facts["on the GPU"] = f"portable ({torch.cuda.get_device_name()})"
    return facts
