"""Every derivative is right or raises."""

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

from tests.engine.oracle import INF, VARYING, Case, random_case

pytestmark = pytest.mark.usefixtures("backend")

MASK = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0], [0, 0, 0, 0]]).bool()
TAGS = torch.tensor([[0, 0, 2, 1], [1, 1, 0, -100], [0, 0, 0, 0]])
WEIGHTS = torch.tensor([0.5, -2, 1], dtype=torch.float64)
CONSTRAINTS = (torch.tensor([[1, 0, 1], [1, 1, 1], [1, 1, 0]]) > 0, *(torch.ones(2, 3) > 0))


def loss(reduction, **options):
    return lambda c: c.layer().loss(c.emissions, TAGS, c.mask, reduction=reduction, **options)


TWICE = {
    "sum": loss("sum"),
    "weighted token_mean": loss("token_mean", sample_weight=WEIGHTS),
    "weighted none": loss("none", sample_weight=WEIGHTS),
    "cost": loss("mean", cost=1 - torch.eye(3)),
    "partial_loss": lambda c: c.layer().partial_loss(
        c.emissions, torch.arange(36).view(3, 4, 3) % 5 > 0, c.mask
    ),
    "log_partition": lambda c: c.chain().log_partition(),
    "log_prob": lambda c: c.chain().log_prob(torch.stack([TAGS, TAGS * 0], 1)),
}
ONCE = {
    "marginals": lambda c: c.chain().marginals(),
    "log_marginals": lambda c: c.chain().log_marginals()[MASK],
    "pair_marginals": lambda c: c.chain().pair_marginals(),
    "span_log_probs": lambda c: c.chain().span_log_probs(TAGS, [(0, 0, 3), (0, 2, 4), (1, 1, 2)]),
    "entropy": lambda c: c.chain().entropy(),
    "kl": lambda c: c.chain().kl(Case(*(part.sin() for part in c.scores), c.mask).chain()),
}
LINEAR = {
    "viterbi": lambda c: c.chain().viterbi().scores,
    "top_k": lambda c: c.chain().top_k(3).scores[:2],
}
ALL = TWICE | ONCE | LINEAR


def of_scores(query):
    return lambda *scores: query(Case(*scores, MASK, CONSTRAINTS))


def leaves():
    return random_case(3, 4, 3, scale=2, dtype=torch.float64).scores


@pytest.mark.parametrize("name", ALL)
def test_first_derivatives(name):
    assert gradcheck(of_scores(ALL[name]), leaves(), fast_mode=True)


@pytest.mark.parametrize("name", TWICE | LINEAR)
@pytest.mark.interpreted(0)
def test_second_derivatives(name):
    assert gradgradcheck(of_scores(ALL[name]), leaves(), fast_mode=True)


@pytest.mark.parametrize("by", VARYING)
@pytest.mark.interpreted(0)
def test_second_derivatives_for_transitions_that_vary(by):
    def both(case):
        return case.chain().log_prob(TAGS), TWICE["log_prob"](case)

    scores = random_case(3, 4, 3, scale=2, dtype=torch.float64, by=by).scores
    assert gradgradcheck(of_scores(both), scores, fast_mode=True)


@pytest.mark.parametrize("name", TWICE | ONCE)
@pytest.mark.interpreted(0)
def test_a_derivative_too_many_raises_even_beside_another_term(name):
    scores = leaves()
    value = of_scores(ALL[name])(*scores).pow(2).sum()
    with pytest.raises(NotImplementedError, match="higher derivative"):
        for _ in range(2 if name in ONCE else 3):
            total = value + scores[0].pow(4).sum()
            value = torch.autograd.grad(total, scores[0], create_graph=True)[0].pow(2).sum()


@pytest.mark.parametrize("name", ALL)
@pytest.mark.interpreted(0)
def test_forward_mode_raises(name):
    emissions, *moves = (part.detach() for part in leaves())
    with forward_ad.dual_level(), pytest.raises(NotImplementedError):
        of_scores(ALL[name])(forward_ad.make_dual(emissions, torch.ones_like(emissions)), *moves)


@pytest.mark.interpreted(0)
def test_sample_weight_takes_a_gradient():
    case = Case(*leaves(), MASK)
    weights = torch.tensor([0.0, 2, 1], dtype=torch.float64, requires_grad=True)
    assert gradcheck(lambda w: loss("mean", sample_weight=w)(case), [weights])


@pytest.mark.interpreted(0)
def test_cost_takes_a_gradient():
    case, cost = Case(*leaves(), MASK), torch.ones(3, 3, dtype=torch.float64, requires_grad=True)
    assert gradcheck(lambda c: loss("mean", cost=c * (1 - torch.eye(3)))(case), [cost])


def test_backward_twice_accumulates_and_a_third_time_raises():
    case = Case(*leaves(), MASK)
    once = torch.autograd.grad(loss("mean")(case), case.scores)
    value = loss("mean")(case) * 3
    value.backward(retain_graph=True)
    value.backward()
    torch.testing.assert_close([part.grad for part in case.scores], [6 * part for part in once])
    with pytest.raises(RuntimeError, match="second time"):
        value.backward()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.interpreted(0)
def test_gradient_checkpointing(reentrant):
    scores, query = leaves(), of_scores(loss("mean"))
    checkpoint(query, *scores, use_reentrant=reentrant).backward()
    expected = torch.autograd.grad(query(*scores), scores)
    torch.testing.assert_close([part.grad for part in scores], list(expected))


def test_the_log_of_the_marginals_has_a_finite_gradient_beside_impossible_tags():
    case = random_case(2, 4, 3, holes=0.2)
    with torch.no_grad():
        case.emissions[:, :, 1] = -INF
    marginals = case.chain().marginals()
    gradients = torch.autograd.grad(marginals.log()[:, :, 0][case.mask].sum(), case.scores)
    assert all(part.isfinite().all() for part in gradients)
    assert gradients[0].abs().sum() > 0


@pytest.mark.interpreted(0)
def test_a_chain_made_under_no_grad_stays_out_of_the_graph_and_keeps_its_weights():
    teacher, student = random_case(2, 4, 3), random_case(2, 4, 3, seed=1)
    with torch.no_grad():
        frozen = teacher.layer().distribution(teacher.emissions)
        before = frozen.log_partition()
        teacher.transitions += 1
    frozen.kl(student.chain()).sum().backward()
    assert [part.grad for part in teacher.scores] == [None] * 4
    assert student.transitions.grad.abs().sum() > 0
    assert torch.equal(frozen.log_partition(), before)


@pytest.mark.interpreted(0)
def test_a_forbidden_move_and_a_row_with_no_path_take_no_gradient():
    scores = [part.detach() for part in leaves()]
    scores[0][1, 1] = -INF
    illegal = torch.tensor([[0, 0, 1, 1]] * 3)
    query = of_scores(lambda case: case.chain().log_prob(illegal))
    jacobian = torch.autograd.functional.jacobian(query, tuple(scores))
    assert jacobian[1][0, 0, 1] == 0 and jacobian[1][0, 1, 1] > 0
    ones = tuple(torch.ones_like(part) for part in scores)
    along_ones = torch.autograd.functional.jvp(query, tuple(scores), ones)[1]
    torch.testing.assert_close(along_ones, sum(part.flatten(1).sum(1) for part in jacobian))
