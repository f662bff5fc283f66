import keras
import numpy as np
import pytest
import torch
from keras import layers, ops

from chaincrf.keras import CRF, ModelWithCRFLoss, text
from tests.keras.frameworks import (
    BACKEND,
    BIO,
    INF,
    MASK,
    NAN,
    TAGS,
    X,
    Y,
    make_model,
    normal,
    numpy,
    torch_layer,
)

WEIGHTS = np.array([2, 0, 0.5, 1], "float32")


def expected(model):
    """Each row's loss and best path, by the torch layer."""
    table, transitions = model.base.get_weights()
    crf, emissions, mask = torch_layer(transitions), torch.tensor(table[X]), torch.tensor(MASK)
    losses = crf.loss(emissions, torch.tensor(Y), mask, reduction="none")
    return losses.detach().numpy(), crf.distribution(emissions, mask).viterbi().tags.numpy()


def evaluate(model, y=Y, **options):
    return model.test_on_batch(X, y, return_dict=True, **options)


@pytest.mark.parametrize("xla", [False, True] if BACKEND == "tensorflow" else [BACKEND == "jax"])
def test_fit_evaluate_and_predict(xla):
    model = make_model(regularizer=keras.regularizers.L2(0.01), eager=False)
    model.compile("adam", jit_compile=xla, metrics=["accuracy"])
    losses, tags = expected(model)
    logs = model.fit(X, Y, sample_weight=WEIGHTS, verbose=0).history
    assert sorted(logs) == ["accuracy", "crf_loss", "loss"]
    penalty = 0.01 * (normal(6, TAGS) ** 2).sum()
    assert logs["crf_loss"] == [pytest.approx((losses * WEIGHTS).mean())]
    assert logs["loss"] == [pytest.approx((losses * WEIGHTS).mean() + penalty)]
    assert logs["accuracy"] == [pytest.approx((tags == Y)[MASK].mean())]
    assert (expected(model)[0] * WEIGHTS).sum() < (losses * WEIGHTS).sum()

    losses, tags = expected(model)
    predicted = model.predict(X, verbose=0)
    assert (predicted.dtype, predicted.tolist()) == ("int32", tags.tolist())


def test_batches_of_different_lengths():
    import tensorflow as tf

    model = make_model(eager=BACKEND != "tensorflow")
    losses, tags = expected(model)
    batches = [(X, Y), (X[1:2, :3], Y[1:2, :3])]
    spec = tf.TensorSpec((None, None), "int32")
    data = tf.data.Dataset.from_generator(lambda: batches, output_signature=(spec, spec))
    data = data.apply(tf.data.experimental.assert_cardinality(2))

    assert model.predict(data, verbose=0).tolist() == [*tags.tolist(), tags[1].tolist()]
    assert model.predict_on_batch(X).tolist() == tags.tolist()
    loss, crf_loss, accuracy = model.evaluate(data, verbose=0)
    assert loss == pytest.approx(crf_loss) == (losses.sum() + losses[1]) / 5
    right = (tags == Y) & MASK
    assert accuracy == pytest.approx((right.sum() + right[1].sum()) / (MASK.sum() + 3))


def test_callbacks_see_the_metrics(tmp_path):
    model, path = make_model(), tmp_path / "best.weights.h5"
    callbacks = [
        keras.callbacks.EarlyStopping("val_crf_loss", min_delta=100, patience=1),
        keras.callbacks.ModelCheckpoint(path, "val_accuracy", 0, True, save_weights_only=True),
    ]
    history = model.fit(X, Y, epochs=9, validation_data=(X, Y), callbacks=callbacks, verbose=0)
    assert history.epoch == [0, 1]
    model.load_weights(path)
    assert evaluate(model)["accuracy"] == pytest.approx(max(history.history["val_accuracy"]))


def test_further_metrics_get_the_masked_tags():
    model = make_model()
    metrics = {"metrics": [keras.metrics.Accuracy("own")], "weighted_metrics": ["accuracy"]}
    model.compile("sgd", run_eagerly=True, **metrics)
    logs, right = evaluate(model, sample_weight=WEIGHTS[:, None]), expected(model)[1] == Y
    assert logs["own"] == pytest.approx(logs["accuracy"]) == right[MASK].mean()
    assert logs["weighted_accuracy"] == pytest.approx(
        np.average(right, None, WEIGHTS[:, None] * MASK)
    )


def test_a_subclass_changes_the_loss():
    class Partial(ModelWithCRFLoss):
        def crf_loss(self, y, potentials, trans, mask):
            inside = text.crf_multitag_sequence_score(potentials, y, None, trans, mask=mask)
            return text.crf_log_norm(potentials, None, trans, mask=mask) - inside

    model = make_model(Partial)
    losses, tags = expected(model)
    allowed = Y[..., None] == np.arange(TAGS)
    allowed[0] = True
    logs = evaluate(model, allowed)
    assert logs["crf_loss"] == pytest.approx(losses[1:].sum() / 4, rel=1e-5)
    assert logs["accuracy"] == pytest.approx((5 + (tags == Y)[1:][MASK[1:]].sum()) / MASK.sum())


