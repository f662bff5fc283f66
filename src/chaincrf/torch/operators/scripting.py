"""`forward` and `decode` as operators for TorchScript. They call the layer's own Python methods."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from chaincrf.torch.constraints import DeviceCopies
from chaincrf.torch.operators.define import LIBRARY

# The attributes that a scripted layer passes in place of `self`. Saved graphs hold these names.
_STATE = {
    "transitions": "Tensor",
    "start_transitions": "Tensor",
    "end_transitions": "Tensor",
    "_moves": "Tensor?",
    "_labels": "str[]?",
    "num_tags": "int",
    "batch_first": "bool",
    "constrain_loss": "bool",
    "validate": "bool",
}
_METHODS = {
    "forward": ("Tensor emissions, Tensor tags, Tensor? mask, str reduction", "Tensor"),
    "decode": ("Tensor emissions, Tensor? mask", "int[][]"),
}


def register(layer: type[nn.Module]) -> None:
    state = ", ".join(f"{kind} {name.lstrip('_')}" for name, kind in _STATE.items())
    for name, (arguments, result) in _METHODS.items():
        LIBRARY.define(f"{name}({state}, {arguments}) -> {result}")
        LIBRARY.impl(name, _unbound(layer, name), "CompositeImplicitAutograd")


def _unbound(layer: type[nn.Module], name: str) -> Callable[..., Tensor | list[list[int]]]:
    def run(*args: Any) -> Any:
        stand_in = layer.__new__(layer)
        vars(stand_in).update(zip(_STATE, args, strict=False), _copies=DeviceCopies())
        return getattr(stand_in, name)(*args[len(_STATE) :])

    return run
