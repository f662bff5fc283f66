"""Many rows of like length and few tags, where the native training step has a row in each lane."""

from dataclasses import replace

import pytest
import torch

from chaincrf import TagSet
from chaincrf.torch import native
from tests.engine.drawing import given
from tests.engine.oracle import (
    INF,
    Case,
    assert_matches,
    assert_same_gradients,
    random_case,
    textbook_log_partition,
)

pytestmark = pytest.mark.interpreted(0)

# Two full groups of the widest vectors, and one with idle lanes.
ROWS = 47


@pytest.fixture(autouse=True)
def one_thread(threads):
    threads(1)


def step(case, tags, weights):
    """The rows' losses, and the gradient of their weighted sum, which one pass gives."""
    crf = case.layer(validate=False)
    total = crf.loss(case.emissions, tags, case.mask, reduction="sum", sample_weight=weights)
    rows = crf.loss(case.emissions, tags, case.mask, reduction="none")
    return rows, torch.autograd.grad(total, case.scores)


@pytest.mark.parametrize("tags", [4, 5, 6, 9, 10, 12, 13, 14, 17, 19, 21, 25, 26, 27, 33])
@pytest.mark.parametrize("length", [1, 2, 35])
def test_each_tag_count_agrees_with_the_textbook(backend, tags, length):
    case = random_case(ROWS, length, tags, scale=2.5, holes=0.03)
    exact = case.to(torch.float64)
    found, expected = case.chain().log_partition(), textbook_log_partition(exact)
    assert_matches(found, expected, case)
    assert_same_gradients(case, found, exact, expected, slack=3)


