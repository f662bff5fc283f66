"""Refuses to train or evaluate a model that ends in the CRF layer and has no loss.

On JAX, Keras would train it on a loss of 0, and on every back end on its regularisers alone. Keras
does not tell a layer which model holds it, so the check is added to `keras.Model` itself. It does
nothing for any other model.
"""

import functools
from typing import Any
from weakref import WeakSet

import keras

from chaincrf.keras.layer import CRF

# The bases of all wrappers. A subclass of `keras.Model` shows in no other way what it returns.
BASES: "WeakSet[keras.Model]" = WeakSet()


def _ends_in_a_crf(layer: keras.Layer) -> bool:
    if type(layer).call is CRF.call or layer in BASES:  # another `call` may add a loss
        return True
    is_graph = isinstance(layer, keras.Sequential) or len(getattr(layer, "outputs", ())) == 4
    return is_graph and bool(layer.layers) and _ends_in_a_crf(layer.layers[-1])


def _require_a_loss(kind: str) -> None:
    make = getattr(keras.Model, f"make_{kind}_function")

    @functools.wraps(make)
    def checked(model: keras.Model, *args: Any, **kwargs: Any) -> Any:
        names = f"{kind}_step", "compute_loss"
        is_plain = all(getattr(type(model), name) is getattr(keras.Model, name) for name in names)
        if is_plain and model.loss is None and _ends_in_a_crf(model):
            raise ValueError(
                "this model ends in the CRF layer, and has no loss. Write `model = "
                "ModelWithCRFLoss(base)`, with the class from chaincrf.keras, and compile that"
            )
        return make(model, *args, **kwargs)

    setattr(keras.Model, f"make_{kind}_function", checked)


_require_a_loss("train")
_require_a_loss("test")
