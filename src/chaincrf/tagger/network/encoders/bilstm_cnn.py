"""The two small networks that give each unit its context. Neither lets padding reach a unit."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from chaincrf.tagger.features.recipe import DILATIONS


class Dropout(nn.Module):
    """Dropout. On a CPU it cuts four draws from each random number, which is far faster."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        if not x.is_cpu:
            return nn.functional.dropout(x, self.rate)
        bits = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape).float()
        return x * draws.ge_((self.rate - 0.5) * 2**16).mul_(1 / (1 - self.rate))


class BiLstm(nn.Module):
    """A one-layer BiLSTM. It has no bias, since the embeddings can learn one.

    Neither direction may read padding before a row's units. Even if the state stays at zero, the
    gradient grows through each padded step until it overflows.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, width // 2, bias=False, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        # Packing rules out the CPU's fused kernel, and takes two to three times as long there.
        return self.mirrored(x, mask) if x.is_cpu else self.packed(x, mask)

    def packed(self, x: Tensor, mask: Tensor) -> Tensor:
        lengths = mask.sum(1).cpu()
        rows = pack_padded_sequence(x.float(), lengths, batch_first=True, enforce_sorted=False)
        # Any autocast runs cuDNN's LSTM in float16, whose gradients would need a loss scale.
        with torch.autocast("cuda", enabled=False):
            return pad_packed_sequence(self.lstm(rows)[0], True, total_length=x.size(1))[0]

    def mirrored(self, x: Tensor, mask: Tensor) -> Tensor:
        """Run the backward direction as a forward LSTM over each row's units in reverse."""
        rows, at = len(x), torch.arange(x.size(1))[:, None]
        order = (torch.where(mask.T, mask.sum(1) - 1 - at, at) * rows + torch.arange(rows)).ravel()
        zero = x.new_zeros(1, rows, self.lstm.hidden_size)

        def mirror(steps: Tensor) -> Tensor:
            return steps.flatten(0, 1).index_select(0, order).view_as(steps)

        def run(steps: Tensor, weights: list[nn.Parameter]) -> Tensor:
            return torch.lstm(
                steps,
                (zero, zero),
                tuple(weights),
                has_biases=False,
                num_layers=1,
                dropout=0.0,
                train=self.training,
                bidirectional=False,
                batch_first=False,
            )[0]

        steps, (ahead, behind) = x.transpose(0, 1).contiguous(), self.lstm.all_weights
        both = run(steps, ahead), mirror(run(mirror(steps), behind))
        return torch.cat([states.transpose(0, 1) for states in both], 2)


class DilatedCnn(nn.Module):
    """Residual convolutions over three units, which lie further apart at each layer."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in DILATIONS)
        # As an image one pixel high, (B, L, width) is in the layout that the kernels prefer.
        self.layers = nn.ModuleList(
            nn.Conv2d(width, width, (1, 3), padding=(0, gap), dilation=(1, gap))
            for gap in DILATIONS
        )
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        hidden: Tensor = self.entry(x)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            image = (norm(hidden) * mask[:, :, None])[:, None].permute(0, 3, 1, 2)
            hidden = hidden + self.dropout(layer(image).permute(0, 2, 3, 1).squeeze(1).relu())
        return hidden