def hard_batches(pick, _):
    """With -inf, constraints, junk off the mask, and a few rows that are extreme or broken."""
    tags, length, seed = pick([5, 9, 17, 25]), pick([3, 12, 34]), pick(range(2**16))
    case = random_case(ROWS, length, tags, scale=pick([1, 6, 30]), holes=pick([0, 0.04]), seed=seed)
    generator = torch.Generator().manual_seed(seed)

    def some(like, share):
        return torch.rand(like.shape, generator=generator) < share

    emissions = case.emissions.detach().masked_fill(some(case.emissions, pick([0, 0.1])), -INF)
    emissions[pick(range(ROWS))] *= pick([1, 10, 1000])
    emissions[pick(range(ROWS)), length // 2] = pick([0.0, -INF, INF, float("nan"), -1e9])
    emissions[~case.mask] = float("nan")
    if pick([False, True]):
        case = replace(case, constraints=tuple(~some(part, 0.2) for part in case.scores[1:]))
    if pick([False, True]):  # time-major
        emissions = emissions.transpose(0, 1).contiguous().transpose(0, 1)
    return replace(case, emissions=emissions).to(torch.float32)


@given(hard_batches, also_varying=False)
def test_a_hard_batch_agrees_with_float64(case):
    exact = case.to(torch.float64)
    paths = exact.chain().sample(1, torch.Generator().manual_seed(0))[:, 0]
    paths[3, :] = case.num_tags
    expected, _ = step(exact, paths, None)
    weights = torch.arange(ROWS).cos().where(expected.isfinite(), 0)
    rows, gradients = step(case, paths, weights)
    assert torch.equal(rows.isnan(), expected.isnan())
    assert_matches(rows.nan_to_num(0, INF), expected.nan_to_num(0, INF), case)
    for found, wanted in zip(gradients, step(exact, paths, weights.double())[1], strict=True):
        assert_matches(found, wanted, case, slack=6)


@pytest.mark.parametrize("tags", [9, 13, 17, 25, 33])
@pytest.mark.parametrize("lead", [15.5, 16.64, 19.2])
def test_small_terms_after_a_dominant_one_are_not_lost(backend, tags, lead):
    case = random_case(ROWS, 20, tags, scale=0)
    with torch.no_grad():
        case.emissions[:, :, 0] = lead
    exact = case.emissions.double().log_softmax(2)[:, :, 0].sum(1)
    assert_matches(case.chain().log_prob(torch.zeros(ROWS, 20).long()), exact, case)


@pytest.mark.parametrize("length", [256, 1024, 1025])
def test_long_rows_of_large_scores_keep_their_precision(native_backend, length):
    case = random_case(16, length, 5, scale=30)
    case = replace(case, transitions=case.transitions / 15).to(torch.float32)
    exact, paths = case.to(torch.float64), case.chain().viterbi().tags
    (rows, gradients), (expected, wanted) = (step(c, paths, None) for c in (case, exact))
    assert_matches(rows, expected, case)
    assert (gradients[0] - wanted[0]).abs().max() < 1e-5
    assert_matches(gradients[1], wanted[1], case)


@pytest.mark.parametrize("depth", [100, 1000])
@pytest.mark.parametrize("margin", [0, 3])
def test_only_the_row_whose_best_path_underflows_is_done_again(native_backend, depth, margin):
    tagset = TagSet(["O", "B-X", "I-X", "E-X", "S-X"], "BIOES")
    emissions = torch.randn(ROWS, 12 + 2 * margin, 5)
    emissions[6, :, 1], emissions[6, :, 3] = -depth, -depth
    emissions[6, margin + 1 : margin + 11, 2] = 0.3 * depth
    weights = [torch.zeros(()).where(torch.tensor(m), -1e4) for m in tagset.allowed_moves()]
    case = Case(emissions, *weights, torch.ones(emissions.shape[:2]) > 0).to(torch.float32)
    exact, before = case.to(torch.float64), native.default().rows_in_double()
    found, expected = case.chain().log_partition(), textbook_log_partition(exact)
    assert native.default().rows_in_double() - before == 1
    assert_matches(found, expected, case)
    assert_same_gradients(case, found, exact, expected, slack=3)


def test_a_tag_that_no_path_goes_through_gets_no_gradient(native_backend):
    # Tag 4 can be reached, and has no way on. Rows that end in it leave their lane with no mass.
    case = random_case(ROWS, 20, 5, holes=0.05)
    with torch.no_grad():
        case.transitions[4] = -INF
        case.emissions[:, -1, :4] = -INF
    case.mask[:, -1] = True
    before = native.default().rows_in_double()
    gradient = case.gradients(case.chain().log_partition())[0]
    assert native.default().rows_in_double() == before
    assert not gradient[:, :-1, 4].any()
    assert_matches(gradient[:, -1, 4], torch.arange(ROWS).double().cos(), case)


@pytest.mark.parametrize("value", [INF, float("nan")])
@pytest.mark.parametrize("part", ["transitions", "start", "end"])
def test_a_broken_transition_spoils_every_row_even_of_one_position(native_backend, part, value):
    case = random_case(ROWS, 1, 5)
    getattr(case, part).detach().view(-1)[2] = value
    assert case.chain().log_partition().isnan().all()


VIEWS = {
    "same rows": lambda x: x[:1].expand_as(x),
    "same positions": lambda x: x[:, :1].expand_as(x),
    "overlapping": lambda x: x.as_strided(x.shape, (2, 1, 1)),
    "beside NaN": lambda x: torch.cat([x, x * torch.nan], 2)[..., : x.shape[2]],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("unit", [1e-25, 1, 1e30])
def test_a_batch_agrees_with_its_rows_one_at_a_time(native_backend, view, unit):
    case = random_case(ROWS, 12, 9, scale=3)
    case = replace(case, emissions=VIEWS[view](case.emissions))
    tags = case.random_tags().masked_fill(torch.rand(ROWS, 12) < 0.05, -100)
    weights, crf = unit * torch.arange(ROWS).cos().round(decimals=1), case.layer()

    def loss(rows):
        emissions = case.emissions[rows]
        return crf.loss(emissions, tags[rows], reduction="sum", sample_weight=weights[rows])

    together = torch.autograd.grad(loss(slice(None)), case.scores)
    apart = torch.autograd.grad(sum(loss(slice(b, b + 1)) for b in range(ROWS)), case.scores)
    for found, wanted in zip(together, apart, strict=True):
        assert_matches(found / unit, wanted.double() / unit, case)
