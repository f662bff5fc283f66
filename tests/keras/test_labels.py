"""A label of -100 is ignored. Any other bad one stops training, and gives no gradient."""

import functools
import gc
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import torch
from keras import layers, ops

from chaincrf.keras import CRF, ModelWithCRFLoss, guard, text
from tests.keras.frameworks import (
    BACKEND,
    BIO,
    MASK,
    NAN,
    TAGS,
    X,
    Y,
    gradient,
    in_a_graph,
    make_model,
    normal,
    numpy,
    torch_layer,
)

EAGER, GRAPH, JIT = {"run_eagerly": True}, {"jit_compile": False}, {"jit_compile": True}
# `torch.compile` takes many seconds for each model, so it has one test.
MODES = {"tensorflow": [EAGER, GRAPH, JIT], "jax": [EAGER, JIT], "torch": [EAGER]}[BACKEND]
USUAL = MODES[1:] or MODES
# Ignored: a row's first and last; one inside; all but one; and the padding.
IGNORING = np.array([[-100, 1, 2, 0, -100], [1, -100, 2, 0, 0], [0, -100, 9, 1, -100], [-100] * 5])
WEIGHTS = np.array([2, 1, 0.5, 1], "float32")


@pytest.fixture(autouse=True)
def free_iterators():
    """To free the iterator of a `fit` that failed, TensorFlow waits about as long as it is old."""
    yield
    if BACKEND == "tensorflow":
        gc.collect()


def fgm(base):
    return ModelWithCRFLoss(base, adversarial=0.5)


class FromText(ModelWithCRFLoss):
    def crf_loss(self, y, potentials, trans, mask):
        score = text.crf_sequence_score(potentials, y, None, trans, mask=mask)
        return text.crf_log_norm(potentials, None, trans, mask=mask) - score


class Squared(ModelWithCRFLoss):
    def crf_loss(self, *arguments):
        return ops.square(super().crf_loss(*arguments))


def with_label(label, row=0, position=3):
    y = Y.astype(type(label))
    y[row, position] = label
    return y


def state(model):
    """The weights, and the optimiser's values for each."""
    slots = [variable for variable in model.optimizer.variables if variable.ndim]
    return [numpy(variable.value) for variable in (*model.weights, *slots)]


@pytest.mark.parametrize(
    ("mode", "wrapper"), [*((mode, ModelWithCRFLoss) for mode in MODES), (EAGER, FromText)]
)
def test_ignored_labels_give_the_torch_layers_step_and_count_in_no_metric(mode, wrapper):
    model = make_model(wrapper, use_boundary=True, constraints=BIO)
    before, counted = model.get_weights(), MASK & (IGNORING != -100)
    right = model.predict_on_batch(X) == IGNORING
    table, crf = (
        torch.tensor(before[0], requires_grad=True),
        torch_layer(*before[1:], constraints=BIO),
    )
    batch = table[torch.tensor(X)], torch.tensor(IGNORING), torch.tensor(MASK)
    loss = crf.loss(*batch, sample_weight=torch.tensor(WEIGHTS))
    steps = torch.autograd.grad(
        loss, [table, crf.transitions, crf.start_transitions, crf.end_transitions]
    )

    metrics = {"metrics": [keras.metrics.Accuracy("own")], "weighted_metrics": ["accuracy"]}
    model.compile(keras.optimizers.SGD(1.0), **metrics, **mode)
    assert model.train_on_batch(X, IGNORING, WEIGHTS, return_dict=True) == pytest.approx(
        {
            **dict.fromkeys(["loss", "crf_loss"], loss.item()),
            **dict.fromkeys(["accuracy", "own"], right[counted].mean()),
            "weighted_accuracy": np.average(right, weights=WEIGHTS[:, None] * counted),
        },
        rel=1e-5,
    )
    for old, new, step in zip(before, model.get_weights(), steps, strict=True):
        np.testing.assert_allclose(old - new, step, atol=1e-5)


def test_the_first_label_that_is_not_ignored_must_be_able_to_start_a_row():
    with pytest.raises(ValueError, match="row 0, position 1: start -> I-X is not"):
        make_model(constraints=BIO).test_on_batch(X, np.array([[-100, 2, 0, 0, 0], *Y[1:]]))


