"""Arguments brought to the form that the kernels take, and the checks on them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import KerasTensor, ops
from keras.backend import standardize_dtype

from chaincrf.engine import checks
from chaincrf.errors import warn
from chaincrf.keras.kernels import Tensor, backend

_INT32_MAX = 2**31 - 1


def dtype_of(tensor: Tensor) -> str:
    return str(standardize_dtype(tensor.dtype))


def cast(tensor: Tensor, dtype: str) -> Tensor:
    """In an eager call, even a cast that changes nothing costs as much as a small operation."""
    return tensor if dtype_of(tensor) == dtype else ops.cast(tensor, dtype)


def _converted(value: Any) -> Tensor:
    # On TensorFlow, Keras leaves its own variable as it is, which an eager custom gradient refuses.
    return ops.convert_to_tensor(value.value if isinstance(value, keras.Variable) else value)


def as_tensor(name: str, value: Any) -> Tensor:
    if value is None:
        raise ValueError(f"{name} is required, got None")
    if isinstance(value, KerasTensor):
        raise TypeError(
            f"{name} is a symbolic KerasTensor: call this function inside a Layer's `call` or a "
            "loss, or use the CRF layer"
        )
    return _converted(value)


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
        # Sizes that a graph learns only as it runs must not broadcast. The first step refuses
        # sizes that cannot, and the second those that could.
        spread = ops.broadcast_to(tensor, ops.shape(like)[:rank])
        return ops.reshape(tensor, ops.shape(spread))
    return tensor


def as_scores(emissions: Any, transitions: Any, name: str) -> tuple[Tensor, Tensor]:
    """Both in float32, or in float64 if either has it."""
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
    transitions = _converted(value)
    checks.transitions_are_square(tuple(transitions.shape))
    return transitions


def warn_if_untracked(transitions: Any) -> None:
    """Keras 2 took a `tf.Variable` attribute for a weight, and most older models rely on that."""
    if keras.backend.backend() != "tensorflow":
        return
    import tensorflow as tf

    if isinstance(transitions, tf.Variable):
        warn(
            "transition_params is a tf.Variable, which a Keras 3 model neither trains nor saves: "
            "make it with add_weight. If you train it yourself, pass tf.identity of it"
        )


def compute_dtype(*scores: Tensor) -> str:
    return "float64" if checks.needs_float64(*map(dtype_of, scores)) else "float32"


def as_mask(mask: Any, like: Tensor) -> Tensor:
    return cast(as_shaped("mask", mask, like, 2), "bool")


def as_tags(name: str, value: Any, mask: Tensor) -> Tensor:
    """int32 tags. One that is at fault raises, or else stays out of range and so gives NaN."""
    tags = as_shaped(name, value, mask, 2)
    if "float" in dtype_of(tags):
        tags = ops.cast(tags, compute_dtype(tags))
        whole = (tags == ops.floor(tags)) & (ops.abs(tags) < 2.0**31)
        refuse(mask & ~whole, "the tag at row {row}, position {position} is not a whole number")
        tags = ops.where(whole, tags, -1.0)
    elif dtype_of(tags) == "int64":
        tags = ops.clip(tags, -_INT32_MAX, _INT32_MAX)
    return cast(tags, "int32")


def check_tags(tags: Tensor, mask: Tensor, num_tags: int) -> None:
    message = checks.tag_out_of_range("{tag}", "{row}", "{position}", num_tags)
    refuse(mask & checks.out_of_range(tags, num_tags), message, tag=tags)


def without_last_axis_of_one(tensor: Tensor, rank: int) -> Tensor:
    return tensor[..., 0] if tuple(tensor.shape)[rank:] == (1,) else tensor


def as_lengths(value: Any, scores: Tensor) -> Tensor:
    """int32 (B, 1)."""
    given = cast(as_shaped("the sequence lengths", value, scores, 1), "int32")
    lengths, width = given[:, None], scores.shape[1]
    if not (isinstance(width, int) and _surely_all(given, lambda length: 0 <= length <= width)):
        refuse(
            (lengths < 0) | (lengths > ops.shape(scores)[1]),
            "the length {length} of row {row} is negative, or more than the scores have positions",
            length=lengths,
        )
    return lengths


def unless_finite(results: Tensor, check: Callable[[], None]) -> Tensor:
    """`results`, after `check` for faults that leave one NaN or infinite: valid input skips it."""
    if keras.backend.backend() == "tensorflow" and not backend.is_readable(results):
        ops.cond(ops.all(ops.isfinite(results)), lambda: None, check)
    elif not _surely_all(results, math.isfinite):
        check()  # under `jax.grad` the results are traced, but the tags may still be readable
    return results


def _surely_all(values: Tensor, holds: Callable[[Any], bool]) -> bool:
    """Whether `values` (B,) can be read and all pass. Python is faster at so few than a tensor."""
    if not backend.is_readable(values):
        return False
    try:
        numbers = (values if hasattr(values, "tolist") else values.numpy()).tolist()
    except RuntimeError:  # under `torch.func.vmap`
        return False
    return all(map(holds, numbers))


def refuse(flags: Tensor, message: str, names: Sequence[str] = (), **values: Tensor) -> None:
    """Raise for the first true entry of `flags` (B, L), unless a compiled graph is unable to.

    The message may hold {row}, {position} and each of `values`, which are int32 (B, L) and are
    shown by their `names` if there are any.
    """
    if not backend.is_readable(flags):
        backend.refuse_in_graph(flags, message, values)
    elif (found := ops.convert_to_numpy(flags)).any():
        row, position = divmod(int(found.argmax()), found.shape[1])
        numbers = {key: int(value[row, position]) for key, value in values.items()}
        shown = {key: names[n] if names else n for key, n in numbers.items()}
        raise ValueError(message.format(row=row, position=position, **shown))
