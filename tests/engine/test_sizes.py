"""Sizes past enumeration: every vector layout, threads, and the underflow guard."""

import sys
from dataclasses import replace

import pytest
import torch

from chaincrf import CRF, LinearChain, TagSet
from chaincrf.torch import native
from tests.engine.oracle import (
    INF,
    Case,
    assert_matches,
    assert_same_gradients,
    enumerate_rows,
    random_case,
    textbook_best_score,
    textbook_log_partition,
)
from tests.gpu.running import sized

# Each side of every change of vector width, vector count and register tile.
TAG_COUNTS = [1, 2, 4, 5, 8, 9, 12, 13, 16, 17, 24, 25, 32, 33, 48, 49, 64, 73, 97, 130]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("tags", TAG_COUNTS)
@pytest.mark.interpreted(1)
@pytest.mark.arrays
def test_every_layout_agrees_with_the_textbook(backend, tags, dtype):
    case = random_case(sized(11 + tags % 4, 1), 9, tags, scale=4, holes=0.3, dtype=dtype)
    case.mask[:, 4] = True
    exact, chain = case.to(torch.float64), case.chain()
    expected = textbook_log_partition(exact)
    assert_matches(chain.log_partition(), expected, case)
    assert_same_gradients(case, chain.log_partition(), exact, expected)

    gradients = torch.autograd.grad(expected.sum(), exact.scores, create_graph=True)
    assert_matches(chain.marginals(), gradients[0], case)
    assert_same_gradients(case, chain.marginals(), exact, gradients[0])
    mean_score = sum((g * part).sum() for g, part in zip(gradients, exact.scores, strict=True))
    assert_matches(chain.entropy().sum(), expected.sum() - mean_score, case, slack=10)

    paths, scores = chain.top_k(3)
    best = torch.stack([textbook_best_score(exact, row) for row in range(len(case.mask))])
    assert_matches(scores[:, 0], best, case)
    found = min(3, tags)
    log_probs = chain.log_prob(paths[:, :found])
    assert_matches(log_probs, (scores[:, :found] - expected[:, None]), case, slack=3)
    whole = torch.tensor([(row, 0, 9) for row in range(len(case.mask))])
    assert_matches(chain.span_log_probs(paths[:, 0], whole), best - expected, case)


def test_small_marginals_keep_their_logarithm(backend):
    transitions = torch.full((3, 3), -30.0)
    transitions[2, 1] = 30
    chain = LinearChain(torch.tensor([[[30.0, 5, -30], [30, -30, 5]]]), transitions)
    assert chain.marginals()[0, 0, 1].log().item() == pytest.approx(-25, abs=1e-4)


def test_a_huge_score_outside_a_span_does_not_reach_it(backend):
    emissions = torch.zeros(1, 5, 2)
    emissions[0, 1, 0], emissions[0, 4, 0] = torch.finfo(torch.float32).min, -1e9
    chain, tags = LinearChain(emissions, torch.zeros(2, 2)), torch.tensor([[-1, -1, -1, 0, 0]])
    assert chain.span_log_probs(tags, [(0, 3, 5)]).item() == pytest.approx(-1e9)


def test_the_lowest_float_is_a_score_like_any_other(backend):
    lowest = torch.finfo(torch.float32).min
    assert CRF(1).decode(torch.full((2, 1, 1), lowest)) == [[0, 0]]
    chain = LinearChain(torch.tensor([[[0, lowest]]]), torch.zeros(2, 2))
    assert chain.top_k(2).tags.tolist() == [[[0], [1]]]


@pytest.mark.parametrize("forbidden", [-INF, -1e4])
@pytest.mark.parametrize("depth", [60, 100, 1000, 1e5])
@pytest.mark.interpreted(3)
@pytest.mark.arrays
def test_the_best_path_may_lead_through_a_state_that_underflows(backend, depth, forbidden):
    tagset = TagSet(["O", "B-X", "I-X", "E-X"], "BIOES")
    emissions = torch.zeros(1, 12, 4)
    emissions[0, :, 1], emissions[0, :, 3], emissions[0, 1:-1, 2] = -depth, -depth, 0.3 * depth
    weights = [torch.zeros(()).where(torch.tensor(m), forbidden) for m in tagset.allowed_moves()]
    case = Case(emissions, *weights, torch.ones(1, 12) > 0).to(torch.float32)
    floored = Case(*(part.clamp(min=-1e9) for part in case.scores), case.mask).to(torch.float64)
    chain, expected = case.chain(), textbook_log_partition(floored)
    assert_matches(chain.log_partition(), expected, case)
    assert_same_gradients(case, chain.log_partition(), floored, expected)
    assert chain.viterbi().scores.item() == pytest.approx(textbook_best_score(floored, 0).item())
    assert chain.marginals()[0, 5, 2] > 0.99


