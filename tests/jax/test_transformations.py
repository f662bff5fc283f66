"""What is JAX's own: its transformations, its devices, and which kernels run."""

import os
import subprocess
import sys
import textwrap

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

from chaincrf import numpy as on_numpy
from chaincrf.errors import BackendError
from chaincrf.jax import LinearChain, ffi, kernels
from tests.jax.adapter import QUICK_XLA

RANDOM = np.random.default_rng(0)
SCORES = [RANDOM.normal(size=shape).astype("float32") for shape in [(2, 4, 3), (3, 3), 3, 3]]
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1]], bool)
TAGS = np.array([[0, 1, 2, 0], [-100, 2, 9, 1]])


@pytest.fixture(params=["native", "portable"])
def route(request, monkeypatch):
    monkeypatch.setenv("CHAINCRF_BACKEND", request.param)
    return request.param


def close(actual, expected):
    for pair in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-5)


def queries(kind, emissions, transitions):
    chain = kind(emissions, transitions, *SCORES[2:], mask=MASK)
    return [
        chain.log_partition(),
        chain.log_prob(TAGS),
        chain.marginals(),
        chain.log_marginals(),
        chain.pair_marginals(),
        chain.entropy(),
        chain.kl(kind(2 * emissions, transitions.swapaxes(-1, -2), mask=MASK)),
        chain.top_k(2),
        chain.span_log_probs(TAGS, [(0, 1, 3), (1, 0, 2)]),
    ]


def expected(emissions, transitions):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CHAINCRF_BACKEND", raising=False)
        return queries(on_numpy.LinearChain, emissions, transitions)


def loss(emissions, transitions, tags=TAGS, mask=MASK):
    return -LinearChain(emissions, transitions, mask=mask).log_prob(tags).sum()


def textbook_loss(emissions, transitions):
    total = 0
    for row, tags, on in zip(emissions, TAGS, MASK, strict=True):
        steps, path = row[on], tags[on]
        alpha = steps[0]
        for step in steps[1:]:
            alpha = jax.nn.logsumexp(alpha[:, None] + transitions, 0) + step
        gold = steps[np.arange(len(path)), path].sum() + transitions[path[:-1], path[1:]].sum()
        total += jax.nn.logsumexp(alpha) - gold
    return total


def test_eager_calls_give_what_numpy_does():
    close(queries(LinearChain, *SCORES[:2]), expected(*SCORES[:2]))
    assert jnp.ones(1).dtype == "float32"


def test_every_query_maps_over_emissions_and_transitions(route):
    emissions, transitions = np.stack([SCORES[0], -SCORES[0]], 1), np.stack([SCORES[1]] * 2)
    transitions[1] *= 3
    mapped = jax.jit(jax.vmap(lambda e, t: queries(LinearChain, e, t), (1, 0)))
    each = [expected(emissions[:, i], transitions[i]) for i in range(2)]
    close(mapped(emissions, transitions), jax.tree.map(lambda *x: np.stack(x), *each))


def test_transitions_that_vary_map_and_have_second_derivatives(route):
    def penalty(transitions):
        slope = jax.grad(lambda x: loss(SCORES[0], x) ** 2 / 10)(transitions)
        return (slope.sum((0, 1) if slope.ndim == 4 else ()) ** 2).sum()

    steps = np.broadcast_to(SCORES[1], (2, 4, 3, 3))
    found = jax.jit(jax.vmap(jax.grad(penalty)))(np.stack([steps, 2 * steps]))
    plain = jax.jit(jax.vmap(jax.grad(penalty)))(np.stack([SCORES[1], 2 * SCORES[1]]))
    close(found.sum((1, 2)), plain)


def test_the_scores_of_the_best_paths_have_their_gradient():
    def found(*scores):
        return LinearChain(*scores, mask=MASK).top_k(10).scores

    def by_log_prob(*scores):
        chain = LinearChain(*scores, mask=MASK)
        return chain.log_prob(chain.top_k(10).tags) + chain.log_partition()[:, None]

    def slope(scores_of):
        return jax.jit(jax.grad(lambda *x: jnp.exp(scores_of(*x) / 9).sum(), range(4)))(*SCORES)

    assert found(*SCORES)[1, 9] == -np.inf  # that row has nine paths
    close(slope(found), slope(by_log_prob))


