"""From feature numbers to vectors: learned tables, and pretrained vectors beside them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from chaincrf.tagger.encoders.features import Features, Template


@dataclass(frozen=True)
class FeatureDropout:
    """Training hides a feature seen n times with probability 1 - (1 - rate) n / (n + rarity).

    A hidden feature looks like one never seen. Hiding the rare ones most shows the model unknown
    words in the places where it will meet them.
    """

    rate: float
    rarity: float


class FeatureSum(nn.Module):
    """The sum of a learned vector for each of a unit's features.

    Each template has its own rows. The first is for the features that were seen fewer than
    `min_count` times, or never.
    """

    columns: Tensor
    sizes: Tensor
    starts: Tensor
    kept: Tensor

    def __init__(
        self,
        features: Features,
        templates: Sequence[Template],
        width: int,
        min_count: int,
        dropout: FeatureDropout,
        spread: float,
    ) -> None:
        super().__init__()
        counts = [features.counts(template) for template in templates]
        counts = [np.append(1, seen[seen >= min_count]) for seen in counts]
        sizes = torch.tensor([len(seen) for seen in counts])
        seen = torch.from_numpy(np.concatenate(counts)).float()
        columns = torch.tensor([features.templates.index(template) for template in templates])
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("sizes", sizes.int(), persistent=False)
        self.register_buffer("starts", (sizes.cumsum(0) - sizes).int(), persistent=False)
        kept = (1 - dropout.rate) * seen / (seen + dropout.rarity)
        self.register_buffer("kept", kept, persistent=False)
        self.drops = bool(dropout.rate or dropout.rarity)
        self.weight = nn.Parameter(torch.zeros(len(seen), width))
        if spread:
            nn.init.normal_(self.weight, std=spread / len(templates) ** 0.5)

    def forward(self, numbers: Tensor) -> Tensor:
        """(B, L, all the templates of `features`) to (B, L, width)."""
        own = numbers.flatten(0, 1).index_select(1, self.columns)
        rows = own * (own < self.sizes) + self.starts
        if self.training and self.drops:
            shown = torch.rand(rows.shape, device=rows.device) < self.kept[rows]
            rows = torch.where(shown, rows, self.starts)
        summed: Tensor = _SumRows.apply(self.weight, rows)  # type: ignore[no-untyped-call]
        return summed.unflatten(0, numbers.shape[:2])


class _SumRows(torch.autograd.Function):
    """`embedding_bag`, whose own backward pass sorts the rows first, at several times the cost."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.shape = weight.shape
        return nn.functional.embedding_bag(rows, weight.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (rows,) = ctx.saved_tensors
        gradient = gradient.contiguous()
        total = gradient.new_zeros(ctx.shape)
        for column in rows.T.contiguous().long():
            total.index_add_(0, column, gradient)
        return total, None
