"""Which precision answers a row. Only the interpreter can be asked."""

from dataclasses import replace

import pytest
import torch

from chaincrf import CRF, LinearChain, TagSet
from tests.engine.oracle import INF, random_case
from tests.engine.test_accuracy import PROMISE, trained, two_long_entities
from tests.gpu.running import ON_GPU

pytestmark = pytest.mark.skipif(ON_GPU, reason="looks inside the interpreter")
FLOAT32, FLOAT64, LOGS = range(3)


def exact_marginals(chain):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CHAINCRF_BACKEND", "portable")
        return chain.marginals()


@pytest.fixture
def tiers(monkeypatch):
    """The tiers that are tried, in order."""
    from chaincrf.torch.triton import inputs, likelihood, spans, viterbi

    tried = []

    def read_scores(*arguments):
        tried.append(int(arguments[3]))
        return inputs.read_scores(*arguments)

    for kernel in (likelihood, spans, viterbi):
        monkeypatch.setattr(kernel, "read_scores", read_scores)
    return tried


@pytest.mark.parametrize("forbidden", [-INF, -1e4])
@pytest.mark.parametrize(("lead", "last"), [(15, FLOAT32), (100, FLOAT64), (600, LOGS)])
def test_a_row_goes_only_as_far_as_underflow_sends_it(tiers, forbidden, lead, last):
    crf, allowed = CRF(5, True), TagSet.for_types(["X"], "BIOES").allowed_moves()
    parts = crf.transitions, crf.start_transitions, crf.end_transitions
    for part, flags in zip(parts, allowed, strict=True):
        part.detach().masked_fill_(~torch.tensor(flags), forbidden)
    # Confident of tags that cannot follow one another.
    tags = torch.arange(5).flip(0)[None]
    emissions = torch.nn.functional.one_hot(tags, 5).float() * lead
    marginals = torch.autograd.grad(
        crf.distribution(emissions.requires_grad_()).log_partition(), emissions
    )[0]
    assert tiers[: last + 1] == sorted(set(tiers)) == list(range(last + 1))
    exact = exact_marginals(crf.distribution(emissions.double()))
    assert (marginals - exact).abs().max() < 1e-6


def test_a_long_constrained_row_of_a_trained_model_stays_in_float32(tiers, watcher):
    case = trained(300, 4)
    tiers.clear()
    exact = case.to(torch.float64)
    assert (case.chain().marginals() - exact_marginals(exact.chain())).abs().max() < 1e-5
    path = case.chain().viterbi().tags
    assert tiers == [FLOAT32, FLOAT32]
    assert torch.equal(path, exact.chain().viterbi().tags)


@pytest.mark.parametrize(("length", "expected"), [(256, [FLOAT32]), (257, [FLOAT32, FLOAT64])])
def test_a_long_row_that_never_forgets_is_done_again(tiers, length, expected):
    case = two_long_entities(length, 2)
    error = case.chain().marginals() - exact_marginals(case.to(torch.float64).chain())
    assert error.abs().max() < PROMISE
    tiers.clear()
    case.chain().log_partition()
    assert sorted(set(tiers)) == expected


@pytest.mark.parametrize(("switch", "expected"), [(0, [FLOAT32]), (-30, [FLOAT32, FLOAT64])])
def test_viterbi_is_done_again_if_close_paths_run_apart_for_long(tiers, switch, expected):
    emissions = torch.full((1, 270, 2), 20.0)
    emissions[0, 0, 0] += 1e-4
    transitions = torch.tensor([[0, switch], [switch, 0.0]])
    assert (LinearChain(emissions, transitions).viterbi().tags == 0).all()
    assert tiers == expected


def test_viterbi_is_done_again_if_its_path_meets_a_huge_score(tiers):
    emissions = torch.tensor([[[0, -INF, -INF], [-1e7, 0, 0.25]]])
    transitions = torch.zeros(3, 3).index_fill(0, torch.tensor(0), -1e7)
    transitions[1] = -INF
    assert LinearChain(emissions, transitions).viterbi().tags.tolist() == [[0, 2]]
    assert tiers == [FLOAT32, FLOAT64]


@pytest.mark.parametrize(("behind", "last"), [(5, FLOAT32), (80, FLOAT64), (900, LOGS)])
def test_an_unlikely_span_keeps_its_digits(tiers, behind, last):
    case = random_case(1, 4, 3, scale=0).to(torch.float32)
    case = replace(case, emissions=torch.tensor([0.0, 0, -behind]).repeat(1, 4, 1))
    expected = case.emissions.double().log_softmax(2)[0, 1, 2].item()
    found = case.chain().span_log_probs(torch.full((1, 4), 2), torch.tensor([[0, 1, 2]]))
    assert found.item() == pytest.approx(expected, rel=1e-6)
    assert tiers == list(range(last + 1))