def test_gradients_for_each_example_add_up(route):
    each = jax.vmap(jax.grad(jax.checkpoint(loss), 1), (0, None, 0, 0))
    found = jax.jit(each)(SCORES[0][:, None], SCORES[1], TAGS[:, None], MASK[:, None])
    close(found.sum(0), jax.jit(jax.grad(textbook_loss, 1))(*SCORES[:2]))


def test_second_derivatives(route):
    def penalty(function):
        def squared(*scores):
            gradients = jax.grad(lambda *x: function(*x) ** 2 / 10, (0, 1))(*scores)
            return sum((part**2).sum() for part in gradients)

        return jax.jit(jax.grad(squared, (0, 1)))(*SCORES[:2])

    close(penalty(lambda *scores: loss(*scores)), penalty(textbook_loss))


def test_a_higher_derivative_and_forward_mode_raise():
    def slope(emissions):
        return jax.grad(lambda e: LinearChain(e, SCORES[1]).entropy().sum())(emissions).std()

    with pytest.raises(NotImplementedError, match="a higher derivative"):
        jax.eval_shape(jax.grad(slope), SCORES[0])
    with pytest.raises(TypeError, match="forward-mode"):
        jax.eval_shape(jax.jacfwd(loss), *SCORES[:2])


def test_a_chain_passes_through_jit_and_keys_map(monkeypatch):
    chain, keys = LinearChain(*SCORES, mask=MASK), jax.random.split(jax.random.key(0), 3)
    draws = []
    for name in ("native", "portable"):
        monkeypatch.setenv("CHAINCRF_BACKEND", name)
        draws.append(jax.jit(jax.vmap(lambda c, key: c.sample(5, key), (None, 0)))(chain, keys))
    assert draws[0].shape == (3, 2, 5, 4) and (draws[0][0] != draws[0][1]).any()
    assert (draws[0] == draws[1]).all()


@pytest.mark.parametrize(("batch", "length"), [(0, 4), (2, 0)])
def test_an_empty_batch_or_length(route, batch, length):
    def ask(emissions):
        chain, tags = LinearChain(emissions, SCORES[1]), jnp.zeros((batch, length), int)
        values = chain.log_prob(tags), chain.entropy(), chain.kl(chain), chain.viterbi().scores
        gradient = jax.grad(loss, 1)(emissions, SCORES[1], tags, None)
        return values, gradient, chain.marginals(), chain.span_log_probs(tags, [])

    values, gradient, marginals, spans = jax.jit(ask)(np.zeros((batch, length, 3), "float32"))
    assert np.array(values).tolist() == [[0] * batch] * 4 and not gradient.any()
    assert (marginals.shape, spans.shape) == ((batch, length, 3), (0,))


def test_bad_values_raise_where_they_can_be_read():
    chain = LinearChain(*SCORES)
    with pytest.raises(ValueError, match="tag -100 at row 1, position 0 is out of range"):
        chain.log_prob(TAGS)
    with pytest.raises(ValueError, match=r"span 0 is \(0, 2, 9\)"):
        chain.span_log_probs(TAGS, [(0, 2, 9)])
    with pytest.raises(ValueError, match="the masks differ"):
        chain.kl(LinearChain(*SCORES, mask=MASK))
    with pytest.raises(ValueError, match="must hold integers"):
        chain.log_prob(TAGS / 1)


def test_traced_bad_values_give_nan(route):
    def ask(tags, spans, mask):
        chain = LinearChain(*SCORES)
        other = LinearChain(*SCORES, mask=mask)
        several = chain.log_prob(tags[:, None])[:, 0]
        return chain.log_prob(tags), several, chain.span_log_probs(tags, spans), chain.kl(other)

    for values in jax.jit(ask)(TAGS, np.array([(0, 0, 1), (0, 2, 9)]), MASK):
        assert np.isnan(values).tolist() == [False, True]


