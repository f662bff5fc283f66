"""Masks, dtypes, strides, weights and the errors for bad arguments."""

import pytest
import torch

from chaincrf import CRF, LinearChain
from tests.engine.oracle import INF, random_case
from tests.gpu.running import sized

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16])
@pytest.mark.interpreted(1)
def test_holes_are_cut_out_whatever_the_mask_and_whatever_they_hold(dtype):
    crf, on = CRF(4, True), torch.tensor([[1, 0, 0, 1, 1, 0, 1]]).bool()
    emissions, tags = torch.randn(1, 7, 4), torch.randint(4, (1, 7))
    emissions[~on], tags[~on] = float("nan"), 99
    mask = (on * (256 if dtype == torch.int64 else 3)).to(dtype)
    value = crf(emissions.requires_grad_(), tags, mask)
    torch.testing.assert_close(value, crf(emissions[on][None], tags[on][None]))
    assert crf.decode(emissions, mask) == crf.decode(emissions[on][None])
    assert (torch.autograd.grad(value, emissions)[0][~on] == 0).all()


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.interpreted(1)
def test_reductions_with_ignored_positions_weights_and_an_empty_row(batch_first, learned):
    crf, weights = CRF(3, batch_first), torch.tensor([2.0, 0.5, 7], requires_grad=learned)
    emissions = torch.randn(3, 4, 3)
    tags = torch.tensor([[-1, 1, -1, 2], [0, 1, 2, 0], [-1, -1, 0, 0]])
    mask = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0]])
    on = (tags >= 0) & (mask > 0)
    moves = crf.transitions, crf.start_transitions, crf.end_transitions
    expected = -weights * LinearChain(emissions, *moves, mask=on).log_prob(tags)
    allowed = tags[..., None] == torch.arange(3)
    if not batch_first:
        emissions, tags, mask, on, allowed = (
            part.transpose(0, 1) for part in (emissions, tags, mask, on, allowed)
        )
    total = expected.sum()
    by_reduction = {"none": expected, "sum": total, "mean": total / 3, "token_mean": total / 5}
    for reduction, value in by_reduction.items():
        options = {"reduction": reduction, "sample_weight": weights}
        torch.testing.assert_close(
            crf.loss(emissions, tags, mask, ignore_index=-1, **options), value
        )
        torch.testing.assert_close(crf.partial_loss(emissions, allowed, on, **options), value)
    assert crf.loss(emissions, tags, mask * 0, reduction="token_mean") == 0


def test_a_certain_path_has_log_likelihood_zero_at_most_and_keeps_its_gradient():
    crf, tags = CRF(5, True), torch.randint(5, (sized(64, 2), 3))
    emissions = torch.randn(len(tags), 3, 5) + 18 * torch.nn.functional.one_hot(tags, 5)
    values = crf(emissions.requires_grad_(), tags, reduction="none")
    assert values.max() <= 0 and values.min() > -1e-4
    gradient = torch.autograd.grad(values.sum(), emissions)[0]
    assert (gradient.amin(2) < 0).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("half_layer", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.interpreted(1)
def test_half_precision_is_computed_in_float32(dtype, half_layer, autocast):
    crf = CRF(6, True, dtype=dtype if half_layer else None)
    emissions = (torch.randn(2, sized(50, 4), 6) * 9).to(dtype).requires_grad_()
    tags = torch.randint(6, emissions.shape[:2])
    reference = LinearChain(
        *(
            p.float()
            for p in (emissions, crf.transitions, crf.start_transitions, crf.end_transitions)
        )
    )
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        value, chain = crf(emissions, tags, reduction="none"), crf.distribution(emissions)
        results = [value, chain.marginals(), chain.entropy(), chain.viterbi()]
    expected = [reference.log_prob(tags), reference.marginals(), reference.entropy()]
    torch.testing.assert_close(results, [*expected, reference.viterbi()], rtol=0, atol=0)
    value.sum().backward()
    assert (value.dtype, emissions.grad.dtype) == (torch.float32, dtype)


def test_float64_on_either_side_gives_float64():
    emissions, tags = torch.randn(3, 2, 4), torch.zeros(3, 2, dtype=torch.int32)
    assert CRF(4)(emissions.double(), tags).dtype == torch.float64
    assert CRF(4).double()(emissions, tags).dtype == torch.float64


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:4, :5, :3],
        lambda x: x[::2, 1:6, ::2][..., :3],
        lambda x: x[:3, :5, :4].permute(2, 1, 0),
        lambda x: x[:5, :4, :3].contiguous().transpose(0, 1),
        lambda x: x[:1, :1, :3].expand(4, 5, 3),
        lambda x: x[:4, :5, :1].expand(4, 5, 3),
        lambda x: torch._neg_view(x[:4, :5, :3]),
    ],
)
@pytest.mark.interpreted(3)
def test_strided_inputs_work_and_are_never_written_to(view):
    storage, square = (
        torch.randn(8, 8, 8, requires_grad=True),
        torch.randn(4, 4, requires_grad=True),
    )
    tags, mask = torch.randint(3, (10, 4))[::2].T, (torch.rand(5, 8) > 0.2).T[::2]
    inputs = [storage, square, tags, mask]
    before = [part.clone() for part in inputs]
    results = []
    for prepare in (lambda x: x, lambda x: x.resolve_neg().contiguous()):
        scores = map(prepare, (view(storage), square.T[:3, :3], square[1:, 0], square[:3, 3]))
        chain = LinearChain(*scores, mask=prepare(mask))
        value = (chain.log_prob(prepare(tags)) + chain.entropy()).sum()
        results.append([value, chain.viterbi(), torch.autograd.grad(value, [storage, square])])
    torch.testing.assert_close(*results)
    torch.testing.assert_close(inputs, before, rtol=0, atol=0)


