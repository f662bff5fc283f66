"""The one place that touches the private names of Keras and TensorFlow."""

from typing import Any

import keras


def skip_autograph() -> None:
    """List chaincrf beside Keras among the packages that TensorFlow's AutoGraph leaves alone.

    It would take seconds to rewrite our code, which has no branch on a tensor.
    """
    from tensorflow.python.autograph.core import config

    config.CONVERSION_RULES += (config.DoNotConvert("chaincrf"),)


def attach_mask(tensor: Any, mask: Any) -> None:
    from keras.src.backend.common.masking import set_keras_mask

    set_keras_mask(tensor, mask)


def attached_mask(tensor: Any) -> Any:
    from keras.src.backend.common.masking import get_keras_mask

    return get_keras_mask(tensor)


def all_layers(model: Any) -> list[Any]:
    """Every layer at any depth. The public `layers` does not look inside plain layers."""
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
    """Tell callbacks whether the metric should go up or down."""
    metric._direction = direction


def build_metrics(model: Any) -> None:
    """Build the compiled metrics now, or a step that skips `compute_metrics` would fail."""
    model._compile_metrics.build(None, None)


def compute_loss(model: Any, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> Any:
    """Call `compute_loss` as Keras's steps do, with `training` only if an override takes it."""
    return model._compute_loss(x, y, y_pred, sample_weight, training=True)


def track_loss(model: Any, loss: Any, batch_size: Any) -> None:
    """Add to the reported `loss`, undoing the division by the number of replicas."""
    from keras.src.losses.loss import unscale_loss_for_distribution

    model._loss_tracker.update_state(unscale_loss_for_distribution(loss), batch_size)


def restore_jax_state(model: Any, state: Any) -> None:
    """Put a step's state into the model, whose variables are empty while JAX trains it."""
    if not any(value.is_deleted() for value in keras.tree.flatten(state)):
        kinds = [*["trainable", "non_trainable", "optimizer"][: len(state) - 1], "metrics"]
        model._jax_state = {f"{k}_variables": part for k, part in zip(kinds, state, strict=True)}
        model.jax_state_sync()
        # Even a `fit` that fails copies the moving average to the weights, and it begins as zeros.
        optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
        if getattr(optimizer, "use_ema", False) and not int(optimizer.iterations):
            optimizer._update_model_variables_moving_average(model.trainable_variables)


def with_public_modules(config: Any) -> Any:
    """Name the public module in an optimiser's config, so that it loads without torch."""
    if not isinstance(config, dict):
        return config
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers."):
        config = {**config, "module": "keras.optimizers", "registered_name": None}
    return {key: with_public_modules(value) for key, value in config.items()}
