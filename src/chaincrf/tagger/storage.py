"""Loads a model folder as the fastest predictor for it, and writes a predictor as a folder."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from chaincrf.errors import require_extra
from chaincrf.tagger import lists
from chaincrf.tagger.features.recipe import BUILT_IN
from chaincrf.tagger.model_folder import Stored, is_hf_model, open_model
from chaincrf.tagger.predict import native
from chaincrf.tagger.predict.predictor import Predictor

# torch and ONNX Runtime are imported where they are needed, so that tagging starts at once.
if TYPE_CHECKING:
    from chaincrf.tagger.network.devices import Device
    from chaincrf.tagger.network.model import Model


def load_predictor(folder: Path, device: Device) -> Predictor:
    if is_hf_model(folder):
        require_extra("hf", f"The model in {folder}, from chaincrf.hf,", "torch", "transformers")
        from chaincrf.tagger.network.from_hf import load_hf_model

        return _on_torch(load_hf_model(folder), device)
    return open_model(folder, partial(_build, device=device))


def write_predictor(model: Predictor, folder: Path) -> None:
    """Write the model and its term lists into an empty folder."""
    from chaincrf.tagger.model_writer import write_model

    terms = lists.to_json(model.query)
    write_model(folder, model.info, model.save_encoder, model.save_weights, terms=terms)


def _build(stored: Stored, device: Device) -> Predictor:
    model: Predictor
    if stored.info.kind in BUILT_IN and device in (None, "cpu") and native.runs():
        model = native.NativePredictor.load(stored)
    elif stored.info.kind == "onnx":
        purpose = f"The exported model in {stored.weights.parent}"
        require_extra("serve", purpose, "onnxruntime", "tokenizers")
        from chaincrf.tagger.predict.on_onnx import Exported, OnnxPredictor

        model = OnnxPredictor(Exported.read(stored), device)
    else:
        from chaincrf.tagger.network.storage import build_model

        model = _on_torch(build_model(stored), device)
    model.query = lists.from_json(stored.terms, model)
    return model


def _on_torch(model: Model, device: Device) -> Predictor:
    from chaincrf.tagger.network.devices import choose_device, memory_errors
    from chaincrf.tagger.predict.on_torch import predictor_of

    with memory_errors(lambda: "while loading the model. Try another device"):
        return predictor_of(model.to(choose_device(device)))
