"""Loads any `AutoModel` as a text encoder, without its head, its pooler or its decoder."""

import inspect
import os
import re
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import MODEL_MAPPING, AutoConfig, AutoModel, PretrainedConfig

from chaincrf.errors import InputError
from chaincrf.hf.config import CRFConfig, require_known

# The options of `from_pretrained` that say where files are. The config needs them too.
_WHERE = (
    "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token"
)  # fmt: skip
# Some of these entries make transformers fetch code from the hub.
_NOT_ARCHITECTURE = re.compile(
    r"_.*|auto_map|.*_implementation|quantization_config|(torch_)?dtype|.*_(path|dir|file)"
)
# Attributes that say how a model is placed and quantised. `Trainer` and PEFT look for these on the
# outermost model, and read only the devices of the map.
_PLACEMENT = (
    "hf_device_map", "hf_quantizer", "is_loaded_in_4bit", "is_loaded_in_8bit", "is_quantized",
    "quantization_method",
)  # fmt: skip


class Pretrained(NamedTuple):
    encoder: Any
    config: Any
    """The config from which `build_encoder` makes the same architecture."""
    missing: set[nn.Parameter]
    """The weights that the checkpoint lacks, and that are therefore random."""


def architecture(entries: dict[str, Any]) -> dict[str, Any]:
    """A config's entries, without those that choose code to run or a number format, or a path."""
    return {
        key: architecture(value) if isinstance(value, dict) else value
        for key, value in entries.items()
        if not _NOT_ARCHITECTURE.fullmatch(key)
    }


def config_from(entries: dict[str, Any], source: str | os.PathLike[str]) -> Any:
    if "model_type" not in entries:
        raise InputError(
            f"{source} has no config.json that names a model_type. Give a folder written by "
            "save_pretrained, with the model and its tokenizer."
        )
    require_known(entries["model_type"])
    return AutoConfig.for_model(**architecture(entries))


def read_config(name: str) -> Any:
    return config_from(PretrainedConfig.get_config_dict(name)[0], name)


def build_encoder(config: Any, *, with_pooler: bool = False) -> Any:
    """Make an encoder with random weights. Reads no file."""
    options = {} if with_pooler else _without_pooler(config)
    return _without_decoder(AutoModel.from_config(config, trust_remote_code=False, **options))  # type: ignore[no-untyped-call]


def load_encoder(name: str | os.PathLike[str], options: dict[str, Any]) -> Pretrained:
    """Load the encoder of any saved model, even one of ours. `options` go to `from_pretrained`."""
    where = {key: options[key] for key in _WHERE if key in options}
    config = options.get("config") or AutoConfig.from_pretrained(
        name, trust_remote_code=False, **where
    )
    require_known(config.model_type)
    if is_ours := isinstance(config, CRFConfig):
        options = _for_inner_encoder(options, config.text_config)
    defaults = {"trust_remote_code": False, **_without_pooler(config)}
    if "torch_dtype" not in options:
        # Small steps vanish in half precision, which some checkpoints are stored in.
        defaults["dtype"] = torch.float32
    model, report = AutoModel.from_pretrained(name, **defaults | options, output_loading_info=True)
    missing = {weight for key, weight in model.named_parameters() if key in report["missing_keys"]}
    if model.main_input_name != "input_ids":
        raise InputError(f"{name} is no text encoder: it reads {model.main_input_name}")
    encoder = model.encoder if is_ours else _without_decoder(model)
    copy_placement(model, encoder)
    return Pretrained(encoder, model.config.text_config if is_ours else model.config, missing)


def copy_placement(source: nn.Module, target: nn.Module) -> None:
    vars(target).update({key: getattr(source, key) for key in _PLACEMENT if hasattr(source, key)})


def output_width(config: Any) -> int:
    """The size of the encoder's output. For Reformer and OPT, that is not `hidden_size`."""
    if config.model_type == "reformer":
        return int(2 * config.hidden_size)
    return int(getattr(config, "word_embed_proj_dim", None) or config.get_text_config().hidden_size)


def _for_inner_encoder(options: dict[str, Any], config: Any) -> dict[str, Any]:
    """Move the encoder's options, such as its dropout, under a CRF model's `text_config`."""
    inner = options.keys() & config.to_dict().keys() - {"dtype"}
    outer = {key: value for key, value in options.items() if key not in inner}
    return outer | {"text_config": {key: options[key] for key in inner}} if inner else options


def _without_pooler(config: Any) -> dict[str, Any]:
    """The option that leaves out the pooler. DDP would wait for a gradient that it never gets."""
    model_class = MODEL_MAPPING.get(type(config), None)
    optional = isinstance(model_class, type) and (
        "add_pooling_layer" in inspect.signature(model_class).parameters
    )
    return {"add_pooling_layer": False} if optional else {}


def _without_decoder(model: Any) -> Any:
    if getattr(model.config, "use_cache", False):
        model.config.use_cache = False
    return model.get_encoder() if model.config.is_encoder_decoder else model
