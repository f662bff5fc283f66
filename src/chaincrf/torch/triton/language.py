"""The decorators and the small helpers that all the kernels share.

One program, a block of threads, takes one row. Its phases hand over through a float64
workspace in global memory. Any two accesses may fall to different threads, so a barrier stands
between a write and every other access to the same place.

The compile-time sizes are N, the tag count rounded up to a power of two; W, the columns of the
transitions that the recursion takes at once; and C, the lines of N values in any other tile.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import triton
import triton.language as tl

# An older one cannot compile tuples, and its own message does not say that it is too old.
if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 3):
    raise ImportError(
        f"they need Triton 3.3 or later, which comes with torch 2.7; found {triton.__version__}"
    )

_Function = TypeVar("_Function", bound=Callable[..., Any])

INF = tl.constexpr(float("inf"))
STRETCH = tl.constexpr(128)  # the positions in one tile, where each is a single number


def jit(function: _Function) -> _Function:
    """A function for kernels to call."""
    return cast(_Function, triton.jit(function))


def kernel(function: Callable[..., None]) -> Any:
    """A kernel that is compiled once, whatever its sizes, strides and addresses.

    Left alone, Triton compiles again for an integer that is 1 or a multiple of 16, or for a
    pointer that is aligned. Integers must also be annotated, or their width follows their value.
    """
    parameters = inspect.signature(function).parameters.values()
    at_run_time = [p.name for p in parameters if p.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=at_run_time)


@jit
def flag(condition: tl.tensor) -> tl.tensor:
    """A scalar comparison, fit to join a mask. The interpreter would spread it as a number."""
    return tl.full((), 1, tl.int1) & condition


@jit
def given(pointer: tl.tensor) -> tl.tensor:
    """An optional argument is a null pointer when absent, which makes no variant of its own."""
    return flag(pointer.to(tl.int64) != 0)


@jit
def float64(value: tl.tensor) -> tl.tensor:
    """A float64 scalar. A bare literal would be float32."""
    return tl.full((), value, tl.float64)


@jit
def not_a_number() -> tl.tensor:
    return tl.full((), 0x7FF8 << 48, tl.int64).to(tl.float64, bitcast=True)


@jit
def as_shift(peak: tl.tensor) -> tl.tensor:
    """A maximum that is safe to subtract: 0 where every score is -inf."""
    return tl.where(peak > -INF, peak, 0.0)


@jit
def inner(a: tl.tensor, b: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """sum(a * b), with the same bits in every thread, where each holds one of the terms.

    A plain product would be fused into the addition of the next thread's, which that thread has
    rounded. The copies of the sum would then differ, and which one is kept would be left to chance.
    """
    return tl.sum(tl.fma(a, b, tl.zeros_like(a)), AXIS, keep_dims=AXIS == 1)
