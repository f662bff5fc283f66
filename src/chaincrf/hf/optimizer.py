"""The optimizer that `Trainer` would make, with a learning rate of its own for the CRF."""

from typing import Any

from torch import nn
from torch.optim import Optimizer

from chaincrf.errors import InputError
from chaincrf.hf.default_rate import CRF_LR
from chaincrf.torch.layer import CRF

# An optimizer that takes one of these options makes its own parameter groups.
_OWN_GROUPS = {"params", "model", "optimizer_dict"}


def create_optimizer(model: nn.Module, args: Any, *, crf_lr: float = CRF_LR) -> Optimizer:
    """The optimizer that `args` names, for `Trainer(..., optimizers=(optimizer, None))`.

    Every `CRF` in the model learns at `crf_lr`, with no weight decay. Use it for a model of your
    own, or to choose the rate of a `CRFForTokenClassification`.

    Args:
        model: any module that holds a `CRF`.
        args: the `TrainingArguments`.
    """
    from transformers import Trainer  # Slow to import, and not needed for tagging.

    layers = [module for module in model.modules() if isinstance(module, CRF)]
    if not layers:
        raise InputError(f"{type(model).__name__} holds no chaincrf.CRF to give crf_lr to")
    if not crf_lr >= 0:
        raise InputError(f"crf_lr must be 0 or more, got {crf_lr}")
    optimizer_class, options = Trainer.get_optimizer_cls_and_kwargs(args, model)  # type: ignore[arg-type]
    if _OWN_GROUPS & {*options} or not issubclass(optimizer_class, Optimizer):
        raise InputError(
            f"optim={args.optim.value!r} groups the parameters itself, so the CRF cannot have a "
            "rate of its own. Choose another, such as 'adamw_torch'"
        )
    in_crf = {weight for layer in layers for weight in layer.parameters()}
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    others = [weight for weight in trained if weight not in in_crf]
    # By name and not by shape, since DeepSpeed's ZeRO-3 and FSDP flatten every weight.
    names = set(Trainer.get_decay_parameter_names(None, model))  # type: ignore[arg-type]
    decayed = {weight for name, weight in model.named_parameters() if name in names}
    groups = [
        {"params": [w for w in others if w in decayed], "weight_decay": args.weight_decay},
        {"params": [w for w in others if w not in decayed], "weight_decay": 0.0},
        {"params": [w for w in trained if w in in_crf], "weight_decay": 0.0, "lr": crf_lr},
    ]
    optimizer: Optimizer = optimizer_class(groups, **options)
    return optimizer