def test_inference_mode():
    case = random_case(2, 3, 4)
    tags = case.random_tags()
    expected = case.layer().loss(case.emissions, tags)
    with torch.inference_mode():
        assert case.layer().loss(case.emissions + 0, tags + 0) == expected


E, TAGS = torch.zeros(2, 3, 4), torch.tensor([[0, 1, 2], [3, 4, 0]])
OK, A = TAGS * 0, torch.zeros(4, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c(E, TAGS), "tag 4 at row 1, position 1 is out of range"),
        (lambda c: c(E, OK * 0 - 100), r"tag -100 at .*CRF\.loss cuts"),
        (lambda c: CRF(4)(E, TAGS), "tag 4 at row 1, position 1"),
        (lambda c: CRF(4)(E, TAGS.roll(1, 1)), "tag 4 at row 2, position 1"),
        (lambda c: c(E, OK - 100), "tag -100 at row 0, position 0"),
        (lambda c: c.loss(E * float("nan"), TAGS), "tag 4 at row 1"),
        (lambda c: c.loss(E, TAGS, sample_weight=torch.zeros(2)), "tag 4 at row 1"),
        (lambda c: c.distribution(E).log_prob(TAGS), "tag 4 at row 1, position 1"),
        (lambda c: c.distribution(E).log_prob(TAGS[:, None]), "tag 4 at row 1, position 1"),
        (lambda c: c.distribution(E).span_log_probs(TAGS, [(1, 1, 2)]), "tag 4 at row 1"),
        (lambda c: c(E, OK.float()), "tags must hold integers"),
        (lambda c: c(E, OK.to("meta")), "emissions and tags must be on one device"),
        (lambda c: c(E.to("meta"), OK.to("meta")), "emissions and transitions must be on one"),
        (lambda c: c(E.cfloat(), OK), "real numbers"),
        (lambda c: c.loss(E, OK, sample_weight=torch.ones(2, 3)), r"shape \(2,\), got \(2, 3\)"),
        (lambda c: c.loss(E, OK, cost=A[0]), r"cost must have shape \(4, 4\)"),
        (lambda c: c.loss(E, OK, cost=A + 1), r"zero diagonal, got 1.0 at \[0, 0\]"),
        (lambda c: c.loss(E, OK, cost=torch.eye(4) - 1), r"non-negative.*-1.0 at \[0, 1\]"),
        (lambda c: c.loss(E, OK, cost=(A + INF).triu(1)), "finite"),
        (lambda c: c.partial_loss(E, E), "allowed must be boolean"),
        (lambda c: c.partial_loss(E, OK > 0), r"allowed must have shape \(2, 3, 4\)"),
        (lambda c: CRF(4).distribution(E), "batch_first=True"),
        (lambda c: c.distribution(E).top_k(0), "k must be at least 1"),
        (lambda c: c.distribution(E).sample(-1), "n must be at least 0"),
        (lambda c: c.distribution(E).kl(c.distribution(E, TAGS)), "masks differ"),
        (lambda c: c.distribution(E).kl(c.distribution(E[:1])), "other must have shape"),
        (lambda c: c.distribution(E).span_log_probs(OK, [0, 0, 1]), r"shape \(N, 3\)"),
        (lambda c: c.distribution(E).span_log_probs(OK, OK, after=A > 0), "after must have shape"),
        (lambda c: LinearChain(E, A[:, :3]), r"transitions must have shape \(T, T\).*\(4, 3\)"),
        (lambda c: LinearChain(E, A, A[0, :3]), r"start must have shape \(4,\)"),
    ],
)
@pytest.mark.interpreted(4)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(CRF(4, batch_first=True))


def test_a_list_in_place_of_a_tensor_is_named():
    with pytest.raises(TypeError, match="tags must be a tensor, got list"):
        CRF(4, batch_first=True)(E, OK.tolist())
