"""AdamW with clipping, and a learning rate each for the encoder, the heads and the CRFs."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from chaincrf.tagger.features.recipe import TrainingDefaults
from chaincrf.tagger.network.model import Model

# The checkpoint's name for each part of AdamW's state.
_STORED_AS = {"exp_avg": "mean", "exp_avg_sq": "square", "step": "steps"}


class Optimizer:
    def __init__(self, model: Model, settings: TrainingDefaults) -> None:
        self._clip = settings.clip
        self._weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
        groups = defaultdict(list)
        for name, weight in self._weights.items():
            groups[_rate_and_decay(name, weight, settings)].append(weight)
        self._adamw = torch.optim.AdamW(
            [{"params": p, "peak": lr, "weight_decay": decay} for (lr, decay), p in groups.items()],
            fused=True,
        )

    def clip(self) -> float:
        """Clip the gradient, and return its norm from before."""
        return float(nn.utils.clip_grad_norm_(self._weights.values(), self._clip))

    def step(self, share: float) -> None:
        """Move the weights at this share of their peak rates, and drop their gradients."""
        for group in self._adamw.param_groups:
            group["lr"] = group["peak"] * share
        self._adamw.step()
        self.zero_grad()

    def zero_grad(self) -> None:
        self._adamw.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{_STORED_AS[part]}/{name}": tensor
            for name, weight in self._weights.items()
            for part, tensor in self._adamw.state.get(weight, {}).items()
        }

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name, weight in self._weights.items():
            if f"steps/{name}" in state:  # a weight that never had a gradient has no state
                if not weight.shape == state[f"mean/{name}"].shape == state[f"square/{name}"].shape:
                    raise ValueError(f"the optimiser's state for {name} has another shape")
                self._adamw.state[weight] = {
                    part: state[f"{stored}/{name}"].to(weight.device)
                    for part, stored in _STORED_AS.items()
                }


def _rate_and_decay(name: str, weight: Tensor, settings: TrainingDefaults) -> tuple[float, float]:
    if name.startswith("heads.") and ".crf." in name:
        return settings.head_lr * settings.crf_lr_multiplier, 0.0
    rate = settings.encoder_lr if name.startswith("encoder.") else settings.head_lr
    return rate, settings.weight_decay if weight.dim() > 1 else 0.0
