"""The promise on float32: marginals within 1e-4 of float64, at any length, for scores within 30."""

from dataclasses import replace

import pytest
import torch

from chaincrf import CRF, LinearChain, TagSet
from chaincrf.torch import native
from tests.engine.oracle import Case, assert_matches, random_case, textbook_marginals
from tests.gpu.running import sized

PROMISE = 1e-4


def bioes(types):
    return TagSet.for_types([f"T{i}" for i in range(types)], "BIOES")


def constrained(tagset, emissions, transitions):
    masks = tuple(map(torch.tensor, tagset.allowed_moves()))
    on = torch.ones(emissions.shape[:2]) > 0
    return Case(emissions, transitions, *torch.zeros(2, len(tagset)), on, masks).to(torch.float32)


def two_long_entities(length, types):
    """They never meet, and each step rounds the same way."""
    tagset = bioes(types)
    ids = {label: i for i, label in enumerate(tagset.labels)}
    emissions = torch.full((1, length, len(tagset)), -30.0)
    transitions = torch.zeros(len(tagset), len(tagset))
    for name, stay, emit in (("T0", 3.25, 26.625), ("T1", 0.125, 29.75)):
        inside = ids[f"I-{name}"]
        emissions[0, 0, ids[f"B-{name}"]] = emissions[0, -1, ids[f"E-{name}"]] = 30
        transitions[inside, inside], emissions[0, 1:-1, inside] = stay, emit
    return constrained(tagset, emissions, transitions)


def slow_to_forget(length, types, switch):
    """Two tags that each step favours alike, with a change between them every few `switch`."""
    case = random_case(1, length, 4 * types + 1, scale=0)
    with torch.no_grad():
        case.transitions[:] = -30
        case.transitions[1:-1, 0] = case.transitions[0, 0] = case.transitions[-1, -1] = 0
        case.transitions[0, 1:-1] = 0
        case.transitions[0, -1] = case.transitions[-1, 0] = -torch.tensor(switch).log()
        case.emissions[:, :, 1:-1] = -16.65
    return case


def trained(length, types, batch=1):
    tagset = bioes(types)
    case = constrained(
        tagset, torch.randn(batch, length, len(tagset)), 1.5 * torch.randn(len(tagset), len(tagset))
    )
    gold = torch.nn.functional.one_hot(case.chain().sample(1)[:, 0], len(tagset))
    return replace(case, emissions=2 * case.emissions + 10 * gold).to(torch.float32)


def errors(case):
    """Of the marginals, and of the training step's gradient, which has engines of its own."""
    exact = case.to(torch.float64)
    expected, path = exact.chain().marginals(), exact.chain().viterbi().tags
    assert_matches(case.chain().log_prob(path), exact.chain().log_prob(path), case)
    gradient = torch.autograd.grad(case.chain().log_partition().sum(), case.emissions)[0]
    return max((found - expected).abs().max() for found in (case.chain().marginals(), gradient))


WORST = {
    "two long entities": two_long_entities,
    **{f"forgets in {n}": lambda *size, n=n: slow_to_forget(*size, n) for n in (4, 12, 100, 1e4)},
}


@pytest.mark.parametrize("rows", WORST)
@pytest.mark.parametrize(("length", "types"), [(256, 4), (512, 4), (512, 18), (100_000, 2)])
@pytest.mark.interpreted(0)
def test_the_worst_rows_keep_the_promise(backend, rows, length, types):
    if backend == "portable" and length > 512:
        length = 5000  # its loop is in Python
    case = WORST[rows](length, types)
    if length <= 512:
        case = replace(
            case, emissions=case.emissions.expand(16, -1, -1), mask=case.mask.expand(16, -1)
        )
    assert errors(case) < PROMISE


@pytest.mark.parametrize(
    ("length", "types", "batch"), [(512, 4, 32), (512, 18, 8), (100_000, 4, 1)]
)
def test_long_constrained_rows_of_a_trained_model_stay_in_float32(
    native_backend, length, types, batch
):
    case = trained(length, types, batch)
    before = native.default().rows_in_double()
    assert errors(case) < 1e-5
    assert torch.equal(case.chain().viterbi().tags, case.to(torch.float64).chain().viterbi().tags)
    assert native.default().rows_in_double() == before


@pytest.mark.parametrize(("length", "redone"), [(256, 0), (257, 16)])
def test_a_long_row_that_never_forgets_is_done_again_in_float64(native_backend, length, redone):
    case = random_case(16, length, 5, scale=0)
    case = replace(case, transitions=30 * (torch.eye(5) - 0.5)).to(torch.float32)
    before = native.default().rows_in_double()
    case.chain().log_partition()
    assert native.default().rows_in_double() - before == redone


@pytest.mark.parametrize("scale", [0.1, 2.5, 30])
@pytest.mark.parametrize("length", [256, 3000])
@pytest.mark.interpreted(0)
@pytest.mark.arrays
def test_float32_keeps_its_precision_on_long_rows(backend, length, scale):
    case = random_case(2, length, 6, scale=30)
    case = replace(case, transitions=case.transitions * scale / 30).to(torch.float32)
    exact, tags = case.to(torch.float64), case.chain().viterbi().tags
    assert (case.chain().marginals() - textbook_marginals(exact)).abs().max() < 1e-5
    assert_matches(case.chain().log_prob(tags), exact.chain().log_prob(tags), case)


