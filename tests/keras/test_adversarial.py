"""FGM, against the same step written out with the torch layer."""

import keras
import numpy as np
import pytest
import torch
from keras import layers

from chaincrf.keras import CRF, ModelWithCRFLoss
from tests.keras.frameworks import BACKEND, MASK, TAGS, X, Y, make_model, torch_layer

WEIGHTS = np.array([2, 0, 0.5, 1], "float32")


def fgm(base):
    return ModelWithCRFLoss(base, adversarial=0.5)


def by_hand(table, transitions, weights=1.0, l2=0.0):
    """The clean loss, and the sum of both gradients for the table and for the transitions."""

    def gradients(table):
        table, crf = torch.tensor(table, requires_grad=True), torch_layer(transitions)
        rows = crf.loss(table[torch.tensor(X)], *map(torch.tensor, (Y, MASK)), reduction="none")
        loss = (rows * torch.tensor(weights)).mean() + l2 * table.square().sum()
        return loss.item(), [g.numpy() for g in torch.autograd.grad(loss, [table, crf.transitions])]

    loss, clean = gradients(table)
    worse, attacked = gradients(table + 0.5 * clean[0] / np.linalg.norm(clean[0]))
    assert worse > loss
    return loss, *map(np.add, clean, attacked)


def weights_of(model):
    return [model.base.get_layer(name).get_weights()[0] for name in ("embedding", "crf")]


def assert_steps(model, before, steps, atol=1e-5):
    for old, new, step in zip(before, weights_of(model), steps, strict=True):
        np.testing.assert_allclose(old - new, step, atol=atol)


@pytest.mark.parametrize("xla", [False, True] if BACKEND == "tensorflow" else [BACKEND == "jax"])
def test_it_steps_on_both_gradients_and_reports_the_clean_pass(xla):
    model = make_model(fgm, regularizer=keras.regularizers.L2(0.01))
    model.compile(keras.optimizers.SGD(1.0), jit_compile=xla)
    before = weights_of(model)
    right = (make_model().predict_on_batch(X) == Y)[MASK].mean()
    logs = model.fit(X, Y, sample_weight=WEIGHTS, verbose=0).history
    loss, *steps = by_hand(*before, WEIGHTS, 0.01)
    assert_steps(model, before, steps)
    assert logs == {
        "loss": [pytest.approx(loss)],
        "crf_loss": [pytest.approx(by_hand(*before, WEIGHTS)[0])],
        "accuracy": [pytest.approx(right)],
    }


def test_a_frozen_table_is_attacked_and_stays_as_it_is():
    model = make_model(fgm, keras.optimizers.SGD(1.0))
    model.base.get_layer("embedding").trainable = False
    before = weights_of(model)
    model.train_on_batch(X, Y)
    assert_steps(model, before, [0, by_hand(*before)[2]])
    assert weights_of(model)[0].tolist() == before[0].tolist()


def test_it_attacks_a_subclasss_loss():
    class Tripled(ModelWithCRFLoss):
        def crf_loss(self, *arguments):
            return 3 * super().crf_loss(*arguments)

    model = make_model(lambda base: Tripled(base, adversarial=0.5), keras.optimizers.SGD(1.0))
    before = weights_of(model)
    model.train_on_batch(X, Y)
    assert_steps(model, before, by_hand(*before, 3.0)[1:])


@pytest.mark.parametrize("scale", [64.0, 2.0**30])
def test_a_loss_scaler_leaves_the_step_as_it_is_or_skips_it(policy, scale):
    policy("mixed_float16")
    model = make_model(fgm, keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0), scale))
    before = weights_of(model)
    model.train_on_batch(X, Y)
    assert_steps(model, before, by_hand(*before)[1:] if scale == 64 else [0, 0], atol=1e-2)


def test_batch_statistics_and_added_losses_are_those_of_plain_training():
    results = []
    for adversarial in (None, 0.5):
        keras.utils.set_random_seed(0)
        inputs, norm = keras.Input((None,), dtype="int32"), layers.BatchNormalization(momentum=0.5)
        x = layers.Embedding(6, TAGS, keras.initializers.RandomNormal(seed=1))(inputs)
        x = layers.ActivityRegularization(l2=0.1)(norm(x))
        crf = CRF(trans_initializer="zeros")
        model = ModelWithCRFLoss(keras.Model(inputs, crf(x, mask=inputs)), adversarial=adversarial)
        model.compile(keras.optimizers.AdamW(), run_eagerly=True)
        results.append([model.train_on_batch(X, Y), *norm.get_weights()[2:]])
    np.testing.assert_allclose(*results, rtol=1e-5)


def test_it_survives_saving(tmp_path):
    make_model(fgm, keras.optimizers.SGD(1.0)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    before = weights_of(model)
    model.train_on_batch(X, Y)
    assert_steps(model, before, by_hand(*before)[1:])


@pytest.mark.parametrize("size", [-1, True, "0.5", float("nan"), float("inf")])
def test_a_bad_size_is_refused(size):
    with pytest.raises(ValueError, match="adversarial must be the size"):
        ModelWithCRFLoss(make_model().base, adversarial=size)


def test_a_base_with_no_embedding_is_refused():
    model = fgm(keras.Sequential([CRF(require_mask=False)]))
    model.compile("sgd")
    with pytest.raises(ValueError, match=r"tables of keras\.layers\.Embedding"):
        model.fit(np.ones((*X.shape, TAGS), "float32"), 0 * X, verbose=0)
    assert model.get_weights()[0].shape == (TAGS, TAGS)


def test_a_base_that_its_first_batch_builds():
    before = weights_of(make_model())
    first = [lambda shape, dtype, values=values: keras.ops.array(values) for values in before]
    embedding = layers.Embedding(6, TAGS, first[0], mask_zero=True, name="embedding")
    model = fgm(keras.Sequential([embedding, CRF(trans_initializer=first[1], name="crf")]))
    model.compile(keras.optimizers.SGD(1.0))
    model.train_on_batch(X, Y)
    assert_steps(model, before, by_hand(*before)[1:])
