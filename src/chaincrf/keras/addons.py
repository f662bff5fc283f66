"""What to tell a caller whose code is for tensorflow-addons, or for a wrapper of its time."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import keras

# `num_tags` is the torch layer's name for `units`.
_KEYWORDS = ("units", "num_tags", "chain_initializer", "boundary_initializer", "use_kernel")


def refuse_arguments(name: str, positional: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Just dropping `units` would run, with a tag for each feature, so the remedy is spelt out."""
    named = {key: value for key, value in keywords.items() if key in _KEYWORDS}
    given = [*map(repr, positional), *(f"{key}={value!r}" for key, value in named.items())]
    if not given:
        return
    counts = (*positional[:1], named.get("units"), named.get("num_tags"))
    units = next((count for count in counts if isinstance(count, int)), "units")
    raise TypeError(
        f"{name} does not take {', '.join(given):.80}. The CRF layer learns the number of tags "
        "from its input, and has no Dense layer inside. In place of "
        f"tfa.layers.CRF({units})(x), write CRF(use_boundary=True)(Dense({units})(x)), and give "
        "ModelWithCRFLoss a model that ends so. The layer's options are all keywords, and "
        "chain_initializer is now trans_initializer. See docs/keras-from-addons.md"
    )


def refuse_step_without_state(model: keras.Model, name: str) -> None:
    if keras.backend.backend() != "jax":
        return
    try:
        inspect.signature(getattr(model, name)).bind("state", "data")
    except TypeError:
        raise TypeError(
            f"{type(model).__name__}.{name} takes only `data`, as on TensorFlow and torch, but "
            f"JAX calls `{name}(self, state, data)`. For a step with a GradientTape, write "
            '`os.environ["KERAS_BACKEND"] = "tensorflow"` before importing keras'
        ) from None


def refuse_old_compute_loss(model: keras.Model) -> None:
    """For Keras's own steps, which would pass it the model's results as `sample_weight`."""
    names = list(inspect.signature(model.compute_loss).parameters)
    if names[2:3] in (["sample_weight"], ["training"]):
        raise TypeError(
            f"{type(model).__name__} overrides compute_loss({', '.join(names)}), but Keras 3 calls "
            "compute_loss(x, y, y_pred, sample_weight). To change the loss, write "
            "`def crf_loss(self, y, potentials, trans, mask):` in its place, and return one value "
            "a sequence"
        )
