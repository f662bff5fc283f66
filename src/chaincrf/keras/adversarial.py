"""A training step with the fast gradient method, FGM (Miyato, Dai and Goodfellow, 2017).

Each embedding table moves a fixed distance along its gradient, the gradient is taken again there,
and the optimiser steps on the sum of the two. The second pass is stateless: no weight is moved in
place, and metrics and batch statistics see only the first.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from chaincrf.keras import arguments, compat
from chaincrf.keras.kernels import FRAMEWORK, Tensor


def embedding_tables(model: keras.Model) -> list[keras.Variable]:
    """The float tables of all `Embedding` layers, frozen ones included."""
    tables = [
        weight
        for layer in compat.all_layers(model)
        if isinstance(layer, keras.layers.Embedding)
        for weight in layer.weights
        if weight.name == "embeddings" and "float" in weight.dtype
    ]
    if not tables:
        raise ValueError(
            "adversarial training perturbs the tables of keras.layers.Embedding, and the base has "
            "no such layer with float weights. Leave `adversarial` out, or embed inside the base"
        )
    return tables


def stateful_step(model: keras.Model, epsilon: float, data: Any) -> Any:
    """`train_step` on TensorFlow and torch."""
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    if not model.built:  # on TensorFlow, `fit` leaves that to the first step
        model(x)
    weights, tables = model.trainable_weights, embedding_tables(model)
    differentiate = _on_torch if FRAMEWORK == "torch" else _on_tensorflow

    def clean_pass() -> tuple[Tensor, Any]:
        outputs = model(x, training=True)
        loss = compat.compute_loss(model, x, y, outputs, sample_weight)
        return model.optimizer.scale_loss(loss), (loss, outputs)

    gradients, (loss, outputs) = differentiate(clean_pass, [*weights, *tables])
    clean, table_gradients = gradients[: len(weights)], gradients[len(weights) :]

    def attacked_pass() -> tuple[Tensor, Any]:
        moved = [
            (table, table + _perturbation(gradient, epsilon))
            for table, gradient in zip(tables, table_gradients, strict=True)
            if gradient is not None
        ]
        # Regularisers look for each weight in the scope.
        state = [*((weight, weight.value) for weight in weights), *moved]
        with keras.StatelessScope(state, collect_losses=True):
            return clean_pass()

    attacked, _ = differentiate(attacked_pass, weights)
    both = [a if a is None else ops.add(a, b) for a, b in zip(clean, attacked, strict=True)]
    model.optimizer.apply(both, weights)
    compat.track_loss(model, loss, ops.shape(outputs[0])[0])
    return model.compute_metrics(x, y, outputs, sample_weight)


def stateless_step(model: keras.Model, epsilon: float, state: Any, data: Any) -> Any:
    """`train_step` on JAX."""
    import jax

    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    weights, others, slots, sums = state
    variables = [*model.trainable_variables, *model.non_trainable_variables]
    index = {id(variable): i for i, variable in enumerate(variables)}
    places = [index[id(table)] for table in embedding_tables(model)]

    def forward(weights: list[Tensor], shifts: list[Tensor]) -> Any:
        values = [*weights, *others]
        for place, shift in zip(places, shifts, strict=True):
            values[place] = values[place] + shift
        weights, fixed = values[: len(weights)], values[len(weights) :]
        return model.compute_loss_and_updates(
            weights, fixed, sums, x, y, sample_weight, training=True, optimizer_variables=slots
        )

    zeros = [ops.zeros(variables[place].shape, variables[place].dtype) for place in places]
    (clean, table_gradients), results = jax.grad(forward, (0, 1), has_aux=True)(weights, zeros)
    shifts = [_perturbation(gradient, epsilon) for gradient in table_gradients]
    attacked, _ = jax.grad(forward, has_aux=True)(weights, shifts)

    loss, outputs, new_others, new_sums = results
    both = list(map(ops.add, clean, attacked))
    new_weights, new_slots = model.optimizer.stateless_apply(slots, both, weights)
    with keras.StatelessScope(list(zip(model.metrics_variables, new_sums, strict=True))) as scope:
        compat.track_loss(model, loss, outputs[0].shape[0])
        logs = model.compute_metrics(x, y, outputs, sample_weight)
    new_sums = [scope.get_current_value(variable) for variable in model.metrics_variables]
    return logs, (new_weights, new_others, new_slots, new_sums)


def _perturbation(gradient: Tensor, epsilon: float) -> Tensor:
    """Scale the gradient to L2 norm `epsilon`. That also removes a loss scaler's factor."""
    wide = ops.cast(gradient, arguments.compute_dtype(gradient))
    unit = ops.divide_no_nan(wide, ops.sqrt(ops.sum(ops.square(wide))))
    return ops.cast(epsilon * unit, arguments.dtype_of(gradient))


def _on_tensorflow(
    forward: Callable[[], tuple[Tensor, Any]], variables: Sequence[keras.Variable]
) -> tuple[list[Tensor | None], Any]:
    """The dense gradients of `forward`'s first result, and its second."""
    import tensorflow as tf

    values = [variable.value for variable in variables]
    with tf.GradientTape() as tape:
        tape.watch(values)
        loss, rest = forward()
    return [g if g is None else tf.convert_to_tensor(g) for g in tape.gradient(loss, values)], rest


def _on_torch(
    forward: Callable[[], tuple[Tensor, Any]], variables: Sequence[keras.Variable]
) -> tuple[list[Tensor | None], Any]:
    values = [variable.value for variable in variables]
    frozen = [value for value in values if not value.requires_grad]
    try:
        for value in values:
            value.requires_grad, value.grad = True, None
        loss, rest = forward()
        loss.backward()
        return [value.grad for value in values], rest
    finally:
        for value in frozen:
            value.requires_grad, value.grad = False, None
