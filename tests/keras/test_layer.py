import keras
import numpy as np
import pytest
import torch
from keras import layers, ops

from chaincrf import TagSet
from chaincrf.keras import CRF, text
from tests.keras.frameworks import (
    BATCH,
    BIO,
    LENGTH,
    MASK,
    TAGS,
    X,
    Y,
    make_model,
    normal,
    numpy,
    precision,
    tensor,
    torch_layer,
)

E = 2 * normal(BATCH, LENGTH, TAGS)
ENDS_IN_O = [np.ones((TAGS, TAGS), bool), np.ones(TAGS, bool), np.arange(TAGS) == 0]


@pytest.mark.parametrize(
    ("use_boundary", "options"),
    [
        (False, {}),
        (True, {}),
        (False, {"constraints": BIO}),
        (True, {"constraints": ENDS_IN_O}),
        (True, {"constraints": BIO, "constrain_loss": False}),
    ],
)
def test_the_tuple_gives_the_torch_layers_tags_and_loss(use_boundary, options):
    crf = CRF.from_config(CRF(use_boundary=use_boundary, lr_multiplier=4, **options).get_config())
    crf.build(E.shape)
    weights = [normal(*w.shape, seed=i) for i, w in enumerate(crf.weights)]
    crf.set_weights([w / 4 for w in weights])
    peer, gold = torch_layer(*weights, **options), Y.copy()
    gold[:2, :] = [1, 2, 0, 1, 0]

    tags, potentials, lengths, trans = crf(np.where(MASK[..., None], E, np.nan), mask=MASK)
    best = peer.distribution(torch.tensor(E), torch.tensor(MASK)).viterbi().tags
    assert (numpy(tags).dtype, numpy(tags).tolist()) == ("int32", best.tolist())
    assert (numpy(lengths).dtype, numpy(lengths).tolist()) == ("int32", [5, 3, 3, 0])
    np.testing.assert_array_equal(numpy(trans), numpy(crf.trans))
    loss = peer.loss(*map(torch.tensor, (E, gold, MASK)), reduction="none").detach()
    # Without `mask=`, the mask that Keras has put on the potentials says where the holes are.
    for mask in (tags >= 0, None):
        ours, _ = text.crf_log_likelihood(potentials, gold, lengths, trans, mask=mask)
        np.testing.assert_allclose(-numpy(ours), loss, atol=1e-5)


def test_a_filler_is_never_decoded_and_changes_no_likelihood():
    filled = TagSet(["X-B", "<pad>", "X-I"])
    crf = CRF.from_config(CRF(constraints=filled, trans_initializer="zeros").get_config())
    scores, gold = E + np.float32([0, 200, 0]), np.zeros_like(Y)
    tags, potentials, lengths, trans = crf(scores, mask=MASK)
    peer = torch_layer(np.zeros((2, 2), "float32"), constraints=TagSet(["B", "I"]))
    chain = peer.distribution(torch.tensor(E[..., ::2]), torch.tensor(MASK))
    assert numpy(tags)[MASK].tolist() == (2 * chain.viterbi().tags[MASK]).tolist()
    ours, _ = text.crf_log_likelihood(potentials, gold, lengths, trans, mask=MASK)
    np.testing.assert_allclose(numpy(ours), chain.log_prob(torch.tensor(gold)).detach(), atol=1e-5)


def test_constraints_that_forbid_nothing_say_so():
    with pytest.warns(UserWarning, match="forbid nothing"):
        CRF(constraints=TagSet(["O", "B.X", "I.X"]))


def test_the_mask_may_come_from_an_embedding_a_masking_layer_or_an_argument():
    ids, scores = keras.Input((None,), dtype="int32"), keras.Input((None, TAGS))
    table = normal(6, TAGS) * (np.arange(6) > 0)[:, None].astype("float32")
    crf = CRF()
    masked, plain = (layers.Embedding(6, TAGS, mask_zero=z, weights=[table]) for z in (True, False))
    results = [
        keras.Model(ids, crf(masked(ids)))(X),
        keras.Model(scores, crf(layers.Masking()(scores)))(table[X]),
        keras.Model(ids, crf(plain(ids), mask=ids))(X),
    ]
    tags = [numpy(result[0]).tolist() for result in results]
    assert tags[0] == tags[1] == tags[2]
    assert (np.array(tags[0]) >= 0).tolist() == MASK.tolist()


