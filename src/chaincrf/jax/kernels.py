"""The kernels, as one primitive that becomes a native call or a traced recursion.

The device is known only at lowering, so the choice is made there, and only the chosen one is
traced. The native kernels' 64-bit types stay inside the primitive, whatever JAX's own setting is.

A kernel's body here only gives the types of its results, and never runs.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, xla

from chaincrf.engine.interface import Chain, Scores, Spans
from chaincrf.engine.library import forced_backend
from chaincrf.errors import BackendError
from chaincrf.jax import compat, ffi, native, traced
from chaincrf.jax.scores import Ahead, auto_sharded, no_ahead, scores_of

_Arguments = ParamSpec("_Arguments")
_Results = TypeVar("_Results")


class _Call(NamedTuple):
    outline: Callable[..., Any]
    tree: Any  # of the arguments
    options: tuple[tuple[str, Any], ...]
    forced: str | None
    mapped: tuple[tuple[int | None, ...], ...] = ()  # the axes of each vmap, innermost first

    def __repr__(self) -> str:
        return self.outline.__name__

    def using(self, function: Callable[..., Any]) -> Callable[..., list[Array]]:
        def flat(*leaves: Array) -> list[Array]:
            return jax.tree.leaves(function(*self.tree.unflatten(leaves), **dict(self.options)))

        return functools.reduce(jax.vmap, self.mapped, flat)


def _kernel(outline: Callable[_Arguments, _Results]) -> Callable[_Arguments, _Results]:
    """Turn an outline, which gives only the result's types, into a call of the primitive.

    Pass arrays by position and static options by keyword. The call has no gradient.
    """

    def run(*arguments: Any, **options: Any) -> Any:
        leaves, tree = jax.tree.flatten(jax.lax.stop_gradient(arguments))
        forced = forced_backend("JAX", "native", "portable")
        call = _Call(outline, tree, tuple(options.items()), forced)
        results = jax.eval_shape(functools.partial(outline, **options), *arguments)
        return jax.tree.unflatten(jax.tree.structure(results), _primitive.bind(*leaves, call=call))

    return run


def _per_row(chain: Chain) -> Array:
    return chain.emissions.sum((1, 2))


@_kernel
def likelihood(chain: Chain, tags: Array | None) -> Array:
    """Each row's log-likelihood, or with no tags its log-partition."""
    return _per_row(chain)


@_kernel
def likelihood_ahead(chain: Chain, tags: Array | None) -> tuple[Array, Ahead]:
    """`likelihood`, and work done in advance, which `gradient` takes as `ahead`."""
    return _per_row(chain), no_ahead(chain)


@_kernel
def gradient(chain: Chain, tags: Array | None, weights: Array, ahead: Ahead | None) -> Scores:
    """The gradient of the weighted sum of `likelihood`."""
    return scores_of(chain)


@_kernel
def marginals(chain: Chain) -> Array:
    return chain.emissions


@_kernel
def log_marginals(chain: Chain) -> Array:
    return chain.emissions


@_kernel
def log_marginals_gradient(chain: Chain, weights: Array) -> Scores:
    return scores_of(chain)


@_kernel
def entropy(chain: Chain) -> Array:
    return _per_row(chain)


@_kernel
def kl(p: Chain, q: Chain) -> tuple[Array, Array]:
    """Each row's KL(p || q) under p's mask, and whether the row has a gradient."""
    return _per_row(p), _per_row(p) > 0


@_kernel
def covariance(chain: Chain, direction: Scores, weights: Array) -> tuple[Array, Scores]:
    """See `Backend.covariance`."""
    return _per_row(chain), scores_of(chain)


@_kernel
def top_k(chain: Chain, *, k: int) -> tuple[Array, Array]:
    tags = chain.emissions.sum(2)[:, None].repeat(k, 1)
    return tags.astype(int), tags.sum(2)


@_kernel
def sample(chain: Chain, uniforms: Array) -> Array:
    return (uniforms + _per_row(chain)[:, None, None]).astype(int)


@_kernel
def span_log_probs(chain: Chain, spans: Spans) -> Array:
    return spans.bounds[:, 0] * chain.start[0]


@_kernel
def span_gradient(chain: Chain, spans: Spans, weights: Array) -> Scores:
    return scores_of(chain)


def _shapes(*avals: Any, call: _Call) -> list[Any]:
    return list(jax.make_jaxpr(call.using(call.outline))(*avals).out_avals)


def _mapped(leaves: Any, axes: Any, *, call: _Call) -> Any:
    results = _primitive.bind(*leaves, call=call._replace(mapped=(*call.mapped, tuple(axes))))
    return results, [0] * len(results)


def _lower(context: Any, *operands: Any, call: _Call, on_cpu: bool) -> Any:
    can_call = on_cpu and not compat.is_for_export(context)
    if call.forced == "native":
        if not can_call:
            raise BackendError("CHAINCRF_BACKEND=native runs on the CPU only, and has no export")
        ffi.check()
    is_native = can_call and call.forced != "portable" and _has_native()
    kernel = call.using(getattr(native if is_native else traced, call.outline.__name__))
    avals = list(context.avals_out)

    def typed(*leaves: Array) -> list[Array]:
        pairs = zip(auto_sharded(kernel, avals, *leaves), avals, strict=True)
        return [result.astype(aval.dtype) for result, aval in pairs]

    with compat.enable_x64(is_native or jnp.result_type(float) == jnp.float64):
        return mlir.lower_fun(typed, multiple_results=True)(context, *operands)


@functools.cache
def _has_native() -> bool:
    try:
        ffi.check()
    except BackendError as error:
        message = f"{error} A traced recursion runs instead: the same results, more slowly."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return False
    return True


_primitive: Any = Primitive("chaincrf")
_primitive.multiple_results = True
_primitive.def_impl(functools.partial(xla.apply_primitive, _primitive))
_primitive.def_abstract_eval(_shapes)
batching.primitive_batchers[_primitive] = _mapped
mlir.register_lowering(_primitive, functools.partial(_lower, on_cpu=False))
mlir.register_lowering(_primitive, functools.partial(_lower, on_cpu=True), platform="cpu")
