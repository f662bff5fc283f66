"""Code from the days of TensorFlow 2 works, or fails with an error."""

import keras
import numpy as np
import pytest
from keras import ops

from chaincrf.keras import ModelWithCRFLoss
from tests.keras.frameworks import BACKEND, BIO, INF, MASK, TAGS, X, Y, make_model, normal, numpy

WEIGHTS = [2, 0, 0.5, 1]
ON_TENSORFLOW = pytest.mark.skipif(BACKEND != "tensorflow", reason="about TensorFlow")


class Old(ModelWithCRFLoss):
    def train_step(self, data):
        import tensorflow as tf

        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        with tf.GradientTape() as tape:
            tags, lengths, loss = self.compute_loss(x, y, sample_weight, training=True)
        gradients = tape.gradient(loss, self.trainable_variables)
        self.optimizer.apply_gradients(zip(gradients, self.trainable_variables, strict=True))
        self.accuracy_fn.update_state(y, tags, tf.sequence_mask(lengths, y.shape[1]))
        return {"crf_loss": loss, "accuracy": self.accuracy_fn.result()}


@ON_TENSORFLOW
def test_an_old_step_trains_as_the_built_in_one_does():
    models = [
        make_model(w, keras.optimizers.SGD(1.0), eager=False) for w in (Old, ModelWithCRFLoss)
    ]
    x, y = X[:2], Y[:2]
    old, new = (m.fit(x, y, epochs=3, validation_data=(x, y), verbose=0).history for m in models)
    assert len(set(old["accuracy"])) > 1
    for name in ("crf_loss", "accuracy", "val_loss", "val_accuracy"):
        assert old[name] == pytest.approx(new[name])


@pytest.mark.parametrize("weights", [None, WEIGHTS, np.array(WEIGHTS)])
def test_compute_loss_without_results_gives_tags_lengths_and_the_bare_loss(weights):
    model = make_model(regularizer=keras.regularizers.L2(0.01))
    logs = model.test_on_batch(X, Y, None if weights is None else np.array(weights), True)
    for results in (
        model.compute_loss(X, Y, weights, training=True),
        model.compute_loss(X, Y, sample_weight=weights),
    ):
        tags, lengths, loss = numpy(results)
        assert tags.tolist() == model.predict_on_batch(X).tolist()
        assert lengths.tolist() == [5, 3, 3, 0]
        assert logs["loss"] > loss == pytest.approx(logs["crf_loss"])


def test_compute_loss_refuses_a_prediction_that_is_not_the_four_results():
    model = make_model()
    with pytest.raises(ValueError, match="one value a sequence"):
        model.compute_loss(X, Y, model(X)[1], np.ones(4))


def test_an_old_override_of_compute_loss_does_not_train():
    class Changed(ModelWithCRFLoss):
        def compute_loss(self, x, y, sample_weight, training):
            return super().compute_loss(x, y, sample_weight, training=training)

    with pytest.raises(TypeError, match="compute_loss"):
        make_model(Changed).fit(X, Y, verbose=0)


@pytest.mark.parametrize("weights", [None, np.array(WEIGHTS), X > 2])
def test_accuracy_fn_is_the_reported_accuracy_and_passes_over_padding(weights):
    model = make_model()
    tags = model(X)[0]
    model.accuracy_fn.update_state(Y, tags, weights)
    counts = MASK if weights is None else MASK * weights.reshape(4, -1)
    expected = np.average(numpy(tags) == Y, weights=counts)
    assert float(model.get_metrics_result()["accuracy"]) == pytest.approx(expected)
    model.reset_metrics()
    assert float(model.accuracy_fn.result()) == 0


def test_a_subclass_may_bring_its_own_accuracy_fn():
    model, own = make_model(), keras.metrics.Accuracy("own")
    model.accuracy_fn = own
    assert model.accuracy_fn is own
    assert "own" in model.get_metrics_result()


@pytest.mark.parametrize("constrain_loss", [True, False])
def test_assigning_to_trans_sets_what_the_layer_returns(constrain_loss):
    model = make_model(lr_multiplier=4, constraints=BIO, constrain_loss=constrain_loss)
    crf, new = model.base.get_layer("crf"), normal(TAGS, TAGS, seed=9)
    shown = np.where(np.array(BIO.allowed_moves()[0]) | (not constrain_loss), new, -INF)
    crf.trans.assign(new.tolist())
    np.testing.assert_array_equal(numpy(model(X)[3]), shown)
    crf.trans.assign(crf.trans * 2)
    crf.trans.assign_add(np.full((TAGS, TAGS), 3.0))
    crf.trans.assign_sub(ops.ones((TAGS, TAGS)))
    np.testing.assert_allclose(numpy(crf.trans), 2 * shown + 2, atol=1e-6)
    assert np.isfinite(crf.get_weights()[0]).all()
    with pytest.raises(ValueError, match=r"trans has shape \(3, 3\), got \(3,\)"):
        crf.trans.assign(new[0])


@ON_TENSORFLOW
def test_assigning_to_trans_in_a_graph():
    import tensorflow as tf

    crf = make_model().base.get_layer("crf")
    tf.function(lambda: crf.trans.assign(tf.eye(TAGS)))()
    assert numpy(crf.trans).tolist() == np.eye(TAGS).tolist()
