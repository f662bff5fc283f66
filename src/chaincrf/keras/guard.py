"""Stops training at a bad label, and keeps that batch's gradient from the optimiser.

Eager code raises at once, and so does `torch.compile`, at a break in its graph. Any other step
writes what it found to a variable, and Python raises after the step. Until then the loss is NaN and
its gradient 0. Undoing the optimiser's step too would make XLA copy its state in every step.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from chaincrf.keras import compat, labels
from chaincrf.keras.constraints import Constraints
from chaincrf.keras.kernels import FRAMEWORK, Tensor, backend
from chaincrf.keras.layer import crf_layers

Function = Callable[..., Any]
# Only torch has this decorator, which breaks the graph of `torch.compile`.
_eagerly: Callable[[Function], Function] = getattr(backend, "eagerly", lambda function: function)


class Guard:
    """Keeps a `BadLabel` in a variable of `metric`, since JAX's steps carry the metrics' state."""

    def __init__(self, metric: keras.Metric, base: keras.Model) -> None:
        size = len(labels.BadLabel._fields)
        self._variable = metric.add_variable((size,), "zeros", "float32", name="bad_label")
        self._base = base
        self._will_be_read = False

    def _constraints(self) -> Constraints | None:
        """The constraints that hold in the loss, if it is known whose they are."""
        layers = crf_layers(self._base)
        return layers[0]._constraints if len(layers) == 1 and layers[0].constrain_loss else None

    @_eagerly
    def check(self, losses: Tensor, y: Tensor, mask: Tensor, num_tags: int) -> Tensor | None:
        """Raise for the first row that has positions, but no finite loss.

        In a graph, record it instead, and return whether this step or an earlier one has done so.
        """
        values = backend.to_list(losses)
        if values is not None and all(map(math.isfinite, values)):
            return None
        suspects, constraints = ~ops.isfinite(losses) & ops.any(mask, axis=1), self._constraints()

        def search() -> Tensor:
            if len(y.shape) == 2:
                return labels.search(suspects, y, mask, num_tags, constraints)
            # Labels of another form mean something only to a subclass's loss.
            return labels.search(suspects, ops.zeros_like(mask), mask, num_tags, None)

        if values is not None:
            labels.refuse(backend.to_list(search()), constraints)
            return None
        earlier, failed = ops.copy(self._variable.value), ops.any(suspects)
        self._variable.assign(ops.cond(failed & (earlier[0] == 0), search, lambda: earlier))
        if not self._will_be_read:  # in `fit`, an assertion would abort the optimiser halfway
            backend.assert_in_graph(failed, lambda: labels.assertion_data(self._variable.value))
        return failed | (earlier[0] > 0)

    def raise_if_set(self) -> None:
        """Raise for the label that a step has recorded, and forget it. In a graph, do nothing."""
        value = self._variable.value
        replicas = value.values if hasattr(value, "distribute_strategy") else [value]
        for values in map(backend.to_list, replicas):
            if values and values[0]:
                self._variable.assign(ops.zeros(self._variable.shape, "float32"))
                labels.refuse(values, self._constraints())

    def raising(self, model: keras.Model, function: Function) -> Function:
        """Wrap a `train_function` or `test_function`, so that it raises what its steps record."""
        previous_loss = 0.0

        def on_tensorflow(iterator: Any) -> Any:
            self._will_be_read = True
            try:
                return function(iterator)
            finally:
                self._will_be_read = False
                self.raise_if_set()

        def on_jax(state: Any, iterator: Any) -> Any:
            # Looking at the previous call's loss, and not at this one's, keeps the device busy.
            nonlocal previous_loss
            try:
                logs, state = function(state, iterator)
                may_have_failed = math.isnan(previous_loss)
            except BaseException:  # Ctrl-C too, which is likely to come while that loss is awaited
                compat.restore_jax_state(model, state)
                raise
            if may_have_failed:
                compat.restore_jax_state(model, state)  # the model then raises
            previous_loss = logs.get("loss", 0.0)
            return logs, state

        wrappers: dict[str, Function] = {"tensorflow": on_tensorflow, "jax": on_jax}
        return wrappers.get(FRAMEWORK, function)
