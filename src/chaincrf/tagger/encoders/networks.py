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
    """Packed sequences would rule out the CPU's fused kernel, so padding is made harmless instead.

    An LSTM with no bias stays in its zero state for as long as its input is zero. The backward one
    therefore reaches a row's last unit as if it started there. The embeddings stand in for a bias.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, width // 2, bias=False, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        hidden: Tensor = self.lstm(x * mask[:, :, None].to(x.dtype))[0]
        return hidden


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
