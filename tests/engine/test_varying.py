"""Transitions that vary, past enumeration: layouts, underflow, threads and bad values."""

from dataclasses import replace

import pytest
import torch

from chaincrf import LinearChain
from tests.engine.oracle import (
    INF,
    VARYING,
    Case,
    assert_matches,
    assert_same_gradients,
    enumerate_rows,
    random_case,
    textbook_best_score,
    textbook_log_partition,
    textbook_marginals,
)

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.interpreted(0)]
NAN = float("nan")


@pytest.fixture
def every_query(backend):
    if backend == "jax-portable":
        pytest.skip("compiling every query and its gradient takes a minute")


def by_row(case):
    chain, tags = case.chain(), case.random_tags()
    spans = torch.tensor([(row, 1, 3) for row in range(len(tags))])
    other = random_case(*case.emissions.shape, seed=1)
    return {
        "log_prob": chain.log_prob(tags),
        "several log_probs": chain.log_prob(tags[:, None]),
        "marginals": chain.marginals(),
        "log_marginals": chain.log_marginals(),
        "pair_marginals": chain.pair_marginals()[:, 1:],
        "entropy": chain.entropy(),
        "kl": chain.kl(replace(other, mask=case.mask).chain()),
        "scores": chain.top_k(2).scores,
        "spans": chain.span_log_probs(tags, spans),
    }


def gradients(case, results):
    """Those of the queries that have one, all in one sum."""
    parts = [values.flatten() for name, values in results.items() if name != "scores"]
    return case.gradients(torch.cat(parts)) if parts[0].requires_grad else []


@pytest.mark.parametrize(
    ("tags", "by"),
    [(2, "rows"), (7, "positions"), (8, "steps"), (17, "steps"), (25, "rows"), (41, "steps")],
)
@pytest.mark.arrays
def test_every_layout_agrees_with_the_textbook(tags, by):
    case = random_case(11, 9, tags, scale=4, holes=0.3, by=by)
    case.mask[:, 4] = True
    exact, chain = case.to(torch.float64), case.chain()
    expected = textbook_log_partition(exact)
    assert_matches(chain.log_partition(), expected, case)
    assert_same_gradients(case, chain.log_partition(), exact, expected)

    marginals = torch.autograd.grad(expected.sum(), exact.emissions, create_graph=True)[0]
    assert_same_gradients(case, chain.marginals(), exact, marginals)
    logs = marginals.where(case.mask[..., None], 1).log().where(case.mask[..., None], -INF)
    assert_matches(chain.log_marginals(), logs, case)
    assert_same_gradients(case, chain.log_marginals(), exact, logs, slack=4)
    best = torch.stack([textbook_best_score(exact, row) for row in range(11)])
    assert_matches(chain.viterbi().scores, best, case)


@pytest.mark.parametrize("depth", [60, 600, 1e5])
@pytest.mark.parametrize("by", [None, "steps"])
@pytest.mark.arrays
def test_a_tag_far_below_underflow_keeps_its_logarithm_and_gradient(depth, by):
    case = random_case(2, 4, 3, scale=2, by=by)
    with torch.no_grad():
        # Tag 1 is dear to enter and to leave. In the second row, staying in it repays that.
        case.transitions[..., 0::2, 1] -= depth
        case.transitions[..., 1, 0::2] -= depth
        case.emissions[:, 0, 1] -= depth
        case.emissions[1, 3, 1] += 1.5 * depth
    exact, rows = enumerate_rows(case)
    logs, chain = torch.stack([row.log_marginals() for row in rows]), case.chain()
    assert logs[0, 1, 1] < -0.9 * depth and logs[1, 1, 1] > -9
    assert_matches(chain.log_marginals(), logs, case)
    assert_same_gradients(case, chain.log_marginals(), exact, logs)
    spans = torch.tensor([(0, 1, 2), (1, 1, 2)])
    found = chain.span_log_probs(torch.ones(2, 4).long(), spans)
    assert_same_gradients(case, found, exact, logs[:, 1, 1])


@pytest.mark.parametrize("by", ["rows", "steps"])
@pytest.mark.arrays
def test_a_long_row_that_never_forgets_keeps_the_promise(by):
    case = random_case(2, 1000, 2, scale=0, by=by)
    with torch.no_grad():
        case.emissions[:] = torch.tensor([-29.3, 0.4])
        case.transitions[:] = torch.tensor([[29.9, -30], [-30, 0.2]])
        case.start[0] = 29.7
    expected = textbook_marginals(case.to(torch.float64))
    assert 0.1 < expected[0, 500, 0] < 0.9
    assert (case.chain().marginals() - expected).abs().max() < 1e-4


@pytest.mark.parametrize("huge", [1e9, torch.finfo(torch.float32).min])
@pytest.mark.arrays
def test_a_huge_score_that_one_step_shares_changes_no_probability(every_query, huge):
    level, shifted = (random_case(2, 4, 3, scale=2, by="steps") for _ in range(2))
    with torch.no_grad():
        level.transitions[0, 2], shifted.transitions[0, 2] = 0, huge
    results = [by_row(case) for case in (level, shifted)]
    torch.testing.assert_close(gradients(level, results[0]), gradients(shifted, results[1]))
    torch.testing.assert_close(*({**found, "scores": 0} for found in results))
    assert torch.equal(level.chain().top_k(3).tags, shifted.chain().top_k(3).tags)


