"""The engine in the place of a kernel, wherever TensorFlow runs that kernel on this process's CPU.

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
from chaincrf.keras.kernels import Tensor
from chaincrf.keras.kernels.tensorflow_xla import Kernel, trace
from chaincrf.numpy.native import Native

Array = NDArray[Any]
_Query = Callable[..., Sequence[Array]]


class _Engine(Native):
    def threads(self) -> tuple[int, int]:
        pool, count = super().threads()
        return pool, min(count, tf.config.threading.get_intra_op_parallelism_threads() or count)


@functools.cache
def engine() -> Native | None:
    forced = forced_backend("Keras on tensorflow", "native", "portable")
    try:
        return None if forced == "portable" else _Engine()
    except NotBuiltError:
        if forced:
            raise
        return None


def routed(kernel: Kernel, native: Kernel) -> Kernel:
    """`kernel`, or where that is safe `native`. Their results must have the same shapes, which the
    graph around them may rely on. Neither has a gradient."""

    @functools.cache
    def implementations(*specs: Any) -> tuple[Any, Any]:
        # A stored graph keeps the name, which must match nothing in another process.
        name = f"chaincrf_{uuid.uuid4().hex}"
        # TensorFlow knows the second for as long as it is held.
        return (
            trace(kernel, specs, api_implements=name),
            trace(native, specs, api_implements=name, api_preferred_device="CPU"),
        )

    def run(*arguments: Tensor) -> Sequence[Tensor]:
        arguments = tuple(map(tf.stop_gradient, arguments))
        if engine() is None:
            return kernel(*arguments)
        if tf.executing_eagerly():
            return (native if "/device:CPU:" in arguments[0].device else kernel)(*arguments)
        if any("/job:" in device.name for device in tf.config.list_logical_devices()):
            return kernel(*arguments)  # a cluster's other processes cannot call this one's Python
        own, _ = implementations(*(tf.TensorSpec(x.shape, x.dtype) for x in arguments))
        return tuple(own(*arguments))

    return run


def _ask(query: _Query, dtypes: list[Any], *tensors: Tensor) -> Sequence[Tensor]:
    """`query(engine, chain, *the other tensors)`, on arrays."""

    def on_arrays(emissions: Array, transitions: Array, mask: Array, *rest: Array) -> list[Array]:
        zeros = np.zeros_like(transitions[0])
        results = query(engine(), Chain(emissions, transitions, zeros, zeros, mask, None), *rest)
        with np.errstate(over="ignore"):
            return [np.asarray(x, t.as_numpy_dtype) for x, t in zip(results, dtypes, strict=True)]

    if tf.executing_eagerly():  # `numpy_function` would copy its arguments
        return tuple(map(tf.convert_to_tensor, on_arrays(*map(np.asarray, tensors))))
    return tuple(tf.numpy_function(on_arrays, tensors, dtypes, stateful=False))


def rows(emissions: Tensor, transitions: Tensor, *mask_and_tags: Tensor) -> Sequence[Tensor]:
    """The log-likelihoods, or with no tags the log-partitions, and that no derivative is kept."""

    def query(engine: Native, chain: Chain, *tags: Array) -> list[Array]:
        return [engine.likelihood(chain, _objective(None, *tags), False).rows]

    (values,) = _ask(query, [emissions.dtype], emissions, transitions, *mask_and_tags)
    # Grappler prunes these two when the way back goes by the engine as well.
    shape, nan = tf.shape(emissions), tf.constant(np.nan, emissions.dtype)
    by_tag, by_transition = tf.fill(shape, nan), tf.fill(tf.gather(shape, [0, 2, 2]), nan)
    return values, by_tag, by_transition, tf.constant(False)


def gradient(*inputs: Tensor) -> Sequence[Tensor]:
    """That of the weighted sum of `rows`, from its arguments, what it kept, and the weights."""

    def query(engine: Native, chain: Chain, weights: Array, *tags: Array) -> Sequence[Array]:
        return (engine.likelihood(chain, _objective(weights, *tags), True).gradient or ())[:2]

    emissions, transitions, mask, *tags, _, _, _, weights = inputs
    return _ask(query, [emissions.dtype] * 2, emissions, transitions, mask, weights, *tags)


def marginals(*chain: Tensor) -> Sequence[Tensor]:
    return _ask(lambda engine, chain: [engine.marginals(chain)], [chain[0].dtype], *chain)


def viterbi(*chain: Tensor) -> Sequence[Tensor]:
    def query(engine: Native, chain: Chain) -> list[Array]:
        return [x[:, 0] for x in engine.top_k(chain, 1)]

    return _ask(query, [tf.int32, chain[0].dtype], *chain)


def _objective(weights: Array | None, tags: Array | None = None) -> Objective:
    return Objective(None if tags is None else tags.astype(np.int64), weights=weights)
