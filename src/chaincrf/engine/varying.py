"""Helpers for transitions that may vary. `xp` is `torch`, `numpy` or `jax.numpy`."""

from typing import Any

from chaincrf.engine.interface import Array, Chain


def is_per_step(scores: Array) -> bool:
    """Whether each row and position has a matrix of its own. Then they are too large to copy."""
    shape: tuple[int, ...] = scores.shape
    return len(shape) == 4 and shape[0] != 1 and shape[1] != 1


def with_every_step(xp: Any, chain: Chain) -> Chain:
    """Give each step its own matrix, so that the transitions' gradient is the pair marginals."""
    shape = *chain.emissions.shape, chain.emissions.shape[2]
    return chain.with_scores(transitions=xp.broadcast_to(chain.transitions, shape))


def alike(xp: Any, p: Chain, q: Chain) -> tuple[Chain, Chain]:
    """The two chains, with transitions of one shape."""
    if p.transitions.ndim == q.transitions.ndim == 2:
        return p, q
    shape = xp.broadcast_shapes(p.transitions.shape, q.transitions.shape)
    p, q = (x.with_scores(transitions=xp.broadcast_to(x.transitions, shape)) for x in (p, q))
    return p, q


def index_of(transitions: Array, row: Array, position: Array, *tags: Array) -> tuple[Array, ...]:
    """An index into transitions of either kind, as if each row and position had its own."""
    if transitions.ndim == 2:
        return tags
    rows, positions = transitions.shape[:2]
    return row if rows != 1 else row * 0, position if positions != 1 else position * 0, *tags


def transitions_at(transitions: Array, row: Array, position: Array, *tags: Array) -> Array:
    return transitions[index_of(transitions, row, position, *tags)]
