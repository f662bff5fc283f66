"""The one place that touches Keras's private names. None is looked up at import."""

from typing import Any


def attach_mask(tensor: Any, mask: Any) -> None:
    from keras.src.backend.common.masking import set_keras_mask

    set_keras_mask(tensor, mask)


def attached_mask(tensor: Any) -> Any:
    from keras.src.backend.common.masking import get_keras_mask

    return get_keras_mask(tensor)


def all_layers(model: Any) -> list[Any]:
    """The public `layers` does not look inside a layer that is no model."""
    return list(model._flatten_layers())


def set_direction(metric: Any, direction: str) -> None:
    """Callbacks read from this whether to raise or to lower what they monitor."""
    metric._direction = direction


def with_public_modules(config: Any) -> Any:
    """An optimiser's config by its public name: on torch, Keras names a module that needs torch."""
    if not isinstance(config, dict):
        return config
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers."):
        config = {**config, "module": "keras.optimizers", "registered_name": None}
    return {key: with_public_modules(value) for key, value in config.items()}
