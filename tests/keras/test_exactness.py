"""The functions against enumeration of all paths, and against the torch layer on long rows."""

import os

import keras
import numpy as np
import pytest
import torch
from keras import ops

from chaincrf import TagSet
from chaincrf.keras import text
from tests.engine.oracle import Case, enumerate_rows
from tests.keras.frameworks import (
    BACKEND,
    BATCH,
    INF,
    LENGTH,
    MASK,
    NAN,
    TAGS,
    Y,
    gradient,
    in_a_graph,
    normal,
    numpy,
    precision,
    route,  # noqa: F401
    tensor,
    torch_layer,
)

SEEDS = int(os.environ.get("EXAMPLES", 6 if BACKEND == "tensorflow" else 15))
WEIGHTS = np.array([1.0, -0.5, 2.0, 0.25])


def draw(seed, dtype):
    """Holes, empty rows, ties, -inf, huge scores and junk off the mask, in turn."""
    random = np.random.default_rng(seed)
    scale = [0.5, 2, 30, 120, 2000][seed % 5]
    scores = [random.uniform(-scale, scale, s) for s in ((BATCH, LENGTH, TAGS), (TAGS, TAGS))]
    for part in scores:
        part[:] = part.round() if seed % 2 else part
        part[random.random(part.shape) < [0, 0.15, 0.45][seed % 3]] = [-INF, -1e4][seed % 7 == 0]
    mask = random.random((BATCH, LENGTH)) >= np.array([0, 0.3, 0.5, 0.85])[:, None]
    scores[0][~mask] = [NAN, INF, -INF, 7][seed % 4]
    tags = np.where(mask, random.integers(TAGS, size=mask.shape), -100)
    return *(part.astype(dtype) for part in scores), mask, tags.astype("int32")


def enumerated(emissions, transitions, mask):
    zeros = torch.zeros(len(transitions))
    parts = torch.tensor(emissions), torch.tensor(transitions), zeros, zeros
    return enumerate_rows(Case(*parts, torch.tensor(mask)))


def close(actual, exact, dtype="float32", slack=1.0):
    actual, unit = numpy(actual), slack * {"float32": 1e-6, "float64": 1e-10}[dtype]
    assert actual.dtype == dtype
    exact = exact.detach().numpy() if isinstance(exact, torch.Tensor) else exact
    np.testing.assert_allclose(actual, exact, rtol=unit, atol=unit * LENGTH)


def weighted(values):
    weights = ops.cast(WEIGHTS[: values.shape[0]], values.dtype)
    return ops.sum(ops.where(ops.isfinite(values), values, ops.zeros_like(values)) * weights)


def exact_gradients(case, values, **options):
    total = (values.where(values.isfinite(), 0) * torch.tensor(WEIGHTS)).sum()
    if not total.requires_grad:
        return [torch.zeros_like(part) for part in case.scores[:2]]
    return torch.autograd.grad(
        total, case.scores[:2], materialize_grads=True, retain_graph=True, **options
    )


