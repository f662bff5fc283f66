"""A model that trains on the CRF's loss and predicts its tags."""

import functools
import math
import numbers
from typing import Any

import keras
import numpy as np
from keras import ops

from chaincrf.keras import arguments, compat, labels, unwrapped
from chaincrf.keras.adversarial import stateful_step, stateless_step
from chaincrf.keras.distribution import Scores
from chaincrf.keras.kernels import FRAMEWORK, Tensor, backend
from chaincrf.keras.layer import crf_layers
from chaincrf.keras.metrics import OwnMetrics, user_metrics
from chaincrf.numpy import LinearChain

_WRONG_OUTPUTS = (
    "ModelWithCRFLoss needs a model whose outputs are the four results of the CRF layer, as in "
    "keras.Model(inputs, CRF()(Dense(num_tags)(x)))"
)


class _MeanOfRows(keras.losses.Loss):  # type: ignore[misc]
    """The mean of per-row losses. As a Keras loss, it is scaled correctly across replicas."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred


@keras.saving.register_keras_serializable(package="chaincrf")
class ModelWithCRFLoss(keras.Model):  # type: ignore[misc]
    """Trains `base`, a model that returns the four results of its `CRF` layer.

    `fit` and `evaluate` report `crf_loss`, the mean over sequences, and `loss`, which adds any
    regularisation. They also report `accuracy`, over the positions that are on. `sample_weight` has
    one value a sequence, and multiplies that sequence's loss. A label of -100 is ignored, and any
    other bad label is a `ValueError`.

    Args:
        base: a functional model, a `Sequential` or a subclass of `keras.Model`.
        adversarial: the L2 distance by which FGM moves each embedding table in a training step.
            None or 0 turns that off.
    """

    train_function: Any
    test_function: Any

    def __init__(
        self, base: keras.Model, *, adversarial: float | None = None, **kwargs: Any
    ) -> None:
        if not isinstance(base, keras.Model):
            raise TypeError(f"{_WRONG_OUTPUTS}; got a {type(base).__name__}")
        if outputs := getattr(base, "outputs", None):
            _check_outputs(outputs)
        else:
            _refuse_rounded_ids(base)
        is_number = isinstance(adversarial, numbers.Real) and not isinstance(adversarial, bool)
        if adversarial is not None and not (is_number and 0 <= adversarial < math.inf):
            raise ValueError(
                "adversarial must be the size of the perturbation, a number such as 0.5, "
                f"got {adversarial!r}"
            )
        # Autocast would round float features or ids. The base's layers cast their own inputs.
        super().__init__(**{**kwargs, "autocast": False})
        self.base = base  # saved models hold their weights under this name
        self.adversarial = None if adversarial is None else float(adversarial)
        # Behind a function, where Keras does not track it, or it would save two bases.
        self._scores = functools.cache(functools.partial(Scores, base))
        self._own_metrics = OwnMetrics(base)
        self.built = base.built
        unwrapped.BASES.add(base)

    @property
    def accuracy_fn(self) -> Any:
        """The metric `accuracy`. In your own step, call its `update_state(y, tags)`."""
        return self.__dict__.get("accuracy_fn", self._own_metrics.accuracy)

    @accuracy_fn.setter
    def accuracy_fn(self, metric: Any) -> None:
        self.__dict__["accuracy_fn"] = metric

    def call(self, inputs: Any, training: bool | None = None) -> tuple[Tensor, ...]:
        outputs = self.base(inputs, training=training)
        if not _are_results(outputs):  # on torch, flattening takes as long as a small kernel
            outputs = keras.tree.flatten(outputs)
        _check_outputs(outputs)
        return tuple(outputs)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        """Return None: the CRF layer has already attached its mask to the results."""

    def distribution(self, x: Any) -> LinearChain:
        """A `chaincrf.numpy.LinearChain` of one batch, with dropout off.

        The constraints always hold in it, so its best path is what `predict` gives.
        """
        return self._scores(self.run_eagerly, self.jit_compile).distribution(x)

    def crf_loss(self, y: Tensor, potentials: Tensor, trans: Tensor, mask: Tensor) -> Tensor:
        """(B,): each sequence's negative log-likelihood. Override it to change the loss.

        `y` is the batch of labels as it was given. `mask` is boolean (B, L), and is off at padding
        and at labels of -100. A loss that is NaN or infinite counts as a bad label.
        """
        potentials, trans = arguments.as_scores(potentials, trans, "potentials")
        mask = arguments.as_mask(mask, potentials)
        y = arguments.as_labels(y, mask)
        arguments.check_shape("y", y, mask, 2)  # only an override takes labels (B, L, n)
        losses = -backend.log_likelihood(potentials, trans, mask, labels.as_tags(y))
        if backend.to_list(losses) is None:  # an override's gradient at such a loss may be NaN
            losses = ops.where(ops.isfinite(losses), losses, ops.stop_gradient(losses))
        return losses

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        """The batch's loss with regularisation, where `y_pred` is the model's four results.

        TensorFlow 2 code calls `compute_loss(x, y, sample_weight, training=True)`. That form runs
        the model, and returns `(viterbi_tags, lengths, loss)` with no regularisation.
        """
        if _are_results(y_pred):
            return self._batch_loss(y, y_pred, sample_weight, self.losses)
        results = self(x, training=training)
        weights = sample_weight if y_pred is None else y_pred
        return results[0], results[2], self._batch_loss(y, results, weights, penalties=[])

    def _batch_loss(self, y: Any, results: Any, sample_weight: Any, penalties: list[Any]) -> Tensor:
        """The mean of the rows' weighted losses, plus the penalties. Updates `crf_loss` too."""
        tags, potentials, lengths, trans = results
        # Keras's own mask does not get here on every back end, so it is read from the tags.
        mask = tags >= 0
        undecoded = (lengths > 0) & ~ops.any(mask, axis=1)
        given = arguments.as_labels(y, mask)
        narrowed, mask = self._cut_ignored(given, potentials, mask)
        rows = self.crf_loss(arguments.as_tensor("y", y), narrowed, trans, mask)
        rows = arguments.as_shaped("the result of crf_loss", rows, lengths, 1)
        dtype = arguments.compute_dtype(rows)
        rows = arguments.cast(rows, dtype)
        has_failed = self._own_metrics.guard.check(rows, given, mask, trans.shape[0])
        if sample_weight is not None:
            weights = ops.cast(arguments.as_row_weights(sample_weight, lengths), dtype)
            undecoded &= weights != 0
            rows = weights * ops.where(ops.isfinite(rows) | (weights != 0), rows, 0.0)
        if _may_be_any(undecoded):
            rows = rows + ops.cast(_loss_without_a_path(potentials, trans, undecoded), dtype)
        self._own_metrics.crf_loss.add(ops.sum(rows), ops.shape(rows)[0])
        for penalty in penalties:
            rows = rows + ops.sum(ops.cast(penalty, dtype))
        loss = _MeanOfRows(name="crf_loss", dtype=dtype)(rows, rows)
        return loss if has_failed is None else ops.where(has_failed, math.nan, loss)

    def _cut_ignored(self, y: Tensor, potentials: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The potentials and the mask, with the positions labelled -100 cut out of the chain."""
        if len(y.shape) != 2:
            return potentials, mask
        ignored = mask & (labels.as_tags(y) == labels.IGNORED)
        if not _may_be_any(ignored):
            return potentials, mask
        layers, kept = crf_layers(self.base), mask & ~ignored
        if len(layers) == 1:
            return layers[0]._narrow(potentials, mask, kept), kept
        # It is unknown whose start and end scores apply, so -100 stays in and is refused.
        is_unknown = any(layer.use_boundary or layer._constraints for layer in layers)
        return potentials, mask if is_unknown else kept

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, Any]:
        tags, potentials, lengths, _ = y_pred
        mask = tags >= 0
        y = arguments.as_labels(y, potentials)
        # A row with no best path has no tags, so count its positions as wrong here.
        untagged = ops.sum(lengths) - ops.sum(ops.cast(mask, "int32"))
        self._own_metrics.accuracy.count.assign_add(ops.cast(untagged, "float32"))

        if len(y.shape) == 2:
            mask = mask & (labels.as_tags(y) != labels.IGNORED)
        compat.attach_mask(tags, mask)
        if sample_weight is not None:
            weights = ops.cast(arguments.as_row_weights(sample_weight, lengths), "float32")
            sample_weight = weights[:, None] * ops.cast(mask, "float32")
        return dict(super().compute_metrics(x, y, tags, sample_weight))

    def jax_state_sync(self) -> None:
        """Keras calls this after the last step on JAX, so it also raises for a bad label."""
        super().jax_state_sync()
        self._own_metrics.guard.raise_if_set()

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """As in Keras, with no `loss`. Further metrics get the labels and the masked tags."""
        if loss is not None or loss_weights is not None:
            raise ValueError(
                "ModelWithCRFLoss brings its own loss: compile it without `loss` and "
                "`loss_weights`. To change the loss, override `crf_loss` in a subclass"
            )
        plain, weighted = user_metrics(metrics, weighted_metrics)
        self._own_metrics = OwnMetrics(self.base)
        metrics = [self._own_metrics.crf_loss, self._own_metrics.accuracy, *plain]
        super().compile(optimizer, None, None, metrics, weighted or None, *args, **kwargs)
        compat.build_metrics(self)

    def get_compile_config(self) -> dict[str, Any]:
        config = dict(super().get_compile_config() or {})
        if config:
            config.update(
                metrics=config["metrics"][2:],
                optimizer=compat.with_public_modules(config["optimizer"]),
            )
        return config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_class_weight(args[9] if len(args) > 9 else kwargs.get("class_weight"))
        return super().fit(*args, **kwargs)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_class_weight(args[3] if len(args) > 3 else kwargs.get("class_weight"))
        return super().train_on_batch(*args, **kwargs)

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:
            super().make_train_function(force=True)
            self.train_function = self._own_metrics.guard.raising(self, self.train_function)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            super().make_test_function(force=True)
            self.test_function = self._own_metrics.guard.raising(self, self.test_function)

    def train_step(self, *args: Any, **kwargs: Any) -> Any:
        if not self.adversarial:
            return super().train_step(*args, **kwargs)
        step: Any = stateless_step if FRAMEWORK == "jax" else stateful_step
        return step(self, self.adversarial, *args, **kwargs)

    def predict_step(self, *args: Any) -> Any:
        """The flattened tags and each row's width: Keras cannot join batches of unequal width."""
        result = super().predict_step(*args)
        stateless = FRAMEWORK == "jax"
        tags, _, lengths, _ = result[0] if stateless else result
        widths = ops.zeros_like(lengths) + ops.shape(tags)[1]
        flat = {"flat_tags": ops.reshape(tags, (-1,)), "widths": widths}
        return (flat, result[1]) if stateless else flat

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """The best tags, as int32 (B, L), with -1 where the mask is off.

        Batches of different lengths are padded with -1 to the longest.
        """
        return _in_rows(super().predict(*args, **kwargs))

    def predict_on_batch(self, x: Any) -> Any:
        return _in_rows(super().predict_on_batch(x))

    def summary(self, *args: Any, **kwargs: Any) -> None:
        """The summary of the base, which has all the layers."""
        self.base.summary(*args, **kwargs)

    def export(self, *args: Any, **kwargs: Any) -> Any:
        """The export of the base, which knows its inputs."""
        return self.base.export(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        # The inherited method would return the constructor's `base` without serialising it.
        config = {"name": self.name, "trainable": self.trainable}
        config["dtype"] = keras.dtype_policies.serialize(self.dtype_policy)
        if self.adversarial:  # only if set, since a subclass's constructor may not take it
            config["adversarial"] = self.adversarial
        return {**config, "base": keras.saving.serialize_keras_object(self.base)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "ModelWithCRFLoss":
        base = keras.saving.deserialize_keras_object(config["base"], custom_objects)
        return cls(**{**config, "base": base})


def _may_be_any(flags: Tensor) -> bool:
    """False only if the flags can be read now, and none is true."""
    return backend.to_list(ops.any(flags)) is not False


def _check_outputs(outputs: Any) -> None:
    shapes = [tuple(output.shape) for output in outputs]
    if [len(shape) for shape in shapes] != [2, 3, 1, 2]:
        raise ValueError(f"{_WRONG_OUTPUTS}; got outputs of shape {', '.join(map(str, shapes))}")


def _refuse_rounded_ids(base: keras.Model) -> None:
    """Raise for a `Sequential` with no `Input`, if casting ids to its float type rounds them."""
    first = base.layers[0] if isinstance(base, keras.Sequential) and base.layers else None
    if isinstance(first, keras.layers.Embedding):
        exact = {"bfloat16": 256, "float16": 2048}.get(first.compute_dtype, math.inf)
        if first.input_dim - 1 > exact:
            raise ValueError(
                f"this Sequential would cast its ids to {first.compute_dtype}, which rounds those "
                f'above {exact}. Make `keras.Input((None,), dtype="int32")` its first entry'
            )


def _refuse_class_weight(class_weight: Any) -> None:
    if class_weight is not None:
        raise ValueError(
            "class_weight cannot apply to a CRF, whose loss has one value a sequence. Pass "
            "sample_weight, or override `crf_loss` in a subclass"
        )


def _are_results(y_pred: Any) -> bool:
    """Whether this is the CRF layer's four results, and not a list of four sample weights."""
    is_four = isinstance(y_pred, list | tuple) and len(y_pred) == 4
    return is_four and len(getattr(y_pred[1], "shape", ())) == 3


def _loss_without_a_path(potentials: Tensor, trans: Tensor, undecoded: Tensor) -> Tensor:
    """(B,): the loss of the rows that have no best path, which `crf_loss` saw as empty; else 0.

    It is +inf with no gradient where every path is impossible. Where there is NaN or +inf it is
    NaN, and so is its gradient, which tells a loss scaler to skip the step.
    """
    # Keras 3.12 on torch reduces one axis at a time, so the last comes first.
    usable = ops.all(potentials < math.inf, axis=(2, 1)) & ops.all(trans < math.inf)
    unusable, first = undecoded & ~usable, ops.sum(potentials[:, :1, 0], axis=1)
    nans = ops.where(unusable, first, 0.0) * ops.where(unusable, math.nan, 0.0)
    return nans + ops.where(undecoded, math.inf, 0.0)


def _in_rows(outputs: Any) -> Any:
    """Turn the results of `predict_step` back into rows, padded with -1."""
    if not isinstance(outputs, dict) or set(outputs) != {"flat_tags", "widths"}:
        return outputs  # from a subclass's own predict_step
    widths = np.asarray(outputs["widths"])
    tags = np.full((len(widths), widths.max(initial=0)), -1, "int32")
    tags[np.arange(tags.shape[1]) < widths[:, None]] = outputs["flat_tags"]
    return tags
