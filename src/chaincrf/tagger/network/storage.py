"""Saves a torch model in a model folder, and loads it again."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from chaincrf.errors import InputError, argument
from chaincrf.tagger.arrays import SCALE, in_float32, quantized, read_arrays
from chaincrf.tagger.features.templates import UNIT
from chaincrf.tagger.model_folder import Stored, is_hf_model, open_model
from chaincrf.tagger.model_writer import replace_model, write_model
from chaincrf.tagger.network.encoders import load_encoder
from chaincrf.tagger.network.encoders.builtin import BuiltInEncoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.text.rarity import LEAST_SENTENCES


def save_model(
    model: Model, folder: Path, training: dict[str, Any], *, in_8_bits: bool = False
) -> None:
    """Replace the folder's model. `in_8_bits` is for a built-in encoder's tables."""
    weights: Mapping[str, Tensor] = model.state_dict()
    if in_8_bits:
        arrays = quantized({name: x.cpu().numpy() for name, x in weights.items()})
        weights = {name: torch.from_numpy(x) for name, x in arrays.items()}
    save = partial(write_tensors, tensors=weights)
    replace_model(
        folder, lambda to: write_model(to, model.info, model.encoder.save, save, training)
    )


def load_model(folder: Path) -> Model:
    """The folder's model for training to use, on the CPU and in evaluation mode."""
    model = None if is_hf_model(folder) else open_model(folder, build_model)
    if model is None or model.rules.form is None:
        raise InputError(
            f"The model in {folder} is from chaincrf.hf, so training can use only its encoder: "
            f"give the folder that chaincrf.hf saved as {argument('encoder')}."
        )
    if isinstance(model.encoder, BuiltInEncoder):
        # Versions 1 and 2 kept rare units, which a new model's spellings must not show.
        units = model.encoder.features.listed(UNIT)
        common = {unit: times for (unit,), times in units if times >= LEAST_SENTENCES}
        if len(common) < len(units):
            model.rules = model.rules.with_spellings_of(common)
    return model


def build_model(stored: Stored) -> Model:
    info, weights = stored.info, read_arrays(stored.weights)
    for name in [name for name, x in weights.items() if x.dtype == "int8"]:
        weights[name] = in_float32(weights, name)
        del weights[name + SCALE]
    # Building draws initial weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        encoder = load_encoder(info.kind, stored.encoder)
        model = Model(encoder, info.unit, info.labels, info.words, info.nesting)
    model.passages, model.calibration, model.rules = info.passages, info.calibration, info.rules
    model.load_state_dict({name: torch.from_numpy(x) for name, x in weights.items()})
    return model.eval()


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file. The write is not atomic."""
    plain: dict[str, Tensor] = {}
    storages: set[int] = set()
    for name, tensor in tensors.items():
        # safetensors refuses tensors that share memory, as tied weights do.
        storage = tensor.untyped_storage().data_ptr()
        plain[name] = tensor.detach().to("cpu", copy=storage in storages).contiguous()
        storages.add(storage)
    # safetensors makes its files private. A model gets the permissions of any other new file.
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(plain, path, metadata)
    except SafetensorError as error:  # such as a full disk
        raise OSError(f"cannot write {path}: {error}") from None
    path.chmod(mode)
