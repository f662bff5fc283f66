"""Compares each compiled kernel with the portable back end, on one batch, before its first use.

A kernel is compiled for its tile size and dtype alone, so the code that passes is what then runs.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from chaincrf.engine.interface import Chain, Objective, Spans
from chaincrf.errors import BackendError
from chaincrf.torch.chains import constrained_scores, find_faults
from chaincrf.torch.portable import Portable

_IGNORED = -100


def _batch(tiles: Any, like: Tensor) -> tuple[Chain, Objective]:
    """The test batch, on the CPU. It has its own generator, to leave the caller's alone.

    The rows are a full one that spans two tiles, one with holes, an empty one, one that needs the
    log domain, one with no path, and one that needs float64.
    """
    generator = torch.Generator().manual_seed(0)
    length, num_tags = max(tiles.C + 2, 6), tiles.N - 3

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=like.dtype, device="cpu")

    emissions, mask = uniform(6, length, num_tags) * 8 - 4, uniform(6, length) >= 0
    mask[1, ::3] = mask[2] = mask[3:, 4:] = False
    emissions[~mask] = torch.nan
    # Tag 0 leads by far at two steps in a row, and cannot follow itself.
    emissions[3, 1:3, 0] = 2000
    emissions[5, 1:3, 0] = 150
    emissions[4, 2] = -torch.inf
    allowed = uniform(num_tags + 2, num_tags) > 0.1
    allowed[0, 0], allowed[-3:, -1] = False, True
    scores = uniform(num_tags + 2, num_tags) * 4 - 2
    chain = Chain(emissions, scores[:-2], scores[-2], scores[-1], mask, allowed)

    tags = Portable().top_k(chain._replace(emissions=uniform(6, length, num_tags)), 1)[0][:, 0]
    tags[1, -1] = _IGNORED
    weights = uniform(6) + 1
    weights[4] = 0
    return chain, Objective(tags, _IGNORED, weights, -1 / 3)


def _plain(chain: Chain) -> Chain:
    """The first row with no mask and no constraints, for the branches that leave them out."""
    return chain._replace(emissions=chain.emissions[:1], mask=None, constraints=None)


def _moved(parts: tuple[Any, ...], device: torch.device) -> list[Any]:
    return [part.to(device) if isinstance(part, Tensor) else part for part in parts]


def _compare(what: str, ours: Tensor, portable: Tensor, like: Tensor) -> None:
    tolerance = 1e-5 if like.dtype is torch.float32 else 1e-9
    if not ours.cpu().allclose(portable, tolerance, tolerance, equal_nan=True):
        raise BackendError(
            f"its check on first use failed: the {what} differed from the portable back end's, "
            f"in {like.dtype}"
        )


@torch.no_grad()
def sums(launch: ModuleType, tiles: Any, like: Tensor) -> None:
    chain, objective = _batch(tiles, like)
    expected = Portable().likelihood(chain, objective, True)
    there = Chain(*_moved(chain, like.device))
    result = launch.likelihood(there, tiles, Objective(*_moved(objective, like.device)), True)
    _compare("log-likelihood", result.rows, expected.rows, like)
    _compare("loss", result.total, expected.total, like)
    _compare("faults", result.suspect, find_faults(chain, objective), like)
    unmasked = Chain._make((*(expected.gradient or ()), None, chain.constraints))
    gradient = constrained_scores(unmasked, forbidden=0)
    for ours, portable in zip(result.gradient, gradient, strict=True):
        _compare("gradient", ours, portable, like)
    marginals = launch.marginals(_plain(there), tiles)
    _compare("marginals", marginals, Portable().marginals(_plain(chain)), like)


@torch.no_grad()
def maxima(launch: ModuleType, tiles: Any, like: Tensor) -> None:
    chain, _ = _batch(tiles, like)
    there = Chain(*_moved(chain, like.device))
    result = launch.viterbi(there, tiles)
    for ours, portable in zip(result, Portable().top_k(chain, 1), strict=True):
        _compare("best path", ours.double(), portable.double(), like)
    decoded = launch.decode(_plain(there), tiles)[0], Portable().decode(_plain(chain))[0]
    ours, portable = (torch.tensor(paths, dtype=like.dtype, device="cpu") for paths in decoded)
    _compare("decoded path", ours, portable, like)


@torch.no_grad()
def spans(launch: ModuleType, tiles: Any, like: Tensor) -> None:
    chain, objective = _batch(tiles, like)
    bounds = torch.tensor(
        [(row, *ends) for row in range(6) for ends in ((1, 3), (2, 2))], device="cpu"
    )
    sides = torch.arange(len(chain.start), device="cpu").expand(len(bounds), -1) % 3 > 0
    asked = Spans(objective.tags, bounds, sides, None)
    there = Chain(*_moved(chain, like.device))
    result = launch.span_log_probs(there, tiles, Spans(*_moved(asked, like.device)))
    _compare("spans' probabilities", result, Portable().span_log_probs(chain, asked)[0], like)
