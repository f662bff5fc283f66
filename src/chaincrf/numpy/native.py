"""The native kernels on NumPy's arrays."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chaincrf.engine import library
from chaincrf.engine.kernels import Kernels


class Native(Kernels):
    """The engine for NumPy arrays. They must be aligned, so that strides are whole elements."""

    dense = staticmethod(np.ascontiguousarray)

    @staticmethod
    def address(values: NDArray[Any] | None) -> int:
        return 0 if values is None else values.ctypes.data

    @staticmethod
    def grid(values: NDArray[Any] | None) -> tuple[int, ...]:
        if values is None:
            return 0, 0, 0
        return values.ctypes.data, *(stride // values.itemsize for stride in values.strides[:2])

    @staticmethod
    def dense_along_tags(values: NDArray[Any]) -> NDArray[Any]:
        return values if values.strides[2] == values.itemsize else np.ascontiguousarray(values)

    @staticmethod
    def dense_matrices(values: NDArray[Any]) -> NDArray[Any]:
        return values if values[:1, :1].flags.c_contiguous else np.ascontiguousarray(values)

    @staticmethod
    def empty(like: NDArray[Any], shape: tuple[int, ...], dtype: str | None = None) -> NDArray[Any]:
        return np.empty(shape, dtype or like.dtype)

    @staticmethod
    def empty_like(values: NDArray[Any]) -> NDArray[Any]:
        return np.empty(values.shape, values.dtype)


_default = functools.cache(Native)


def kernels() -> Native:
    library.forced_backend("NumPy", "native")
    return _default()
