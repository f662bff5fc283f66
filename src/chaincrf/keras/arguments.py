"""Checks arguments, and converts them to the form that the kernels take."""

from typing import Any

import keras
import numpy as np
from keras import KerasTensor, ops
from keras.backend import standardize_dtype

from chaincrf.engine import checks
from chaincrf.keras.kernels import Tensor, backend


def dtype_of(tensor: Tensor) -> str:
    return str(standardize_dtype(tensor.dtype))


def cast(tensor: Tensor, dtype: str) -> Tensor:
    """Cast only if needed: in eager code even a cast that changes nothing takes time."""
    return tensor if dtype_of(tensor) == dtype else ops.cast(tensor, dtype)


def as_tensor(name: str, value: Any) -> Tensor:
    if value is None:
        raise ValueError(f"{name} is required, got None")
    if isinstance(value, KerasTensor):
        raise TypeError(
            f"{name} is a symbolic KerasTensor: call this function inside a Layer's `call` or a "
            "loss, or use the CRF layer"
        )
    # On TensorFlow, Keras does not convert its own variables, and `custom_gradient` refuses them.
    return ops.convert_to_tensor(value.value if isinstance(value, keras.Variable) else value)


def as_array(value: Any) -> Any:
    """A copy in NumPy of a tensor, a variable or a list."""
    is_tensor = ops.is_tensor(value) or hasattr(value, "value")
    return np.array(ops.convert_to_numpy(value) if is_tensor else value)


def check_shape(name: str, tensor: Tensor, like: Tensor, rank: int) -> None:
    """`tensor` must have the first `rank` dimensions of `like`, as far as they are known."""
    shape, expected = tuple(tensor.shape), tuple(like.shape)[:rank]
    pairs = zip(shape, expected, strict=False)
    if len(shape) != rank or any(a is not None and b is not None and a != b for a, b in pairs):
        meaning = ("(batch,)", "(batch, length)", "(batch, length, tags)")[rank - 1]
        raise ValueError(f"{name} must have shape {meaning} = {expected}, got {shape}")


def as_shaped(name: str, value: Any, like: Tensor, rank: int) -> Tensor:
    tensor = as_tensor(name, value)
    if getattr(tensor.shape, "rank", rank) is None:  # as a TensorFlow graph allows
        tensor.set_shape([None] * rank)
    check_shape(name, tensor, like, rank)
    if any(size is None for size in (*tensor.shape, *like.shape[:rank])):
        # Check the unknown sizes at run time. `broadcast_to` fails on any mismatch but a size
        # of 1, and `reshape` fails on that.
        spread = ops.broadcast_to(tensor, ops.shape(like)[:rank])
        return ops.reshape(tensor, ops.shape(spread))
    return tensor


def as_scores(emissions: Any, transitions: Any, name: str) -> tuple[Tensor, Tensor]:
    """Check both, and cast them to float32, or to float64 if either has that type."""
    emissions, transitions = as_tensor(name, emissions), as_transitions(transitions)
    shape = tuple(emissions.shape)
    if len(shape) != 3 or shape[2] not in (None, transitions.shape[0]):
        raise ValueError(
            f"{name} must have shape (batch, length, {transitions.shape[0]}) to go with "
            f"transitions of shape {tuple(transitions.shape)}, got {shape}"
        )
    if shape[2] is None:
        emissions = ops.reshape(emissions, (*ops.shape(emissions)[:2], transitions.shape[0]))
    dtype = compute_dtype(emissions, transitions)
    return cast(emissions, dtype), cast(transitions, dtype)


def as_transitions(value: Any) -> Tensor:
    if value is None:
        raise ValueError(
            "transition_params is required: pass a (tags, tags) weight that your model owns and "
            "trains, such as the `trans` that the CRF layer returns"
        )
    transitions = as_tensor("transition_params", value)
    checks.transitions_are_square(tuple(transitions.shape))
    return transitions


def compute_dtype(*scores: Tensor) -> str:
    return "float64" if checks.needs_float64(*map(dtype_of, scores)) else "float32"


def as_mask(mask: Any, like: Tensor) -> Tensor:
    return cast(as_shaped("mask", mask, like, 2), "bool")


def as_labels(y: Any, like: Tensor) -> Tensor:
    """`y` as a tensor (B, L). Labels (B, L, n), for a subclass's loss, stay as they are."""
    y = _without_last_axis_of_one(as_tensor("y", y), 2)
    return y if len(y.shape) == 3 else as_shaped("y", y, like, 2)


def as_row_weights(sample_weight: Any, like: Tensor) -> Tensor:
    weights = _without_last_axis_of_one(ops.convert_to_tensor(sample_weight), 1)
    return as_shaped("sample_weight, one value a sequence,", weights, like, 1)


def _without_last_axis_of_one(tensor: Tensor, rank: int) -> Tensor:
    return tensor[..., 0] if tuple(tensor.shape)[rank:] == (1,) else tensor


def as_lengths(value: Any, scores: Tensor) -> Tensor:
    """The sequence lengths as int32 (B, 1). Code that cannot raise leaves them unchecked."""
    lengths = cast(as_shaped("the sequence lengths", value, scores, 1), "int32")
    width, fault = ops.shape(scores)[1], "is negative, or more than the scores have positions"
    if (values := backend.to_list(lengths)) is None or not isinstance(width, int):
        failed = ops.any((lengths < 0) | (lengths > width))
        backend.assert_in_graph(failed, lambda: ["one of the lengths", lengths, fault])
    else:
        for row, length in enumerate(values):
            if not 0 <= length <= width:
                raise ValueError(f"the length {length} of row {row} {fault}")
    return lengths[:, None]
