"""Embedding tables, which turn feature numbers into learned vectors."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from chaincrf.tagger.features.recipe import Table
from chaincrf.tagger.features.templates import Features, Template


class FeatureSum(nn.Module):
    """The sum of a learned vector for each of a unit's features.

    Each template has its own rows, of which the first is for unknown features.
    """

    columns: Tensor
    sizes: Tensor
    starts: Tensor
    kept: Tensor

    def __init__(self, features: Features, table: Table, std: float) -> None:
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
        self.width, self._features, self._templates = table.width, features, templates
        self.drops = bool(table.hiding or table.rarity)
        self.weight = nn.Parameter(torch.zeros(len(seen), table.width))
        if std:
            nn.init.normal_(self.weight, std=std / len(templates) ** 0.5)

    def forward(self, numbers: Tensor) -> Tensor:
        """Map feature numbers (B, L, all templates) to vectors (B, L, width)."""
        own = numbers.flatten(0, 1).index_select(1, self.columns)
        own *= own < self.sizes
        if self.training and self.drops:
            chances = self.kept.index_select(0, (own + self.starts).ravel()).view_as(own)
            own *= torch.rand_like(chances) < chances
        rows = own + self.starts
        if rows.is_cuda:  # there `_SumRows` would add in no fixed order, and is no faster
            summed = nn.functional.embedding_bag(rows, self.weight, mode="sum")
        else:
            summed = _SumRows.apply(self.weight, rows)  # type: ignore[no-untyped-call]
        return summed.view(*numbers.shape[:2], -1)

    def rows_from(self, old: FeatureSum) -> Tensor:
        """The weights of `old`, in this table's order. A template that is new gets zeros."""
        parts = []
        for template, size in zip(self._templates, self.sizes.tolist(), strict=True):
            if template in old._templates:
                rows = torch.from_numpy(self._features.earlier_rows(template, old._features))
                parts.append(old.weight[rows + old.starts[old._templates.index(template)]])
            else:
                parts.append(old.weight.new_zeros(size, old.width))
        return torch.cat(parts)


def copy_weights(new: nn.Module, old: nn.Module) -> None:
    """Copy the weights of `old` into `new`, which may have more features and more tags.

    A new feature starts with the vector of unknown features, so no score changes.
    """
    modules = dict(old.named_modules())
    for name, module in new.named_modules():
        for key, weight in module.named_parameters(recurse=False):
            if (earlier := getattr(modules.get(name), key, None)) is None:
                continue
            if isinstance(module, FeatureSum):
                earlier = module.rows_from(cast(FeatureSum, modules[name]))
            weight.data[tuple(map(slice, earlier.shape))] = earlier.data


class _SumRows(torch.autograd.Function):
    """`embedding_bag` with a backward pass that does not sort, and is several times faster."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.shape = weight.shape
        return nn.functional.embedding_bag(rows, weight.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (rows,) = ctx.saved_tensors
        gradient = gradient.contiguous()
        if gradient.is_cpu:
            # NumPy asks for huge pages. Without them, page faults take a third of a large step.
            total = torch.from_numpy(np.empty(ctx.shape, gradient.numpy().dtype)).zero_()
        else:
            total = gradient.new_zeros(ctx.shape)
        for column in rows.T.contiguous().long():
            total.index_add_(0, column, gradient)
        return total, None
