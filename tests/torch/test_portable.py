"""The portable back end's own choices: which rows need logarithms, and devices with no float64."""

import pytest
import torch

from chaincrf import CRF, LinearChain
from chaincrf.torch.portable import posterior, rows
from tests.engine.oracle import INF, Case, assert_matches, random_case
from tests.engine.test_accuracy import PROMISE, WORST, trained


@pytest.fixture(params=[torch.float64, torch.float32], ids=["usual", "like mps"])
def ask(request, monkeypatch):
    """A function that gives the portable back end's answers, and the native ones in float64."""

    def answers(case, tags):
        chain = case.chain()
        values = chain.log_prob(tags)
        return values, chain.marginals(), chain.entropy(), *case.gradients(values)

    def both(case):
        exact = case.to(torch.float64)
        tags = exact.chain().viterbi().tags
        with monkeypatch.context() as patch, torch.autocast("cpu", torch.bfloat16):
            patch.setenv("CHAINCRF_BACKEND", "portable")
            patch.setattr(rows, "precise_dtype", lambda _: request.param)
            found = answers(case, tags)
        return found, answers(exact, tags)

    torch.manual_seed(0)
    return both


@pytest.fixture
def redone(monkeypatch):
    """The size of each batch that is computed on logarithms."""
    sizes, forward = [], posterior.forward
    monkeypatch.setattr(posterior, "forward", lambda *x: sizes.append(x[0].shape[1]) or forward(*x))
    return sizes


@pytest.mark.parametrize("make", [*WORST.values(), trained], ids=[*WORST, "trained"])
def test_scaled_probabilities_keep_the_promise(ask, redone, make):
    case = make(256, 18)
    found, exact = ask(case)
    assert not redone
    assert_matches(found[0], exact[0], case)
    assert max((found[i] - exact[i]).abs().max() for i in (1, 3)) < PROMISE
    assert (found[1][exact[1] == 0] == 0).all()


def test_only_the_rows_that_underflow_are_done_again(ask, redone):
    case = random_case(4, 40, 2, holes=0.2)
    emissions = case.emissions.detach()
    # In row 2 each of the two paths falls 1,000 nats behind, one in each sweep.
    emissions[2, :10, 0] = emissions[2, -10:, 1] = -100
    case.mask[2] = True
    case = Case(emissions, torch.tensor([[0.5, -INF], [-INF, 0.5]]), *case.scores[2:], case.mask)
    found, exact = ask(case.to(torch.float32))
    assert set(redone) == {1} and 0.01 < exact[1][2, 0, 0] < 0.99
    torch.testing.assert_close(found, exact, check_dtype=False, rtol=1e-3, atol=1e-3)


def test_decode_sees_small_scores_after_a_huge_one(monkeypatch):
    monkeypatch.setenv("CHAINCRF_BACKEND", "portable")
    crf, emissions = CRF(3, batch_first=True), torch.randn(1, 20, 3)
    emissions[0, 0, 1:] = -INF
    expected = LinearChain(emissions, crf.transitions, end=crf.end_transitions).viterbi().tags
    with torch.no_grad():
        crf.start_transitions[0] = -1e30
    assert crf.decode(emissions) == expected.tolist()
