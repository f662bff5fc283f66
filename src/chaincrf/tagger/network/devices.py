"""The device that a model runs on, and its memory."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from chaincrf.corpus.notices import note
from chaincrf.errors import InputError, argument
from chaincrf.torch.compat import cpu_has_bfloat16

Device = str | torch.device | None

# Only CUDA has a class for it. The other allocators raise a plain RuntimeError.
_NO_MEMORY = re.compile("out of memory|not enough memory|allocate memory|bad_alloc", re.IGNORECASE)


class OutOfMemoryError(InputError, torch.cuda.OutOfMemoryError, MemoryError):
    """Also of the classes that torch and Python raise, which callers may be catching."""


def choose_device(name: Device) -> torch.device:
    """The named device. By default it is the GPU, if there is one that torch can run on."""
    if name is None:
        if not torch.cuda.is_available():
            return torch.device("cpu")
        if cause := _why_unusable("cuda"):
            note(f"using the CPU, since torch cannot run on the GPU: {cause}")
        return torch.device("cpu" if cause else "cuda")
    if cause := _why_unusable(name):
        raise InputError(
            f"Cannot use the device '{name}': {cause}. Try {argument('device', 'cpu')}."
        )
    return torch.device(name)


def _why_unusable(name: str | torch.device) -> str | None:
    try:
        # The addition needs a kernel, which a build of torch may lack for this card.
        (torch.zeros(1, device=name) + 1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        return str(error).splitlines()[0].rstrip(".")
    return None


@contextmanager
def memory_errors(explain: Callable[[], str]) -> Iterator[None]:
    """Report a failed allocation with what `explain` says: where it happened, and the remedy."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
            raise
        raise OutOfMemoryError(f"Out of memory {explain()}.") from error


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """By default cuDNN rounds the float32 inputs of an LSTM or a convolution to 11 bits."""
    was_on = False
    with suppress(RuntimeError):  # torch cannot say once the caller has chosen for each operator
        was_on = device.type == "cuda" and torch.backends.cudnn.allow_tf32
    if was_on:
        torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        if was_on:
            torch.backends.cudnn.allow_tf32 = True


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed the CPU and `device`, which must be the current one of its kind.

    `torch.manual_seed` would also seed every other device of the machine.
    """
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        getattr(torch, device.type).manual_seed(seed)


@contextmanager
def _without_cudnn_attention() -> Iterator[None]:
    """cuDNN plans its attention again for each new shape, and most batches have one."""
    was_on = torch.backends.cuda.cudnn_sdp_enabled()  # type: ignore[no-untyped-call]
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_on)


@contextmanager
def repeatable(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch and set it up for training. Afterwards, all is as the caller had it."""
    others = [] if device.type == "cpu" else [device]
    forked = torch.random.fork_rng(others, device_type=device.type if others else "cuda")
    with forked, torch.enable_grad(), without_tf32(device), _without_cudnn_attention():
        seed_generators(seed, device)
        yield


def trains_in_bfloat16(precision: str | None, device: torch.device) -> bool:
    if precision is not None:
        return precision == "bfloat16"
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def reads_in_bfloat16(precision: str | None, device: torch.device) -> bool:
    """For a large model that is only run, not trained. That gains on some CPUs too."""
    if precision is None and device.type == "cpu":
        return cpu_has_bfloat16()
    return trains_in_bfloat16(precision, device)
