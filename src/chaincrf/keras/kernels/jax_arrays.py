"""JAX's arrays, loops and custom gradients, under the names that the sweeps use."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

stack, reduce_all, reduce_any = jnp.stack, jnp.all, jnp.any
maximum, reduce_max, reduce_sum = jnp.maximum, jnp.max, jnp.sum
arange, concat, cumsum, expand_dims = jnp.arange, jnp.concatenate, jnp.cumsum, jnp.expand_dims
cast, exp, log, where, zeros_like = jnp.astype, jnp.exp, jnp.log, jnp.where, jnp.zeros_like
einsum = functools.partial(jnp.einsum, precision="highest")
matmul = functools.partial(jnp.matmul, precision="highest")
cond = jax.lax.cond

precise = "float64"
limits = np.finfo(precise)

# It left `experimental` in JAX 0.8.
_enable_x64 = (vars(jax.experimental) | vars(jax))["enable_x64"]


def swap(x: Any) -> Any:
    return jnp.swapaxes(x, 0, 1)


def argmax(x: Any) -> Any:
    return jax.lax.argmax(x, 1, jnp.int32)


def take(table: Any, rows: Any) -> Any:
    return jnp.take(table, rows, axis=0, mode="clip")


def weigh(x: Any, weights: Any) -> Any:
    return jnp.where(jnp.isnan(x) & (weights == 0), 0, x) * weights


def scan(step: Callable[..., Any], state: Any, *inputs: Any, reverse: bool = False) -> Any:
    return jax.lax.scan(lambda state, here: step(state, *here), state, inputs, reverse=reverse)


def compiled(layout: str, small: bool = False) -> Callable[..., Any]:
    """JAX has float64 only under a setting, which it reads anew at each transformation and when it
    lowers. So a kernel is a primitive: its inside is only ever traced under that setting."""

    def decorate(kernel: Callable[..., Any]) -> Callable[..., Any]:
        jitted = jax.jit(kernel)
        primitive: Any = Primitive(f"chaincrf_{kernel.__name__}")
        primitive.multiple_results = True

        def run(*arguments: Any) -> tuple[Any, ...]:
            return tuple(primitive.bind(*jax.lax.stop_gradient(arguments)))

        def shapes(*arguments: Any) -> list[Any]:
            results = jax.eval_shape(jitted, *arguments)
            return [jax.core.ShapedArray(x.shape, x.dtype) for x in results]

        def mapped(arguments: Any, axes: Any) -> Any:
            size = next(x.shape[a] for x, a in zip(arguments, axes, strict=True) if a is not None)
            to_front: Any = batching.bdim_at_front
            stacked = [to_front(*pair, size) for pair in zip(arguments, axes, strict=True)]
            results = jax.lax.map(lambda one: run(*one), stacked)
            return results, [0] * len(results)

        primitive.def_impl(_in_x64(jitted))
        primitive.def_abstract_eval(_in_x64(shapes))
        mlir.register_lowering(primitive, _in_x64(mlir.lower_fun(jitted, multiple_results=True)))
        batching.primitive_batchers[primitive] = mapped
        return run

    return decorate


def _in_x64(function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapped(*arguments: Any) -> Any:
        with _enable_x64(True):
            return function(*arguments)

    return wrapped


def with_gradient(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    function = jax.custom_vjp(lambda *arguments: forward(*arguments)[0])
    function.defvjp(forward, backward)
    return function


def is_readable(x: Any) -> bool:
    return not isinstance(x, jax.core.Tracer)


def refuse_in_graph(flags: Any, message: str, values: dict[str, Any]) -> None:
    """A traced function cannot raise."""


def as_written(function: Callable[..., Any]) -> Callable[..., Any]:
    return function
