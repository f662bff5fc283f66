"""The docs' examples and the example script run, and do what is said of them."""

import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import torch

from examples import keras_tagger
from tests.keras.frameworks import BACKEND, MASK, X, Y, make_model, torch_layer

ROOT = Path(__file__).parents[2]
OTHERS = ("# In the old", "# On TensorFlow and torch" if BACKEND == "jax" else "# On JAX")


def run(page):
    names = {}
    text = (ROOT / "docs" / page).read_text("utf-8")
    for number, block in enumerate(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M), 1):
        if not block.startswith(OTHERS):
            exec(compile(block, f"{page}, example {number}", "exec"), names)
    return names


@pytest.fixture(scope="module")
def guide():
    return run("keras.md")


def test_the_first_example_gives_tags_shaped_as_its_input(guide):
    assert (guide["tags"] >= 0).tolist() == (guide["X"] != 0).tolist()


def test_partial_labels_that_allow_one_tag_give_the_plain_loss(guide):
    partial = make_model(guide["PartialLabels"]).test_on_batch(X, Y[..., None] == np.arange(3))
    np.testing.assert_allclose(partial, make_model().test_on_batch(X, Y), rtol=1e-5)


def test_fgm_steps_on_the_clean_and_the_attacked_gradient(guide):
    model = make_model(guide["FGM"], keras.optimizers.SGD(1.0), eager=False)
    table, transitions = model.base.get_weights()

    def gradients(table):
        table, crf = torch.tensor(table, requires_grad=True), torch_layer(transitions)
        loss = crf.loss(table[torch.tensor(X)], torch.tensor(Y), torch.tensor(MASK))
        return loss.item(), [x.numpy() for x in torch.autograd.grad(loss, [table, crf.transitions])]

    loss, clean = gradients(table)
    worse, attacked = gradients(table + 0.5 * clean[0] / np.linalg.norm(clean[0]))
    logs = model.fit(X, Y, verbose=0).history
    assert worse > loss == pytest.approx(logs["loss"][0])
    assert logs["crf_loss"] == [pytest.approx((loss + worse) / 2)]
    for before, after, *both in zip(
        (table, transitions), model.base.get_weights(), clean, attacked, strict=True
    ):
        np.testing.assert_allclose(before - after, sum(both), atol=1e-5)


def test_the_recipe_moves_a_trained_model_from_addons(tmp_path, monkeypatch):
    """The weights are those that the page's first example saved from a real CRFModelWrapper."""
    old = json.loads(Path(__file__).with_name("addons_answers.json").read_text())["model"]
    x, y = np.array(old["x"]), np.array(old["y"])
    monkeypatch.chdir(tmp_path)
    np.savez("weights.npz", *(np.array(weight, "float32") for weight in old["weights"]))
    model = run("keras-from-addons.md")["model"]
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