def test_ignoring_is_refused_where_the_start_scores_may_be_another_layers():
    def loss(y, **options):
        inputs = keras.Input((None,), dtype="int32")
        x = layers.Embedding(6, TAGS, mask_zero=True)(inputs)
        model = ModelWithCRFLoss(keras.Model(inputs, CRF()(CRF(**options)(x)[1])))
        model.compile("sgd", **EAGER)
        return model.test_on_batch(X, y)[0]

    assert np.isfinite(loss(IGNORING))
    with pytest.raises(ValueError, match=r"tag -100 at row 0.*several CRF layers"):
        loss(IGNORING, use_boundary=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda e, t, y, mask: text.crf_log_likelihood(e, y, None, t, mask=mask)[0],
        lambda e, t, y, mask: text.crf_sequence_score(e, y, None, t, mask=mask),
        lambda e, t, y, mask: text.crf_unary_score(y, None, e + t[0], mask=mask),
        lambda e, t, y, mask: text.crf_binary_score(y, None, t, mask=mask) + e[:, 0, 0],
    ],
)
def test_the_functions_take_an_ignored_label_for_a_masked_position(function):
    scores, kept = (normal(*X.shape, TAGS), normal(TAGS, TAGS)), MASK & (IGNORING != -100)

    def slopes(y, mask):
        return gradient(lambda e, t: ops.sum(function(e, t, y, mask) ** 2))

    expected = numpy(slopes(IGNORING.clip(0), kept)(*scores))
    found = [numpy(slopes(IGNORING.astype("float32"), MASK)(*scores))]
    if BACKEND != "torch":
        found.append(in_a_graph(slopes(IGNORING, MASK), *scores))
    for result in found:
        for pair in zip(result, expected, strict=True):
            np.testing.assert_allclose(*pair, atol=1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_each_kind_of_bad_label_is_named(mode):
    no_last_o = [*BIO.allowed_moves()[:2], np.arange(TAGS) != 0]
    model = make_model(constraints=no_last_o)
    model.compile("sgd", **mode)
    good = np.ones(X.shape, "float32")
    for place, labels, message in [
        ((0, 3), 3, "tag 3 at row 0, position 3 is out of range: expected 0 to 2"),
        ((1, 0), -1, "tag -1 at row 1, position 0 is out of range"),
        ((2, 4), 1.5, "row 2, position 4 is not a whole number"),
        ((2, 1), NAN, "row 2, position 1 is not a whole number"),
        ((2, 1), 2, "row 2, position 1: start -> tag 2 is not allowed"),
        ((2, [1, 3]), [0, 2], "row 2, position 3: tag 0 -> tag 2 is not allowed"),
        ((1, 2), 0, "row 1, position 2: tag 0 -> end is not allowed"),
    ]:
        y = good.copy()
        y[place] = labels
        with pytest.raises(ValueError, match=message):
            model.evaluate(X, y, verbose=0)
    assert np.isfinite(model.evaluate(X, good, verbose=0)).all()


@pytest.mark.parametrize("mode", MODES)
def test_fit_stops_soon_and_the_optimiser_has_only_the_good_batches_gradients(mode):
    """With gradients of 0, Adagrad moves no weight and keeps its sums."""
    model, peer = (make_model(constraints=BIO, optimizer="adagrad") for _ in range(2))
    together = {} if mode == EAGER else {"steps_per_execution": 3}
    model.compile("adagrad", **mode, **together)
    calls = []
    spy = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: calls.append("batch"),
        on_epoch_end=lambda epoch, logs: calls.append("epoch"),
    )

    def fit(*batches):
        x, y = np.tile(X, (len(batches), 1)), np.concatenate(batches)
        return model.fit(x, y, len(X), 2, shuffle=False, callbacks=[spy], verbose=0)

    for bad, later, message in [(7, 0, "tag 7 at row 0, position 4"), (2, 20, "O -> I-X")]:
        calls.clear()
        with pytest.raises(ValueError, match=message):
            fit(Y, with_label(bad, 0, 4), *[Y] * later)
        assert calls in ([], ["batch"])
        peer.train_on_batch(X, Y)
        for pair in zip(state(model), state(peer), strict=True):
            np.testing.assert_allclose(*pair, atol=1e-6)
    assert np.isfinite(fit(Y, Y).history["loss"]).all()