@pytest.mark.parametrize(("bad", "by"), [(NAN, "steps"), (INF, "rows")])
@pytest.mark.arrays
def test_nan_or_inf_in_a_step_spoils_its_own_row_alone(bad, by):
    case = random_case(3, 4, 3, by=by)
    clean = by_row(case)
    with torch.no_grad():
        case.transitions[1, -1, 2, 0] = bad
    results = by_row(case)
    for name, values in results.items():
        assert values[1].isnan().all(), name
        torch.testing.assert_close(values[::2], clean[name][::2])
    assert (case.chain().viterbi().tags[1] == -1).all()
    for name in ("log_prob", "log_marginals", "pair_marginals", "spans"):
        if results[name].requires_grad:
            assert all(part.isfinite().all() for part in case.gradients(results[name][::2])), name
            (found,) = torch.autograd.grad(results[name].sum(), case.transitions)
            assert found[1, -1].isnan().all() and found[::2].isfinite().all(), name


@pytest.mark.parametrize("by", VARYING)
def test_threads_repeat_bit_for_bit_and_agree_with_one_thread(threads, by):
    case = random_case(13, 20, 17, scale=3, holes=0.2, by=by, dtype=torch.float64)
    results = []
    for count in (1, 3, 3):
        threads(count)
        found = by_row(case)
        results.append((found, gradients(case, found)))
    torch.testing.assert_close(results[1], results[2], rtol=0, atol=0)
    torch.testing.assert_close(results[0], results[1])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.mT.contiguous().mT,
        lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
        lambda x: x.repeat_interleave(2, 1)[:, ::2],
        lambda x: x[:1, :1].expand_as(x),
        lambda x: x[:, :1].expand_as(x),
    ],
)
@pytest.mark.arrays
def test_any_strides(backend, view):
    if backend.startswith("jax"):
        pytest.skip("JAX has no strides")
    case = random_case(3, 4, 5, holes=0.2, by="steps")
    strided = replace(case, transitions=view(case.transitions.detach()).requires_grad_())
    dense = replace(case, transitions=strided.transitions.detach().contiguous().requires_grad_())
    results = [by_row(strided), by_row(dense)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(gradients(strided, results[0]), gradients(dense, results[1]))


@pytest.mark.parametrize("by", ["steps", "rows", "positions"])
@pytest.mark.parametrize(("batch", "length"), [(0, 4), (2, 0)])
@pytest.mark.arrays
def test_an_empty_batch_or_length(batch, length, by):
    case = random_case(batch, length, 3, by=by)
    chain = case.chain()
    assert chain.viterbi().scores.tolist() == chain.entropy().tolist() == [0] * batch
    assert chain.pair_marginals().shape == (batch, length, 3, 3)
    spans = chain.span_log_probs(case.random_tags(), torch.zeros(batch, 3).long())
    for values in (chain.log_partition(), chain.log_marginals(), spans):
        assert not any(part.any() for part in case.gradients(values))


def test_the_widest_dtype_decides():
    case = random_case(2, 3, 4, by="steps")
    expected = case.to(torch.float64).chain().marginals()
    for mixed in (
        replace(case, transitions=case.transitions.double()),
        replace(case, start=case.start.double()),
    ):
        assert torch.equal(mixed.chain().marginals(), expected)
    half = Case(*(part.bfloat16() for part in case.scores), case.mask)
    assert torch.equal(half.chain().marginals(), half.to(torch.float32).chain().marginals())


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((2, 4, 4), r"those that vary are \(B or 1, L or 1, T, T\)"),
        ((3, 2, 4, 4), r"must have shape \(2 or 1, 3 or 1, 4, 4\), got \(3, 2, 4, 4\): \[b, t\]"),
        ((4, 3, 4, 4), r"got \(4, 3, 4, 4\)(?!:)"),
    ],
)
@pytest.mark.arrays
def test_a_wrong_shape_is_named(shape, message):
    case = replace(random_case(2, 3, 4), transitions=torch.zeros(shape))
    with pytest.raises(ValueError, match=message):
        case.chain().log_partition()


@pytest.mark.arrays
def test_a_mask_is_not_taken_for_transitions():
    case = replace(random_case(2, 3, 4), transitions=torch.ones(2, 3, 4, 4).bool())
    with pytest.raises(ValueError, match="got booleans"):
        case.chain().log_partition()


def test_extra_transitions_are_added_to_those_of_the_layer():
    case, extra = random_case(2, 3, 4), random_case(2, 3, 4, by="rows", seed=1).transitions
    found = case.layer().distribution(case.emissions, extra_transitions=extra).entropy()
    expected = replace(case, transitions=case.transitions + extra).chain().entropy()
    torch.testing.assert_close(found, expected)
    leaves = case.transitions, extra
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), leaves) for x in (found, expected)))
    with pytest.raises(ValueError, match=r"extra_transitions must have shape \(2 or 1, 3 or 1,"):
        case.layer().distribution(case.emissions, extra_transitions=extra[:, 0])


def test_a_chain_keeps_the_shared_transitions_that_it_was_made_with():
    case = random_case(2, 3, 4, by="positions")
    chain = LinearChain(*case.scores)
    before = chain.marginals()
    with torch.no_grad():
        case.transitions[:, :, 0] += 1
    assert torch.equal(chain.marginals(), before)
