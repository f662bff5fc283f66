"""Models in 8 bits, and scripts/shrink.py."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from chaincrf import Tagger
from chaincrf.tagger.features.recipe import recipe_for
from chaincrf.tagger.network import encoders
from chaincrf.tagger.network.storage import load_model, save_model
from chaincrf.tagger.predict.on_torch import TorchPredictor
from chaincrf.tagger.text.units import view_text
from tests.tagger import toy
from tests.tagger.predict.test_native import TEXTS, random_model


@pytest.mark.parametrize("unit", ["char", "word"])
@pytest.mark.parametrize(
    ("kind", "width", "types"),
    [("bilstm", 128, 3), ("bilstm", 6, 1), ("bilstm", 200, 40), ("cnn", 8, 2), ("linear", 0, 11)],
)
def test_8_bits_agree_with_torch(native_backend, monkeypatch, tmp_path, kind, unit, width, types):
    monkeypatch.setattr(encoders, "recipe_for", lambda *x: replace(recipe_for(*x), width=width))
    if width == 200:
        monkeypatch.setattr("chaincrf.tagger.predict.native_weights._MOST_FOLDED", 0)
    model = random_model(kind, unit, types)
    save_model(model, tmp_path, {}, in_8_bits=True)
    ours, theirs = Tagger.load(tmp_path)._predictor, TorchPredictor(load_model(tmp_path))
    # One text a call, which has a way of its own through the LSTM.
    for text in TEXTS[unit][18:22]:
        views = [view_text(text, unit)]
        found, expected, exact = (
            x.emissions(views, model.tasks) for x in (ours, theirs, TorchPredictor(model))
        )
        for task in model.tasks:
            np.testing.assert_allclose(found[task], expected[task], rtol=1e-4, atol=1e-4)
            assert np.linalg.norm(found[task] - exact[task]) < 0.05 * np.linalg.norm(exact[task])


def test_a_shrunk_model_fits_its_size_and_tags_nearly_alike(tmp_path_factory, tmp_path):
    shrink = runpy.run_path(str(Path(__file__).parents[2] / "scripts/shrink.py"))["shrink"]
    source = toy.model_folder(tmp_path_factory, "zh")

    def size(folder):
        return sum(path.stat().st_size for path in folder.rglob("*"))

    assert shrink(source, tmp_path / "whole") == 2
    limit = size(tmp_path / "whole") - 10_000
    assert shrink(source, tmp_path / "small", limit / 1e6) > 2
    assert size(tmp_path / "small") <= limit < size(source)
    assert load_model(tmp_path / "small").info == load_model(source).info
    scores = Tagger.load(tmp_path / "small").evaluate(toy.sentences("zh", 40, 5))
    assert min(scores[task]["f1"] for task in ("cws", "pos", "ner")) > 0.95
