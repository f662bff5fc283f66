"""The two small networks that give each unit its context. Neither lets padding reach a unit."""

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """As `nn.Dropout`, whose draws take three times as long on a CPU."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        return x * torch.rand(x.shape, device=x.device).ge_(self.rate).div_(1 - self.rate)


class BiLstm(nn.Module):
    """One LSTM each way.

    Packed sequences would rule out the CPU's fused kernel. So the backward LSTM reads each row
    reversed within its own length, which leaves the padding last in both directions.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(inputs, width // 2)
        self.backwards = nn.LSTM(inputs, width // 2)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        rows, length = mask.shape
        row = torch.arange(rows, device=x.device)[:, None]
        step = torch.arange(length, device=x.device)
        mirrored = torch.where(mask, mask.sum(1, keepdim=True) - 1 - step, step)
        ahead = self.forwards(x.transpose(0, 1))[0].transpose(0, 1)
        behind = self.backwards(_take(x, (row * length + mirrored).T))[0]
        return torch.cat([ahead, _take(behind, mirrored * rows + row)], -1)


class DilatedCnn(nn.Module):
    """Residual convolutions over three units, which lie further apart at each layer."""

    DILATIONS = (1, 2, 4)

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.DILATIONS)
        # As an image one pixel high, (B, L, width) is in the layout that the kernels prefer.
        self.layers = nn.ModuleList(
            nn.Conv2d(width, width, (1, 3), padding=(0, gap), dilation=(1, gap))
            for gap in self.DILATIONS
        )
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        hidden: Tensor = self.entry(x)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            image = (norm(hidden) * mask[:, :, None])[:, None].permute(0, 3, 1, 2)
            hidden = hidden + self.dropout(layer(image).permute(0, 2, 3, 1).squeeze(1).relu())
        return hidden


def _take(x: Tensor, index: Tensor) -> Tensor:
    """The vectors of x, numbered along its first two dimensions, in the shape of `index`."""
    return x.flatten(0, 1).index_select(0, index.flatten()).view(*index.shape, -1)
