"""Every query on one batch of scores."""

import torch
from torch import Tensor

from chaincrf.engine import checks
from chaincrf.engine.interface import Chain, Objective, Paths, Spans
from chaincrf.torch import arguments, misuse
from chaincrf.torch.chains import (
    may_read_values,
    not_below_zero,
    path_scores,
    positions_on,
    precise_dtype,
    scores_of,
    without_shifts,
)
from chaincrf.torch.compat import is_traced
from chaincrf.torch.operators.entropy import entropy
from chaincrf.torch.operators.kl import kl
from chaincrf.torch.operators.likelihood import Checks
from chaincrf.torch.operators.marginals import marginals
from chaincrf.torch.operators.rows import log_partition, rows
from chaincrf.torch.operators.sample import sample
from chaincrf.torch.operators.spans import span_log_probs
from chaincrf.torch.operators.top_k import top_k

_MASKS_PASSED: misuse.MaskCounts = {}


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
        checks.transitions_are_square(transitions.shape)
        arguments.check_emissions(emissions, len(transitions))
        zeros = transitions.new_zeros(len(transitions))
        start, end = zeros if start is None else start, zeros if end is None else end
        given, mask = mask, arguments.as_mask(mask, emissions)
        if given is not mask:
            misuse.check_mask(given, None, len(transitions), _MASKS_PASSED)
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
        weights = chain.transitions.clone(), chain.start.clone(), chain.end.clone()
        chain = Chain(emissions, *weights, chain.mask, chain.constraints)
        if allowed is not None:
            arguments.check_flags("allowed", allowed, chain.emissions.shape, chain.emissions)
            chain = arguments.restrict(chain, allowed)
        self._chain = chain
        self._dtype = chain.emissions.dtype

    def _reads_values(self) -> bool:
        """Whether a check outside a kernel may run. Without it, bad input gives NaN."""
        emissions = self._chain.emissions
        return self._validate and not is_traced(emissions) and may_read_values(emissions)

    def log_partition(self) -> Tensor:
        """(B,): the log of the sum of exp(score) over all paths. Differentiable."""
        return log_partition(self._chain).to(self._dtype)

    def log_prob(self, tags: Tensor) -> Tensor:
        """(B,) for tags (B, L), or (B, n) for (B, n, L); -inf if impossible. Differentiable."""
        chain = self._chain
        batch, length, num_tags = chain.emissions.shape
        arguments.require_tensor("tags", tags)
        tags = arguments.as_indices("tags", tags)
        if tags.dim() != 3:
            arguments.check_per_position("tags", tags, chain.emissions)
            wanted = Checks(check_tags=self._validate)
            return rows(chain, Objective(tags), wanted).to(self._dtype)

        arguments.check_shape("tags", tags, (batch, tags.shape[1], length), chain.emissions)
        chain, on = without_shifts(chain), positions_on(chain)
        if self._reads_values():
            checks.tags_in_range(tags, on[:, None], num_tags)
        log_z = log_partition(chain)[:, None]
        scores = path_scores(scores_of(chain), tags, on)
        log_probs = -not_below_zero(log_z - scores)
        return log_probs.masked_fill(log_z.isneginf(), -torch.inf).to(self._dtype)

    def marginals(self) -> Tensor:
        """(B, L, T): the probability of each tag at each position. Differentiable."""
        return marginals(self._chain)

    def entropy(self) -> Tensor:
        """(B,): the entropy of each row's distribution over paths, in nats. Differentiable."""
        return not_below_zero(entropy(self._chain)).to(self._dtype)

    def kl(self, other: "LinearChain") -> Tensor:
        """(B,): KL(self || other), in nats. Differentiable in both.

        It is +inf, with no gradient, where `other` forbids a path that this chain allows.
        """
        checks.is_a_chain(other, LinearChain)
        p, q, dtype = self._chain, other._chain, torch.promote_types(self._dtype, other._dtype)
        arguments.check_shape("other", q.emissions, p.emissions.shape, p.emissions)
        if self._dtype != other._dtype:
            p, q = (
                Chain._make((*(s.to(dtype) for s in scores_of(x)), x.mask, x.constraints))
                for x in (p, q)
            )
        if p.mask is q.mask:
            return kl(p, q).to(dtype)
        differs = (positions_on(p) != positions_on(q)).any(1)
        if self._reads_values():
            checks.masks_agree(differs)
        return kl(p, q).masked_fill(differs, torch.nan).to(dtype)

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
        return top_k(self._chain, checks.count("k", k, 1))

    def sample(self, n: int, generator: torch.Generator | None = None) -> Tensor:
        """(B, n, L): independent, exact draws from each row's distribution."""
        emissions = self._chain.emissions
        batch, length, _ = emissions.shape
        uniforms = torch.rand(
            (batch, checks.count("n", n, 0), length),
            generator=generator,
            dtype=precise_dtype(emissions.device),
            device=emissions.device,
        )
        return sample(self._chain, uniforms)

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
        checks.spans_are_triples(spans)
        for name, side in (("before", before), ("after", after)):
            if side is not None:
                arguments.check_flags(name, side, (spans.shape[0], emissions.shape[2]), emissions)
        query = Spans(
            arguments.as_indices("tags", tags), arguments.as_indices("spans", spans), before, after
        )
        return span_log_probs(self._chain, query, self._validate)
