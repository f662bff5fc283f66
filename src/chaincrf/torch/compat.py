"""The one place that touches torch's private names. None is looked up at import."""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

_PLAIN = (Tensor, nn.Parameter)
_ONNX_HAS_SCAN = torch.__version__ >= "2.8"


def is_traced(tensor: Tensor) -> bool:
    """Whether something is recording or transforming the program, so values may not be read."""
    return (
        torch.compiler.is_compiling()
        or type(tensor) not in _PLAIN
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._dispatch_tls_is_dispatch_key_included(_batched_gradients())
    )


@functools.cache
def _batched_gradients() -> Any:
    """The dispatch key behind `is_grads_batched` and `jacobian(..., vectorize=True)`."""
    return torch._C._dispatch_key_parse("VmapMode")


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_jit_tracing() -> bool:
    # The public `torch.jit.is_tracing` costs several times as much.
    return bool(torch._C._get_tracing_state())


def is_capturing_fx() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def below_autograd() -> Any:
    return torch._C._AutoDispatchBelowAutograd()


def to_list(tensor: Tensor) -> list[Any]:
    """`tolist`, which in older torch fails inside `torch.func.grad`."""
    while torch._C._functorch.is_gradtrackingtensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    with torch._C._DisableFuncTorch():
        return tensor.tolist()


def multiply_each(tensors: Sequence[Tensor], factor: Tensor) -> None:
    torch._foreach_mul_(tuple(tensors), factor)


def scan() -> Any:
    """torch's `scan`, a loop that stays a loop in an exported graph. Only ONNX needs it."""
    if not _ONNX_HAS_SCAN:
        raise RuntimeError("ONNX export needs a newer torch, which the 'onnx' extra installs")
    from torch._higher_order_ops.scan import scan

    return scan


@functools.cache
def parallel_for() -> int:
    """The address of torch's own parallel loop, or 0 before torch 2.10.

    Its threads stay awake between operators, so they start sooner than ours would.
    """
    # Windows looks for a symbol in one library only, and not in those that it depends on.
    for path in (torch._C.__file__, Path(torch.__file__).parent / "lib" / "torch_cpu.dll"):
        try:
            function = ctypes.CDLL(str(path)).torch_parallel_for
        except (OSError, AttributeError):
            continue
        return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


def cpu_has_bfloat16() -> bool:
    """Whether the CPU has instructions for bfloat16."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
