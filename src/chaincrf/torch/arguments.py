"""Checks the tensors that users pass, and converts them to what the kernels take."""

import torch
from torch import Tensor
from torch.nn import Parameter

from chaincrf.engine import checks
from chaincrf.engine.interface import Chain
from chaincrf.torch import compat
from chaincrf.torch.chains import scores_of, with_dtype


def require_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")


def check_emissions(emissions: Tensor, num_tags: int) -> None:
    require_tensor("emissions", emissions)
    checks.emissions_fit(emissions.shape, num_tags)


def check_device(name: str, value: Tensor, emissions: Tensor) -> None:
    if not (value.is_cpu and emissions.is_cpu) and value.device != emissions.device:
        raise ValueError(
            f"emissions and {name} must be on one device, got {emissions.device} and {value.device}"
        )


def check_shape(name: str, value: Tensor, shape: tuple[int, ...], emissions: Tensor) -> None:
    require_tensor(name, value)
    checks.has_shape(name, value, shape)
    check_device(name, value, emissions)


def check_per_position(name: str, value: Tensor, emissions: Tensor) -> None:
    batch, length, _ = emissions.shape
    fits = isinstance(value, Tensor) and value.shape == (batch, length)
    if fits and value.is_cpu and emissions.is_cpu:
        return
    require_tensor(name, value)
    checks.is_per_position(name, value, emissions)
    check_device(name, value, emissions)


def as_indices(name: str, value: Tensor) -> Tensor:
    if value.dtype is torch.int64:
        return value
    checks.holds_integers(name, value.dtype)
    return value.long()


def as_mask(mask: Tensor | None, emissions: Tensor) -> Tensor | None:
    if mask is None:
        return None
    check_per_position("mask", mask, emissions)
    return mask if mask.dtype is torch.bool else mask.bool()


def check_flags(name: str, value: Tensor, shape: tuple[int, ...], emissions: Tensor) -> None:
    check_shape(name, value, shape, emissions)
    checks.is_boolean(name, value.dtype)


def make_chain(
    emissions: Tensor,
    transitions: Tensor,
    start: Tensor,
    end: Tensor,
    mask: Tensor | None,
    constraints: Tensor | None,
) -> Chain:
    """Check the weights against the emissions, and bring all scores to one dtype."""
    if compat.is_jit_tracing():
        raise RuntimeError(
            "torch.jit.trace cannot record a CRF: it would keep the example's tags and mask; "
            "use torch.jit.script, torch.export, or torch.onnx.export with dynamo=True"
        )
    num_tags = emissions.shape[2]
    # The usual case in one expression: the calls below are a tenth of a short row's cost.
    usual = (
        type(transitions) is type(start) is type(end) is Parameter
        and emissions.dtype is transitions.dtype is start.dtype is end.dtype is torch.float32
        and emissions.is_cpu and transitions.is_cpu and start.is_cpu and end.is_cpu
        and start.shape == end.shape == (num_tags,)
        and transitions.shape == (num_tags, num_tags)
    )  # fmt: skip
    chain = Chain(emissions, transitions, start, end, mask, constraints)
    if usual:
        return chain
    # A parameter can be replaced by anything, and the kernels trust these sizes.
    check_shape("transitions", transitions, (num_tags, num_tags), emissions)
    check_shape("start", start, (num_tags,), emissions)
    check_shape("end", end, (num_tags,), emissions)
    return in_one_dtype(chain)


def in_one_dtype(chain: Chain) -> Chain:
    """Bring the scores to float32, or to float64 if any of them has it."""
    dtypes = tuple([part.dtype for part in scores_of(chain)])
    if dtypes == (torch.float32,) * 4:
        return chain
    return with_dtype(chain, torch.float64 if checks.needs_float64(*dtypes) else torch.float32)


def check_varying(name: str, transitions: Tensor, emissions: Tensor) -> None:
    require_tensor(name, transitions)
    checks.varying_transitions_fit(name, transitions, emissions)
    check_device(name, transitions, emissions)


def add_transitions(chain: Chain, extra: Tensor) -> Chain:
    check_varying("extra_transitions", extra, chain.emissions)
    return in_one_dtype(chain.with_scores(transitions=chain.transitions + extra))


def restrict(chain: Chain, allowed: Tensor) -> Chain:
    """Rule out the tags that are not `allowed`. It adds -inf, so that a NaN stays a NaN."""
    penalty = chain.emissions.new_zeros(()).where(allowed, -torch.inf)
    return chain.with_scores(emissions=chain.emissions + penalty)
