"""Loads a Hugging Face model and its tokenizer, and runs it once to learn how it behaves."""

import contextlib
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AutoTokenizer
from transformers.utils import logging

from chaincrf.errors import InputError
from chaincrf.hf import encoder

_DROPOUT = re.compile(r"dropout|pdrop|layerdrop|drop_path")


def fetch(
    name: str, dropout: float | None, layers: int | None = None, *, lower_half: bool = False
) -> tuple[encoder.Pretrained, Any]:
    """A pretrained encoder and its tokenizer. It may keep only its first `layers`, or half."""
    try:
        with _quiet():
            config = encoder.read_config(name)
            inner = config.text_config if config.model_type == "chaincrf" else config
            if dropout is not None:
                _set_dropout(inner, dropout)
            if layers:
                _keep_layers(name, inner, layers)
            elif lower_half:
                with contextlib.suppress(AttributeError, InputError):  # Then all of them run.
                    _keep_layers(name, inner, math.ceil(inner.num_hidden_layers / 2))
            tokenizer = AutoTokenizer.from_pretrained(name, config=config, trust_remote_code=False)
            pretrained = encoder.load_encoder(name, {"config": config})
    except InputError:
        raise
    except Exception as error:  # The hub, the tokenizers and safetensors share no base class.
        raise InputError(_cannot_fetch(name, error)) from error
    _check_vocabulary(name, tokenizer, pretrained.config)
    return pretrained, tokenizer


def rebuild(entries: dict[str, Any], unused: list[str], source: Path) -> Any:
    """Build a saved encoder, with random weights. It has a pooler if the saved one had."""
    with _quiet():
        config = encoder.config_from(entries, source)
        return encoder.build_encoder(config, with_pooler=any("pooler" in key for key in unused))


def run(model: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """The last layer's vectors (N, S, width) for pieces (N, S)."""
    hidden: Tensor = model(input_ids=ids, attention_mask=mask)[0]
    return hidden


class Probed(NamedTuple):
    width: int
    unused: list[str]
    """The parameters that the output does not depend on, such as BERT's pooler."""
    ignores_padding: bool
    """False where padding leaks past the mask, as it does through a convolution."""


def probe(model: Any, ids: list[int], padding: int) -> Probed:
    """Run the ids with and without padding. They must leave room for four more pieces."""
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
        return Probed(bare.shape[-1], unused, bool(leak <= 1e-5 * bare.abs().max()))


def _keep_layers(name: str, config: Any, count: int) -> None:
    try:
        whole, config.num_hidden_layers = config.num_hidden_layers, count
    except (AttributeError, NotImplementedError):
        raise InputError(f"{name} cannot be cut to its first layers.") from None
    if count > whole:
        raise InputError(f"{name} has {whole} layers, so it cannot keep {count}.")
    if getattr(config, "layer_types", None):  # transformers wants exactly one for each layer
        config.layer_types = config.layer_types[:count]


def _set_dropout(config: Any, dropout: float) -> None:
    """Set each of the config's dropout rates, except those that are 0."""
    for key, value in config.to_dict().items():
        if _DROPOUT.search(key) and isinstance(value, float) and value > 0:
            setattr(config, key, float(dropout))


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
        f"Cannot load the encoder '{name}': there is no such file or folder. An encoder is bilstm, "
        "cnn, linear, a folder, or a name on the Hugging Face hub such as "
        f"google-bert/bert-base-chinese, whose first use needs the network.\nThe cause: {cause}"
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence transformers' report on unused weights, and its progress bars outside a terminal.

    `PretrainedEncoder.build` checks the weights that matter.
    """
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
