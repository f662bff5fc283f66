"""The one place that touches Keras's private names. None is looked up at import."""

from typing import Any

import keras


def attach_mask(tensor: Any, mask: Any) -> None:
    from keras.src.backend.common.masking import set_keras_mask

    set_keras_mask(tensor, mask)


def attached_mask(tensor: Any) -> Any:
    from keras.src.backend.common.masking import get_keras_mask

    return get_keras_mask(tensor)


def all_layers(model: Any) -> list[Any]:
    """The public `layers` does not look inside a layer that is no model."""
    return list(model._flatten_layers())


def follows_a_model(tensor: Any) -> bool:
    """Whether a symbolic tensor comes from a nested model, through layers of one input."""
    while history := getattr(tensor, "_keras_history", None):
        if isinstance(history.operation, keras.Model):
            return True
        sources = history.operation._inbound_nodes[history.node_index].input_tensors
        tensor = sources[0] if len(sources) == 1 else None
    return False


def set_direction(metric: Any, direction: str) -> None:
    """Callbacks read from this whether to raise or to lower what they monitor."""
    metric._direction = direction


def build_metrics(model: Any) -> None:
    """Keras leaves it to `compute_metrics`, and then fails on a step that does not call that."""
    model._compile_metrics.build(None, None)


def compute_loss(model: Any, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> Any:
    """As a training step calls it: an override need not take `training`."""
    return model._compute_loss(x, y, y_pred, sample_weight, training=True)


def track_loss(model: Any, loss: Any, batch_size: Any) -> None:
    """Add to the reported `loss`. Each replica's comes divided by their number."""
    from keras.src.losses.loss import unscale_loss_for_distribution

    model._loss_tracker.update_state(unscale_loss_for_distribution(loss), batch_size)


def with_public_modules(config: Any) -> Any:
    """An optimiser's config by its public name: on torch, Keras names a module that needs torch."""
    if not isinstance(config, dict):
        return config
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers."):
        config = {**config, "module": "keras.optimizers", "registered_name": None}
    return {key: with_public_modules(value) for key, value in config.items()}
