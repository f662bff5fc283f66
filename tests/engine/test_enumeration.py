"""Every query, on every back end, against a list of all paths: values and gradients."""

import pytest
import torch

from tests.engine.drawing import given, one_of
from tests.engine.oracle import (
    INF,
    VARYING,
    Case,
    assert_matches,
    assert_same_gradients,
    enumerate_rows,
    random_case,
    small_cases,
)

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.arrays]
# These reach no Triton kernel.
PORTABLE_ON_A_GPU = pytest.mark.interpreted(0)


def check(case, value, exact_case, exact_rows, slack=1.0):
    exact = torch.stack(exact_rows)
    assert_matches(value, exact, case, slack)
    assert_same_gradients(case, value, exact_case, exact, slack)


@given(small_cases())
def test_log_partition(case):
    exact, rows = enumerate_rows(case)
    check(case, case.chain().log_partition(), exact, [row.log_partition for row in rows])


@given(small_cases())
def test_log_prob_of_one_path(case):
    exact, rows = enumerate_rows(case)
    tags = case.random_tags().masked_fill(~case.mask, -100)
    expected = [row.log_prob(tags[row.row, None])[0] for row in rows]
    check(case, case.chain().log_prob(tags), exact, expected)


@given(small_cases())
def test_log_prob_of_several_paths(case):
    exact, rows = enumerate_rows(case)
    tags = torch.stack([case.random_tags(seed) for seed in range(4)], 1)
    tags[:, 3] = -1  # no path, as from top_k; but that is an empty row's one path
    expected = [
        row.log_prob(tags[row.row]).where((torch.arange(4) < 3) | (len(row.on) == 0), -INF)
        for row in rows
    ]
    check(case, case.chain().log_prob(tags), exact, expected)


@PORTABLE_ON_A_GPU
def test_log_prob_takes_what_top_k_returns():
    case = random_case(2, 2, 2, scale=3)
    with torch.no_grad():
        # Each of the first row's paths pays this once, at one step or the other.
        case.emissions[0, :, 0] -= 1e4
        case.transitions[1, 1] -= 1e4
        case.emissions[1, 0] = -INF
    _, rows = enumerate_rows(case)
    chain, expected = case.chain(), torch.full((2, 5), -INF, dtype=torch.float64)
    expected[0, :4] = rows[0].log_probs.sort(descending=True).values
    tags = chain.top_k(5).tags
    assert_matches(chain.log_prob(tags), expected, case)
    assert_matches(chain.log_prob(tags[:, -1]), expected[:, -1], case)


