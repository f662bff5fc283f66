"""On TensorFlow: which calls reach the engine, which keep to the sweeps, and that both agree."""

import subprocess
import sys
import warnings

import keras
import numpy as np
import pytest

from tests.keras.frameworks import (
    BACKEND,
    BIO,
    INF,
    MASK,
    NAN,
    TAGS,
    X,
    Y,
    gradient,
    make_model,
    normal,
)

if BACKEND != "tensorflow":
    pytest.skip("about TensorFlow", allow_module_level=True)

import tensorflow as tf

from chaincrf.engine import library
from chaincrf.errors import BackendError
from chaincrf.keras import CRF, text
from chaincrf.keras.kernels import backend, tensorflow_engine

E, T = tf.constant(normal(*X.shape, TAGS)), tf.constant(normal(TAGS, TAGS))
SPEC = tf.TensorSpec([None, None, TAGS])
EVERY_QUERY = ["likelihood", "likelihood", "marginals", "top_k"]


@pytest.fixture
def calls(monkeypatch):
    """The names of the engine's kernels, as they are called."""
    engine, names = tensorflow_engine.engine(), []

    def watched(name, kernel):
        return lambda *arguments: names.append(name) or kernel(*arguments)

    for name in set(EVERY_QUERY):
        monkeypatch.setattr(engine, name, watched(name, getattr(engine, name)))
    return names


def likelihood(e, t=T):
    return text.crf_log_likelihood(e, Y, None, t, mask=MASK)[0]


@tf.autograph.experimental.do_not_convert
def answers(e, t, mask, tags, weights):
    mask, tags = map(tf.convert_to_tensor, (mask, tags))
    with tf.GradientTape() as tape:
        tape.watch([e, t])
        rows = backend.log_likelihood(e, t, mask, tags)
    gradients = tape.gradient(rows, [e, t], tf.constant(weights, e.dtype))
    return rows, *gradients, backend.marginals(e, t, mask), *backend.scored_viterbi(e, t, mask)


def queries(e):
    return answers(e, T, MASK, Y, [1, -0.5, 2, 3])


def by_sweeps(function, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tensorflow_engine, "engine", lambda: None)
        return function(*arguments)


