"""The dynamic programs. `backend` is the module `on_jax`, `on_torch` or `on_tensorflow`.

All three have the functions that `on_jax` describes. The first two call `chaincrf.jax` and
`chaincrf.torch`, and TensorFlow's implementation is in this folder.
"""

from importlib import import_module
from typing import Any, TypeAlias

import keras

from chaincrf.errors import BackendError

Tensor: TypeAlias = Any
FRAMEWORK = keras.backend.backend()


def do_nothing(*_: Any) -> None:
    """Stands in for the checks that only TensorFlow has."""


if FRAMEWORK not in ("tensorflow", "jax", "torch"):
    raise BackendError(
        f"chaincrf.keras runs with KERAS_BACKEND=tensorflow, jax or torch, got {FRAMEWORK!r}"
    )
backend = import_module(f"{__name__}.on_{FRAMEWORK}")
