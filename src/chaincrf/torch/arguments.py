"""The checks on shapes, dtypes and devices that the layer and the distribution share."""

import torch
from torch import Tensor

from chaincrf.torch.interface import Chain


def require_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")


def check_emissions(emissions: Tensor, num_tags: int) -> None:
    require_tensor("emissions", emissions)
    if emissions.dim() != 3:
        raise ValueError(f"emissions must have dimension of 3, got {emissions.dim()}")
    if emissions.shape[2] != num_tags:
        raise ValueError(
            f"expected last dimension of emissions is {num_tags}, got {emissions.shape[2]}"
        )


def check_device(name: str, value: Tensor, emissions: Tensor) -> None:
    if not (value.is_cpu and emissions.is_cpu) and value.device != emissions.device:
        raise ValueError(
            f"emissions and {name} must be on one device, got {emissions.device} and {value.device}"
        )


def check_shape(name: str, value: Tensor, shape: tuple[int, ...], emissions: Tensor) -> None:
    require_tensor(name, value)
    if value.shape != shape:
        raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(value.shape)}")
    check_device(name, value, emissions)


def check_per_position(name: str, value: Tensor, emissions: Tensor) -> None:
    require_tensor(name, value)
    if value.shape != emissions.shape[:2]:
        raise ValueError(
            f"the first two dimensions of emissions and {name} must match, "
            f"got {tuple(emissions.shape[:2])} and {tuple(value.shape)}"
        )
    check_device(name, value, emissions)


def as_indices(name: str, value: Tensor) -> Tensor:
    if value.dtype is torch.int64:
        return value
    if value.is_floating_point() or value.is_complex():
        raise ValueError(f"{name} must hold integers, got {value.dtype}")
    return value.long()


def as_mask(mask: Tensor | None, emissions: Tensor) -> Tensor | None:
    if mask is None:
        return None
    check_per_position("mask", mask, emissions)
    return mask if mask.dtype is torch.bool else mask.bool()


def check_flags(name: str, value: Tensor, shape: tuple[int, ...], emissions: Tensor) -> None:
    """Only bool will do: in a mask of 0 and -inf, non-zero would mean just the opposite."""
    check_shape(name, value, shape, emissions)
    if value.dtype is not torch.bool:
        raise ValueError(f"{name} must be boolean, true where allowed, got {value.dtype}")


def make_chain(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor,
    end: Tensor,
    mask: Tensor | None,
    moves: Tensor | None,
) -> Chain:
    """Bring the scores to float32, or to float64 if any of them has it."""
    if torch._C._get_tracing_state():
        raise RuntimeError(
            "torch.jit.trace cannot record a CRF: it would keep the example's tags and mask; "
            "use torch.jit.script, torch.export, or torch.onnx.export with dynamo=True"
        )
    num_tags = emissions.shape[2]
    # A parameter can be replaced by anything, and the kernels trust these sizes.
    check_shape("transitions", transitions, (num_tags, num_tags), emissions)
    check_shape("start", start, (num_tags,), emissions)
    check_shape("end", end, (num_tags,), emissions)
    dtypes = {emissions.dtype, transitions.dtype, start.dtype, end.dtype}
    if dtypes != {torch.float32}:
        if any(dtype.is_complex for dtype in dtypes):
            raise ValueError("scores must be real numbers, got a complex tensor")
        dtype = torch.float64 if torch.float64 in dtypes else torch.float32
        emissions, transitions, start, end = (
            part.to(dtype) for part in (emissions, transitions, start, end)
        )
    return Chain(emissions, transitions, start, end, mask, moves)


def restrict(chain: Chain, allowed: Tensor) -> Chain:
    """Rule out the tags that are not `allowed`. Adding -inf leaves a NaN among them in sight."""
    penalty = chain.emissions.new_zeros(()).where(allowed, -torch.inf)
    return chain._replace(emissions=chain.emissions + penalty)
