"""Gives the CRF a learning rate of its own under an optimizer that has one rate for all weights.

`Trainer` builds such an optimizer and lets the model have no say in it, so torch's step hooks do
the work. Storing the scores scaled down would speed them up too. But it would also multiply a rate
that the user chose for them, change the clipped gradient norm, and lose writes to
`crf.transitions`. Here the weights, the gradients and the optimizer's state stay as they are.
"""

import functools
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from torch import nn
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from chaincrf.torch.layer import CRF

CRF_LR = 1e-2

# Models and not weights, since PEFT, FSDP and `from_pretrained` replace the weights.
_models: WeakSet[Any] = WeakSet()
# The hooks see every optimizer of the process. These hold no CRF while they have this many groups.
_unrelated: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()


def use_default_rate(model: nn.Module) -> None:
    """From now on, step the model's CRF at `CRF_LR` wherever it has no rate of its own."""
    _register_hooks()
    _models.add(model)
    _unrelated.clear()


@functools.cache
def _register_hooks() -> None:
    register_optimizer_step_pre_hook(_regroup)
    register_optimizer_step_post_hook(_copy_back)


def _regroup(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
    """Run this step on a shallow copy of the optimizer, in which the CRFs have their own group.

    The optimizer itself keeps the groups that its scheduler and its checkpoints count on, even if
    the step is interrupted.
    """
    if _unrelated.get(optimizer) == len(optimizer.param_groups):
        return None
    # A wrapper, such as ZeroRedundancyOptimizer, passes the step to an optimizer that is hooked.
    if any(isinstance(value, Optimizer) for value in vars(optimizer).values()):
        return None
    in_crf = _crf_weight_ids()
    if not any(id(w) in in_crf for group in optimizer.param_groups for w in group["params"]):
        _unrelated[optimizer] = len(optimizer.param_groups)
        return None
    groups, crf_groups = [], []
    for group in optimizer.param_groups:
        own = [weight for weight in group["params"] if id(weight) in in_crf]
        if 0 < len(own) < len(group["params"]) and (rate := _crf_rate(optimizer, group)):
            crf_groups.append(group | {"params": own, "lr": rate, "weight_decay": 0.0})
            groups.append(group | {"params": [w for w in group["params"] if id(w) not in in_crf]})
        else:
            groups.append(group)
    if not crf_groups:
        return None
    regrouped = object.__new__(type(optimizer))
    vars(regrouped).update(vars(optimizer), param_groups=groups + crf_groups)
    return (regrouped, *args[1:]), kwargs


def _crf_weight_ids() -> set[int]:
    """The ids of the CRF weights in each model's head, PEFT's copies and further CRFs included."""
    children = (child for model in list(_models) for child in model.named_children())
    modules = (module for name, part in children if name != "encoder" for module in part.modules())
    return {id(w) for module in modules if isinstance(module, CRF) for w in module.parameters()}


def _crf_rate(optimizer: Optimizer, group: dict[str, Any]) -> Any:
    """`CRF_LR`, scaled by the scheduler. None if the user chose several rates, or a high one."""
    rate, initial = group.get("lr"), group.get("initial_lr", optimizer.defaults.get("lr"))
    if not rate or not initial or any(other["lr"] != rate for other in optimizer.param_groups):
        return None
    return CRF_LR * min(rate / initial, 1) if max(rate, initial) < CRF_LR else None


def _copy_back(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    """Keep what the step wrote to the copy: some optimizers count their steps in their groups."""
    if (regrouped := args[0]) is not optimizer:
        for group, stepped in zip(optimizer.param_groups, regrouped.param_groups, strict=False):
            group.update(stepped, params=group["params"])
        vars(optimizer).update(vars(regrouped), param_groups=optimizer.param_groups)