@pytest.mark.parametrize("wrapper", [fgm, Squared, FromText])
def test_a_bad_label_gives_no_gradient_in_another_kind_of_step(wrapper):
    model = make_model(wrapper, regularizer=keras.regularizers.L2(0.1))
    model.compile("adam", **MODES[-1])
    before = model.get_weights()
    with pytest.raises(ValueError, match="tag 7 at row 0, position 3"):
        model.train_on_batch(X, with_label(7))
    np.testing.assert_equal(model.get_weights(), before)
    assert not any(slot.any() for slot in state(model)[len(before) :])


@pytest.mark.skipif(BACKEND != "torch", reason="about torch")
@pytest.mark.filterwarnings("ignore")  # of each break that Keras makes in the graph
def test_torch_compile_ignores_and_refuses_too(monkeypatch):
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    model, peer = (make_model(constraints=BIO) for _ in range(2))
    model.compile("sgd", **JIT)
    assert model.train_on_batch(X, IGNORING) == pytest.approx(peer.train_on_batch(X, IGNORING))
    with pytest.raises(ValueError, match="tag 7 at row 0, position 3"):
        model.train_on_batch(X, with_label(7))
    np.testing.assert_equal(model.get_weights(), peer.get_weights())


@pytest.mark.skipif(BACKEND != "tensorflow", reason="about TensorFlow")
def test_a_graph_of_ones_own_fails_too():
    import tensorflow as tf

    model = make_model()
    loss = tf.function(lambda y: model.compute_loss(X, y, model(X)), autograph=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[7\] \[at row\] \[0\]"):
        loss(with_label(7))


@pytest.mark.parametrize("mode", USUAL)
def test_a_bad_first_batch_changes_no_weight_by_any_method(mode):
    model = make_model()
    model.compile(keras.optimizers.Adam(), **mode)
    before, bad = model.get_weights(), with_label(7)
    for run in (
        lambda: model.fit(X, bad, sample_weight=np.arange(4.0), shuffle=False, verbose=0),
        lambda: model.train_on_batch(X, bad, np.arange(4.0)),
        lambda: model.test_on_batch(X, bad),
    ):
        with pytest.raises(ValueError, match="tag 7 at row 0, position 3"):
            run()
        np.testing.assert_equal(model.get_weights(), before)
    with pytest.raises(ValueError, match="tag 7 at row 0, position 3"):
        model.fit(X, Y, sample_weight=np.arange(4.0), validation_data=(X, bad), verbose=0)


@pytest.mark.parametrize("mode", MODES)
def test_partial_labels_that_leave_no_path_stop_a_subclasss_loss(mode):
    class Partial(ModelWithCRFLoss):
        def crf_loss(self, y, potentials, trans, mask):
            inside = text.crf_multitag_sequence_score(potentials, y, None, trans, mask=mask)
            return text.crf_log_norm(potentials, None, trans, mask=mask) - inside

    model = make_model(Partial, constraints=BIO)
    model.compile("adam", **mode)
    before, allowed = model.get_weights(), np.ones((*X.shape, TAGS), bool)
    allowed[1, 0] = [False, False, True]
    with pytest.raises(ValueError, match="the loss of row 1 is NaN or infinite"):
        model.train_on_batch(X, allowed)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.parametrize("mode", USUAL)
def test_an_overflow_is_left_to_the_loss_scaler(policy, mode):
    policy("mixed_float16")
    stack = [layers.Embedding(6, 2, mask_zero=True), layers.Dense(TAGS), CRF()]
    model = ModelWithCRFLoss(keras.Sequential([keras.Input((None,), dtype="int32"), *stack]))
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 64.0), **mode)
    before = model.get_weights()
    before[0][4] = 1e6
    model.set_weights(before)
    assert np.isnan(model.train_on_batch(X, Y)[0])
    np.testing.assert_equal(model.get_weights(), before)
    assert float(model.optimizer.dynamic_scale.value) == 32


def test_another_error_in_a_step_loses_no_weight():
    model = make_model(optimizer=keras.optimizers.Adam(use_ema=True), eager=False)
    before = model.get_weights()
    with pytest.raises(ValueError, match="one value a sequence"):
        model.fit(X, Y, sample_weight=np.ones(X.shape), verbose=0)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.skipif(BACKEND != "jax", reason="about JAX")
def test_ctrl_c_while_a_step_is_awaited_loses_no_weight(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    model, peer = make_model(eager=False), make_model()
    monkeypatch.setattr(guard, "math", SimpleNamespace(isnan=interrupt))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, verbose=0)
    monkeypatch.undo()
    peer.train_on_batch(X, Y)
    for pair in zip(model.get_weights(), peer.get_weights(), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)
