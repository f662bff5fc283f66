"""Allocates the results and launches the kernels. Only `decode` waits for the GPU."""

import functools
import struct
from typing import Any, NamedTuple

import torch
from torch import Tensor

from chaincrf.engine.interface import Chain, Likelihood, Objective, Scores, Spans
from chaincrf.torch.chains import dense, positions_on
from chaincrf.torch.triton.inputs import MATRICES
from chaincrf.torch.triton.language import IN_FLOAT32, IN_FLOAT64
from chaincrf.torch.triton.likelihood import (
    SUMMARY,
    SUMS_AT_ONCE,
    likelihood_rows,
    likelihood_sums,
)
from chaincrf.torch.triton.spans import span_rows
from chaincrf.torch.triton.viterbi import best_paths

# The programs' T x T sums may always take this many values, however short the rows are.
_SPARE_VALUES = 1 << 24
_SUMMING_WARPS = 4
# One stage, because the loops prefetch by hand: the compiler might do so across a barrier.
# Unless it is offered every register, ptxas may spill a few to fit one more block on a core.
# Checks for overflow run only when debugging, but would always be generated.
_OPTIONS = {"num_stages": 1, "maxnreg": 255, "enable_fp_fusion": True, "sanitize_overflow": False}


class Tiles(NamedTuple):
    """The compile-time sizes, as `language` defines them."""

    N: int
    W: int
    C: int
    num_warps: int


# Up to 128 tags the transitions stay in registers, and up to 32 a step needs no other warp. Each
# later tier of the sums takes half the columns at once, so that it needs no more registers.
_TILES = {
    tiles.N: tiles
    for tiles in (
        Tiles(16, 16, 8, 1),
        Tiles(32, 32, 4, 1),
        Tiles(64, 64, 8, 4),
        Tiles(128, 128, 8, 8),
        Tiles(256, 32, 4, 8),
        Tiles(512, 16, 2, 8),
    )
}


_COMPILED: dict[tuple[object, ...], Any] = {}

# In Triton 3.6, a kernel's key in the cache on disk depends on which kernel was hashed first. With
# no fixed order, a program that decodes before it trains would compile everything again.
for _kernel in (likelihood_rows, likelihood_sums, best_paths, span_rows):
    getattr(_kernel, "cache_key", None)


def tiles_for(num_tags: int) -> Tiles | None:
    """The sizes for this many tags, or None if the kernels cannot take that many."""
    return _TILES.get(max(16, 1 << (num_tags - 1).bit_length()))


@functools.cache
def _null(dtype: torch.dtype, device: torch.device) -> Tensor:
    """A null pointer of this dtype, for an absent argument."""
    return torch.empty(0, dtype=dtype, device=device)


def _flags(tensor: Tensor | None, device: torch.device) -> Tensor:
    return _null(torch.bool, device) if tensor is None else dense(tensor)


def _bits(value: float) -> int:
    """A float64's bits as an integer. Triton 3.3 would round a float argument to float32."""
    return int.from_bytes(struct.pack("<d", value), "little", signed=True)


def _strided(
    tensor: Tensor | None, rank: int, dtype: torch.dtype, device: torch.device
) -> tuple[Any, ...]:
    if tensor is None:
        return _null(dtype, device), *(0,) * rank
    tensor = tensor.resolve_neg()
    return tensor, *tensor.stride()


def _start(
    kernel: Any, programs: int, warps: int, variant: tuple[object, ...], *arguments: object
) -> None:
    """Launch a kernel. `variant` must hold all that decides how it is compiled.

    Triton would work that out from the arguments at each call, which costs more than the launch.
    """
    key, grid = (kernel.fn, variant), (programs, 1, 1)
    if (compiled := _COMPILED.get(key)) is None:
        _COMPILED[key] = kernel[grid](*arguments, num_warps=warps, **_OPTIONS)
    else:
        compiled[grid](*arguments)


