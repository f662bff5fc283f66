import keras
import numpy as np
import pytest
import torch
from keras import layers

from chaincrf.keras import CRF, ModelWithCRFLoss
from tests.keras.frameworks import BIO, INF, MASK, NAN, TAGS, X, Y, make_model, torch_layer


def assert_is_the_torch_layers(chain, table, *transitions, **options):
    crf = torch_layer(*transitions, **options).requires_grad_(False)
    peer = crf.distribution(torch.tensor(table[X]).double(), torch.tensor(MASK))
    assert chain.top_k(3).tags.tolist() == peer.top_k(3).tags.tolist()
    for query in ("marginals", "entropy", "log_partition"):
        np.testing.assert_allclose(getattr(chain, query)(), getattr(peer, query)(), atol=1e-5)


@pytest.mark.parametrize("constrain_loss", [True, False])
def test_it_is_the_torch_layers_and_the_constraints_always_hold(constrain_loss):
    model = make_model(use_boundary=True, constraints=BIO, constrain_loss=constrain_loss)
    chain = model.distribution(X)
    assert_is_the_torch_layers(chain, *model.base.get_weights(), constraints=BIO)
    assert chain.viterbi().tags.tolist() == model.predict_on_batch(X).tolist()
    assert chain.marginals().dtype == "float32"


def test_compiled_it_follows_training_and_adds_nothing_to_a_saved_model(tmp_path):
    model = make_model(optimizer=keras.optimizers.SGD(1.0), eager=False)
    model.distribution(X)
    model.train_on_batch(X, Y)
    assert_is_the_torch_layers(model.distribution(X), *model.get_weights())
    model.save_weights(tmp_path / "model.weights.h5")
    other = make_model()
    other.optimizer.build(other.trainable_weights)
    other.load_weights(tmp_path / "model.weights.h5")
    assert_is_the_torch_layers(other.distribution(X), *model.get_weights())


@pytest.mark.parametrize("score", [NAN, -INF])
def test_a_row_with_no_best_path_does_not_pass_for_empty(score):
    model = make_model()
    healthy = model.distribution(X)
    table, transitions = model.base.get_weights()
    table[5] = score  # a token of the first and the third row
    model.base.set_weights([table, transitions])
    chain = model.distribution(X)
    np.testing.assert_equal(chain.log_partition(), [score, healthy.log_partition()[1], score, 0])
    assert chain.kl(healthy)[1] == pytest.approx(0, abs=1e-6)  # it raises if the masks differ


def test_it_needs_no_compiling_leaves_dropout_off_and_is_float32(policy):
    policy("mixed_bfloat16")
    stack = [layers.Embedding(6, TAGS, "ones", mask_zero=True), layers.Dropout(0.5), CRF()]
    model = ModelWithCRFLoss(keras.Sequential([keras.Input((None,), dtype="int32"), *stack]))
    assert model.distribution(X).marginals().dtype == "float32"
    expected = torch_layer(stack[2].get_weights()[0]).requires_grad_(False)
    expected = expected.distribution(torch.ones(4, 5, TAGS).double(), torch.tensor(MASK))
    np.testing.assert_allclose(model.distribution(X).marginals(), expected.marginals(), atol=1e-5)


def test_constraints_that_may_be_another_layers_are_not_guessed_at():
    inputs = keras.Input((None,), dtype="int32")
    x = layers.Embedding(6, TAGS, mask_zero=True)(inputs)
    outputs = CRF()(CRF(constraints=BIO, constrain_loss=False)(x)[1])
    model = ModelWithCRFLoss(keras.Model(inputs, outputs))
    model.run_eagerly, model.jit_compile = True, False
    with pytest.raises(ValueError, match="several CRF layers"):
        model.distribution(X)
