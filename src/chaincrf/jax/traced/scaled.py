"""Forward-backward on probabilities that are rescaled at each step (Rabiner 1989).

The guard is the native kernels': csrc/crf/precision.h gives the reasons for its numbers.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from chaincrf.jax.scores import Split, or_zero, steps_of, zeros_like
from chaincrf.jax.traced.forward import Expected, Rows, mirrored

_SHORT_ROW, _PROBE_EVERY, _PROBE_WITHIN = 256, 128, 64
_LONGEST_RUN = 8
_LN2_COARSE = 177 / 256


def expected(rows: Rows) -> tuple[Expected, Array]:
    """The results for fixed transitions, and (B,) whether each row's can be trusted."""
    on, length, limits = rows.on[:, :, None], rows.mask.shape[1], np.finfo(rows.emissions.dtype)
    emitted, peaks = _exponentials(rows.emissions, 2)
    moves, shift = _exponentials(rows.transitions, (0, 1))
    lanes = [(emitted, on, moves), (mirrored(emitted), mirrored(on), moves.T)]
    # An export's length may be a symbol.
    is_long = limits.bits == 32 and (not isinstance(length, int) or length > _SHORT_ROW)
    if is_long:  # a third lane runs forward with disturbances, which the row must forget
        seen = on.cumsum(0)
        noise = jnp.sin(seen * jnp.arange(1, len(moves) + 1)).astype(limits.dtype) / 2
        noise = jnp.where(seen % _PROBE_EVERY == _PROBE_WITHIN, noise, 0)
        lanes.append((emitted * (1 + noise), on, moves))
    floor = 4 * len(moves) * float(limits.tiny)
    arriving, sums = _sweep(floor, *(jnp.stack(x, -3) for x in zip(*lanes, strict=True)))
    forward, backward = arriving[:, 0], mirrored(arriving[:, 1])
    alpha, beta = forward * emitted, backward * emitted
    overlap = (forward * beta).sum(2, keepdims=True)
    gains = jnp.where(on, beta / overlap, 0)

    # The floor exceeds what underflow takes, and this is the most probability that it has added.
    own = jnp.roll(sums, -1, 0)  # the sum of each step's own alpha, or beta
    worth = mirrored(own[:, 1]) / sums[:, 0] + own[:, 0] / mirrored(sums[:, 1]) + 2 * len(moves)
    trusted = (worth / overlap).sum((0, 2), where=on) < float(limits.eps) / 8 / floor
    if is_long:
        probed = arriving[:, 2] * gains
        moved = abs(probed / probed.sum(2, keepdims=True) - forward * gains).sum(2, keepdims=True)
        is_probed = on & (seen % _PROBE_EVERY == 0) & (seen[-1] > _SHORT_ROW + 1)
        trusted &= (moved < 1 / seen[-1]).all((0, 2), where=is_probed)

    # The partition is the product of the sums, and of what arrives at the boundary.
    mantissas, exponents = jnp.frexp(sums[:, 0].at[-1].multiply(forward[-1, :, -1:]))
    coarse = peaks + shift + exponents * _LN2_COARSE
    fine = jnp.log(mantissas) + exponents * (math.log(2) - _LN2_COARSE)
    is_read = on & rows.mask.any(1, keepdims=True)
    log_partition = Split._make(jnp.where(is_read, part, 0)[:, :, 0].T for part in (coarse, fine))
    previous = steps_of(jnp.arange(length)[None, None], rows.mask, length)[0].transpose(2, 0, 1)
    before = jnp.take_along_axis(alpha.at[-1].set(emitted[-1]), previous, 0, mode="clip")
    pairs = jnp.einsum("tbi,tbj->bij", before / sums[:, 0], gains, precision="highest")
    return Expected(log_partition, forward * gains, moves * pairs), trusted


def _exponentials(scores: Array, axis: int | tuple[int, int]) -> tuple[Array, Array]:
    """exp(scores - peak) and the peak. A plain subtraction would round by up to 2e-6."""
    coarse, fine = Split.of(scores)
    peak = or_zero(coarse.max(axis, keepdims=True))
    rough = jnp.exp(coarse - peak)
    return rough + rough * fine * (1 + fine / 2 * (1 + fine / 3 * (1 + fine / 4))), peak


def _sweep(floor: float, emitted: Array, on: Array, moves: Array) -> tuple[Array, Array]:
    """arriving[t + 1] = alpha[t] @ moves / sum(alpha[t]), where alpha[t] = arriving[t] emitted[t].

    Returns `arriving` and the sum that it was divided by, as (L + 1, lanes, B, T + 1 or 1).
    """
    # A column of ones gives the sum, with no kernel of its own.
    moves = jnp.pad(moves, ((0, 0), (0, 0), (0, 1)), constant_values=1)

    def step(product: Array, here: Any) -> tuple[Array, Array]:
        emitted, on = here
        alpha = product[..., :-1] / product[..., -1:] * emitted + floor
        return jnp.where(on, _product(alpha, moves) + floor, product), product

    first = zeros_like(emitted[0, :, :, :1]) + moves[:, -1:] + floor
    products = jax.lax.scan(step, first, (emitted, on))[1]
    return products[..., :-1] / products[..., -1:], products[..., -1:]


def _product(alpha: Array, moves: Array) -> Array:
    """alpha @ moves, summed in short runs and then in pairs.

    A matrix product would lose the small terms that follow a large one, at every step alike.
    """
    size = moves.shape[1]
    runs = 1 << ((size - 1) // _LONGEST_RUN).bit_length()
    left, right = (
        jnp.split(jnp.pad(x, ((0, 0), (0, 0), (0, -size % runs), (0, 0))), -(-size // runs), 2)
        for x in (alpha[..., None], moves[:, None])
    )
    terms: Any = sum(map(jnp.multiply, left, right))
    while terms.shape[2] > 1:
        terms = jnp.add(*jnp.split(terms, 2, 2))
    return jnp.squeeze(terms, 2)
