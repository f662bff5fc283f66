"""The engine's calls as operations of an XLA program. csrc/xla.cpp is the other side."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from chaincrf.engine import library
from chaincrf.engine.interface import Array, Chain
from chaincrf.engine.kernels import Kernels
from chaincrf.errors import BackendError
from chaincrf.jax.compat import enable_x64


class _Recording(Kernels):
    """Records one kernel call instead of running it. Buffer n gets the placeholder address ~n."""

    def __init__(self) -> None:
        super().__init__()
        self.buffers: list[Array] = []
        self.words: list[int] = []

    def address(self, values: Array | None) -> int:
        if values is None:
            return 0
        self.buffers.append(values)
        return -len(self.buffers)

    def grid(self, values: Array | None) -> tuple[int, ...]:
        if values is None:
            return 0, 0, 0
        return self.address(values), math.prod(values.shape[1:]), math.prod(values.shape[2:])

    def dense(self, values: Array, /) -> Array:
        return values

    dense_along_tags = dense_matrices = dense

    def empty(self, like: Array, shape: tuple[int, ...], dtype: str | None = None) -> Array:
        return jax.ShapeDtypeStruct(shape, dtype or like.dtype)

    def empty_like(self, values: Array, /) -> Array:
        return self.empty(values, values.shape)

    def _call(self, kernel: str, chain: bytes, arguments: bytes) -> int:
        self.words = [library.KERNELS.index(kernel), *np.frombuffer(chain + arguments, np.int64)]
        return 0


def call(method: Callable[..., Any], *arguments: Any) -> Any:
    """Run a method of `Kernels` as an XLA custom call. JAX's 64-bit types must be enabled."""
    recording = _Recording()
    results = method(recording, *arguments)
    inputs = [x for x in recording.buffers if not isinstance(x, jax.ShapeDtypeStruct)]
    outputs = [x for x in recording.buffers if isinstance(x, jax.ShapeDtypeStruct)]
    places = {id(buffer): n for n, buffer in enumerate([*inputs, *outputs])}
    words = [
        word if word >= 0 else ~places[id(recording.buffers[~word])] for word in recording.words
    ]
    run = jax.ffi.ffi_call(_target(recording.instruction_set), outputs, vmap_method="sequential")
    filled = dict(zip(map(id, outputs), run(np.array(words, np.int64), *inputs), strict=True))
    return jax.tree.map(lambda result: filled.get(id(result), result), results)


@functools.cache
def _target(instruction_set: str) -> str:
    name, handler = f"chaincrf_{instruction_set}", library.load()[1].chaincrf_xla
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler))
    return name


@functools.cache
def check() -> None:
    """Raise `BackendError` unless the library loads and a trial call from JAX is correct."""
    library.load()
    # A new thread is outside whatever is being traced, and any mesh.
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(_try_a_call).result()
        except (AttributeError, RuntimeError, AssertionError) as error:
            raise BackendError(
                f"JAX {jax.__version__} cannot call chaincrf's native kernels ({error})."
            ) from error


def _try_a_call() -> None:
    zeros, shares = np.zeros((2, 2), np.float32), np.array([[[0.25, 0.75]]], np.float32)
    chain = Chain(np.log(shares), zeros, zeros[0], zeros[0], None, None)
    with enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        found = jax.jit(functools.partial(call, Kernels.marginals))(chain)
        np.testing.assert_allclose(found, shares, atol=1e-5)
