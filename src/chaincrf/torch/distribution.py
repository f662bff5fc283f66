"""Every query on one batch of scores."""

from contextlib import suppress

import torch
from torch import Tensor

from chaincrf.engine import checks, varying
from chaincrf.engine.interface import Chain, Objective, Paths, Spans
from chaincrf.torch import arguments, misuse
from chaincrf.torch.chains import (
    may_read_values,
    not_below_zero,
    path_scores,
    positions_on,
    precise_dtype,
    scores_of,
    with_dtype,
    without_shifts,
)
from chaincrf.torch.compat import is_traced
from chaincrf.torch.operators.entropy import entropy
from chaincrf.torch.operators.kl import kl
from chaincrf.torch.operators.likelihood import Checks
from chaincrf.torch.operators.log_marginals import log_marginals
from chaincrf.torch.operators.marginals import marginals, pair_marginals
from chaincrf.torch.operators.rows import log_partition, rows
from chaincrf.torch.operators.sample import sample
from chaincrf.torch.operators.spans import span_log_probs
from chaincrf.torch.operators.top_k import top_k

_MASKS_PASSED: misuse.MaskCounts = {}


class LinearChain:
    """The distribution over paths that a batch of scores defines.

    Results stay aligned with the padded input. Each query computes afresh, in O(B L T^2) time, so
    keep a result that you need twice. For which queries have gradients, see
    docs/reference.md#derivatives.

    A chain copies its start, end and transition scores, so an optimiser step does not change it. It
    does not copy the emissions, or transitions of the full shape (B, L, T, T). A chain that is made
    under `no_grad` takes no gradient.

    Args:
        emissions: (B, L, T). -inf, here and in the other scores, means impossible.
        transitions: (T, T), where [i, j] is the score of tag i followed by tag j. To vary them,
            give (B or 1, L or 1, T, T). Then [b, t] scores the step into position t from the
            nearest earlier position that is on.
        start, end: (T,), the scores of each first tag and each last tag. They are 0 by default.
        mask: (B, L). A position where it is zero is cut out of the chain.
        allowed: (B, L, T) boolean, true for each tag that a position may take.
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
        num_tags = transitions.shape[-1]
        arguments.check_emissions(emissions, num_tags)
        zeros = transitions.new_zeros(num_tags)
        start, end = zeros if start is None else start, zeros if end is None else end
        given, mask = mask, arguments.as_mask(mask, emissions)
        if misuse.may_check_mask(given, mask):
            misuse.check_mask(given, None, num_tags, _MASKS_PASSED)
        plain = transitions if transitions.dim() == 2 else zeros.expand(num_tags, -1)
        chain = arguments.make_chain(emissions, plain, start, end, mask, None)
        if plain is not transitions:
            arguments.check_varying("transitions", transitions, emissions)
            chain = arguments.in_one_dtype(chain.with_scores(transitions=transitions))
        self._adopt(chain, allowed)
        self._validate = True

    @classmethod
    def _of(cls, chain: Chain, allowed: Tensor | None, validate: bool) -> "LinearChain":
        """Wrap a chain that the layer has already checked. It may have constraints."""
        if torch.compiler.is_compiling():  # `__new__` cannot be traced before torch 2.7
            self = LinearChain(chain.emissions, chain.transitions)
        else:
            self = cls.__new__(cls)
        self._adopt(chain, allowed)
        self._validate = validate
        return self

    def _adopt(self, chain: Chain, allowed: Tensor | None) -> None:
        # The weights are copied, so that an optimiser step does not change this chain. One that is
        # made under no_grad, such as a teacher's, must stay out of the graph.
        emissions, transitions, start, end, mask, constraints = chain
        if not torch.is_grad_enabled():
            emissions, transitions = emissions.detach(), transitions.detach()
        if not varying.is_per_step(transitions):
            transitions = transitions.clone()
        chain = Chain(emissions, transitions, start.clone(), end.clone(), mask, constraints)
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
        """(B,): the log of the sum of exp(score) over all paths."""
        return log_partition(self._chain).to(self._dtype)

    def log_prob(self, tags: Tensor) -> Tensor:
        """The log-probability of paths: (B,) for tags (B, L), or (B, n) for tags (B, n, L).

        It is -inf for an impossible path, and for one that is all -1, as `top_k` may give.
        """
        emissions = self._chain.emissions
        arguments.require_tensor("tags", tags)
        tags = arguments.as_indices("tags", tags)
        if tags.dim() == 3:
            shape = emissions.shape[0], tags.shape[1], emissions.shape[1]
            arguments.check_shape("tags", tags, shape, emissions)
            on, ask = positions_on(self._chain)[:, None], self._log_probs
        else:
            arguments.check_per_position("tags", tags, emissions)
            # Try without looking for missing paths, which is a tenth of a short row's cost.
            if self._validate and tags.is_cpu and not is_traced(tags):
                with suppress(ValueError):  # a tag that is wrong raises again below
                    return self._log_prob(tags)
            on, ask = positions_on(self._chain), self._log_prob
        missing = checks.missing_paths(tags, on)
        log_probs = ask(tags.masked_fill(missing[..., None], 0))
        return log_probs.masked_fill(missing & ~log_probs.isnan(), -torch.inf)

    def _log_prob(self, tags: Tensor) -> Tensor:
        return rows(self._chain, Objective(tags), Checks(check_tags=self._validate)).to(self._dtype)

    def _log_probs(self, tags: Tensor) -> Tensor:
        chain, on = without_shifts(self._chain), positions_on(self._chain)
        if self._reads_values():
            checks.tags_in_range(tags, on[:, None], len(chain.start))
        log_z = log_partition(chain)[:, None]
        log_probs = -not_below_zero(log_z - path_scores(scores_of(chain), tags, on))
        return log_probs.masked_fill(log_z.isneginf(), -torch.inf).to(self._dtype)

    def marginals(self) -> Tensor:
        """(B, L, T): the probability of each tag at each position."""
        return marginals(self._chain)

    def log_marginals(self) -> Tensor:
        """(B, L, T): the marginals' logarithms, accurate even for tiny ones, and -inf where off."""
        return log_marginals(self._chain)

    def pair_marginals(self) -> Tensor:
        """(B, L, T, T): the probability that the step into position t goes from tag i to tag j.

        It is 0 at a row's first position and where the mask is off.
        """
        return pair_marginals(self._chain)

    def entropy(self) -> Tensor:
        """(B,): the entropy of each row's distribution over paths, in nats."""
        return not_below_zero(entropy(self._chain)).to(self._dtype)

    def kl(self, other: "LinearChain") -> Tensor:
        """(B,): KL(self || other), in nats. The two chains must have equal masks.

        It is +inf, with no gradient, where `other` forbids a path that this chain allows.
        """
        checks.is_a_chain(other, LinearChain)
        p, q, dtype = self._chain, other._chain, torch.promote_types(self._dtype, other._dtype)
        arguments.check_shape("other", q.emissions, p.emissions.shape, p.emissions)
        if self._dtype != other._dtype:
            p, q = with_dtype(p, dtype), with_dtype(q, dtype)
        p, q = varying.alike(torch, p, q)
        if p.mask is q.mask:
            return kl(p, q).to(dtype)
        differs = (positions_on(p) != positions_on(q)).any(1)
        if self._reads_values():
            checks.masks_agree(differs)
        return kl(p, q).masked_fill(differs, torch.nan).to(dtype)

    def viterbi(self) -> Paths:
        """The best path, as a named tuple of `tags` (B, L) and unnormalised `scores` (B,)."""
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
        """(N,): for each span, the log-probability that a path agrees with `tags` inside it.

        Args:
            tags: (B, L). Only the tags inside the spans are read.
            spans: (N, 3) integers (row, start, stop), half-open, in positions of the padded input.
            before, after: (N, T) boolean, the tags that each span's neighbours may take. A
                neighbour is the nearest position that is on. `TagSet.borders` gives these for an
                entity.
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
