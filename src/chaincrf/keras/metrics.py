"""The metrics of `ModelWithCRFLoss`: its own two, and the user's, which get tags."""

from typing import Any

import keras
from keras import ops

from chaincrf.keras import arguments
from chaincrf.keras.compat import set_direction
from chaincrf.keras.kernels import Tensor

# Keras would take these names for an accuracy of probabilities, and the tags for those.
_ACCURACY = ("accuracy", "acc")


class _Tally(keras.metrics.Mean):  # type: ignore[misc]
    """A mean that the model feeds by `add`. It is compiled in with the user's metrics because
    only there do callbacks look up whether to raise or to lower what they monitor."""

    def __init__(self, name: str, direction: str) -> None:
        super().__init__(name, "float32")
        self.direction = direction
        set_direction(self, direction)

    def add(self, total: Tensor, count: Tensor) -> None:
        self.total.assign_add(arguments.cast(total, "float32"))
        self.count.assign_add(ops.cast(count, "float32"))

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Any = None) -> None:
        """The labels and the tags are too little to go on."""

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "direction": self.direction}


class _Accuracy(_Tally):
    """Over the positions that have a tag. It is also `accuracy_fn`, for a step of one's own."""

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Any = None) -> None:
        tags = arguments.as_tensor("the tags", y_pred)
        y = arguments.without_last_axis_of_one(arguments.as_tensor("y", y_true), 2)
        if len(y.shape) == 3:  # a subclass's labels: the tags that each position may take
            arguments.check_shape("y", y[:, :, 0], tags, 2)
            every = ops.arange(ops.shape(y)[2], dtype="int32")
            right = ops.any((tags[:, :, None] == every) & ops.cast(y, "bool"), axis=2)
        else:
            arguments.check_shape("y", y, tags, 2)
            right = ops.cast(y, "float32") == ops.cast(tags, "float32")
        weights = ops.cast(tags >= 0, "float32")
        if sample_weight is not None:
            given = ops.cast(sample_weight, "float32")
            weights = weights * (given[:, None] if len(given.shape) == 1 else given)
        self.add(ops.sum(weights * ops.cast(right, "float32")), ops.sum(weights))


class Tallies:
    """Not a container that Keras tracks: it would then list each of them twice."""

    def __init__(self) -> None:
        self.crf_loss, self.accuracy = _Tally("crf_loss", "down"), _Accuracy("accuracy", "up")


def further(metrics: Any, weighted_metrics: Any) -> tuple[list[Any], list[Any]]:
    """The two arguments of `compile`, as metrics of tags and without what is tallied anyway."""
    if not all(isinstance(given or [], list | tuple) for given in (metrics, weighted_metrics)):
        raise ValueError("metrics and weighted_metrics must be lists, as in metrics=[metric]")
    plain = [metric for metric in metrics or () if metric not in _ACCURACY]
    weighted = [
        keras.metrics.Accuracy("weighted_accuracy") if metric in _ACCURACY else metric
        for metric in weighted_metrics or ()
    ]
    for metric in (*plain, *weighted):
        _refuse_categorical(metric)
    return plain, weighted


def _refuse_categorical(metric: Any) -> None:
    """On tags it takes the length for the classes, and gives a number if the batch is as large."""
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)
    if "categorical" in name.lower() and hasattr(keras.metrics, name):
        raise ValueError(
            f"{name} takes probabilities, but the metrics of ModelWithCRFLoss get tags. Leave it "
            "out: `accuracy` is always reported"
        )