@pytest.mark.parametrize("length", [100, 256, 5000])
@pytest.mark.interpreted(1)
@pytest.mark.arrays
def test_two_paths_that_compete_over_a_whole_row(backend, length):
    length = sized(length, 100)
    # Every step rounds the same way, and switching tags is too dear for the chain to forget it.
    emissions = torch.tensor([-29.3, 0.4]).repeat(1, length, 1)
    transitions = torch.tensor([[29.9, -30], [-30, 0.2]])
    start = torch.tensor([29.7, 0.0])
    case = Case(emissions, transitions, start, torch.zeros(2), torch.ones(1, length) > 0)
    expected = textbook_marginals(case.to(torch.float64))
    assert 0.1 < expected[0, length // 2, 0] < 0.9
    assert (case.chain().marginals() - expected).abs().max() < PROMISE


@pytest.mark.parametrize("length", [128, 256])
@pytest.mark.interpreted(0)
@pytest.mark.arrays
def test_two_close_paths_whose_roundings_drift_apart(backend, length):
    transitions = torch.full((5, 5), -15.0)
    transitions.diagonal().copy_(torch.tensor([-0.55, -0.43, -0.76, -0.64, 0]))
    emissions = torch.tensor([26.64, 26.52, -30, -30, -30]).repeat(1, length, 1)
    case = Case(emissions, transitions, *torch.zeros(2, 5), torch.ones(1, length) > 0)
    expected = textbook_marginals(case.to(torch.float64))
    assert (case.chain().marginals() - expected).abs().max() < PROMISE


@pytest.mark.parametrize("tags", [9, 17, 37, 73, 256, 600])
@pytest.mark.parametrize("lead", [15.5, 16.64, 19.2])
@pytest.mark.interpreted(1)
@pytest.mark.arrays
def test_small_terms_after_a_dominant_one_are_not_lost(backend, tags, lead):
    case = random_case(1, 20, sized(tags, 37), scale=0)
    with torch.no_grad():
        case.emissions[:, :, 0] = lead
    gold, exact = torch.zeros(1, 20).long(), case.emissions.double().log_softmax(2)[:, :, 0].sum(1)
    assert_matches(case.chain().log_prob(gold), exact, case)


@pytest.mark.parametrize("tags", [9, 17, 73])
@pytest.mark.parametrize("length", [40, 256])
@pytest.mark.interpreted(0)
@pytest.mark.arrays
def test_two_competing_paths_of_which_one_gathers_small_terms(backend, tags, length):
    case = random_case(1, length, tags, scale=0)
    with torch.no_grad():
        case.transitions[1:-1, 1:] = case.transitions[-1, :-1] = case.transitions[0, -1] = -30
        case.emissions[:, :, 1:-1] = -16.65
    assert (
        case.chain().marginals() - textbook_marginals(case.to(torch.float64))
    ).abs().max() < PROMISE


@pytest.mark.interpreted(0)
def test_two_entities_that_compete_over_a_long_constrained_row(backend):
    crf = CRF(5, True, constraints=TagSet(["O", "B-A", "I-A", "B-B", "I-B"]))
    emissions = torch.full((1, 3000, 5), -30.0)
    emissions[0, 0, [1, 3]] = 0
    emissions[0, 1:, 2::2] = 5 - crf.transitions.diagonal()[2::2].detach()
    narrow, precise = (crf.distribution(e).marginals() for e in (emissions, emissions.double()))
    assert 0.1 < precise[0, 9, 2] < 0.9
    assert (narrow - precise).abs().max() < PROMISE


@pytest.mark.interpreted(0)
def test_viterbi_adds_up_a_small_lead_at_each_step_of_a_long_row(backend):
    emissions = torch.full((1, 4000, 2), 20.0)
    emissions[0, 0, 0] += 0.001
    chain = LinearChain(emissions, torch.tensor([[0, -30], [-30, 9e-7]]))
    assert (chain.viterbi().tags == 1).all()


@pytest.mark.interpreted(0)
def test_viterbi_sees_a_small_lead_at_the_end_of_a_long_row(backend):
    emissions = torch.full((1, 5000, 2), 30.0)
    emissions[0, -1, 1] += 1e-4
    tags = LinearChain(emissions, torch.zeros(2, 2)).viterbi().tags
    assert tags[0].tolist() == [0] * 4999 + [1]


@pytest.mark.interpreted(0)
def test_kl_keeps_its_digits_in_the_rows_where_the_chains_are_close(backend):
    case = trained(50, 4, batch=3)
    case.mask[1, 30:] = False
    noise = torch.randn_like(case.emissions) * torch.tensor([8, 1e-2, 0])[:, None, None]
    other = replace(case, emissions=case.emissions + noise)
    exact = case.to(torch.float64).chain().kl(other.to(torch.float64).chain())
    assert 0 < exact[1] < 1e-4 < 0.1 < exact[0]
    found = case.chain().kl(other.chain())
    torch.testing.assert_close(found, exact.float(), rtol=1e-4, atol=1e-12)
