"""How a model folder stores arrays: in safetensors files, and in few bytes."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load

Array = np.ndarray[Any, Any]

SCALE = ".scale"
"""After the name of a table in 8 bits, the name of the factors for its columns."""
_TABLE = re.compile(r".*\.(inputs\.\d+|window|vectors)\.weight")
_RECURRENT = re.compile(r"\.lstm\.weight_hh")


def read_arrays(path: Path) -> dict[str, Array]:
    """A safetensors file's arrays, in memory."""
    # `load_file` maps the file, and a process dies if a mapped file is overwritten.
    return load(path.read_bytes())


def narrowest(numbers: Array) -> Array:
    """Numbers of 0 and above, in the smallest integer type that holds them."""
    # Not uint64, which NumPy mixes with int64 as floats.
    most = numbers.max(initial=0)
    return numbers.astype(np.min_scalar_type(most) if most < 2**32 else np.int64, "C")


def quantized(weights: Mapping[str, Array]) -> dict[str, Array]:
    """A built-in model's weights, with its embedding tables in 8 bits.

    An LSTM's recurrent weights are rounded to bfloat16, with which a single text is tagged faster.
    """
    stored = dict(weights)
    for name in filter(_TABLE.fullmatch, weights):
        scale = np.abs(weights[name]).max(0) / np.float32(127)
        stored[name] = np.rint(weights[name] / np.where(scale, scale, 1)).astype(np.int8)
        stored[name + SCALE] = scale
    for name in filter(_RECURRENT.search, weights):
        bits = weights[name].view(np.uint32)
        stored[name] = ((bits + 0x8000) >> 16 << 16).view(np.float32)
    return stored


def in_float32(weights: Mapping[str, Array], name: str) -> Array:
    """One of the stored weights, whether or not it was `quantized`."""
    if weights[name].dtype == np.int8:
        return np.multiply(weights[name], weights[name + SCALE], dtype=np.float32)
    return np.require(weights[name], np.float32, ["C", "A"])