@given(small_cases(), also_varying=False)
def test_summed_loss_and_its_gradient_from_one_pass(case):
    exact, rows = enumerate_rows(case)
    tags, weights = case.random_tags(), torch.linspace(0.5, 2, len(rows))
    for row in rows:
        if len(row.paths):
            tags[row.row] = row.paths[len(row.paths) // 2]
        else:
            weights[row.row] = 0
    loss = case.layer(validate=False).loss(
        case.emissions, tags, case.mask, reduction="sum", sample_weight=weights
    )
    terms = [-weights[r.row] * r.log_prob(tags[r.row, None])[0] for r in rows if len(r.paths)]
    check(case, loss[None], exact, [sum(terms, torch.zeros((), dtype=torch.float64))], slack=4)


@given(small_cases())
def test_marginals(case):
    exact, rows = enumerate_rows(case)
    marginals = case.chain().marginals()
    check(case, marginals, exact, [row.marginals() for row in rows])
    for row in rows:
        occurs = (row.paths[..., None] == torch.arange(case.num_tags)).any(0)
        assert (marginals[row.row][~occurs] == 0).all()


@PORTABLE_ON_A_GPU
@given(small_cases())
def test_log_marginals(case):
    exact, rows = enumerate_rows(case)
    check(case, case.chain().log_marginals(), exact, [row.log_marginals() for row in rows], slack=2)


@PORTABLE_ON_A_GPU
@given(small_cases())
def test_pair_marginals(case):
    exact, rows = enumerate_rows(case)
    check(case, case.chain().pair_marginals(), exact, [row.pair_marginals() for row in rows])


@PORTABLE_ON_A_GPU
@given(small_cases())
def test_entropy(case):
    exact, rows = enumerate_rows(case)
    entropy = case.chain().entropy()
    check(case, entropy, exact, [row.entropy() for row in rows], slack=4)
    assert (entropy >= 0).all()


@given(
    small_cases(scales=(0.5, 5, 30, 120)),
    one_of(0, 0.1),
    one_of(False, True),
    one_of(None, *VARYING),
)
def test_kl(case, forbidden, same_constraints, other_by):
    by = other_by if case.varies else None
    fresh = random_case(*case.emissions.shape, scale=3, seed=1, by=by)
    generator = torch.Generator().manual_seed(2)
    scores = [
        part.masked_fill(torch.rand(part.shape, generator=generator) < forbidden, -INF)
        for part in fresh.scores
    ]
    other = Case(*scores, case.mask, case.constraints if same_constraints else None)
    other = other.to(case.emissions.dtype)
    (exact, rows), (exact_other, other_rows) = enumerate_rows(case), enumerate_rows(other)
    kl = case.chain().kl(other.chain())
    expected = [p.kl(q) for p, q in zip(rows, other_rows, strict=True)]
    check(case, kl, exact, expected, slack=10)
    assert_same_gradients(other, kl, exact_other, torch.stack(expected), slack=10)


@given(small_cases(scales=(0.4, 1.5, 30, 1000), whole=True), one_of(1, 2, 7, 40))
def test_top_k_in_the_order_of_ties(case, k):
    _, rows = enumerate_rows(case)
    tags, scores = case.chain().top_k(k)
    for row in rows:
        order = row.scores.argsort(descending=True, stable=True)[:k]
        found = len(order)
        assert tags[row.row, :found].tolist() == row.paths[order].tolist()
        assert scores[row.row, :found].tolist() == row.scores[order].tolist()
        assert (tags[row.row, found:] == -1).all()
        assert (scores[row.row, found:] == -INF).all()
    if not case.varies and all(len(row.scores) for row in rows):
        best = [path[on].tolist() for path, on in zip(tags[:, 0], case.mask, strict=True)]
        assert case.layer(validate=False).decode(case.emissions, case.mask) == best


@given(small_cases())
def test_viterbi_is_the_first_of_top_k_and_their_scores_have_gradients(case):
    exact, rows = enumerate_rows(case)
    best, several = case.chain().viterbi(), case.chain().top_k(4)
    assert best.tags.dtype == torch.int64
    assert torch.equal(best.tags, several.tags[:, 0])
    # On a GPU the two come from different kernels, which add the steps up in different orders.
    torch.testing.assert_close(best.scores, several.scores[:, 0], rtol=1e-14, atol=1e-12)
    for row in rows:
        expected = torch.full((4,), -INF, dtype=torch.float64)
        expected[: len(row.scores)] = row.scores.detach().sort(descending=True).values[:4]
        assert_matches(several.scores[row.row], expected, case, slack=30)
    own = [row.score(several.tags[row.row]) for row in rows]
    own = [
        x.where(torch.arange(4) < len(row.scores), -INF) for x, row in zip(own, rows, strict=True)
    ]
    assert_matches(several.scores, torch.stack(own), case, slack=30)
    assert_same_gradients(case, several.scores, exact, torch.stack(own))


@PORTABLE_ON_A_GPU
@given(small_cases())
def test_samples_follow_the_distribution(case):
    _, rows = enumerate_rows(case)
    n = 2000
    samples = case.chain().sample(n, torch.Generator().manual_seed(0))
    assert samples.shape == (len(rows), n, case.mask.shape[1])
    for row in rows:
        if not len(row.paths):
            assert (samples[row.row] == -1).all()
            continue
        digits = (case.num_tags + 1) ** torch.arange(case.mask.shape[1])
        drawn, possible = (samples[row.row] * digits).sum(1), (row.paths * digits).sum(1)
        counts = (drawn[:, None] == possible).sum(0)
        assert counts.sum() == n
        expected = row.probs.detach() * n
        assert ((counts - expected).abs() <= 5 * expected.sqrt() + 4 * (expected > 1e-4)).all()


@PORTABLE_ON_A_GPU
@given(small_cases(), one_of(False, True), one_of(False, True))
def test_span_log_probs(case, with_before, with_after):
    exact, rows = enumerate_rows(case)
    length = case.mask.shape[1]
    spans = [(b, i, j) for j in range(length + 1) for i in range(j + 1) for b in range(len(rows))]
    generator = torch.Generator().manual_seed(0)
    before, after = (
        torch.rand(len(spans), case.num_tags, generator=generator) < 0.7 if wanted else None
        for wanted in (with_before, with_after)
    )
    tags = case.random_tags().masked_fill(~case.mask, -100)
    expected = []
    for n, (b, i, j) in enumerate(spans):
        row = rows[b]
        inside = row.on[(row.on >= i) & (row.on < j)]
        event = (row.paths[:, inside] == tags[b, inside]).all(1)
        for side, places in ((before, row.on[row.on < i][-1:]), (after, row.on[row.on >= j][:1])):
            if side is not None and len(places):
                event &= side[n][row.paths[:, places[0]]]
        expected.append(row.log_prob_of(event))
    actual = case.chain().span_log_probs(tags, torch.tensor(spans), before=before, after=after)
    assert_matches(actual, torch.stack(expected), case)
    assert_same_gradients(case, actual, exact, torch.stack(expected), slack=4)


def random_allowed(case):
    generator = torch.Generator().manual_seed(3)
    return torch.rand(case.emissions.shape, generator=generator) < 0.7


def keeps_to(allowed, row):
    return allowed[row.row, row.on, row.paths[:, row.on]].all(1)


@given(small_cases(), also_varying=False)
def test_partial_loss(case):
    exact, rows = enumerate_rows(case)
    allowed = random_allowed(case)
    losses = case.layer().partial_loss(case.emissions, allowed, case.mask, reduction="none")
    check(case, losses, exact, [-row.log_prob_of(keeps_to(allowed, row)) for row in rows], slack=2)
    assert (losses >= 0).all()


@given(small_cases())
def test_allowed_renormalises(case):
    exact, rows = enumerate_rows(case)
    allowed = random_allowed(case)
    chain = case.chain(allowed)
    expected = [row.scores[keeps_to(allowed, row)].logsumexp(0) for row in rows]
    check(case, chain.log_partition(), exact, expected)


@given(small_cases(scales=(0.5, 5)), also_varying=False)
def test_cost_is_added_inside_the_partition(case):
    exact, rows = enumerate_rows(case)
    tags, generator = case.random_tags(), torch.Generator().manual_seed(4)
    cost = torch.randint(4, (case.num_tags,) * 2, generator=generator).fill_diagonal_(0) / 2
    losses = case.layer(validate=False).loss(
        case.emissions, tags, case.mask, reduction="none", cost=cost
    )
    expected = []
    for row in rows:
        gold = tags[row.row]
        margins = cost[gold[row.on], row.paths[:, row.on]].sum(1)
        loss = (row.scores + margins).logsumexp(0) - row.score(gold[None])[0]
        expected.append(loss if len(row.paths) else torch.tensor(INF, dtype=torch.float64))
    check(case, losses, exact, expected, slack=2)
