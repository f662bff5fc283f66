"""TensorFlow's arrays, loops and custom gradients, under the names that the sweeps use."""

import functools
import os
import string
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

stack, reduce_all, reduce_any = tf.stack, tf.reduce_all, tf.reduce_any
maximum, reduce_max, reduce_sum = tf.maximum, tf.reduce_max, tf.reduce_sum
arange, concat, cumsum, expand_dims = tf.range, tf.concat, tf.cumsum, tf.expand_dims
cast, exp, log, zeros_like = tf.cast, tf.exp, tf.math.log, tf.zeros_like
einsum, matmul, cond, weigh = tf.einsum, tf.matmul, tf.cond, tf.math.multiply_no_nan
# AutoGraph would take seconds to rewrite code that has no branch on a tensor.
as_written = tf.autograph.experimental.do_not_convert

precise = "float64"
limits = np.finfo(precise)

_LEAST_LENGTH = 32
_POWERS = 2 ** np.arange(31, dtype="int32")[:, None]
# Apple's GPU plug-in has no XLA.
_USE_XLA = os.environ.get("CHAINCRF_BACKEND") != "portable" and not (
    sys.platform == "darwin" and tf.config.list_physical_devices("GPU")
)


def where(condition: Any, x: Any, y: Any) -> Any:
    dtype = (x if tf.is_tensor(x) else y).dtype
    return tf.where(condition, tf.convert_to_tensor(x, dtype), tf.convert_to_tensor(y, dtype))


def swap(x: Any) -> Any:
    return tf.transpose(x, [1, 0, *range(2, len(x.shape))])


def argmax(x: Any) -> Any:
    return tf.argmax(x, 1, tf.int32)


def take(table: Any, rows: Any) -> Any:
    return tf.gather(table, rows)


def _by_xla(function: Callable[..., Any]) -> Any:
    return tf.function(function, jit_compile=_USE_XLA, autograph=False)


def scan(step: Callable[..., Any], state: Any, *inputs: Any, reverse: bool = False) -> Any:
    """Compiled by XLA, since a plain graph pays microseconds for each operation of each step."""

    def loop(state: Any, *inputs: Any) -> Any:
        def body(count: Any, state: Any, outputs: list[Any]) -> Any:
            t = length - 1 - count if reverse else count
            state, results = step(state, *(tf.gather(x, t) for x in inputs))
            return count + 1, state, [o.write(t, x) for o, x in zip(outputs, results, strict=True)]

        length = tf.shape(inputs[0])[0]
        _, examples = step(state, *(x[0] for x in inputs))
        outputs = [tf.TensorArray(x.dtype, length, element_shape=x.shape) for x in examples]
        _, state, outputs = tf.while_loop(lambda t, *_: t < length, body, (0, state, outputs))
        return state, [output.stack() for output in outputs]

    return _by_xla(loop)(state, *inputs)


def compiled(layout: str, small: bool = False) -> Callable[..., Any]:
    """The kernel is traced once, for any batch and length. XLA compiles anew for each shape, so
    both are padded to a power of two, and XLA gets only the loops unless the kernel is `small`."""
    inputs, outputs = (side.split() for side in layout.split("->"))

    def decorate(kernel: Callable[..., Any]) -> Callable[..., Any]:
        inner = _by_xla(kernel) if small else kernel

        def padded(least: Any, *arguments: Any) -> Any:
            sizes = tf.shape(arguments[0])[:2]
            room = tf.where(sizes <= least, least, _next_power_of_two(sizes)) - sizes
            results = inner(
                *(_pad(x, axes, room) for x, axes in zip(arguments, inputs, strict=True))
            )
            batch, length = tf.unstack(sizes)
            pairs = zip(results, outputs, strict=True)
            return [x[:batch, :length] if "L" in axes else x[:batch] for x, axes in pairs]

        @functools.cache
        def traced(num_tags: int, *dtypes: Any) -> Any:
            specs = [
                tf.TensorSpec([num_tags if axis == "T" else None for axis in axes], dtype)
                for axes, dtype in zip(inputs, dtypes, strict=True)
            ]
            function = tf.function(padded, autograph=False)
            return function.get_concrete_function(tf.TensorSpec([2], tf.int32), *specs)

        def run(*arguments: Any) -> tuple[Any, ...]:
            _, length, num_tags = arguments[0].shape
            # A graph that is made for one length has no other to share a compilation with.
            fixed = 0 if length is None or tf.executing_eagerly() else length
            function = traced(num_tags, *(x.dtype for x in arguments))
            least = tf.constant([1, max(fixed, _LEAST_LENGTH)])
            return tuple(function(least, *map(tf.stop_gradient, arguments)))

        return run

    return decorate


def _next_power_of_two(sizes: Any) -> Any:
    return tf.reduce_min(tf.where(sizes <= _POWERS, _POWERS, _POWERS[-1]), axis=0)


def _pad(x: Any, axes: str, room: Any) -> Any:
    """Append `room` (2,) zeros to the batch and the length, where `x` has them."""
    if "B" not in axes:
        return x
    chosen = np.array([[[0, 0], [axis == "B", axis == "L"]] for axis in axes], "int32")
    return tf.ensure_shape(tf.pad(x, tf.reduce_sum(room * chosen, axis=2)), x.shape)


def with_gradient(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        result, kept = forward(*arguments)

        def gradient(*upstream: Any) -> Any:
            return backward(kept, upstream if isinstance(result, tuple) else upstream[0])

        return result, gradient

    return tf.custom_gradient(function)  # type: ignore[no-any-return]


def is_readable(x: Any) -> bool:
    return not tf.is_symbolic_tensor(x)


def refuse_in_graph(flags: Any, message: str, values: dict[str, Any]) -> None:
    """An assertion, which XLA passes over. Its data are only text and int32, which XLA accepts."""

    def flat(x: Any) -> Any:  # never empty, as argmax requires
        return tf.pad(tf.reshape(tf.cast(x, tf.int32), [-1]), [[0, 1]])

    first, width = tf.argmax(flat(flags), 0, tf.int32), tf.maximum(tf.shape(flags)[1], 1)
    fields = {key: tf.gather(flat(value), first) for key, value in values.items()}
    fields |= {"row": first // width, "position": first % width}
    data = []
    for words, key, _, _ in string.Formatter().parse(message):
        data += [words.strip(), *([fields[key]] if key else [])]
    tf.debugging.Assert(~tf.reduce_any(flags), data)