@pytest.mark.parametrize("huge", [-1e9, 1e9, torch.finfo(torch.float32).min])
@pytest.mark.interpreted(1)
@pytest.mark.arrays
def test_a_huge_score_shared_by_all_tags_changes_no_probability(backend, huge):
    case = random_case(2, 4, 3, scale=2)
    level, shifted = case.to(torch.float32), case.to(torch.float32)
    with torch.no_grad():
        level.emissions[:, 1], shifted.emissions[:, 1] = 0, huge
        level.start[:], shifted.start[:] = 0, huge
    _, rows = enumerate_rows(level)
    chain, tags = shifted.chain(), case.random_tags()
    assert_matches(chain.marginals(), torch.stack([r.marginals() for r in rows]), case)
    assert_matches(chain.entropy(), torch.stack([r.entropy() for r in rows]), case)
    expected = torch.cat([r.log_prob(tags[r.row, None]) for r in rows])
    assert_matches(chain.log_prob(tags), expected, case)
    assert_matches(chain.log_prob(tags[:, None])[:, 0], expected, case)
    torch.testing.assert_close(*(c.gradients(c.chain().entropy()) for c in (level, shifted)))
    allowed = tags[..., None] == torch.arange(3)
    partial = shifted.layer().partial_loss(shifted.emissions, allowed, reduction="none")
    assert_matches(-partial, expected, case)
    assert_matches(chain.kl(level.chain()), expected * 0, case)
    costly = [c.layer().loss(c.emissions, tags, cost=1 - torch.eye(3)) for c in (level, shifted)]
    torch.testing.assert_close(*costly)
    assert chain.viterbi().tags.tolist() == [r.paths[r.scores.argmax()].tolist() for r in rows]


def test_confident_scores_stay_on_the_fast_path(native_backend):
    tagset = TagSet.for_types([f"T{i}" for i in range(18)], "BIOES")
    crf = CRF(73, batch_first=True, constraints=tagset)
    gold = crf.distribution(torch.zeros(8, 60, 73)).sample(1)[:, 0]
    emissions = torch.randn(8, 60, 73) + 40 * torch.nn.functional.one_hot(gold, 73)
    before = native.default().rows_in_double()
    assert crf.loss(emissions, gold) < 1e-4
    assert crf.decode(emissions) == gold.tolist()
    assert native.default().rows_in_double() == before
    crf.loss(emissions * 100, gold)
    assert native.default().rows_in_double() > before


def everything(case):
    chain, tags = case.chain(), case.random_tags()
    loss = case.layer().loss(case.emissions, tags, case.mask)
    generator = torch.Generator().manual_seed(0)
    by_row = [chain.log_prob(tags), chain.marginals(), chain.entropy(), *chain.top_k(3)]
    return [*by_row, chain.sample(2, generator)], torch.autograd.grad(loss, case.scores)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.interpreted(0)
def test_threads_repeat_bit_for_bit_and_agree_with_one_thread(backend, threads, count):
    case = random_case(21, 40, 17, scale=3, holes=0.2)
    threads(1)
    alone = everything(case)
    threads(count)
    first, second = everything(case), everything(case)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone)


def test_a_row_does_not_depend_on_the_rows_beside_it(native_backend):
    case = random_case(13, 30, 17, scale=3, holes=0.3)
    together = case.chain()
    for row in (0, 5, 12):
        alone = replace(
            case, emissions=case.emissions[row, None], mask=case.mask[row, None]
        ).chain()
        assert torch.equal(alone.marginals()[0], together.marginals()[row])
        assert torch.equal(alone.top_k(2).scores[0], together.top_k(2).scores[row])


@pytest.mark.interpreted(0)
def test_the_floating_point_mode_is_left_as_it_was(backend):
    random_case(4, 20, 5).chain().marginals()
    assert sys.float_info.min / 4 > 0


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_worker_can_run_the_kernels(native_backend, threads):
    threads(2)
    chain = random_case(32, 64, 17).chain()
    expected = chain.viterbi().tags.tolist()
    loader = torch.utils.data.DataLoader(
        [0],
        num_workers=1,
        multiprocessing_context="fork",
        collate_fn=lambda _: chain.viterbi().tags.tolist(),
        timeout=120,
    )
    assert list(loader) == [expected]