@pytest.mark.parametrize("symbolic", [True, False])
def test_no_mask_is_an_error_that_shows_the_fix(symbolic):
    with pytest.raises(ValueError, match=r"mask=keras.ops.not_equal.*require_mask=False"):
        CRF()(keras.Input((None, TAGS)) if symbolic else E)


def test_unpadded_data_can_say_so_and_a_mask_still_counts():
    crf = CRF(require_mask=False)
    assert numpy(crf(E)[2]).tolist() == [LENGTH] * BATCH
    assert numpy(crf(E, mask=MASK)[2]).tolist() == [5, 3, 3, 0]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: CRF(9), TypeError, r"CRF\(use_boundary=True\)\(Dense\(n\)\(x\)\)"),
        (lambda: CRF(units=9), TypeError, "no Dense layer inside"),
        (lambda: CRF(chain_initializer="zeros"), ValueError, "chain_initializer"),
        (lambda: CRF(constraints=(ENDS_IN_O[0], None, None)), ValueError, "three boolean masks"),
        (lambda: CRF(lr_multiplier=0), ValueError, "lr_multiplier must be a positive number"),
        (lambda: CRF(constraints=["O", "B", "I"]), ValueError, "must be a TagSet"),
        (lambda: CRF(constraints=[1 * m for m in ENDS_IN_O]), ValueError, "must be boolean"),
        (lambda: CRF(constraints=BIO).build((None, None, 4)), ValueError, r"put Dense\(3\)"),
        (lambda: CRF()(keras.Input((TAGS,))), ValueError, r"shape \(batch, length, tags\)"),
        (lambda: CRF()(E, mask=MASK[:, :1]), ValueError, "mask must have shape"),
        (lambda: CRF().trans, AttributeError, "trans"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("name", ["mixed_float16", "mixed_bfloat16", "bfloat16", "float64"])
def test_half_precision_gives_float32_and_float64_stays(policy, name):
    dtype = "float64" if name == "float64" else "float32"
    with precision(dtype):
        policy(name)
        crf = CRF(use_boundary=True, constraints=BIO)
        scores = ops.cast(tensor(E), crf.compute_dtype)
        symbolic = crf(
            keras.Input((None, TAGS), dtype=crf.compute_dtype), mask=keras.Input((None,))
        )
        results = numpy(crf(scores, mask=MASK))
        assert [x.dtype for x in symbolic] == [x.dtype for x in results] == ["int32", dtype] * 2
        np.testing.assert_array_equal(results[3][1], numpy(crf.weights[0])[1])


def test_the_multiplier_leaves_the_first_values_as_they_are():
    initializer = keras.initializers.Orthogonal(seed=3)
    plain, scaled = (CRF(trans_initializer=initializer, lr_multiplier=m) for m in (1, 100))
    for crf in (plain, scaled):
        crf.build(E.shape)
    np.testing.assert_allclose(numpy(scaled.trans), numpy(plain.trans), atol=1e-6)
    np.testing.assert_allclose(100 * scaled.get_weights()[0], numpy(plain.trans), atol=1e-6)


@pytest.mark.parametrize(("optimizer", "growth"), [("Adam", 10), ("SGD", 100)])
def test_the_multiplier_scales_a_step(optimizer, growth):
    steps = []
    for m in (1, 10):
        model = make_model(optimizer=getattr(keras.optimizers, optimizer)(0.01), lr_multiplier=m)
        crf = model.base.get_layer("crf")
        crf.set_weights([normal(TAGS, TAGS) / m])
        before = numpy(crf.trans)
        model.train_on_batch(X, Y)
        steps.append(numpy(crf.trans) - before)
    assert np.abs(steps[0]).max() > 1e-3
    np.testing.assert_allclose(steps[1], growth * steps[0], rtol=1e-2, atol=1e-4)
