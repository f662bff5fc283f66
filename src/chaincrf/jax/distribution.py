"""`LinearChain` for JAX: it checks the arguments of each query and calls the kernels."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from chaincrf.engine import checks, varying
from chaincrf.engine.interface import Chain, Paths, Scores, Spans
from chaincrf.jax import derivatives, kernels
from chaincrf.jax.scores import Split, mask_of, scores_of, step_scores, varying_zero, without_shifts


@jax.tree_util.register_pytree_node_class
class LinearChain:
    """The arguments, methods and results of `chaincrf.LinearChain`, on JAX arrays.

    It is a pytree. Under `jit`, the `k` of `top_k` and the `n` of `sample` are static. See
    docs/jax.md.
    """

    def __init__(
        self,
        emissions: Any,
        transitions: Any,
        start: Any = None,
        end: Any = None,
        *,
        mask: Any = None,
        allowed: Any = None,
    ) -> None:
        given = checks.scores_fit(jnp, emissions, transitions, start, end)
        dtype = jnp.float64 if checks.needs_float64(*(x.dtype for x in given)) else jnp.float32
        emissions, *weights = (part.astype(dtype) for part in given)
        on = jnp.ones(emissions.shape[:2], bool) if mask is None else jnp.asarray(mask, bool)
        checks.is_per_position("mask", on, emissions)
        if allowed is not None:
            # Adding -inf, unlike assigning it, does not hide a NaN or +inf at a forbidden tag.
            flags = checks.flags(jnp, "allowed", allowed, emissions.shape)
            emissions += jnp.where(flags, dtype(0), -jnp.inf)
        # Under shard_map the gradients vary by shard, so the weights must be typed as varying too.
        zero = varying_zero(emissions)
        weights = [part + zero for part in weights]
        self._chain = Chain._make((emissions, *weights, on & (zero == 0), None))

    def tree_flatten(self) -> tuple[tuple[Chain], None]:
        return (self._chain,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Chain]) -> "LinearChain":
        self = cls.__new__(cls)
        (self._chain,) = children
        return self

    def log_partition(self) -> Array:
        """(B,): the log of the sum of exp(score) over all paths. Differentiable."""
        return derivatives.likelihood(self._chain, None)

    def log_prob(self, tags: Any) -> Array:
        """(B,) for tags (B, L), or (B, n) for (B, n, L). Differentiable.

        It is -inf for a path that is impossible, and for one that is all -1, as from `top_k`.
        """
        chain, paths = self._chain, _indices("tags", tags)
        batch, length, num_tags = chain.emissions.shape
        if paths.ndim == 3:
            checks.has_shape("tags", paths, (batch, paths.shape[1], length))
        else:
            checks.is_per_position("tags", paths, chain.emissions)
        on = mask_of(chain)[:, None] if paths.ndim == 3 else mask_of(chain)
        missing = checks.missing_paths(paths, on)
        if known := _values(tags, on, missing):
            checks.tags_in_range(known[0], known[1] & ~known[2][..., None], num_tags)
        paths = jnp.where(missing[..., None], 0, paths)
        found = self._log_probs(paths) if paths.ndim == 3 else derivatives.likelihood(chain, paths)
        return jnp.where(missing & ~jnp.isnan(found), -jnp.inf, found)

    def _log_probs(self, paths: Array) -> Array:
        chain = self._chain
        # Each path is scored relative to the best one: score - log Z would cancel large numbers.
        best, scores = jnp.maximum(kernels.top_k(chain, k=1)[0], 0), without_shifts(chain)
        ours, theirs = (step_scores(scores, part, mask_of(chain)) for part in (paths, best))
        anchor = derivatives.likelihood(chain, best[:, 0])[:, None]
        behind = Split._make(part.sum(2) for part in ours.minus(theirs)).rounded()
        log_probs = anchor + jnp.where(jnp.isfinite(anchor) | jnp.isnan(behind), behind, 0)
        return log_probs - jax.lax.stop_gradient(jnp.where(log_probs > 0, log_probs, 0))

    def marginals(self) -> Array:
        """(B, L, T): the probability of each tag at each position. Differentiable."""
        return derivatives.marginals(self._chain)

    def log_marginals(self) -> Array:
        """(B, L, T): the logarithms of the marginals, with no underflow. Differentiable.

        They are -inf where the mask is off.
        """
        return derivatives.log_marginals(self._chain)

    def pair_marginals(self) -> Array:
        """(B, L, T, T): the probability that the step into position t goes from tag i to tag j.

        It is 0 at a row's first position and where the mask is off. Differentiable.
        """
        return derivatives.pair_marginals(varying.with_every_step(jnp, self._chain))

    def entropy(self) -> Array:
        """(B,): the entropy of each row's distribution over paths, in nats. Differentiable."""
        return derivatives.entropy(self._chain)

    def kl(self, other: "LinearChain") -> Array:
        """(B,): KL(self || other), in nats. Differentiable in both.

        It is +inf, with no gradient, where `other` forbids a path that this chain allows.
        """
        checks.is_a_chain(other, LinearChain)
        checks.has_shape("other", other._chain.emissions, self._chain.emissions.shape)
        p, q = varying.alike(jnp, self._chain, other._chain)
        if known := _values(differs := (mask_of(p) != mask_of(q)).any(1)):
            checks.masks_agree(known[0])
        dtype = jnp.promote_types(p.start.dtype, q.start.dtype)
        ours, theirs = (Scores._make(x.astype(dtype) for x in scores_of(c)) for c in (p, q))
        values, _ = derivatives.kl(Chain(*ours, p.mask, None), Chain(*theirs, p.mask, None))
        return jnp.where(differs, jnp.nan, values)

    def viterbi(self) -> Paths:
        """The best path: `tags` (B, L) and `scores` (B,).

        Ties go to the lowest last tag, then to the lowest predecessor.
        """
        return Paths._make(part[:, 0] for part in self.top_k(1))

    def top_k(self, k: int) -> Paths:
        """The k best paths, best first: `tags` (B, k, L) and `scores` (B, k).

        Where a row has fewer paths, the rest have tags -1 and score -inf. Under `jit`, k is static.
        The scores are differentiable.
        """
        chain = self._chain
        tags, scores = kernels.top_k(chain, k=checks.count("k", k, 1))
        return Paths(tags, derivatives.path_scores(scores, scores_of(chain), tags, mask_of(chain)))

    def sample(self, n: int, key: Array) -> Array:
        """(B, n, L): independent, exact draws from each row's distribution."""
        batch, length = self._chain.emissions.shape[:2]
        uniforms = jax.random.uniform(key, (batch, checks.count("n", n, 0), length))
        return kernels.sample(self._chain, uniforms)

    def span_log_probs(
        self, tags: Any, spans: Any, *, before: Any = None, after: Any = None
    ) -> Array:
        """(N,): log P(y[start:stop] = tags[b, start:stop]) for each (b, start, stop) of `spans`.

        `before` and `after`, boolean (N, T), give the tags that the nearest position that is on
        may take on each side of a span. Differentiable.
        """
        emissions = self._chain.emissions
        query = checks.spans_fit(jnp, _indices, emissions, Spans(tags, spans, before, after))
        if known := _values(tags, query.bounds, self._chain.mask):
            checks.spans_in_range(
                Spans(known[0], known[1], None, None), known[2], len(self._chain.start)
            )
        return derivatives.span_log_probs(self._chain, query)


def _values(*arrays: Any) -> list[Any]:
    """Convert the arrays to NumPy. Return an empty list if any of them is traced."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arrays)):
        return []
    return list(map(np.asarray, arrays))


def _indices(name: str, values: Any) -> Array:
    """Convert to JAX's integer type. Values that do not fit are clipped, and do not wrap around."""
    if not isinstance(values, Array) and (known := _values(values)):
        checks.holds_integers(name, known[0].dtype)
        values = np.clip(known[0].astype(np.int64), -(2**31), 2**31 - 1)
    indices = jnp.asarray(values)
    checks.holds_integers(name, indices.dtype)
    return indices.astype(int)
