"""NaN, +inf, rows with no path, and things with no size."""

import pytest
import torch

from chaincrf import CRF, LinearChain
from tests.engine.oracle import INF, random_case
from tests.gpu.running import sized

pytestmark = pytest.mark.usefixtures("backend")
NAN = float("nan")


def by_row(case):
    chain, tags = case.chain(), torch.zeros_like(case.mask, dtype=torch.int64)
    spans = torch.tensor([(row, 1, 2) for row in range(len(tags))])
    other = random_case(*case.emissions.shape, seed=1).chain()
    return {
        "loss": case.layer().loss(case.emissions, tags, reduction="none"),
        "log_partition": chain.log_partition(),
        "log_prob": chain.log_prob(tags[:, None]),
        "marginals": chain.marginals(),
        "log_marginals": chain.log_marginals(),
        "pair_marginals": chain.pair_marginals()[:, 1:],
        "entropy": chain.entropy(),
        "kl": chain.kl(other),
        "kl the other way": other.kl(chain),
        "scores": chain.top_k(2).scores,
        "spans": chain.span_log_probs(tags, spans),
    }


@pytest.mark.parametrize("bad", [NAN, -NAN, INF])
@pytest.mark.parametrize(
    ("tags", "place"), [(3, (0, 0)), (3, (4, 2)), (17, (2, 16)), (70, (2, 33))]
)
@pytest.mark.interpreted(1)
@pytest.mark.arrays
def test_nan_or_inf_spoils_its_own_row_alone(bad, tags, place):
    case = random_case(sized(6, 2), 5, tags)
    clean = by_row(case)
    with torch.no_grad():
        case.emissions[(1, *place)] = bad
    others = torch.arange(len(case.mask)) != 1
    for name, values in by_row(case).items():
        assert values[1].isnan().all(), name
        torch.testing.assert_close(values[others], clean[name][others])
    assert (case.chain().viterbi().tags[1] == -1).all()
    assert (case.chain().sample(1)[1] == -1).all()
    with pytest.raises(ValueError, match=r"row 1.*NaN or \+inf"):
        case.layer().decode(case.emissions)

    loss = case.layer().loss(case.emissions, case.random_tags())
    emissions, transitions, *_ = torch.autograd.grad(loss, case.scores)
    assert loss.isnan() and transitions.isnan().all() and emissions[1].isnan().all()
    assert emissions[others].isfinite().all()
    if (best := case.chain().viterbi().scores).requires_grad:  # NumPy has no gradients
        emissions, transitions, *_ = torch.autograd.grad(best.sum(), case.scores)
        assert transitions.isnan().any() and emissions[1].isnan().any()
        assert emissions[others].isfinite().all()


@pytest.mark.parametrize(
    "name", ["loss", "log_partition", "entropy", "marginals", "log_marginals", "spans", "scores"]
)
@pytest.mark.interpreted(1)
def test_a_spoilt_row_that_is_left_out_spoils_no_gradient(name):
    case = random_case(3, 5, 4)
    with torch.no_grad():
        case.emissions[1, 2, 0] = NAN
    gradients = torch.autograd.grad(by_row(case)[name][::2].pow(2).sum(), case.scores)
    assert all(part.isfinite().all() for part in gradients)


@pytest.mark.parametrize("bad", [NAN, INF])
@pytest.mark.parametrize("part", [1, 2, 3])
@pytest.mark.interpreted(1)
@pytest.mark.arrays
def test_nan_or_inf_in_a_parameter_spoils_every_row(part, bad):
    case = random_case(2, 4, 3)
    with torch.no_grad():
        case.scores[part].view(-1)[-1] = bad
    for name, values in by_row(case).items():
        assert values.isnan().all(), name


