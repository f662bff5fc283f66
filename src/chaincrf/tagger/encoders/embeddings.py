"""From feature numbers to learned vectors."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from chaincrf.tagger.features import Features, Template
from chaincrf.tagger.recipe import Table


class FeatureSum(nn.Module):
    """The sum of a learned vector for each of a unit's features.

    Each template has its own rows, of which the first is for unknown features.
    """

    columns: Tensor
    sizes: Tensor
    starts: Tensor
    kept: Tensor

    def __init__(self, features: Features, table: Table, spread: float) -> None:
        super().__init__()
        templates = [Template.parse(name) for name in table.templates]
        counts = [
            np.append(1, features.counts(template))[: features.rows(template)]
            for template in templates
        ]
        sizes = torch.tensor([len(seen) for seen in counts])
        seen = torch.from_numpy(np.concatenate(counts)).float()
        columns = torch.tensor([features.templates.index(template) for template in templates])
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("sizes", sizes.int(), persistent=False)
        self.register_buffer("starts", (sizes.cumsum(0) - sizes).int(), persistent=False)
        kept = (1 - table.hiding) * seen / (seen + table.rarity)
        self.register_buffer("kept", kept, persistent=False)
        self.width = table.width
        self.drops = bool(table.hiding or table.rarity)
        self.weight = nn.Parameter(torch.zeros(len(seen), table.width))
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
        return summed.view(*numbers.shape[:2], -1)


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