def test_half_precision_is_computed_in_float32():
    half = [jnp.asarray(30 * part, jnp.bfloat16) for part in SCORES[:2]]
    assert loss(*half) == loss(*(part.astype("float32") for part in half))
    assert jax.grad(loss)(*half).dtype == jnp.bfloat16


def program(platform):
    traced = jax.jit(lambda *x: (jax.grad(loss)(*x), queries(LinearChain, *x))).trace(*SCORES[:2])
    return traced.lower(lowering_platforms=(platform,)).as_text()


def test_a_cpu_calls_the_engine_and_a_tpu_gets_no_float64():
    assert "custom_call @chaincrf_" in program("cpu")
    on_a_tpu = program("tpu")
    assert "chaincrf_" not in on_a_tpu and "f64" not in on_a_tpu and "stablehlo.while" in on_a_tpu


def test_an_export_of_any_size_needs_no_engine():
    def ask(emissions):
        chain = LinearChain(emissions, *SCORES[1:])
        return chain.viterbi(), chain.marginals(), chain.log_partition()

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, l, 3"), "float32")
    exported = jax.export.export(jax.jit(ask))(shape)
    assert "chaincrf_" not in exported.mlir_module()
    close(exported.call(SCORES[0]), ask(SCORES[0]))


def test_a_jax_that_cannot_call_the_engine_gets_the_recursion(monkeypatch):
    monkeypatch.setattr(ffi, "_target", lambda _: "not_registered")
    monkeypatch.setattr(ffi, "check", ffi.check.__wrapped__)
    monkeypatch.setattr(kernels, "_has_native", kernels._has_native.__wrapped__)
    emissions = SCORES[0][:, :3]  # a shape that nothing has been compiled for
    with pytest.warns(RuntimeWarning, match="cannot call chaincrf's native kernels"):
        found = LinearChain(emissions, SCORES[1]).log_partition()
    close(found, on_numpy.LinearChain(emissions, SCORES[1]).log_partition())
    monkeypatch.setenv("CHAINCRF_BACKEND", "native")
    with pytest.raises(BackendError, match="cannot call"):
        LinearChain(emissions, SCORES[1]).log_partition()


def test_a_batch_may_be_sharded_and_neither_torch_nor_keras_is_imported(route):
    script = """
        import sys, jax, numpy as np
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        from chaincrf.jax import LinearChain

        def loss(emissions, transitions):
            chain = LinearChain(emissions, transitions)
            varying = LinearChain(emissions, transitions * emissions[..., None])
            best = chain.viterbi()
            more = varying.log_marginals()[:, 0, 0] + varying.pair_marginals()[:, 1, 0, 0]
            return (chain.entropy() - chain.log_prob(best.tags) + best.scores + more).sum()

        random = np.random.default_rng(0)
        scores = random.normal(size=(4, 3, 2)), random.normal(size=(2, 2))
        mesh = jax.make_mesh((2,), ("rows",), axis_types=(AxisType.Auto,))
        sharded = jax.device_put(scores[0], NamedSharding(mesh, P("rows"))), scores[1]
        by_hand = jax.shard_map(
            lambda *x: jax.lax.psum(loss(*x), "rows"), mesh=mesh,
            in_specs=(P("rows"), P()), out_specs=P(),
        )
        # The default axes are explicit, which puts the sharding into each array's type.
        typed = jax.device_put(scores[0], NamedSharding(jax.make_mesh((2,), ("rows",)), P("rows")))
        expected = jax.jit(jax.grad(loss, 1))(*scores)
        for function, given in ((loss, sharded), (by_hand, sharded), (loss, (typed, scores[1]))):
            np.testing.assert_allclose(jax.jit(jax.grad(function, 1))(*given), expected, 1e-4)
        assert not {"torch", "keras"} & set(sys.modules)
    """
    quickly = " ".join(f"--{name}={value}".lower() for name, value in QUICK_XLA.items())
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "2", "XLA_FLAGS": quickly}
    command = [sys.executable, "-W", "error", "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
