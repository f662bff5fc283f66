"""Viterbi skips the tags that cannot win, and still gives the same paths in the same order."""

import pytest
import torch
from torch.nn.functional import one_hot

from chaincrf import LinearChain
from tests.engine.oracle import INF, random_case, textbook_best_score
from tests.engine.test_patterns import MASKS

ALLOWED = {**MASKS, "everything": lambda: torch.ones(150, 150).bool()}


def confident_case(allowed, spread, lead, dtype):
    """Scores in halves, which tie often and add exactly. Most steps have a tag `lead` ahead."""
    case = random_case(11, 60, len(allowed), scale=2, holes=0.1, dtype=dtype)
    emissions, transitions, start, end = (part.detach() for part in case.scores)
    emissions += lead * one_hot(case.random_tags(), len(allowed))
    emissions[:, 20:26] = emissions[:, 20:26].sign()  # too even to skip any tag
    emissions[:, 40:45, ::3] = -INF
    transitions.mul_(spread).masked_fill_(~allowed, -INF)
    for part in (emissions, transitions, start, end):
        part.mul_(2).round_().div_(2)
    return case


def assert_same_as_unpruned(case):
    # Transitions that may vary go through the full product.
    emissions, transitions, start, end = case.scores
    full = LinearChain(emissions, transitions[None, None], start, end, mask=case.mask).top_k(6)
    pruned = case.chain().top_k(6)
    assert torch.equal(pruned.tags, full.tags)
    torch.testing.assert_close(pruned.scores, full.scores, equal_nan=True)


@pytest.mark.parametrize("name", ALLOWED)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_paths_and_ties_are_those_of_the_full_product(native_backend, name, dtype):
    for spread, lead in [(0, 0), (0.25, 0), (0.5, 3), (1, 6), (2, 10)]:
        case = confident_case(ALLOWED[name](), spread, lead, dtype)
        assert_same_as_unpruned(case)
        assert case.chain().viterbi().scores[0] == textbook_best_score(case, 0)


@pytest.mark.parametrize("target", [0, 63, 64, 149])
@pytest.mark.parametrize("source", [0, 63, 64, 149])
@pytest.mark.parametrize("extreme", ["high", "low"])
def test_one_transition_can_make_up_for_a_long_lead(native_backend, source, target, extreme):
    emissions, transitions, leader = torch.zeros(1, 2, 150), torch.zeros(150, 150), 70
    emissions[0, 0, leader], emissions[0, 0, source], emissions[0, 1, target] = 30, 10, 99
    if extreme == "high":
        transitions[source, target] = 20.25
    else:
        transitions[leader, target] = -20.25
    assert LinearChain(emissions, transitions).viterbi().tags.tolist() == [[source, target]]


@pytest.mark.parametrize("value", [float("nan"), INF, -INF, 3e38, -3e38, 1e4])
@pytest.mark.parametrize("name", ["BIOES", "everything"])
def test_bad_and_huge_scores_give_what_the_full_product_gives(native_backend, name, value):
    case = confident_case(ALLOWED[name](), 1, 8, torch.float32)
    case.mask[:, 10] = True
    case.emissions.detach()[1, 10, 4] = case.emissions.detach()[2, 10] = value
    assert_same_as_unpruned(case)
