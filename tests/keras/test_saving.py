"""Saved models, and back ends without torch."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from chaincrf.keras import ModelWithCRFLoss
from tests.keras.conftest import QUICK_XLA
from tests.keras.frameworks import BACKEND, BIO, X, Y, make_model

OPTIONS = {"use_boundary": True, "constraints": BIO, "lr_multiplier": 4}

WITHOUT_TORCH = """
import sys
# Keras would import scikit-learn, and SciPy takes a blocked torch for one that is loaded.
sys.modules["torch"] = sys.modules["sklearn"] = sys.modules[sys.argv[1]] = None
import keras, numpy as np, chaincrf.keras
model, (x, y) = keras.saving.load_model("model.keras"), np.load("batch.npy")
model.train_on_batch(x, y)
np.savez("after.npz", model.predict_on_batch(x), *model.base.get_weights())
"""


def test_training_goes_on_alike_on_another_back_end_that_cannot_import_torch(tmp_path):
    model = make_model(optimizer=keras.optimizers.SGD(0.1, momentum=0.9), **OPTIONS)
    model.train_on_batch(X, Y)
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "batch.npy", [X, Y])
    other, absent = ("tensorflow", "jax") if BACKEND == "jax" else ("jax", "tensorflow")
    environment = {**os.environ, "KERAS_BACKEND": other, "XLA_FLAGS": QUICK_XLA[other]}
    command = [sys.executable, "-c", WITHOUT_TORCH, absent]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    model.train_on_batch(X, Y)
    ours = [model.predict_on_batch(X), *model.base.get_weights()]
    for pair in zip(np.load(tmp_path / "after.npz").values(), ours, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_a_model_that_version_0_1_saved_on_jax_loads():
    """The file is `make_model(**OPTIONS)`. Never make it anew: it stands for users' files."""
    model = keras.saving.load_model(Path(__file__).with_name("saved_by_0_1.keras"))
    assert type(model) is ModelWithCRFLoss
    assert model.predict_on_batch(X).tolist() == [
        [0, 1, 1, 1, 2],
        [0, 0, 0, -1, -1],
        [-1, 0, -1, 0, 0],
        [-1, -1, -1, -1, -1],
    ]
    assert model.test_on_batch(X, Y) == pytest.approx([12.847092, 12.847092, 0.363636], rel=1e-5)


def test_a_model_that_version_0_1_pickled_goes_on_training():
    """It has `OPTIONS`, FGM and a step of Adam. The losses are version 0.1's next two."""
    model = pickle.loads(Path(__file__).with_name("pickled_by_0_1.pickle").read_bytes())
    for loss in (10.728179, 8.98164):
        model.reset_metrics()
        assert model.train_on_batch(X, Y)[0] == pytest.approx(loss, rel=1e-5)


@pytest.mark.skipif(BACKEND == "torch", reason="Keras makes no SavedModel from torch unaided")
def test_an_exported_model_serves_any_shape(tmp_path, monkeypatch):
    model = make_model(**OPTIONS)
    if BACKEND == "jax":
        # JAX has read its flags by now. TensorFlow's own XLA exits on one that it does not know.
        monkeypatch.delenv("XLA_FLAGS")
    import tensorflow as tf

    model.export(str(tmp_path), verbose=False)
    served = tf.saved_model.load(str(tmp_path))
    for x in (X, X[:, :3]):
        assert served.serve(x)[0].numpy().tolist() == model.predict_on_batch(x).tolist()


def test_a_missing_keras_gives_the_install_command():
    program = "import sys; sys.modules['keras'] = None; import chaincrf.keras"
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert 'pip install ".[keras]"' in error.splitlines()[-1]
