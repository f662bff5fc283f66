"""How the sweeps run: each is traced once, and XLA compiles its loops for a few sizes."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from chaincrf.keras.kernels import Tensor

Kernel = Callable[..., Sequence[Tensor]]

_LEAST_LENGTH = 32
_POWERS = 2 ** np.arange(31, dtype="int32")[:, None]
# Apple's GPU plug-in has no XLA.
_USE_XLA = os.environ.get("CHAINCRF_BACKEND") != "portable" and not (
    sys.platform == "darwin" and tf.config.list_physical_devices("GPU")
)


def trace(function: Kernel, specs: Sequence[Any], **attributes: str) -> Any:
    """A concrete function that keeps nothing of its first caller, such as a replica's device."""
    with tf.init_scope(), tf.device(None):
        traced = tf.function(function, autograph=False, experimental_attributes=attributes)
        return traced.get_concrete_function(*specs)


def scan(step: Callable[..., Any], state: Any, *inputs: Tensor, reverse: bool = False) -> Any:
    """`state, outputs = step(state, *inputs[t])` for each t: the last state and stacked outputs.

    XLA compiles it, since a plain graph pays microseconds for each operation of each step.
    """

    def loop(state: Any, *inputs: Tensor) -> Any:
        def body(count: Tensor, state: Any, outputs: list[Any]) -> Any:
            t = length - 1 - count if reverse else count
            state, results = step(state, *(tf.gather(x, t) for x in inputs))
            return count + 1, state, [o.write(t, x) for o, x in zip(outputs, results, strict=True)]

        length = tf.shape(inputs[0])[0]
        _, examples = step(state, *(x[0] for x in inputs))
        outputs = [tf.TensorArray(x.dtype, length, element_shape=x.shape) for x in examples]
        _, state, outputs = tf.while_loop(lambda t, *_: t < length, body, (0, state, outputs))
        return state, [output.stack() for output in outputs]

    return tf.function(loop, jit_compile=_USE_XLA, autograph=False)(state, *inputs)


def compiled(layout: str, whole: bool = False) -> Callable[[Kernel], Kernel]:
    """A decorator that hides a kernel from autodiff, and pads its batch and length to powers of 2.

    `layout` names the axes. XLA compiles only the kernel's loops, or with `whole` all of it.
    """
    inputs, outputs = (side.split() for side in layout.split("->"))

    def decorate(kernel: Kernel) -> Kernel:
        inner = tf.function(kernel, jit_compile=_USE_XLA, autograph=False) if whole else kernel

        def padded(least: Tensor, *arguments: Tensor) -> list[Tensor]:
            sizes = tf.shape(arguments[0])[:2]
            powers = tf.reduce_min(tf.where(sizes <= _POWERS, _POWERS, _POWERS[-1]), axis=0)
            room = tf.where(sizes <= least, least, powers) - sizes
            results = inner(*(_pad(*pair, room) for pair in zip(arguments, inputs, strict=True)))
            batch, length = tf.unstack(sizes)
            pairs = zip(results, outputs, strict=True)
            return [x[:batch, :length] if "L" in axes else x[:batch] for x, axes in pairs]

        @functools.cache
        def traced(num_tags: int, *dtypes: Any) -> Any:
            shapes = ([num_tags if axis == "T" else None for axis in axes] for axes in inputs)
            return trace(padded, [tf.TensorSpec([2], "int32"), *map(tf.TensorSpec, shapes, dtypes)])

        def run(*arguments: Tensor) -> tuple[Tensor, ...]:
            _, length, num_tags = arguments[0].shape
            # A graph of fixed length compiles only once, so its length is not rounded up.
            fixed = 0 if length is None or tf.executing_eagerly() else length
            least = tf.constant([1, max(fixed, _LEAST_LENGTH)])
            function = traced(num_tags, *(x.dtype for x in arguments))
            return tuple(function(least, *map(tf.stop_gradient, arguments)))

        return run

    return decorate


def _pad(x: Tensor, axes: str, room: Tensor) -> Tensor:
    """Append `room` (2,) zeros to the batch and the length, where `x` has them."""
    if "B" not in axes:
        return x
    chosen = np.array([[[0, 0], [axis == "B", axis == "L"]] for axis in axes], "int32")
    return tf.ensure_shape(tf.pad(x, tf.reduce_sum(room * chosen, axis=2)), x.shape)
