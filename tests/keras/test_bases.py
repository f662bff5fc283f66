"""The kinds of model that may end in the layer, with the wrapper and without."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from chaincrf.keras import CRF, ModelWithCRFLoss, text
from tests.keras.frameworks import MASK, TAGS, X, Y, make_model, numpy

FROM_FIT = ValueError, RuntimeError  # Keras 3.12 quotes our error in one of its own


def sequential(*first):
    return keras.Sequential([*first, layers.Embedding(6, TAGS, mask_zero=True), CRF()])


def functional(head=None):
    inputs = keras.Input((None,), dtype="int32")
    return keras.Model(inputs, (head or CRF())(layers.Embedding(6, TAGS, mask_zero=True)(inputs)))


class Subclass(keras.Model):
    def __init__(self):
        super().__init__()
        self.embedding, self.crf = layers.Embedding(6, TAGS, mask_zero=True), CRF()

    def call(self, inputs):
        return self.crf(self.embedding(inputs))


@pytest.mark.parametrize("has_input", [True, False])
def test_a_sequential_trains_predicts_any_shape_and_saves(tmp_path, has_input):
    model = ModelWithCRFLoss(sequential(*[keras.Input((None,), dtype="int32")] * has_input))
    model.compile("sgd", run_eagerly=has_input)
    first, second = model.fit(X, Y, epochs=2, verbose=0).history["loss"]
    assert second < first
    model.save(tmp_path / "model.keras")
    peer = make_model()
    peer.set_weights(model.get_weights())
    for ours in (model, keras.saving.load_model(tmp_path / "model.keras")):
        ours.run_eagerly, ours.jit_compile = True, False
        for x in (X, X[:3, :4]):
            assert ours.predict_on_batch(x).tolist() == peer.predict_on_batch(x).tolist()
            assert ours.distribution(x).viterbi().tags.tolist() == peer.predict_on_batch(x).tolist()


@pytest.mark.parametrize("mask_zero", [True, False])
def test_the_mask_of_a_nested_encoder_is_found_or_missed_when_the_model_runs(mask_zero):
    encoder = keras.Sequential([layers.Embedding(6, 4, mask_zero=mask_zero)])
    stack = [keras.Input((None,), dtype="int32"), encoder, layers.Dense(TAGS), CRF()]
    model = ModelWithCRFLoss(keras.Sequential(stack))
    if mask_zero:
        assert (model.predict_on_batch(X) >= 0).tolist() == MASK.tolist()
    else:
        with pytest.raises(ValueError, match="CRF got no mask"):
            model.predict_on_batch(X)


def test_a_sequential_that_would_round_its_ids_is_refused(policy):
    policy("mixed_bfloat16")
    with pytest.raises(ValueError, match=r"rounds those above 256. Make `keras.Input"):
        ModelWithCRFLoss(keras.Sequential([layers.Embedding(258, TAGS, mask_zero=True), CRF()]))


def test_a_sequential_that_ends_otherwise_is_refused():
    model = ModelWithCRFLoss(keras.Sequential([layers.Embedding(6, TAGS)]))
    model.compile("sgd")
    with pytest.raises(FROM_FIT, match="four results"):
        model.fit(X, Y, verbose=0)


@pytest.mark.parametrize(
    "make",
    [
        functional,
        sequential,
        lambda: keras.Sequential([functional()]),
        lambda: ModelWithCRFLoss(Subclass()).base,
    ],
)
def test_training_the_base_itself_names_the_wrapper(make):
    base = make()
    base.compile("sgd")
    for method in (base.fit, base.evaluate, base.train_on_batch):
        with pytest.raises(ValueError, match=r"model = ModelWithCRFLoss\(base\)"):
            method(X, Y)
    assert numpy(ModelWithCRFLoss(base)(X)[2]).tolist() == [5, 3, 3, 0]  # no weight was lost


def test_a_loss_of_keras_does_not_train_the_base():
    base = functional()
    base.compile("sgd", "sparse_categorical_crossentropy")
    with pytest.raises((ValueError, KeyError, RuntimeError)):
        base.fit(X, Y, verbose=0)


def test_a_model_with_no_crf_is_left_alone():
    model = keras.Sequential([layers.Dense(1), layers.ActivityRegularization(l2=1.0)])
    model.compile("sgd", run_eagerly=True)
    assert model.train_on_batch(MASK.astype("float32")) > 0


def test_the_base_may_predict_while_the_wrapper_trains():
    model, seen = make_model(), []
    model.base.compile(run_eagerly=True)
    peek = keras.callbacks.LambdaCallback(
        on_train_end=lambda logs: seen.append(model.base.predict_on_batch(X)[0])
    )
    model.fit(X, Y, callbacks=[peek], verbose=0)
    assert (seen[0] >= 0).tolist() == MASK.tolist()


def likelihood(y, results):
    tags, potentials, _, trans = results
    return ops.mean(text.crf_log_likelihood(potentials, y, None, trans, mask=tags >= 0)[0])


def test_a_model_with_a_loss_of_its_own_needs_no_wrapper():
    class OwnLoss(keras.Model):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return -likelihood(y, y_pred)

    class AddsLoss(CRF):
        def call(self, inputs, mask=None):
            results = super().call(inputs, mask)
            self.add_loss(-likelihood(Y, results))
            return results

    base = functional()
    for model in (OwnLoss(base.input, base.output), functional(AddsLoss())):
        model.compile("sgd", run_eagerly=True)
        assert model.train_on_batch(X, Y) > model.train_on_batch(X, Y)
    targets = np.ones((*X.shape, TAGS), "float32")
    base.layers[-1].trainable = False  # this loss does not reach the transitions
    base.compile("sgd", [None, "mse", None, None], run_eagerly=True)
    assert np.all(base.train_on_batch(X, targets) > base.train_on_batch(X, targets))