@pytest.mark.parametrize(
    ("seed", "dtype"), [*((s, "float32") for s in range(SEEDS)), (1, "float64")]
)
def test_every_function_matches_enumeration(seed, dtype):
    emissions, transitions, mask, tags = draw(seed, dtype)
    case, rows = enumerated(emissions, transitions, mask)
    gold = list(zip(rows, torch.tensor(tags).long()[:, None], strict=True))
    functions = [
        (lambda e, t: text.crf_log_norm(e, None, t, mask=mask), [r.log_partition for r in rows]),
        (
            lambda e, t: text.crf_log_likelihood(e, tags, None, t, mask=mask)[0],
            [row.log_prob(path)[0] for row, path in gold],
        ),
        (
            lambda e, t: text.crf_sequence_score(e, tags, None, t, mask=mask),
            [row.score(path)[0] for row, path in gold],
        ),
        (
            lambda e, t: text.crf_decode(e, t, None, mask=mask)[1],
            [r.scores[r.scores.argmax()] if len(r.paths) else r.log_partition for r in rows],
        ),
    ]
    with precision(dtype):
        scores = tensor(emissions), tensor(transitions)
        for function, exact in functions:
            close(function(*scores), torch.stack(exact), dtype)
            ours = gradient(lambda e, t, f=function: weighted(f(e, t)))(*scores)
            for pair in zip(ours, exact_gradients(case, torch.stack(exact)), strict=True):
                close(*pair, dtype)
        marginals = text.crf_marginals(scores[0], None, scores[1], mask=mask)
        close(marginals, torch.stack([row.marginals() for row in rows]), dtype)
        paths = numpy(text.crf_decode(*scores, None, mask=mask)[0])
    for row, path, on, steps in zip(rows, paths, mask, emissions, strict=True):
        best = row.paths[row.scores.argmax()].numpy() if len(row.paths) else -1
        assert path.tolist() == np.where(on, best, 0).tolist()
        if len(row.paths):
            listed, score = text.viterbi_decode(steps[on], transitions)
            assert listed == path[on].tolist()
            assert score == pytest.approx(row.scores.max().item(), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("seed", [1, 2, 4, 5])
def test_second_derivatives_and_the_gradient_of_marginals_match_enumeration(seed):
    emissions, transitions, mask, tags = draw(seed, "float32")
    case, rows = enumerated(emissions, transitions, mask)
    directions = normal(BATCH, LENGTH, TAGS, seed=1), normal(TAGS, TAGS, seed=2)

    def along(gradients, convert, total):
        return sum(total(g * convert(d)) for g, d in zip(gradients, directions, strict=True))

    def likelihood(e, t):
        return weighted(text.crf_log_likelihood(e, tags, None, t, mask=mask)[0])

    paths = torch.tensor(tags).long()[:, None]
    exact = torch.stack([row.log_prob(path)[0] for row, path in zip(rows, paths, strict=True)])
    marginals = torch.stack([row.marginals() for row in rows])
    for ours, theirs in [
        (
            lambda e, t: along(gradient(likelihood)(e, t), tensor, ops.sum),
            along(exact_gradients(case, exact, create_graph=True), torch.tensor, torch.sum),
        ),
        (
            lambda e, t: ops.sum(text.crf_marginals(e, None, t, mask=mask) * tensor(directions[0])),
            (marginals * torch.tensor(directions[0])).sum(),
        ),
    ]:
        expected = torch.autograd.grad(theirs, case.scores[:2], retain_graph=True)
        for pair in zip(gradient(ours)(emissions, transitions), expected, strict=True):
            close(*pair, slack=4)


def test_a_third_derivative_raises():
    def value(e):
        return ops.sum(text.crf_log_norm(e, None, normal(TAGS, TAGS), mask=MASK))

    def squared(function):
        return lambda e: ops.sum(gradient(function)(e)[0] ** 2)

    with pytest.raises(NotImplementedError, match="a higher derivative"):
        gradient(squared(squared(value)))(normal(BATCH, LENGTH, TAGS))


def test_a_state_that_falls_beyond_float64_can_still_win():
    transitions = np.where(np.eye(TAGS), 0, -INF).astype("float32")
    emissions = np.zeros((BATCH, LENGTH, TAGS), "float32")
    emissions[:, :, 1] = [-800, 600, 600, 600, -800]
    lengths = np.full(BATCH, LENGTH)
    close(text.crf_log_norm(emissions, lengths, transitions), np.full(BATCH, 200))
    close(text.crf_marginals(emissions, lengths, transitions)[:, :, 1], np.ones((BATCH, LENGTH)))


@pytest.mark.skipif(BACKEND != "tensorflow", reason="about TensorFlow")
@pytest.mark.parametrize("forbidden", [-INF, -1e4])
def test_confident_constrained_scores_keep_to_the_quick_sweep(forbidden):
    from chaincrf.keras.kernels import tensorflow_sweeps as sweeps

    allowed = np.array(TagSet(["O", "B-X", "I-X"]).allowed_moves()[0])
    transitions = np.where(allowed, normal(TAGS, TAGS), forbidden).astype("float32")
    emissions = normal(BATCH, LENGTH, TAGS) + 40 * (Y[..., None] == np.arange(TAGS)).astype(
        "float32"
    )
    assert sweeps.scaled(sweeps.Rows(*map(tensor, (emissions, transitions, MASK))))[1]


@pytest.mark.parametrize(("scale", "memory"), [(30, 0), (0.3, 30)])
def test_long_rows_keep_their_precision(scale, memory):
    random = np.random.default_rng(0)
    emissions = random.uniform(-scale, scale, (2, 3000, TAGS)).astype("float32")
    transitions = (normal(TAGS, TAGS) - memory * (1 - np.eye(TAGS))).astype("float32")
    mask = random.random((2, 3000)) > 0.1
    exact = torch_layer(transitions).distribution(torch.tensor(emissions), torch.tensor(mask))
    best = exact.viterbi()
    tags, scores = text.crf_decode(emissions, transitions, None, mask=mask)
    assert (numpy(tags) == best.tags.clamp(min=0).numpy()).all()
    close(scores, best.scores, slack=10)
    marginals = text.crf_marginals(emissions, None, transitions, mask=mask)
    close(marginals, exact.marginals())
    likelihood, _ = text.crf_log_likelihood(emissions, tags, None, transitions, mask=mask)
    close(likelihood, exact.log_prob(best.tags), slack=10)


@pytest.mark.parametrize("size", [40, 130])
def test_many_tags_decode_as_in_the_torch_layer(size):
    emissions, transitions = normal(BATCH, LENGTH, size).round(), normal(size, size).round()
    emissions[0, 1, -1] = 9
    exact = torch_layer(transitions).distribution(torch.tensor(emissions), torch.tensor(MASK))
    tags, _ = text.crf_decode(emissions, transitions, None, mask=MASK)
    assert numpy(tags).tolist() == exact.viterbi().tags.clamp(min=0).tolist()


def test_a_huge_score_that_all_tags_share_changes_no_probability():
    emissions, transitions = normal(BATCH, LENGTH, TAGS), np.zeros((TAGS, TAGS), "float32")
    emissions[:, 1] = 0
    plain = numpy(text.crf_log_likelihood(emissions, Y, None, transitions, mask=MASK)[0])
    emissions[:, 1] = 1e30
    close(text.crf_log_likelihood(emissions, Y, None, transitions - 1e30, mask=MASK)[0], plain)


@pytest.mark.parametrize("bad", [NAN, INF])
def test_a_bad_score_spoils_its_own_row_alone(bad):
    emissions, transitions = normal(BATCH, LENGTH, TAGS), normal(TAGS, TAGS)

    def results(e, t):
        likelihood = text.crf_log_likelihood(e, Y, None, t, mask=MASK)[0]
        score = text.crf_sequence_score(e, Y, None, t, mask=MASK)
        return numpy([likelihood, score, text.crf_decode(e, t, None, mask=MASK)[1]])

    clean = results(emissions, transitions)
    broken = emissions.copy()
    broken[1, 1, 2] = bad
    for before, after in zip(clean, results(broken, transitions), strict=True):
        close(after, np.where(np.arange(BATCH) == 1, NAN, before))
    assert numpy(text.crf_decode(broken, transitions, None, mask=MASK)[0])[1, 0] == -1

    def loss(row):
        return lambda e, t: text.crf_log_likelihood(e, Y, None, t, mask=MASK)[0][row]

    assert np.isnan(numpy(gradient(loss(1))(broken, transitions)[0])[1, :3]).all()
    assert all(np.isfinite(x).all() for x in numpy(gradient(loss(0))(broken, transitions)))

    transitions[0, 0] = bad
    for result in results(emissions, transitions):
        close(result, [NAN, NAN, NAN, 0])


@pytest.mark.parametrize(("batch", "length"), [(0, LENGTH), (BATCH, 0)])
def test_an_empty_batch_gives_empty_results(batch, length):
    emissions, transitions = normal(batch, length, TAGS), normal(TAGS, TAGS)
    tags, lengths = np.zeros((batch, length), "int32"), np.zeros(batch, "int32")
    close(text.crf_log_likelihood(emissions, tags, lengths, transitions)[0], np.zeros(batch))
    paths, scores = numpy(text.crf_decode(emissions, transitions, lengths))
    assert (paths.shape, scores.tolist()) == ((batch, length), [0] * batch)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_computed_in_float32(dtype):
    half = [ops.cast(30 * x, dtype) for x in (normal(BATCH, LENGTH, TAGS), normal(TAGS, TAGS))]
    full = [ops.cast(x, "float32") for x in half]
    results = [text.crf_log_likelihood(e, Y, None, t, mask=MASK)[0] for e, t in (half, full)]
    close(results[0], numpy(results[1]))


@pytest.mark.skipif(BACKEND == "torch", reason="about TensorFlow and JAX")
@pytest.mark.parametrize("xla", [False, True] if BACKEND == "tensorflow" else [True])
def test_a_graph_gives_what_an_eager_call_does(xla):
    def everything(e, t, mask, tags):
        def loss(e, t):
            return weighted(text.crf_log_likelihood(e, tags, None, t, mask=mask)[0])

        def penalty(e, t):
            return ops.sum(gradient(loss)(e, t)[1] ** 2)

        decoded = text.crf_decode(e, t, None, mask=mask)
        return loss(e, t), gradient(loss)(e, t), gradient(penalty)(e, t), decoded

    arrays = draw(1, "float32")
    traced, eager = (
        in_a_graph(everything, *arrays, xla=xla),
        numpy(everything(*map(tensor, arrays))),
    )
    for pair in zip(keras.tree.flatten(traced), keras.tree.flatten(eager), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-6)


@pytest.mark.skipif(BACKEND != "jax", reason="about JAX")
def test_jax_maps_over_batches_and_refuses_forward_mode():
    import jax

    def norm(e):
        return text.crf_log_norm(e, None, normal(TAGS, TAGS), mask=MASK).sum()

    stack = normal(2, BATCH, LENGTH, TAGS)
    close(
        jax.vmap(jax.grad(jax.checkpoint(norm)))(stack),
        np.stack([jax.grad(norm)(e) for e in stack]),
    )
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(norm, (stack[0],), (stack[1],))
    assert jax.numpy.ones(1).dtype == "float32"
