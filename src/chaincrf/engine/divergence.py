"""KL(p || q) from the kernels, in float64. `xp` is `numpy` or `jax.numpy`."""

from typing import Any

from chaincrf.engine.interface import Array, Backend, Chain, Objective, Scores


def without_shifts(xp: Any, chain: Chain) -> Scores:
    """The scores in float64, each less its maximum, so that a huge one cannot round others away."""

    def lowered(scores: Array, axis: int | tuple[int, int]) -> Array:
        peak = xp.nan_to_num(scores.max(axis, keepdims=True), posinf=0, neginf=0)
        return scores.astype(xp.float64) - peak

    emissions, transitions, start, end, _, _ = chain
    ends = lowered(start, 0), lowered(end, 0)
    return Scores(lowered(emissions, 2), lowered(transitions, (-2, -1)), *ends)


def kl(backend: Backend, xp: Any, p: Chain, q: Chain) -> tuple[Array, Array]:
    """Each row's KL(p || q), and whether that has a gradient.

    KL = log Z(q) - log Z(p) + E[p's score - q's score]. The two transitions must have one shape.
    """
    ours, theirs = without_shifts(xp, p), without_shifts(xp, q)
    pairs = list(zip(ours, theirs, strict=True))
    difference = Scores._make(a - xp.where(xp.isfinite(b), b, 0) for a, b in pairs)
    cross = backend.expectation(Chain(*ours, p.mask, None), difference)
    values = backend.likelihood(Chain(*theirs, p.mask, None), Objective(), False).rows - cross
    # The most steps that q forbids on a path that p allows, or -inf if p allows none.
    counts = (xp.where(a == -xp.inf, a, b == -xp.inf) for a, b in pairs)
    clashes = backend.top_k(Chain._make((*counts, p.mask, None)), 1)[1][:, 0]
    has_gradient = xp.isnan(values) | (clashes == 0)
    constant = xp.where(clashes > 0, xp.inf, 0)
    return xp.where(has_gradient, xp.maximum(values, 0), constant), has_gradient
