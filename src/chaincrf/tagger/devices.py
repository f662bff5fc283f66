"""The device that a model runs on."""

import torch

from chaincrf.errors import InputError

Device = str | torch.device | None


def choose_device(name: Device) -> torch.device:
    """The named device or, by default, the GPU where there is one."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise InputError(f"Cannot use the device '{name}': {cause}. Try --device cpu.") from None
    return device
