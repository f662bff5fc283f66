"""The metrics of `ModelWithCRFLoss`: its own two, and the user's, which get tags."""

from typing import Any

import keras
from keras import ops

from chaincrf.keras import arguments, labels
from chaincrf.keras.compat import set_direction
from chaincrf.keras.guard import Guard
from chaincrf.keras.kernels import Tensor

# For these names Keras would choose a metric of probabilities, but the model gives tags.
_ACCURACY = ("accuracy", "acc")


class _FedMean(keras.metrics.Mean):  # type: ignore[misc]
    """A mean that the model updates through `add`. It is passed to `compile` with the user's
    metrics, because only there do callbacks look up whether higher or lower is better."""

    def __init__(self, name: str, direction: str) -> None:
        super().__init__(name, "float32")
        set_direction(self, direction)

    def add(self, total: Tensor, count: Tensor) -> None:
        self.total.assign_add(arguments.cast(total, "float32"))
        self.count.assign_add(ops.cast(count, "float32"))

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Any = None) -> None:
        """Does nothing: the model updates this metric through `add`."""


class _Accuracy(_FedMean):
    """The accuracy over the positions that have a tag, and a label other than -100."""

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Any = None) -> None:
        tags = arguments.as_tensor("the tags", y_pred)
        y = arguments.as_labels(y_true, tags)
        if len(y.shape) == 3:  # a subclass's labels: the tags that each position may take
            arguments.check_shape("y", y[:, :, 0], tags, 2)
            every = ops.arange(ops.shape(y)[2], dtype="int32")
            right = ops.any((tags[:, :, None] == every) & ops.cast(y, "bool"), axis=2)
            counted = tags >= 0
        else:
            y = ops.cast(y, "float32")
            right, counted = y == ops.cast(tags, "float32"), (tags >= 0) & (y != labels.IGNORED)
        weights = ops.cast(counted, "float32")
        if sample_weight is not None:
            given = ops.cast(sample_weight, "float32")
            weights = weights * (given[:, None] if len(given.shape) == 1 else given)
        self.add(ops.sum(weights * ops.cast(right, "float32")), ops.sum(weights))


class OwnMetrics:
    """Holds the model's metrics where Keras does not track them, or it would list each twice."""

    def __init__(self, base: keras.Model) -> None:
        self.crf_loss, self.accuracy = _FedMean("crf_loss", "down"), _Accuracy("accuracy", "up")
        self.guard = Guard(self.crf_loss, base)


def user_metrics(metrics: Any, weighted_metrics: Any) -> tuple[list[Any], list[Any]]:
    """Check the metrics given to `compile`, and drop or replace the name "accuracy" in them."""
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
    """Raise for a metric of probabilities. On tags it can give a meaningless number."""
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", type(metric).__name__)
    if "categorical" in name.lower() and hasattr(keras.metrics, name):
        raise ValueError(
            f"{name} takes probabilities, but the metrics of ModelWithCRFLoss get tags. Leave it "
            "out: `accuracy` is always reported"
        )
