"""AdamW with clipping, and a learning rate each for the encoder, the heads and the CRFs."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from chaincrf.tagger.encoders import TrainingDefaults
from chaincrf.tagger.model import Model


class Optimizer:
    """Over torch's functional AdamW: making a `torch.optim.AdamW` imports all of the compiler."""

    def __init__(self, model: Model, settings: TrainingDefaults) -> None:
        self._clip = settings.clip
        self._weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._groups: dict[tuple[float, float], list[str]] = {}
        self.state: dict[str, Tensor] = {}
        for name, weight in self._weights.items():
            self._groups.setdefault(_rate_and_decay(name, weight, settings), []).append(name)
            self.state[f"mean/{name}"] = torch.zeros_like(weight)
            self.state[f"square/{name}"] = torch.zeros_like(weight)
            self.state[f"steps/{name}"] = torch.zeros((), dtype=torch.float32, device=weight.device)

    def clip(self) -> float:
        """Hold the gradient's norm to the limit, and give the norm that it had."""
        norm = nn.utils.clip_grad_norm_(self._weights.values(), self._clip, foreach=True)
        return float(norm)

    @torch.no_grad()
    def step(self, share: float) -> None:
        """Move the weights at this share of their peak rates, and drop their gradients."""
        for (rate, decay), group in self._groups.items():
            gradients = {x: g for x in group if (g := self._weights[x].grad) is not None}
            means, squares, steps = (
                [self.state[f"{kind}/{name}"] for name in gradients]
                for kind in ("mean", "square", "steps")
            )
            adamw(
                [self._weights[name] for name in gradients],
                list(gradients.values()),
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate * share,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )
        for weight in self._weights.values():
            weight.grad = None

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(state[name])


def _rate_and_decay(name: str, weight: Tensor, settings: TrainingDefaults) -> tuple[float, float]:
    if name.startswith("heads.") and ".crf." in name:
        return settings.head_lr * settings.crf_lr_multiplier, 0.0
    rate = settings.encoder_lr if name.startswith("encoder.") else settings.head_lr
    return rate, settings.weight_decay if weight.dim() > 1 else 0.0
