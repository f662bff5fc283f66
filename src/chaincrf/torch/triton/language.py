"""The decorators and the small helpers that all the kernels share.

One program, a block of threads, takes one row. Its phases hand over through a workspace in global
memory. Any two accesses may fall to different threads, so a barrier stands between a write and
every other access to the same place.

The compile-time sizes are N, the tag count rounded up to a power of two; W, the columns of the
transitions that the recursion takes at once; and C, the rows of N values in any other tile.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import triton
import triton.language as tl

_VERSION = tuple(map(int, triton.__version__.split(".")[:2]))
# An older one cannot compile tuples, and its own message does not say that it is too old.
if _VERSION < (3, 3):
    raise ImportError(
        f"they need Triton 3.3 or later, which comes with torch 2.7; found {triton.__version__}"
    )

_Function = TypeVar("_Function", bound=Callable[..., Any])

INF = tl.constexpr(float("inf"))
POSITIONS = tl.constexpr(128)  # the positions in one tile, where each is a single number
LN2 = tl.constexpr(math.log(2))

SCALED = tl.constexpr(0)  # sums of probabilities, rescaled at each step
LOGS = tl.constexpr(1)  # the same sums on logarithms: T x T exponentials a step, and always right
BEST = tl.constexpr(2)  # maxima of scores

# The tiers of precision: float32, float64, and for sums float64 on logarithms. A row takes the
# first that is accurate enough. Most cards run float64 at 1/32 or 1/64 of their float32 rate.
IN_FLOAT32, IN_FLOAT64, IN_LOGS = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


def jit(function: _Function) -> _Function:
    """A function for kernels to call."""
    return cast(_Function, triton.jit(function))


def separate(function: _Function) -> _Function:
    """A function that is compiled on its own, and not inlined. It takes and returns only scalars.

    Triton's coalescing pass takes a time that is about cubic in a function's size. The function
    must start and end with a barrier, since Triton does not see its shared memory from outside.
    """
    # Earlier releases may refuse to pass it tuples.
    return cast(_Function, triton.jit(function, noinline=_VERSION >= (3, 6)))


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
    """A scalar comparison as a boolean. The interpreter would broadcast a bare one as a number."""
    return tl.full((), 1, tl.int1) & condition


@jit
def given(pointer: tl.tensor) -> tl.tensor:
    """Whether an optional argument is there. A null pointer, unlike None, needs no recompiling."""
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
def exp_over_power(x: tl.tensor, k: tl.tensor) -> tl.tensor:
    """exp(x) / 2^k in float32, which is at most 1.5 and is 0 only for -inf.

    The card's own exponential rounds x / ln 2 first, and so is off by 2e-6 at x = 30.
    """
    bounded = tl.minimum(tl.maximum(x, -4096.0), 4096.0)
    n = tl.floor(bounded * (1 / LN2) + 0.5)
    # The first part of ln 2 has so few bits that its product with n is exact.
    r = (bounded - n * (355 / 512)) - n * (LN2 - 355 / 512)
    series = ((r * (1 / 5040) + 1 / 720) * r + 1 / 120) * r + 1 / 24
    series = (((series * r + 1 / 6) * r + 0.5) * r + 1.0) * r + 1.0
    exponent = tl.maximum(n - k, -125.0).to(tl.int32)
    return tl.where(x > -INF, series * ((exponent + 127) << 23).to(tl.float32, bitcast=True), 0.0)


@jit
def inner(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """sum(a * b) along axis 1, with the same bits in every thread that holds one of the terms.

    A plain product would be fused into the addition of the next thread's, which that thread has
    rounded. The copies of the sum would then differ, and which one is kept would be left to chance.
    """
    return tl.sum(tl.fma(a, b, tl.zeros_like(a)), 1, keep_dims=True)
