"""Slow, plain answers in float64, and the cases to compare them on."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

import torch

from chaincrf import CRF, LinearChain

INF = float("inf")
ARRAY_CHAIN = None  # NumPy's or JAX's, behind tensors: the `backend` fixture sets it


@dataclass
class Case:
    emissions: torch.Tensor
    transitions: torch.Tensor
    start: torch.Tensor
    end: torch.Tensor
    mask: torch.Tensor
    constraints: tuple | None = None

    @property
    def scores(self):
        return [self.emissions, self.transitions, self.start, self.end]

    @property
    def num_tags(self):
        return len(self.start)

    @property
    def varies(self):
        return self.transitions.dim() == 4

    def to(self, dtype):
        """A copy whose scores are new leaves."""
        leaves = [part.detach().to(dtype).clone().requires_grad_() for part in self.scores]
        return Case(*leaves, self.mask, self.constraints)

    def layer(self, **options):
        """A layer that uses this case's own tensors, so that gradients reach them."""
        crf = CRF(self.num_tags, True, constraints=self.constraints, **options)
        del crf.transitions, crf.start_transitions, crf.end_transitions
        crf.transitions, crf.start_transitions, crf.end_transitions = self.scores[1:]
        return crf

    def chain(self, allowed=None):
        if ARRAY_CHAIN:
            return ARRAY_CHAIN(self.emissions, *self.weights(), mask=self.mask, allowed=allowed)
        if self.constraints is None:
            return LinearChain(*self.scores, mask=self.mask, allowed=allowed)
        if not self.varies:
            return self.layer().distribution(self.emissions, self.mask, allowed=allowed)
        plain = replace(self, transitions=self.start.new_zeros(self.num_tags, self.num_tags))
        given = {"allowed": allowed, "extra_transitions": self.transitions}
        return plain.layer().distribution(self.emissions, self.mask, **given)

    def steps(self, row):
        """(L, T, T): the transitions into each position."""
        return self.weights()[0].expand(*self.mask.shape, -1, -1)[row]

    def weights(self):
        if self.constraints is None:
            return self.scores[1:]
        pairs = zip(self.scores[1:], self.constraints, strict=True)
        return [part.masked_fill(~allowed, -INF) for part, allowed in pairs]

    def random_tags(self, seed=0):
        generator = torch.Generator().manual_seed(seed)
        return torch.randint(self.num_tags, self.mask.shape, generator=generator)

    def gradients(self, value):
        """Of the sum of `value`'s finite entries, each with a weight of its own."""
        weights = torch.arange(value.numel(), dtype=value.dtype).cos().view(value.shape)
        total = (value.where(value.isfinite(), 0) * weights).sum()
        if not total.requires_grad:
            return [torch.zeros_like(part) for part in self.scores]
        return torch.autograd.grad(total, self.scores, materialize_grads=True, retain_graph=True)


# Whether each row, and each position, has transitions of its own.
VARYING = {"steps": (1, 1), "rows": (1, 0), "positions": (0, 1), "neither": (0, 0)}


def random_case(batch, length, tags, *, scale=1.0, holes=0.0, dtype=torch.float32, seed=0, by=None):
    generator = torch.Generator().manual_seed(seed)
    own = (batch ** VARYING[by][0], length ** VARYING[by][1]) if by else ()
    shapes = [(batch, length, tags), (*own, tags, tags), (tags,), (tags,)]
    scores = [(torch.rand(shape, generator=generator) * 2 - 1) * scale for shape in shapes]
    return Case(*scores, torch.rand(batch, length, generator=generator) >= holes).to(dtype)


def small_cases(*, scales=(0.5, 5, 30, 120, 1000), whole=False):
    """Few enough paths to list, with holes, empty rows, -inf, constraints and junk off the mask."""
    return partial(_small_case, scales, whole)


def _small_case(scales, whole, pick, varies):
    batch, tags = pick(range(1, 4)), pick([3, 2, 4, 1, 5, 9])
    length, seed = pick(range(4 if tags == 9 else 6)), pick(range(2**16))
    scale, holes = pick(scales), pick([0, 0.25, 0.6])
    by = pick(["steps", *VARYING]) if varies else None
    case = random_case(batch, length, tags, scale=scale, holes=holes, seed=seed, by=by)
    generator = torch.Generator().manual_seed(seed + 1)

    def some(like, share):
        return torch.rand(like.shape, generator=generator) < share

    share, low = pick([0, 0.1, 0.4]), pick([-INF, -INF, -1e4])
    scores = [part.detach().round() if whole else part.detach() for part in case.scores]
    scores = [part.masked_fill(some(part, share), low) for part in scores]
    scores[0][~case.mask] = pick([float("nan"), INF, -INF, 7.0])
    if by == "steps":
        scores[1][~case.mask | (case.mask.cumsum(1) == 1)] = pick([float("nan"), INF, -INF, 7.0])
    like = torch.empty(tags, tags), *scores[2:]
    constraints = tuple(~some(part, 0.3) for part in like) if pick([False, True]) else None
    return Case(*scores, case.mask, constraints).to(pick([torch.float32, torch.float64]))


