"""What to tell a caller who trains a model that ends in the layer, without the wrapper.

Keras would complain of structures or of a missing loss, or on JAX train on a loss of 0. It does not
tell a layer which model is running it, so the layer looks for that model among its callers.
"""

import inspect
import sys
from typing import Any
from weakref import WeakSet

import keras

# A subclass of `keras.Model` does not show what it returns, until it is given to the wrapper.
BASES: "WeakSet[keras.Model]" = WeakSet()

_STEPS = {
    "fit": "train_step",
    "train_on_batch": "train_step",
    "evaluate": "test_step",
    "test_on_batch": "test_step",
}


def refuse_training(layer: keras.Layer) -> None:
    if (torch := sys.modules.get("torch")) and torch.compiler.is_compiling():
        return  # looking at frames would break the graph
    frame = inspect.currentframe()
    while frame is not None:
        if (method := frame.f_code.co_name) in _STEPS:
            model = frame.f_locals.get("self")
            if isinstance(model, keras.Model):
                if _has_no_loss(model, _STEPS[method]) and _returns_results(model, layer):
                    raise ValueError(
                        f"`{method}` was called on a model that ends in the CRF layer, and no "
                        "loss of Keras fits that layer's four results. Write "
                        "`model = ModelWithCRFLoss(base)`, with the class from chaincrf.keras. "
                        f"Then call `compile`, with no `loss`, and `{method}` on `model`"
                    )
                return
        frame = frame.f_back


def _has_no_loss(model: Any, step: str) -> bool:
    """A step or a `compute_loss` of one's own may do, and so may a loss for each result."""
    loss = model.loss
    if isinstance(loss, dict) or (isinstance(loss, list | tuple) and len(loss) == 4):
        return False
    methods = step, "compute_loss"
    return all(getattr(type(model), name) is getattr(keras.Model, name) for name in methods)


def _returns_results(model: Any, layer: keras.Layer) -> bool:
    if model in BASES:
        return True
    is_graph = isinstance(model, keras.Sequential) or len(getattr(model, "outputs", ())) == 4
    return is_graph and (model.layers[-1] is layer or _returns_results(model.layers[-1], layer))
