"""AdamW with clipping, and a learning rate each for the encoder, the heads and the CRFs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from chaincrf.tagger.features.recipe import TrainingDefaults
from chaincrf.tagger.network.model import Model

_MOMENTS = ("mean", "square")


class Optimizer:
    """It calls AdamW as a function, since torch's class takes over a second to import Dynamo."""

    def __init__(self, model: Model, settings: TrainingDefaults) -> None:
        self._clip = settings.clip
        self._weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._groups = defaultdict(list)
        self.state: dict[str, Tensor] = {}
        """Each weight's moments and count of steps, under the checkpoint's names for them."""
        for name, weight in self._weights.items():
            self._groups[_rate_and_decay(name, weight, settings)].append(name)
            self.state |= {f"{part}/{name}": torch.zeros_like(weight) for part in _MOMENTS}
            self.state[f"steps/{name}"] = weight.new_zeros((), dtype=torch.float32)

    def clip(self) -> float:
        """Clip the gradient, and return its norm from before."""
        return float(nn.utils.clip_grad_norm_(self._weights.values(), self._clip))

    @torch.no_grad()
    def step(self, share: float) -> None:
        """Move the weights at this share of their peak rates, and drop their gradients."""
        for (rate, decay), group in self._groups.items():
            names = [name for name in group if self._weights[name].grad is not None]
            weights: list[Any] = [self._weights[name] for name in names]
            means, squares, steps = (
                [self.state[f"{part}/{name}"] for name in names] for part in (*_MOMENTS, "steps")
            )
            adamw(
                weights, [x.grad for x in weights], means, squares, [], steps,
                lr=rate * share, weight_decay=decay, beta1=0.9, beta2=0.999, eps=1e-8,
                fused=True, amsgrad=False, maximize=False,
            )  # fmt: skip
        self.zero_grad()

    def zero_grad(self) -> None:
        for weight in self._weights.values():
            weight.grad = None

    def restore(self, state: Mapping[str, Tensor]) -> None:
        # Earlier releases stored nothing for a weight that had had no gradient.
        for name in self.state.keys() & state.keys():
            self.state[name].copy_(state[name].view_as(self.state[name]))


def _rate_and_decay(name: str, weight: Tensor, settings: TrainingDefaults) -> tuple[float, float]:
    if name.startswith("heads.") and ".crf." in name:
        return settings.head_lr * settings.crf_lr_multiplier, 0.0
    rate = settings.encoder_lr if name.startswith("encoder.") else settings.head_lr
    return rate, settings.weight_decay if weight.dim() > 1 else 0.0
