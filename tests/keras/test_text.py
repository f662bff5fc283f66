"""The functions' arguments and results, beside those of tensorflow-addons."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

from chaincrf.engine.library import NotBuiltError
from chaincrf.keras import text
from tests.keras.frameworks import BACKEND, INF, MASK, NAN, Y, gradient, in_a_graph, numpy

# What tensorflow-addons 0.23.0 returned for these inputs, on TensorFlow 2.15.1.
ADDONS = json.loads(Path(__file__).with_name("addons_answers.json").read_text())
E, T = (np.array(ADDONS[key], "float32") for key in ("inputs", "transitions"))
TAGS, N, BITMAP = (np.array(ADDONS[key]) for key in ("tags", "lengths", "bitmap"))

SCORES = {"inputs": E, "sequence_lengths": N, "transition_params": T}
DECODING = {"transition_params": T, "sequence_length": N}
CALLS = {
    "crf_log_likelihood": {"inputs": E, "tag_indices": TAGS} | SCORES,
    "crf_sequence_score": {"inputs": E, "tag_indices": TAGS} | SCORES,
    "crf_multitag_sequence_score": {"inputs": E, "tag_bitmap": BITMAP} | SCORES,
    "crf_log_norm": SCORES,
    "crf_unary_score": {"tag_indices": TAGS, "sequence_lengths": N, "inputs": E},
    "crf_binary_score": {"tag_indices": TAGS, "sequence_lengths": N, "transition_params": T},
    "crf_decode": {"potentials": E} | DECODING,
    "crf_constrained_decode": {"potentials": E, "tag_bitmap": BITMAP} | DECODING,
    "viterbi_decode": {"score": E[0], "transition_params": T},
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_by_position_or_by_name_gives_what_addons_gave(name):
    function, expected = getattr(text, name), ADDONS[name]
    for result in (function(*CALLS[name].values()), function(**CALLS[name])):
        if name == "crf_log_likelihood":
            result, transitions = result
            assert transitions is T
        if name == "viterbi_decode":
            assert result == (expected[0], pytest.approx(expected[1], abs=1e-5))
        elif "decode" in name:
            tags, scores = numpy(result)
            assert (tags.dtype, tags.tolist()) == ("int32", expected[0])
            np.testing.assert_allclose(scores, expected[1], atol=1e-5)
        else:
            np.testing.assert_allclose(numpy(result), expected, atol=1e-5)


def test_unary_and_binary_scores_step_over_holes():
    unary = numpy(text.crf_unary_score(Y, None, E, mask=MASK))
    binary = numpy(text.crf_binary_score(Y, None, T, mask=MASK.astype("float32")))
    np.testing.assert_allclose(unary[2:], [E[2, 1, 1] + E[2, 3, 2] + E[2, 4, 0], 0], atol=1e-6)
    np.testing.assert_allclose(binary[2:], [T[1, 2] + T[2, 0], 0], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transition_params": None}, "transition_params is required"),
        ({"transition_params": T[:2]}, r"shape \(T, T\)"),
        ({"transition_params": T[:2, :2]}, r"inputs must have shape \(batch, length, 2\)"),
        ({"inputs": E[0]}, "inputs must have shape"),
        ({"tag_indices": TAGS[:, :1]}, r"tag_indices must have shape \(batch, length\) = \(4, 5\)"),
        ({"tag_indices": np.eye(3)[TAGS]}, "tag_indices must have shape"),
        ({"tag_indices": TAGS * 0 + [0, 0, 0, 3, 0]}, "tag 3 at row 0, position 3 is out of range"),
        ({"tag_indices": TAGS * 0 - 1}, "tag -1 at row 0, position 0"),
        ({"tag_indices": TAGS + 0.5}, "row 0, position 0 is not a whole number"),
        ({"sequence_lengths": None}, "lengths is required"),
        ({"sequence_lengths": N[:1]}, "lengths must have shape"),
        ({"sequence_lengths": [5, 6, 1, 1]}, "the length 6 of row 1"),
        ({"mask": MASK[:1]}, "mask must have shape"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        text.crf_log_likelihood(**CALLS["crf_log_likelihood"] | changes)


def test_whole_floats_serve_as_tags():
    likelihood, _ = text.crf_log_likelihood(E, TAGS.astype("float32"), N, T)
    np.testing.assert_allclose(numpy(likelihood), ADDONS["crf_log_likelihood"], atol=1e-5)


@pytest.mark.parametrize(("value", "message"), [(NAN, "NaN"), (-INF, "rule out every path")])
def test_viterbi_decode_gives_no_plausible_answer_to_bad_scores(value, message):
    with pytest.raises(ValueError, match=message):
        text.viterbi_decode(np.full((2, 3), value), T)


def likelihood(e, tags):
    return text.crf_log_likelihood(e, tags, None, T, mask=MASK)[0]


@pytest.mark.skipif(BACKEND == "torch", reason="about XLA")
def test_a_tag_out_of_range_gives_nan_and_no_gradient_where_a_graph_cannot_raise():
    tags = np.where(np.arange(4)[:, None] == 1, 3, Y)
    assert np.isnan(in_a_graph(likelihood, E, tags, xla=True)).tolist() == [0, 1, 0, 0]
    slope = gradient(lambda e: keras.ops.sum(likelihood(e, tags)))
    (by_score,) = in_a_graph(slope, E, xla=True)
    assert (np.abs(by_score).sum((1, 2)) > 0).tolist() == [1, 0, 1, 0]
    assert np.isfinite(by_score).all()


@pytest.mark.skipif(BACKEND != "tensorflow", reason="about TensorFlow")
def test_a_plain_tensorflow_graph_raises():
    import tensorflow as tf

    specs = tf.TensorSpec((None, None, None)), tf.TensorSpec((None, None), "int32")
    function = tf.function(likelihood, specs)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[3\] \[at row\] \[1\]"):
        function(E, np.where(np.arange(4)[:, None] == 1, 3, Y))
    with pytest.raises(tf.errors.InvalidArgumentError, match="reshape"):
        function(E, Y[:, 1:2])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"lengths\] \[5 6 1 1\]"):
        tf.function(text.crf_log_norm)(E, tf.constant([5, 6, 1, 1]), T)


def test_a_symbolic_tensor_is_pointed_to_a_layer():
    with pytest.raises(TypeError, match="inside a Layer"):
        text.crf_decode(keras.Input((None, 3)), np.zeros((3, 3), "float32"), [2])


@pytest.mark.skipif(BACKEND != "tensorflow", reason="about TensorFlow")
def test_labels_of_unknown_rank_in_a_graph():
    import tensorflow as tf

    scores = np.arange(6, dtype="float32").reshape(1, 2, 3)
    score = tf.function(
        lambda tags: text.crf_unary_score(tags, [2], scores),
        input_signature=[tf.TensorSpec(None, "int32")],
    )
    assert score(tf.constant([[1, 2]])).numpy().tolist() == [6]


def test_viterbi_decode_needs_no_native_back_end(monkeypatch):
    def unbuilt():
        raise NotBuiltError("were not built")

    monkeypatch.setattr("chaincrf.numpy.distribution.kernels", unbuilt)
    tags, score = ADDONS["viterbi_decode"]
    assert text.viterbi_decode(E[0], T) == (tags, pytest.approx(score, abs=1e-5))
    with pytest.raises(ValueError, match="rule out every path"):
        text.viterbi_decode(np.full((2, 3), -INF), T)