def agree(actual, expected):
    for ours, theirs in zip(*map(keras.tree.flatten, (actual, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function, lambda f: tf.function(f, [SPEC])])
def test_eager_calls_and_plain_graphs_reach_the_engine(wrap, calls):
    agree(wrap(queries)(E), by_sweeps(queries, E))
    assert sorted(calls) == EVERY_QUERY


@pytest.mark.parametrize(("xla", "expected"), [(False, 3), (True, 0)])
def test_fit_reaches_the_engine_unless_xla_compiles_it(xla, expected, calls):
    model, reference = (make_model(constraints=BIO, use_boundary=True) for _ in range(2))
    model.compile("sgd", jit_compile=xla)
    model.fit(X, Y, shuffle=False, verbose=0)
    assert len(calls) == expected
    by_sweeps(reference.train_on_batch, X, Y)
    agree(model.get_weights(), reference.get_weights())


def test_one_trace_serves_both_outside_xla_and_inside(calls):
    traced = tf.function(queries, [SPEC]).get_concrete_function()
    compiled = tf.function(lambda e: traced(e), jit_compile=True)
    plain, by_xla = tf.function(lambda e: (traced(e), compiled(e)))(E)
    agree(plain, by_xla)
    assert sorted(calls) == EVERY_QUERY


SERVE = """
import sys
sys.modules["chaincrf"] = sys.modules["keras"] = None
import numpy as np, tensorflow as tf
x, e = np.load("inputs.npz").values()
model, module = map(tf.saved_model.load, ("model", "module"))
np.savez("outputs.npz", model.serve(x)[0], *module.queries(e))
"""


def test_what_ran_on_the_engine_is_saved_without_it(calls, tmp_path):
    model, module = make_model(eager=False), tf.Module()
    module.queries = tf.function(queries, [SPEC]).get_concrete_function()
    expected = model.predict_on_batch(X), module.queries(E)
    assert sorted(calls) == [*EVERY_QUERY, "top_k"]
    model.export(str(tmp_path / "model"), verbose=False)
    tf.saved_model.save(module, tmp_path / "module")
    for name in ("model", "module"):
        assert b"PyFunc" not in (tmp_path / name / "saved_model.pb").read_bytes()
    np.savez(tmp_path / "inputs.npz", X.astype("int32"), E)
    subprocess.run([sys.executable, "-c", SERVE], cwd=tmp_path, check=True)
    agree(list(np.load(tmp_path / "outputs.npz").values()), expected)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_a_jacobian_sweeps_again_after_the_engine(wrap, calls):
    def jacobian(e, t):
        with tf.GradientTape() as tape:
            tape.watch([e, t])
            rows = likelihood(e, t)
        return rows, tape.jacobian(rows, [e, t])

    expected = [by_sweeps(answers, E, T, MASK, Y, row)[1:3] for row in np.eye(len(X))]
    agree(wrap(jacobian)(E, T)[1], [np.stack(part) for part in zip(*expected, strict=True)])
    assert calls == ["likelihood"]


def test_maps_over_batches_and_datasets():
    stack, expected = tf.stack([E, -E]), np.stack([likelihood(E), likelihood(-E)])
    agree(tf.vectorized_map(likelihood, stack), expected)
    agree(np.stack(list(tf.data.Dataset.from_tensor_slices(stack).map(likelihood))), expected)


def test_a_replica_reaches_the_engine(calls):
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    agree(tf.function(lambda e: strategy.run(queries, (e,)))(E), by_sweeps(queries, E))
    assert sorted(calls) == EVERY_QUERY


def test_forward_mode_is_right_or_refused():
    def along(function):
        with tf.autodiff.ForwardAccumulator(E, -E) as accumulator:
            rows = function(E)
        return accumulator.jvp(rows)

    expected = tf.reduce_sum(answers(E, T, MASK, Y, np.ones(len(X)))[1] * -E, (1, 2))
    agree([along(likelihood), along(tf.function(likelihood))], [expected] * 2)
    with pytest.raises(NotImplementedError, match="ForwardAccumulator"):
        tf.function(along)(likelihood)


def test_a_traced_loss_can_be_differentiated_twice_from_outside():
    def penalty(loss):
        first = gradient(lambda e: tf.reduce_sum(loss(e) ** 2))
        return gradient(lambda e: tf.reduce_sum(first(e)[0] ** 2))(E)

    agree(penalty(tf.function(likelihood)), penalty(likelihood))


@pytest.mark.parametrize("weight", [0, 2])
@pytest.mark.parametrize(
    ("argument", "where", "value"),
    [
        *((0, (2, 3, 1), value) for value in (NAN, INF)),
        (0, (2, 2), NAN),  # in a hole
        (0, (2, 3), -INF),  # no path
        (0, (2, 3, 2), -INF),  # none through the tags
        *((1, (1, 2), value) for value in (NAN, INF, -INF)),
        *((3, (2, 3), value) for value in (-1, TAGS)),
    ],
)
def test_both_routes_treat_a_bad_row_alike(argument, where, value, weight, calls):
    arrays = [np.array(x) for x in (E, T, MASK, Y)]
    arrays[argument][where] = value
    arguments = *map(tf.constant, arrays), [1, -1, weight, 1]
    agree(answers(*arguments), by_sweeps(answers, *arguments))
    assert sorted(calls) == EVERY_QUERY


def test_the_variable_and_a_missing_library_choose_the_route(monkeypatch):
    def unbuilt():
        raise library.NotBuiltError("were not built")

    choose = tensorflow_engine.engine.__wrapped__
    monkeypatch.setenv("CHAINCRF_BACKEND", "portable")
    assert choose() is None
    monkeypatch.setenv("CHAINCRF_BACKEND", "native")
    assert choose() is not None
    monkeypatch.setattr(library, "load", unbuilt)
    with pytest.raises(library.NotBuiltError):
        choose()
    monkeypatch.delenv("CHAINCRF_BACKEND")
    assert choose() is None


def test_forcing_the_engine_is_an_error_under_xla(monkeypatch, calls):
    monkeypatch.setenv("CHAINCRF_BACKEND", "native")
    inner = tf.function(queries, autograph=False)
    agree(inner(E), by_sweeps(queries, E))
    assert sorted(calls) == EVERY_QUERY
    model = make_model()
    model.compile("sgd", jit_compile=True)
    for run in (
        lambda: tf.function(likelihood, jit_compile=True, autograph=False)(E),
        lambda: model.train_on_batch(X, Y),
        lambda: model.predict(X, verbose=0),
    ):
        with pytest.raises(BackendError, match="native cannot run under XLA"):
            run()
    with pytest.raises(tf.errors.InvalidArgumentError, match="native_cannot_run_under_XLA"):
        tf.function(lambda e: inner(e), jit_compile=True)(E)


def test_transitions_that_keras_would_not_train_give_a_warning():
    bare = tf.Variable(T)
    with pytest.warns(UserWarning, match="make it with add_weight"):
        text.crf_log_likelihood(E, Y, None, bare, mask=MASK)
    layer = CRF()
    returned = layer(E, mask=MASK)[3]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for quiet in (keras.Variable(T), layer.trans, returned, tf.identity(bare)):
            text.crf_log_likelihood(E, Y, None, quiet, mask=MASK)


@pytest.mark.parametrize("function", [text.crf_log_norm, text.crf_marginals])
def test_keras_weights_get_their_gradients_in_an_eager_step(function):
    def gradients(emissions, transitions):
        with tf.GradientTape() as tape:
            result = function(emissions, None, transitions, mask=MASK) ** 2
        return tape.gradient(result, [emissions, transitions])

    found = gradients(keras.Variable(E.numpy()), keras.Variable(T.numpy()))
    for ours, expected in zip(found, gradients(tf.Variable(E), tf.Variable(T)), strict=True):
        assert np.abs(expected).max() > 0
        np.testing.assert_array_equal(ours, expected)


def test_autograph_rewrites_the_users_code_and_not_ours(monkeypatch):
    from tensorflow.python.autograph.impl import api

    convert, modules = api._convert_actual, []

    def watched(function, context):
        modules.append(function.__module__)
        return convert(function, context)

    monkeypatch.setattr(api, "_convert_actual", watched)
    model = make_model()
    tf.function(lambda e: (likelihood(e), model.compute_loss(X, Y, model(X))))(E)
    assert set(modules) == {__name__}