class _Launch:
    """The arguments that the row kernels share, and their workspace.

    The workspace holds the matrices of transitions, and then a slot for each program.
    """

    def __init__(self, chain: Chain, tiles: Tiles, sums: int, sweeps: int) -> None:
        emissions = chain.emissions.resolve_neg()
        batch, length, num_tags = emissions.shape
        device = emissions.device
        tier = IN_FLOAT32 if emissions.dtype is torch.float32 else IN_FLOAT64
        self._sizes, self._warps = (tier.value, tiles.N, tiles.W, tiles.C), tiles.num_warps
        self._variant = tiles, emissions.dtype, device
        self.first_slot = MATRICES.value * (tiles.N + 1) * tiles.N
        self.slot_size = sums + (3 + (1 + sweeps) * num_tags) * length + 2 * num_tags
        # With very many short rows the sums would outgrow O(B L T), so the rows take turns.
        self.programs = min(batch, max(4 * emissions.numel(), _SPARE_VALUES) // max(sums, 1))
        size = self.first_slot + self.programs * self.slot_size
        self.workspace = torch.empty(size, dtype=torch.float64, device=device)
        self.allowed = _flags(chain.constraints, device)
        self._shared = (
            emissions,
            *emissions.stride(),
            dense(chain.transitions),
            dense(chain.start),
            dense(chain.end),
            self.allowed,
            *_strided(chain.mask, 2, torch.bool, device),
            length,
            num_tags,
            self.workspace,
            self.slot_size,
        )

    def run(self, kernel: Any, rows: int, *more: object) -> None:
        _start(kernel, rows, self._warps, self._variant, *self._shared, *more, *self._sizes)


def _rows(
    chain: Chain, tiles: Tiles, objective: Objective, values: Tensor | None, out: Tensor | None
) -> _Launch:
    tags, ignore_index, weights, scale, per_token = objective
    dtype, device = chain.emissions.dtype, chain.emissions.device
    batch, _, num_tags = chain.emissions.shape
    launch = _Launch(chain, tiles, SUMMARY.value + (num_tags + 2) * num_tags, sweeps=2)
    arguments = (
        *_strided(tags, 2, torch.int64, device),
        int(ignore_index is not None),
        int(ignore_index or 0),
        _null(dtype, device) if weights is None else dense(weights),
        positions_on(chain, objective).sum() if per_token else _null(torch.int64, device),
        _bits(scale),
        _null(torch.float64, device) if values is None else values,
        *_strided(out, 3, dtype, device),
    )
    for first in range(0, batch, launch.programs):
        launch.run(likelihood_rows, min(launch.programs, batch - first), first, *arguments)
    return launch


def likelihood(chain: Chain, tiles: Tiles, objective: Objective, with_gradient: bool) -> Likelihood:
    emissions = chain.emissions
    batch, _, num_tags = emissions.shape
    values = emissions.new_empty(batch, dtype=torch.float64)
    # Laid out as the emissions are, which saves autograd a copy.
    out = torch.empty_like(emissions) if with_gradient else None
    launch = _rows(chain, tiles, objective, values, out)

    total, faults = emissions.new_empty(()), emissions.new_empty(3, dtype=torch.bool)
    gradient, sums = None, SUMMARY.value
    if out is not None:
        gradient = Scores(
            out,
            *(part.new_empty(part.shape) for part in (chain.transitions, chain.start, chain.end)),
        )
        sums += (num_tags + 2) * num_tags
    _start(
        likelihood_sums,
        -(-sums // SUMS_AT_ONCE.value),
        _SUMMING_WARPS,
        (emissions.dtype, emissions.device),
        launch.workspace,
        launch.first_slot,
        launch.slot_size,
        launch.programs,
        num_tags,
        launch.allowed,
        total,
        faults,
        *(gradient[1:] if gradient else [_null(emissions.dtype, emissions.device)] * 3),
    )
    return Likelihood(values, total, gradient, faults)


def marginals(chain: Chain, tiles: Tiles) -> Tensor:
    out = chain.emissions.new_empty(chain.emissions.shape)
    _rows(chain, tiles, Objective(), None, out)
    return out


def viterbi(chain: Chain, tiles: Tiles) -> tuple[Tensor, Tensor]:
    batch, length, _ = chain.emissions.shape
    paths = chain.emissions.new_empty((batch, 1, length), dtype=torch.int64)
    scores = chain.emissions.new_empty((batch, 1))
    _Launch(chain, tiles, sums=0, sweeps=1).run(best_paths, batch, paths, scores)
    return paths, scores


def decode(chain: Chain, tiles: Tiles) -> tuple[list[list[int]], int]:
    emissions = chain.emissions
    batch, length, _ = emissions.shape
    packed = emissions.new_empty((batch, length + 2), dtype=torch.int64)
    no_scores = _null(emissions.dtype, emissions.device)
    _Launch(chain, tiles, sums=0, sweeps=1).run(best_paths, batch, packed, no_scores)
    paths, suspect = packed.tolist(), 0
    for path in paths:
        suspect |= path[-1]
        del path[path[-2] :]
    return paths, suspect


def span_log_probs(chain: Chain, tiles: Tiles, spans: Spans) -> Tensor:
    emissions, device = chain.emissions, chain.emissions.device
    log_probs = emissions.new_full((len(spans.bounds),), torch.nan)
    _Launch(chain, tiles, sums=0, sweeps=2).run(
        span_rows,
        len(emissions),
        *_strided(spans.tags, 2, torch.int64, device),
        dense(spans.bounds),
        len(spans.bounds),
        _flags(spans.before, device),
        _flags(spans.after, device),
        log_probs,
    )
    return log_probs