class Enumeration:
    """Every possible path of one row: `paths` (P, L), with -1 off the mask, and their `scores`."""

    def __init__(self, case, row):
        self.case, self.row = case, row
        self.on = case.mask[row].nonzero()[:, 0]
        # Ordered by last tag, then by its predecessor, and so on: the order that ties go in.
        every = [p[::-1] for p in itertools.product(range(case.num_tags), repeat=len(self.on))]
        paths = torch.full((len(every), case.mask.shape[1]), -1)
        paths[:, self.on] = torch.tensor(every, dtype=torch.int64).view(len(every), len(self.on))
        scores = self.score(paths)
        self.paths, self.scores = paths[scores > -INF], scores[scores > -INF]
        self.log_partition = self.scores.logsumexp(0)
        self.log_probs = self.scores - self.log_partition
        self.probs = self.log_probs.exp()

    def score(self, paths):
        steps, (_, start, end) = self.case.steps(self.row), self.case.weights()
        tags = paths[:, self.on]
        total = self.case.emissions[self.row, self.on, tags].sum(1)
        if len(self.on):
            total = total + steps[self.on[1:], tags[:, :-1], tags[:, 1:]].sum(1)
            total = total + start[tags[:, 0]] + end[tags[:, -1]]
        return total

    def log_prob(self, paths):
        if not len(self.paths):
            return torch.full((len(paths),), -INF, dtype=torch.float64)
        return self.score(paths) - self.log_partition

    def marginals(self):
        chosen = self.paths[..., None] == torch.arange(self.case.num_tags)
        return (chosen * self.probs[:, None, None]).sum(0)

    def log_marginals(self):
        chosen = self.paths[..., None] == torch.arange(self.case.num_tags)
        occurs = chosen.any(0)
        terms = self.log_probs[:, None, None].where(chosen | ~occurs, -INF)
        return terms.logsumexp(0).where(occurs, -INF)

    def pair_marginals(self):
        pairs = self.probs.new_zeros(self.case.steps(self.row).shape)
        places = self.on[1:], self.paths[:, self.on[:-1]], self.paths[:, self.on[1:]]
        return pairs.index_put(places, self.probs[:, None], accumulate=True)

    def entropy(self):
        return -(self.probs * self.log_probs).sum()

    def kl(self, other):
        theirs = other.log_prob(self.paths)
        if theirs.isneginf().any():
            return torch.tensor(INF, dtype=torch.float64)
        return (self.probs * (self.log_probs - theirs)).sum()

    def log_prob_of(self, event):
        return self.log_probs[event].logsumexp(0)


def enumerate_rows(case):
    """The case in float64, and an Enumeration of each of its rows."""
    exact = case.to(torch.float64)
    return exact, [Enumeration(exact, row) for row in range(len(case.mask))]


def textbook_log_partition(case):
    """(B,): the forward algorithm as it is taught, for finite scores too many to enumerate."""
    results = []
    for row, (emissions, on) in enumerate(zip(case.emissions, case.mask, strict=True)):
        steps = emissions[on].unbind()
        matrices = case.steps(row)[on].unbind() if case.varies else [case.transitions] * len(steps)
        alpha = case.start + steps[0] if steps else None
        for step, transitions in zip(steps[1:], matrices[1:], strict=True):
            alpha = (alpha[:, None] + transitions).logsumexp(0) + step
        results.append((alpha + case.end).logsumexp(0) if steps else emissions[on].sum())
    return torch.stack(results)


def assert_matches(actual, exact, case, slack=1.0):
    """Within what the case's dtype promises. Infinities must be the same."""
    assert actual.dtype == case.emissions.dtype
    unit = (1e-6 if actual.dtype == torch.float32 else 1e-11) * slack
    positions = max(case.mask.shape[1], 1)
    torch.testing.assert_close(actual.double(), exact, rtol=unit, atol=unit * positions)


def assert_same_gradients(case, value, exact_case, exact_value, slack=1.0):
    if ARRAY_CHAIN and not ARRAY_CHAIN.has_derivatives:
        return
    pairs = zip(case.gradients(value), exact_case.gradients(exact_value), strict=True)
    for actual, exact in pairs:
        assert_matches(actual, exact, case, slack * 2)


def textbook_marginals(exact):
    return torch.autograd.grad(textbook_log_partition(exact).sum(), exact.emissions)[0]


def textbook_best_score(exact, row):
    delta, steps = None, exact.steps(row)
    for t in exact.mask[row].nonzero()[:, 0]:
        arriving = exact.start if delta is None else (delta[:, None] + steps[t]).amax(0)
        delta = exact.emissions[row, t].detach() + arriving
    return (delta + exact.end).max()