@pytest.mark.arrays
def test_a_row_with_no_path():
    case = random_case(2, 4, 3)
    with torch.no_grad():
        case.emissions[0, 2] = -INF
    results = by_row(case)
    expected = {
        "loss": INF,
        "marginals": 0,
        "pair_marginals": 0,
        "entropy": 0,
        "kl": 0,
        "kl the other way": INF,
    }
    for name, values in results.items():
        assert (values[0] == expected.get(name, -INF)).all(), name
        if values.requires_grad:
            gradients = torch.autograd.grad(values[0].sum(), case.scores)
            assert all((part == 0).all() for part in gradients), name
    with pytest.raises(ValueError, match=r"row 0.*rule out every path"):
        case.layer().decode(case.emissions)


@pytest.mark.parametrize(("batch", "length"), [(0, 4), (2, 0), (0, 0)])
def test_an_empty_batch_or_length(batch, length):
    crf = CRF(3, batch_first=True)
    emissions = torch.zeros(batch, length, 3, requires_grad=True)
    tags, mask = torch.zeros(batch, length).long(), torch.ones(batch, length).bool()
    for reduction in ("sum", "mean", "token_mean"):
        value = crf(emissions, tags, mask, reduction)
        assert value == 0
        assert (torch.autograd.grad(value, crf.transitions)[0] == 0).all()
    assert crf(emissions, tags, mask, "none").tolist() == [0] * batch
    assert crf.partial_loss(emissions, emissions == 0, mask) == 0
    assert crf.decode(emissions, mask) == [[]] * batch
    chain = crf.distribution(emissions, mask)
    assert chain.marginals().shape == chain.log_marginals().shape == emissions.shape
    assert chain.entropy().tolist() == chain.kl(chain).tolist() == [0] * batch
    assert chain.top_k(2).scores.tolist() == [[0, -INF]] * batch
    assert (torch.autograd.grad(chain.viterbi().scores.sum(), crf.transitions)[0] == 0).all()
    assert chain.sample(3).shape == (batch, 3, length)
    assert chain.span_log_probs(tags, []).shape == (0,)


@pytest.mark.parametrize("bad", [3, -1, 2**40, -(2**63)])
def test_without_validation_a_bad_tag_gives_nan_for_its_row(bad):
    case = random_case(3, 4, 3)
    tags, crf = case.random_tags(), case.layer(validate=False)
    tags[1, 2] = bad
    chain, spans = crf.distribution(case.emissions), torch.tensor([(b, 0, 4) for b in range(3)])
    for values in (
        crf(case.emissions, tags, reduction="none"),
        crf.loss(case.emissions, tags, reduction="none", cost=1 - torch.eye(3)),
        chain.log_prob(tags[:, None])[:, 0],
        chain.span_log_probs(tags, spans),
    ):
        assert values.isnan().tolist() == [False, True, False]
    assert torch.autograd.grad(crf.loss(case.emissions, tags), case.emissions)[0][1].isnan().all()


@pytest.mark.parametrize(
    "span", [(2, 0, 1), (-1, 0, 1), (0, -1, 1), (0, 2, 1), (0, 0, 5), (0, 9, 9)]
)
@pytest.mark.interpreted(0)
def test_a_span_outside_the_batch(span):
    case = random_case(2, 4, 3)
    tags, spans = case.random_tags(), torch.tensor([(0, 0, 1), span])
    with pytest.raises(ValueError, match=r"span 1 is .*0 <= start <= stop <= 4"):
        LinearChain(*case.scores).span_log_probs(tags, spans)
    unchecked = case.layer(validate=False).distribution(case.emissions)
    assert unchecked.span_log_probs(tags, spans).isnan().tolist() == [False, True]


def test_without_validation_kl_is_nan_where_the_masks_differ():
    case = random_case(2, 3, 4)
    crf, mask = case.layer(validate=False), torch.tensor([[1, 1, 1], [1, 1, 0]])
    kl = crf.distribution(case.emissions).kl(crf.distribution(case.emissions, mask))
    assert kl.isnan().tolist() == [False, True]
