"""The docs' examples and the example script run, and do what is said of them."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest

from chaincrf.keras import CRF
from examples import keras_tagger
from tests import pages
from tests.keras.frameworks import BACKEND, X, Y, make_model


@pytest.fixture(scope="module")
def guide():
    def edit(block):
        return "" if block.startswith("# On TensorFlow") and BACKEND != "tensorflow" else block

    keras.utils.set_random_seed(0)
    return pages.run("docs/keras.md", edit)


@pytest.mark.parametrize("line", pages.added_lines(keras=True))
def test_the_switches_run(line):
    exec(line, {"keras": keras, "CRF": CRF, "x": keras.layers.Masking()(keras.Input((None, 4)))})


def test_the_first_example_gives_tags_shaped_as_its_input(guide):
    assert (guide["tags"] >= 0).tolist() == (guide["X"] != 0).tolist()


def test_partial_labels_that_allow_one_tag_give_the_plain_loss(guide):
    partial = make_model(guide["PartialLabels"]).test_on_batch(X, Y[..., None] == np.arange(3))
    np.testing.assert_allclose(partial, make_model().test_on_batch(X, Y), rtol=1e-5)


def test_an_entitys_probability_is_that_of_the_paths_that_hold_it(guide):
    chain, tag_set = guide["chain"], guide["tagset"]
    every = chain.top_k(4**5)
    probabilities = np.exp(every.scores - chain.log_partition()[:, None])
    assert len(guide["spans"]) == 4
    for (row, start, _), ours in zip(guide["spans"], guide["entity_probabilities"], strict=True):
        (entity,) = (span for span in tag_set.spans(guide["best"][row]) if span.start == start)
        holds = [entity in tag_set.spans(path) for path in every.tags[row]]
        assert ours == pytest.approx(probabilities[row, holds].sum(), abs=1e-5)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="the step is written for TensorFlow")
def test_the_custom_step_is_the_plain_one_with_bounds(guide):
    bounded, plain = make_model(guide["Bounded"], eager=False), make_model()
    assert bounded.train_on_batch(X, Y) == pytest.approx(plain.train_on_batch(X, Y))
    table, transitions = plain.get_weights()
    assert np.abs(transitions).max() > 1
    for pair in zip(bounded.get_weights(), (table, transitions.clip(-1, 1)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)


class OldLayer:
    use_boundary = True

    def __init__(self, weights):
        self.get_weights = lambda: [np.array(weight, "float32") for weight in weights]


class OldCRF(OldLayer):
    pass


def test_the_recipe_moves_a_trained_model_from_addons(tmp_path, monkeypatch):
    """The weights are those that the page's first example saved from a real CRFModelWrapper.

    Here they go back into stand-ins for its layers, whose CRF lists its Dense layer last.
    """
    old = json.loads(Path(__file__).with_name("addons_answers.json").read_text())["model"]
    x, y, weights = np.array(old["x"]), np.array(old["y"]), old["weights"]
    layers = [OldLayer(weights[:-5]), OldCRF(weights[-3:] + weights[-5:-3])]
    addons = SimpleNamespace(layers=SimpleNamespace(CRF=OldCRF))
    monkeypatch.setitem(sys.modules, "tensorflow_addons", addons)
    monkeypatch.chdir(tmp_path)
    model = pages.run("docs/keras-from-addons.md", old=SimpleNamespace(layers=layers))["model"]
    model.run_eagerly = True
    assert model.predict_on_batch(x).tolist() == np.where(x != 0, old["tags"], -1).tolist()
    loss = model.test_on_batch(x, y, return_dict=True)["loss"]
    assert loss == pytest.approx(old["loss"], rel=1e-5)


@pytest.mark.skipif(BACKEND != "torch", reason="elsewhere each run takes a long compilation")
@pytest.mark.parametrize(("task", "encoder"), [("ner", "bilstm"), ("cws", "cnn"), ("pos", "cnn")])
def test_the_example_script_learns_a_small_corpus(tmp_path, task, encoder):
    sentences = [
        "张三 PROPN B-PER\n在 ADP O\n北京 PROPN B-LOC\n",
        "我 PRON O\n爱 VERB O\n上海 PROPN B-LOC\n",
    ]
    path = tmp_path / "corpus.conll"
    path.write_text("\n".join(sentences * 16), "utf-8")
    arguments = [task, *[str(path)] * 3, "--encoder", encoder, "--epochs", "10"]
    assert keras_tagger.main(arguments) == 100
