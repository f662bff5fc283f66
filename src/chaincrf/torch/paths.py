"""The scores of given paths, in plain differentiable torch."""

import torch
from torch import Tensor

from chaincrf.torch.interface import Scores, precise_dtype


def path_scores(scores: Scores, tags: Tensor, on: Tensor) -> Tensor:
    """(B, n), wide: the total score of each of `tags` (B, n, L), NaN if one is out of range."""
    batch, count, length = tags.shape
    wide = precise_dtype(tags.device)
    emissions, transitions, start, end = scores
    if length == 0:
        return emissions.sum((1, 2), dtype=wide)[:, None].expand(batch, count)
    on = on[:, None]
    path = tags.clamp(0, len(start) - 1)
    steps = torch.arange(length, device=tags.device)
    latest = steps.where(on, -1).cummax(2).values
    previous = latest.roll(1, 2).masked_fill(steps == 0, -1)
    before = path.gather(2, previous.clamp(min=0).expand_as(path))
    last = steps == latest[:, :, -1:]
    total = (
        emissions.gather(2, path.mT).mT.to(wide)
        + torch.where(previous < 0, start[path], transitions[before, path])
        + end[path].where(last, 0)
    )
    return total.masked_fill(path != tags, torch.nan).where(on, 0).sum(2)
