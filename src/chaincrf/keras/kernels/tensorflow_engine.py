"""Replaces a TensorFlow kernel with the C++ engine wherever it runs on this process's CPU.

When a function is traced, nobody knows yet whether XLA will compile it or a file will store it, and
neither can hold a call into Python. So every graph holds the kernel in TensorFlow's own operators.
The engine is a second function with the same `api_implements`, which belongs to no graph. Grappler
puts it in the first one's place just before a graph runs on a CPU, but never inside XLA.
"""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from chaincrf.engine.interface import Chain, Objective
from chaincrf.engine.library import NotBuiltError, forced_backend
from chaincrf.errors import BackendError
from chaincrf.keras.kernels import Tensor
from chaincrf.keras.kernels.tensorflow_xla import Kernel, trace
from chaincrf.numpy.native import Native

Array = NDArray[Any]
_Query = Callable[..., Sequence[Array]]


class _Engine(Native):
    def threads(self) -> tuple[int, int]:
        pool, count = super().threads()
        return pool, min(count, tf.config.threading.get_intra_op_parallelism_threads() or count)


def _forced_backend() -> str | None:
    return forced_backend("Keras on tensorflow", "native", "portable")


@functools.cache
def engine() -> Native | None:
    forced = _forced_backend()
    try:
        return None if forced == "portable" else _Engine()
    except NotBuiltError:
        if forced:
            raise
        return None


def routed(kernel: Kernel, native: Kernel) -> Kernel:
    """A function that runs `native` where it can, and `kernel` elsewhere. It has no gradient.

    The two must give results of the same shapes, since the graph around them may rely on those.
    """

    @functools.cache
    def implementations(*specs: Any) -> tuple[Any, Any]:
        # A stored graph keeps the name, which must match nothing in another process.
        name = f"chaincrf_{uuid.uuid4().hex}"
        # The cache keeps the second alive, and so registered with TensorFlow.
        return (
            trace(kernel, specs, api_implements=name),
            trace(native, specs, api_implements=name, api_preferred_device="CPU"),
        )

    def run(*arguments: Tensor) -> Sequence[Tensor]:
        arguments = tuple(map(tf.stop_gradient, arguments))
        if engine() is None:
            return kernel(*arguments)
        if obstacle := _obstacle(arguments[0]):
            if _forced_backend() == "native":
                raise BackendError(f"CHAINCRF_BACKEND=native cannot run {obstacle}")
            return kernel(*arguments)
        if tf.executing_eagerly():
            return native(*arguments)
        own, _ = implementations(*(tf.TensorSpec(x.shape, x.dtype) for x in arguments))
        if _forced_backend() == "native":  # XLA may yet be given this trace, and has no strings
            text = tf.as_string(tf.reduce_max(arguments[0]), name="native_cannot_run_under_XLA")
            tf.debugging.Assert(text != "", [text])
        return tuple(own(*arguments))

    return run


def _obstacle(emissions: Tensor) -> str | None:
    """Why the engine cannot serve this call, as far as that is known before a graph runs."""
    if tf.executing_eagerly():
        return None if "/device:CPU:" in emissions.device else f"on {emissions.device}"
    if tf.__internal__.get_enclosing_xla_context() is not None:
        return "under XLA: pass jit_compile=False, or unset the variable"
    if any("/job:" in device.name for device in tf.config.list_logical_devices()):
        return "on a cluster, whose other processes cannot call this one's Python"
    return None


def _call_engine(query: _Query, dtypes: list[Any], *tensors: Tensor) -> Sequence[Tensor]:
    """Call `query(engine, chain, *rest)` with the tensors as NumPy arrays."""

    def on_arrays(emissions: Array, transitions: Array, mask: Array, *rest: Array) -> list[Array]:
        zeros = np.zeros_like(transitions[0])
        results = query(engine(), Chain(emissions, transitions, zeros, zeros, mask, None), *rest)
        with np.errstate(over="ignore"):
            return [np.asarray(x, t.as_numpy_dtype) for x, t in zip(results, dtypes, strict=True)]

    if tf.executing_eagerly():  # `numpy_function` would copy its arguments
        return tuple(map(tf.convert_to_tensor, on_arrays(*map(np.asarray, tensors))))
    return tuple(tf.numpy_function(on_arrays, tensors, dtypes, stateful=False))


def rows(emissions: Tensor, transitions: Tensor, *mask_and_tags: Tensor) -> Sequence[Tensor]:
    """The log-likelihoods or log-partitions, placeholder derivatives, and False for `is_kept`."""

    def query(engine: Native, chain: Chain, *tags: Array) -> list[Array]:
        return [engine.likelihood(chain, _objective(None, *tags), False).rows]

    (values,) = _call_engine(query, [emissions.dtype], emissions, transitions, *mask_and_tags)
    # Grappler prunes these two when the backward pass runs on the engine as well.
    shape, nan = tf.shape(emissions), tf.constant(np.nan, emissions.dtype)
    by_tag, by_transition = tf.fill(shape, nan), tf.fill(tf.gather(shape, [0, 2, 2]), nan)
    return values, by_tag, by_transition, tf.constant(False)


def gradient(*inputs: Tensor) -> Sequence[Tensor]:
    """The gradient of the weighted sum of `rows`. Takes its arguments, results and the weights."""

    def query(engine: Native, chain: Chain, weights: Array, *tags: Array) -> Sequence[Array]:
        return (engine.likelihood(chain, _objective(weights, *tags), True).gradient or ())[:2]

    emissions, transitions, mask, *tags, _, _, _, weights = inputs
    return _call_engine(query, [emissions.dtype] * 2, emissions, transitions, mask, weights, *tags)


def marginals(*chain: Tensor) -> Sequence[Tensor]:
    return _call_engine(lambda engine, chain: [engine.marginals(chain)], [chain[0].dtype], *chain)


def viterbi(*chain: Tensor) -> Sequence[Tensor]:
    def query(engine: Native, chain: Chain) -> list[Array]:
        return [x[:, 0] for x in engine.top_k(chain, 1)]

    return _call_engine(query, [tf.int32, chain[0].dtype], *chain)


def _objective(weights: Array | None, tags: Array | None = None) -> Objective:
    return Objective(None if tags is None else tags.astype(np.int64), weights=weights)