def test_a_loss_that_is_not_one_value_a_sequence_is_refused():
    class Summed(ModelWithCRFLoss):
        def crf_loss(self, *arguments):
            return ops.sum(super().crf_loss(*arguments))

    with pytest.raises(ValueError, match=r"the result of crf_loss must have shape \(batch,\)"):
        evaluate(make_model(Summed))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: evaluate(m, np.where(X == 4, 3, Y)), "tag 3 at row 0, position 3"),
        (lambda m: evaluate(m, Y[:, :4]), "y must have shape"),
        (lambda m: evaluate(m, None), "y is required"),
        (lambda m: evaluate(m, sample_weight=np.ones((4, 5))), "one value a sequence"),
        (lambda m: m.test_on_batch(X[:, :4], Y[:, :4], np.ones((4, 4))), "one value a sequence"),
        (lambda m: m.fit(X, Y, class_weight={0: 2}), "class_weight cannot apply"),
        (lambda m: m.compile("sgd", "mse"), "brings its own loss"),
        (lambda m: m.compile(metrics=["sparse_categorical_accuracy"]), "takes probabilities"),
        (lambda m: m.compile(metrics=[keras.metrics.categorical_accuracy]), "takes probabilities"),
        (
            lambda m: m.compile(weighted_metrics=[keras.metrics.SparseTopKCategoricalAccuracy()]),
            "SparseTopKCategoricalAccuracy takes probabilities",
        ),
        (lambda m: ModelWithCRFLoss(keras.Model(m.base.input, m.base.output[1])), "four results"),
    ],
)
def test_bad_arguments_are_named(use, message):
    with pytest.raises(ValueError, match=message):
        use(make_model())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([9, 0, 1, 2, 0], "row 2, position 3: O -> I-X is not"),
        ([1, 2, 9, 0, 0], "row 2, position 1: start -> I-X is not"),
    ],
)
def test_tags_that_break_the_constraints_are_named(row, message):
    y = np.array([*Y[:2], row, Y[3]])
    with pytest.raises(ValueError, match=message):
        evaluate(make_model(constraints=BIO), y)
    assert np.isfinite(evaluate(make_model(constraints=BIO, constrain_loss=False), y)["loss"])


def test_a_forbidden_move_is_named_when_the_crf_is_inside_another_layer():
    class Head(layers.Layer):
        def __init__(self):
            super().__init__()
            self.embedding, self.crf = layers.Embedding(6, TAGS), CRF(constraints=BIO)

        def call(self, ids):
            return self.crf(self.embedding(ids), mask=ids)

    inputs = keras.Input((None,), dtype="int32")
    model = ModelWithCRFLoss(keras.Model(inputs, Head()(inputs)))
    model.compile("sgd", run_eagerly=True)
    with pytest.raises(ValueError, match="row 0, position 0: start -> I-X is not"):
        evaluate(model, np.full_like(Y, 2))


@pytest.mark.parametrize(("score", "loss"), [(NAN, NAN), (INF, NAN), (-INF, INF)])
def test_a_row_with_no_best_path_is_not_passed_over(score, loss):
    model = make_model()
    losses, _ = expected(model)
    table, transitions = model.base.get_weights()
    table[4] = score  # a token of the first row alone
    model.base.set_weights([table, transitions])
    assert numpy(model(X)[0])[0].tolist() == [-1] * 5
    without = evaluate(model, sample_weight=np.array([0, 1, 1, 1], "float32"))
    assert without["loss"] == pytest.approx(losses[1:].sum() / 4)
    model.reset_metrics()
    np.testing.assert_equal(model.train_on_batch(X, Y, return_dict=True)["loss"], loss)
    assert np.isnan(model.base.get_weights()[0]).any() == np.isnan(loss)


def test_mixed_precision_trains_on_a_float32_loss(policy):
    policy("mixed_float16")
    model = make_model(optimizer=keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 64.0))
    table, transitions = model.base.get_weights()
    model.base.set_weights([table.astype("float16"), transitions])
    losses, _ = expected(model)
    assert model.train_on_batch(X, Y, return_dict=True)["loss"] == pytest.approx(losses.mean())
    assert expected(model)[0].sum() < losses.sum()


def test_a_base_that_is_a_subclass_is_built_by_its_first_batch():
    class Base(keras.Model):
        def __init__(self):
            super().__init__()
            self.embedding, self.crf = layers.Embedding(6, TAGS), CRF(constraints=BIO)

        def call(self, inputs):
            return self.crf(self.embedding(inputs["ids"]), mask=inputs["mask"])

    model, x = ModelWithCRFLoss(Base()), {"ids": X, "mask": MASK}
    model.compile("sgd", run_eagerly=True)
    first, second = model.fit(x, Y, epochs=2, verbose=0).history["crf_loss"]
    assert second < first
    assert (model.predict(x, verbose=0) >= 0).tolist() == MASK.tolist()
