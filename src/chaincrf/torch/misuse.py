"""Guards against mistakes in using the layer that would give a plausible, wrong number."""

import inspect
import traceback
from typing import Any

import torch
from torch import Tensor

from chaincrf.errors import warn
from chaincrf.torch.chains import may_read_values
from chaincrf.torch.compat import is_traced

# A wrong mask is a mistake in the program, so it shows at once. Reading every mask would slow
# valid calls, and make them wait for a GPU.
_MASKS_READ = 64
_PYTORCH_CRF_METHODS = ("_validate", "_compute_score", "_compute_normalizer", "_viterbi_decode")

MaskCounts = dict[tuple[torch.dtype, bool], int]
"""How many masks have passed, by their dtype and by whether gradients were on."""


def may_check_mask(given: Tensor | None, mask: Tensor | None) -> bool:
    """Whether the mask was not boolean. False under a compiler, which would recompile per count."""
    return given is not mask and not torch.compiler.is_compiling()


def check_mask(mask: Any, tags: Tensor | None, num_tags: int, passed: MaskCounts) -> None:
    """Refuse an additive mask, and warn if tags and mask look swapped. Only early calls check."""
    kind = mask.dtype, torch.is_grad_enabled()
    if passed.get(kind, 0) >= _MASKS_READ:
        return
    if is_traced(mask) or not may_read_values(mask) or not mask.numel():
        return
    values = mask.detach().float()
    low, high = values.min().item(), values.max().item()
    if low < 0 and high <= 0:
        raise ValueError(
            f"mask holds {low:g} and nothing above 0, as an additive attention mask does. Here 0 "
            "means off and all else on, which is the opposite: pass mask == 0"
        )
    if mask.is_floating_point() and high == 0:
        problem = (
            "mask is 0 everywhere, so every position is off. If it is an additive attention "
            "mask, pass mask == 0"
        )
    elif tags is not None and _are_swapped(tags, low, high, num_tags):
        problem = (
            f"tags and mask look swapped: tags holds only 0 and 1, and mask {low:g} to {high:g}. "
            "The order is (emissions, tags, mask). If the call is right, pass mask != 0"
        )
    else:
        passed[kind] = passed.get(kind, 0) + 1
        return
    warn(problem)


def _are_swapped(tags: Tensor, low: float, high: float, num_tags: int) -> bool:
    if high >= num_tags or is_traced(tags):
        return False
    if tags.dtype is torch.bool:
        return num_tags > 2 or low < 0
    return (low < 0 or high > 1) and bool(((tags == 0) | (tags == 1)).all())


def check_overrides(subclass: type) -> None:
    """Warn if a subclass has pytorch-crf's private methods, which the layer never calls."""
    if names := [name for name in _PYTORCH_CRF_METHODS if hasattr(subclass, name)]:
        warn(
            f"{subclass.__name__} overrides pytorch-crf's {' and '.join(names)}, which chaincrf "
            "never calls. Override forward or decode instead, and build on "
            "self.distribution(emissions, mask). If your own code calls the method, rename it"
        )


def is_filling_missing_weights() -> bool:
    """Whether `from_pretrained` of transformers is placing the weights that a checkpoint lacks.

    It gives them raw memory, and then initialises only the kinds of module that it knows. It has
    no hook for others, and nothing but the caller tells such a tensor from a loaded one.
    """
    if torch.compiler.is_compiling():
        return False
    names = (frame.f_code.co_name for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return any(name.startswith("_move_missing_keys_from_meta") for name in names)
