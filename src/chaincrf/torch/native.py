"""The native kernels on torch's tensors and threads."""

import functools

import torch
from torch import Tensor

from chaincrf.engine.kernels import Kernels
from chaincrf.torch import compat
from chaincrf.torch.chains import dense

_DTYPES = {"float64": torch.float64, "int64": torch.int64}


def _no_address(values: Tensor) -> int:
    if values.numel():
        raise TypeError(
            f"the native kernels need tensors that hold their own data, got {type(values)}; "
            "CHAINCRF_BACKEND=portable uses only torch's operators"
        )
    return 0


@functools.lru_cache(maxsize=32)
def _template(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A tensor for `empty_like`, which is much quicker than the functions that parse a shape."""
    return torch.empty(shape, dtype=dtype, device="cpu")


class Native(Kernels):
    dense = staticmethod(dense)
    empty_like = staticmethod(torch.empty_like)

    @staticmethod
    def address(values: Tensor | None) -> int:
        return 0 if values is None else values.data_ptr() or _no_address(values)

    @staticmethod
    def grid(values: Tensor | None) -> tuple[int, ...]:
        if values is None:
            return 0, 0, 0
        strides = values.stride()
        return values.data_ptr() or _no_address(values), strides[0], strides[1]

    @staticmethod
    def dense_along_tags(values: Tensor) -> Tensor:
        # Where other strides are 1 too, as with overlapping views, `empty_like` may reorder them.
        row, position, tag = values.stride()
        return values if row != 1 == tag != position and not values.is_neg() else dense(values)

    @staticmethod
    def dense_matrices(values: Tensor) -> Tensor:
        return values if values[:1, :1].is_contiguous() and not values.is_neg() else dense(values)

    @staticmethod
    def empty(like: Tensor, shape: tuple[int, ...], dtype: str | None = None) -> Tensor:
        kind = _DTYPES[dtype] if dtype else like.dtype
        if len(shape) > 1:
            return like.new_empty(shape, dtype=kind)
        return torch.empty_like(_template(shape, kind))

    def threads(self) -> tuple[int, int]:
        return compat.parallel_for(), torch.get_num_threads()


@functools.cache
def default() -> Native:
    return Native()
