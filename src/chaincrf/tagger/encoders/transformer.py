"""Gets a model from the transformers library, and finds out by trial how it behaves."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from chaincrf.errors import InputError, MissingExtraError

# Config entries that choose code to run (some fetch it from the hub) or a number format.
_NOT_ARCHITECTURE = re.compile(r"_.*|auto_map|.*_implementation|quantization_config|(torch_)?dtype")
_DROPOUT = re.compile(r"dropout|pdrop|layerdrop|drop_path")


def require_transformers(purpose: str) -> None:
    if find_spec("transformers") is None:
        raise MissingExtraError(purpose, "hf")


def fetch(name: str, dropout: float | None) -> tuple[Any, Any, dict[str, Any], set[nn.Parameter]]:
    """A pretrained encoder, its tokenizer, its config, and the weights that its files lack."""
    from transformers import AutoModel, AutoTokenizer, PretrainedConfig

    try:
        with _quiet():
            entries = _architecture(PretrainedConfig.get_config_dict(name)[0])
            config = _config(entries, name)
            if dropout is not None:
                _set_dropout(config, dropout)
            tokenizer = AutoTokenizer.from_pretrained(name, config=config, trust_remote_code=False)
            model, report = AutoModel.from_pretrained(
                name, config=config, trust_remote_code=False, output_loading_info=True
            )
    except InputError:
        raise
    except Exception as error:  # The hub, the tokenizers and safetensors share no base class.
        raise InputError(_cannot_fetch(name, error)) from error
    _check_vocabulary(name, tokenizer, config)
    missing = {weight for key, weight in model.named_parameters() if key in report["missing_keys"]}
    entries = _architecture(json.loads(config.to_json_string(use_diff=False)))
    return _encoder_of(model), tokenizer, entries, missing


def rebuild(entries: dict[str, Any], source: str) -> Any:
    """The encoder for a config that `fetch` gave, with random weights. Reads no file."""
    from transformers import AutoModel

    with _quiet():
        config = _config(_architecture(entries), source)
        model = AutoModel.from_config(config, trust_remote_code=False)  # type: ignore[no-untyped-call]
    return _encoder_of(model)


def run(model: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """The last layer's vectors (N, S, width) for pieces (N, S)."""
    hidden: Tensor = model(input_ids=ids, attention_mask=mask)[0]
    return hidden


class Trial(NamedTuple):
    width: int
    unused: list[str]
    """The parameters that the output does not depend on, such as BERT's pooler."""
    ignores_padding: bool
    """False where padding leaks past the mask, as it does through a convolution."""


def try_out(model: Any, ids: list[int], padding: int) -> Trial:
    """Run one row that leaves room in the window for four more pieces, bare and padded."""
    row = torch.tensor([ids + [padding] * 4])
    mask = (torch.arange(row.shape[1]) < len(ids)).long()[None]
    model.eval()
    with torch.enable_grad():
        bare = run(model, row[:, : len(ids)], mask[:, : len(ids)])
        bare.sum().backward()  # type: ignore[no-untyped-call]
    if bare.shape[:-1] != (1, len(ids)):
        raise ValueError("it does not give one vector for each piece")
    unused = [key for key, weight in model.named_parameters() if weight.grad is None]
    model.zero_grad()
    with torch.no_grad():
        leak = (run(model, row, mask)[:, : len(ids)] - bare).abs().max()
        return Trial(bare.shape[-1], unused, bool(leak <= 1e-5 * bare.abs().max()))


def _architecture(entries: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _architecture(value) if isinstance(value, dict) else value
        for key, value in entries.items()
        if not _NOT_ARCHITECTURE.fullmatch(key)
    }


def _config(entries: dict[str, Any], source: str) -> Any:
    from transformers import CONFIG_MAPPING, __version__

    model_type = entries.get("model_type")
    if model_type is None:
        raise InputError(
            f"{source} has no config.json that names a model_type. Give a folder written by "
            "save_pretrained, with the model and its tokenizer."
        )
    if model_type not in CONFIG_MAPPING:
        raise InputError(
            f"{source} is a '{model_type}' model, which transformers {__version__} does not know. "
            "Upgrade transformers or choose another encoder: code that comes with a model is "
            "never run."
        )
    config = CONFIG_MAPPING[model_type].from_dict(entries)
    config.use_cache = False
    return config


def _set_dropout(config: Any, dropout: float) -> None:
    """Change the rates that the model was trained with; those at 0 stay off."""
    for key, value in config.to_dict().items():
        if _DROPOUT.search(key) and isinstance(value, float) and value > 0:
            setattr(config, key, float(dropout))


def _encoder_of(model: Any) -> Any:
    """T5 and BART lose their decoder. Small steps vanish in half precision, so use float32."""
    return (model.get_encoder() if model.config.is_encoder_decoder else model).float()


def _check_vocabulary(name: str, tokenizer: Any, config: Any) -> None:
    ordinary = set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids)
    # Without its files, a tokenizer is built with no more than its special tokens.
    if len(ordinary) < 2:
        raise InputError(
            f"{name} has no tokenizer files. Save the tokenizer there too, with save_pretrained."
        )
    rows = getattr(config, "vocab_size", None)
    if rows is not None and max(ordinary) >= rows:
        raise InputError(
            f"{name}: the tokenizer has ids up to {max(ordinary)}, but the model has only {rows} "
            "embeddings. Use its own tokenizer, or call resize_token_embeddings before saving."
        )


def _cannot_fetch(name: str, error: Exception) -> str:
    cause = " ".join(str(error).split()) or type(error).__name__
    if Path(name).is_dir():
        return f"Cannot load the encoder in the folder {name}: {cause}"
    return (
        f"Cannot load the encoder '{name}'. An encoder is bilstm, cnn, a folder, or a name on the "
        "Hugging Face hub such as google-bert/bert-base-chinese, whose first use needs the "
        f"network.\nThe cause: {cause}"
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Hold back the report on unused pretraining heads; weights that matter are checked here.

    Progress bars are for a terminal, and would litter a log.
    """
    from transformers.utils import logging

    library: Any = logging
    verbosity = library.get_verbosity()
    library.set_verbosity_error()
    hide_bars = library.is_progress_bar_enabled() and not (sys.stderr and sys.stderr.isatty())
    if hide_bars:
        library.disable_progress_bar()
    try:
        yield
    finally:
        library.set_verbosity(verbosity)
        if hide_bars:
            library.enable_progress_bar()
