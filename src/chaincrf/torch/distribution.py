"""Every query on one batch of scores."""

import operator
from typing import NamedTuple

import torch
from torch import Tensor

from chaincrf.torch import arguments, autograd, checks, ops, queries
from chaincrf.torch.interface import (
    Chain,
    Objective,
    Scores,
    Spans,
    positions_on,
    precise_dtype,
)
from chaincrf.torch.levelling import level
from chaincrf.torch.operators import is_traced
from chaincrf.torch.paths import path_scores


class Paths(NamedTuple):
    """Tags, with -1 where the mask is off or there is no path, and their unnormalised scores.

    The scores carry no gradient; `log_prob` of the tags does.
    """

    tags: Tensor
    scores: Tensor


class LinearChain:
    """The distribution over tag sequences that a batch of scores defines.

    Results and indices stay aligned with the padded input: a position that is off has tag -1 and
    probability 0. An empty row has one path, of score 0. Each query takes O(B L T^2) time and
    O(B L T) memory.

    Args:
        emissions: (B, L, T). -inf, here and in the other scores, means impossible.
        transitions: (T, T), with [i, j] the score of tag i followed by tag j.
        start: (T,), the score of each first tag; 0 by default.
        end: (T,), the score of each last tag; 0 by default.
        mask: (B, L). A position where it is zero is cut out of the chain.
        allowed: (B, L, T) boolean, the tags that each position may take.
    """

    def __init__(
        self,
        emissions: Tensor,
        transitions: Tensor,
        start: Tensor | None = None,
        end: Tensor | None = None,
        *,
        mask: Tensor | None = None,
        allowed: Tensor | None = None,
    ) -> None:
        arguments.require_tensor("transitions", transitions)
        if transitions.dim() != 2 or not len(transitions):
            raise ValueError(
                f"transitions must have shape (T, T) with T > 0, got {tuple(transitions.shape)}"
            )
        arguments.check_emissions(emissions, len(transitions))
        zeros = transitions.new_zeros(len(transitions))
        start, end = zeros if start is None else start, zeros if end is None else end
        mask = arguments.as_mask(mask, emissions)
        self._adopt(arguments.make_chain(emissions, transitions, start, end, mask, None), allowed)
        self._validate = True

    @classmethod
    def _of(cls, chain: Chain, allowed: Tensor | None, validate: bool) -> "LinearChain":
        """The layer's way in, with arguments that it has checked and with its constraints."""
        self = cls.__new__(cls)
        self._adopt(chain, allowed)
        self._validate = validate
        return self

    def _adopt(self, chain: Chain, allowed: Tensor | None) -> None:
        # A chain keeps the weights that it was made with when an optimiser moves them on, and one
        # made under no_grad, such as a teacher, stays out of the graph.
        emissions = chain.emissions if torch.is_grad_enabled() else chain.emissions.detach()
        chain = Chain(emissions, chain[1].clone(), chain[2].clone(), chain[3].clone(), *chain[4:])
        if allowed is not None:
            arguments.check_flags("allowed", allowed, chain.emissions.shape, chain.emissions)
            chain = arguments.restrict(chain, allowed)
        self._chain = chain
        self._dtype = chain.emissions.dtype

    def _reads_values(self) -> bool:
        """Whether a check outside a kernel may run. Without it, bad input gives NaN."""
        emissions = self._chain.emissions
        return self._validate and not is_traced(emissions) and checks.may_read_values(emissions)

    def log_partition(self) -> Tensor:
        """(B,): the log of the sum of exp(score) over all paths. Differentiable."""
        return _log_partition(self._chain).to(self._dtype)

    def log_prob(self, tags: Tensor) -> Tensor:
        """(B,) for tags (B, L), or (B, n) for (B, n, L); -inf if impossible. Differentiable."""
        chain = self._chain
        batch, length, num_tags = chain.emissions.shape
        arguments.require_tensor("tags", tags)
        tags = arguments.as_indices("tags", tags)
        if tags.dim() != 3:
            arguments.check_per_position("tags", tags, chain.emissions)
            wanted = ops.Checks(tags=self._validate)
            return autograd.rows(chain, Objective(tags), wanted).to(self._dtype)

        arguments.check_shape("tags", tags, (batch, tags.shape[1], length), chain.emissions)
        chain, on = level(chain), positions_on(chain)
        if self._reads_values():
            checks.tags_in_range(tags, on[:, None], num_tags)
        log_partition = _log_partition(chain)[:, None]
        scores = path_scores(Scores(*chain[:4]), tags, on)
        log_probs = -autograd.not_below_zero(log_partition - scores)
        return log_probs.masked_fill(log_partition.isneginf(), -torch.inf).to(self._dtype)

    def marginals(self) -> Tensor:
        """(B, L, T): the probability of each tag at each position. Differentiable."""
        return autograd.marginals(self._chain)

    def entropy(self) -> Tensor:
        """(B,): the entropy of each row's distribution over paths, in nats. Differentiable."""
        return autograd.not_below_zero(autograd.entropy(self._chain)).to(self._dtype)

    def kl(self, other: "LinearChain") -> Tensor:
        """(B,): KL(self || other), in nats. Differentiable in both.

        It is +inf, with no gradient, where `other` forbids a path that this chain allows.
        """
        if not isinstance(other, LinearChain):
            raise TypeError(f"other must be a LinearChain, got {type(other).__name__}")
        emissions = self._chain.emissions
        arguments.check_shape("other", other._chain.emissions, emissions.shape, emissions)
        on = positions_on(self._chain)
        differs = (on != positions_on(other._chain)).any(1)
        if self._reads_values() and differs.any():
            raise ValueError("kl needs two chains with the same mask, but the masks differ")

        # Near 0 this is a small difference of large sums, so all of it is computed wide.
        wide = precise_dtype(emissions.device)
        p, q = (Scores(*(s.to(wide) for s in level(x._chain)[:4])) for x in (self, other))
        finite_q = Scores(*(part.where(part.isfinite(), 0) for part in q))
        log_partition = _log_partition(Chain(*q, on, None))
        kl = log_partition - autograd.entropy(Chain(*p, on, None), finite_q)

        clashes, usable = _most_clashes(p, q, on), ~kl.isnan()
        kl = autograd.not_below_zero(kl.masked_fill(usable & clashes.isneginf(), 0))
        kl = kl.masked_fill(usable & (clashes > 0), torch.inf).masked_fill(differs, torch.nan)
        return kl.to(torch.promote_types(self._dtype, other._dtype))

    def viterbi(self) -> Paths:
        """The best path: `tags` (B, L) and `scores` (B,).

        Ties go to the lowest last tag, then to the lowest predecessor.
        """
        tags, scores = self.top_k(1)
        return Paths(tags.squeeze(1), scores.squeeze(1))

    def top_k(self, k: int) -> Paths:
        """The k best paths, best first: `tags` (B, k, L) and `scores` (B, k).

        Where a row has fewer paths, the rest have tags -1 and score -inf.
        """
        return Paths(*queries.top_k(self._chain, _count("k", k, 1)))

    def sample(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """(B, n, L): independent, exact draws from each row's distribution."""
        emissions = self._chain.emissions
        batch, length, _ = emissions.shape
        uniforms = torch.rand(
            (batch, _count("n", n, 0), length),
            generator=generator,
            dtype=precise_dtype(emissions.device),
            device=emissions.device,
        )
        return queries.sample(self._chain, uniforms)

    def span_log_probs(
        self,
        tags: Tensor,
        spans: Tensor,
        *,
        before: Tensor | None = None,
        after: Tensor | None = None,
    ) -> Tensor:
        """(N,): log P(y[start:stop] = tags[b, start:stop]) for each (b, start, stop) of `spans`.

        Args:
            tags: (B, L). Only the tags inside the spans are read.
            spans: (N, 3) integers, in positions of the padded input.
            before: (N, T) boolean, the tags that the nearest position that is on before each
                span may take, if there is one.
            after: the same after each span. A BIO entity is only whole if the next tag does not
                continue it.
        """
        emissions = self._chain.emissions
        arguments.check_per_position("tags", tags, emissions)
        spans = torch.as_tensor(spans, device=emissions.device)
        if spans.shape == (0,):
            spans = tags.new_zeros(0, 3)
        if spans.dim() != 2 or spans.shape[1] != 3:
            raise ValueError(f"spans must have shape (N, 3), got {tuple(spans.shape)}")
        for name, side in (("before", before), ("after", after)):
            if side is not None:
                arguments.check_flags(name, side, (spans.shape[0], emissions.shape[2]), emissions)
        query = Spans(
            arguments.as_indices("tags", tags), arguments.as_indices("spans", spans), before, after
        )
        return queries.span_log_probs(self._chain, query, self._validate)


def _log_partition(chain: Chain) -> Tensor:
    return autograd.rows(chain, Objective(), ops.Checks())


def _most_clashes(p: Scores, q: Scores, on: Tensor) -> Tensor:
    """(B,): the most steps that q forbids on any path that p allows; -inf if p allows none.

    Asking the marginals would miss a path whose probability underflows.
    """
    counts = Scores(
        *(
            theirs.isneginf().float().masked_fill(ours.isneginf(), -torch.inf)
            for ours, theirs in zip(p, q, strict=True)
        )
    )
    return queries.top_k(Chain(*counts, on, None), 1)[1][:, 0]


def _count(name: str, value: int, least: int) -> int:
    value = operator.index(value)
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return value
