import copy

import torch

from chaincrf.tagger.features.recipe import TrainingDefaults
from chaincrf.tagger.network.encoders import build_encoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.train.optimizer import Optimizer


def test_steps_equal_those_of_torchs_adamw_with_its_clipping():
    torch.manual_seed(0)
    ours = Model(build_encoder("cnn", ["北京大学"], unit="char"), "char", {"cws": []})
    theirs = copy.deepcopy(ours)
    settings = TrainingDefaults(1, 1, 0.1, 0.2, crf_lr_multiplier=3, weight_decay=0.5, clip=1.0)
    optimizer = Optimizer(ours, settings)
    groups = [
        {
            "params": [weight],
            "lr": 0.5 * (0.6 if ".crf." in name else 0.2 if "heads." in name else 0.1),
            "weight_decay": 0.5 * (weight.dim() > 1 and ".crf." not in name),
        }
        for name, weight in theirs.named_parameters()
    ]
    reference = torch.optim.AdamW(groups)
    for size in (1.0, 1e-4, 0.1):  # the second is under the limit
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = size * torch.randn_like(other)
            mine.grad = other.grad.clone()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        torch.testing.assert_close(torch.tensor(optimizer.clip()), norm, rtol=1e-4, atol=0)
        optimizer.step(0.5)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
