"""Makes a kernel a torch operator, for compilers, exporters and `torch.func`.

A kernel and its derivative are described once, as an `Operator`. Eager calls skip the dispatcher,
which costs about as much as a small batch does; anything that records or transforms a program
meets one opaque operator instead. Only this file sees torch's flat lists of arguments.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import Function

from chaincrf.engine.checks import NO_HIGHER_DERIVATIVE
from chaincrf.engine.interface import Chain, Scores
from chaincrf.torch import compat
from chaincrf.torch.chains import precise_dtype, scores_of

Tensors = tuple[Tensor, ...]
Gradients = dict[str, Tensor]

LIBRARY: Any = torch.library.Library("chaincrf", "DEF")  # type: ignore[no-untyped-call]
# The first arguments of every operator: the fields of a `Chain`. Saved graphs hold these names.
_CHAIN = (
    "Tensor emissions, Tensor transitions, Tensor start, Tensor end, Tensor? mask, Tensor? moves"
)


class Operator:
    """A function of a chain and further arguments, by name, that returns a tuple of new tensors."""

    name: ClassVar[str]
    arguments: ClassVar[str] = ""  # in schema form, those after the chain
    results: ClassVar[int] = 1
    # Names for the last results, which `backward` gets beside the arguments.
    saved_results: ClassVar[tuple[str, ...]] = ()
    # The place of the one result that has a gradient, if the others have none.
    differentiable: ClassVar[int | None] = None
    saves_arguments: ClassVar[bool] = True
    is_told_needs: ClassVar[bool] = False  # `backward` gets `needs`, the names that need a gradient

    compute: Callable[..., Tensors]
    # Empty tensors like the results, for tracing.
    shapes: Callable[..., Tensors]
    # Takes the results' gradients and the arguments, and returns the arguments' gradients by name.
    backward: Callable[..., Gradients] | None = None


def named(scores: Scores, prefix: str = "") -> dict[str, Any]:
    return {prefix + name: part for name, part in zip(Scores._fields, scores, strict=True)}


def like_scores(chain: Chain, **_: Any) -> Tensors:
    return tuple(part.new_empty(part.shape) for part in scores_of(chain))


def per_row(chain: Chain, **_: Any) -> Tensors:
    emissions = chain.emissions
    return (emissions.new_empty(emissions.shape[0], dtype=precise_dtype(emissions.device)),)


class LastDerivative(Operator):
    """An operator that returns a gradient of the scores, and raises if it is differentiated."""

    results = 4
    saves_arguments = False
    shapes: Callable[..., Tensors] = staticmethod(like_scores)

    @staticmethod
    def backward(*_: Any) -> Gradients:
        raise NotImplementedError(NO_HIGHER_DERIVATIVE)


def may_check(tensor: Tensor) -> bool:
    """Whether an operator may check values: a compiled program never waits for a GPU."""
    return tensor.is_cpu or not torch.compiler.is_compiling()


def define(kernel: type[Operator]) -> Callable[..., Tensors]:
    """Register `chaincrf::<name>`, and return a function of a chain and keywords that runs it."""
    name, single, keywords = kernel.name, kernel.results == 1, _keywords(kernel)
    arguments = ", ".join(filter(None, [_CHAIN, kernel.arguments]))
    LIBRARY.define(f"{name}({arguments}) -> ({', '.join(['Tensor'] * kernel.results)})")
    operator = getattr(torch.ops.chaincrf, name).default

    def dispatched(*args: Any) -> Tensors:
        results = operator(*args)
        return (results,) if single else tuple(results)

    def below_autograd(*args: Any) -> Tensors:
        with compat.below_autograd():
            return dispatched(*args)

    def as_kernel(function: Callable[..., Tensors]) -> Callable[..., Any]:
        return (lambda *args: function(*args)[0]) if single else function

    def compute(*args: Any) -> Tensors:
        return kernel.compute(**_by_name(keywords, args))

    def standalone(*args: Any) -> Tensors:
        return tuple(map(_standalone, compute(*args)))

    def shapes(*args: Any) -> Tensors:
        return kernel.shapes(**_by_name(keywords, args))

    LIBRARY.impl(name, as_kernel(standalone), "CompositeExplicitAutograd")
    torch.library.register_fake(operator, as_kernel(shapes), lib=LIBRARY)
    # Not `register_autograd`: in forward mode that gives zeros, where a Function raises. And with
    # the transforms handled inside the operator, they work on an exported program too.
    LIBRARY.impl(name, as_kernel(_differentiable(kernel, below_autograd)), "Autograd")
    transformed = _transformable(kernel, dispatched)
    LIBRARY.impl(name, as_kernel(transformed), "FuncTorchDynamicLayerFrontMode")
    eager = compute if kernel.backward is None else _differentiable(kernel, compute)

    def call(chain: Chain, **given: Any) -> Tensors:
        args = *chain, *[given[keyword] for keyword in keywords]
        if compat.is_traced(chain.emissions):
            return dispatched(*args)
        return eager(*args) if _needs_autograd(args) else compute(*args)

    return call


def _needs_autograd(args: Sequence[Any]) -> bool:
    if compat.is_in_forward_mode():
        return True
    return torch.is_grad_enabled() and any(getattr(arg, "requires_grad", False) for arg in args)


def _keywords(kernel: type[Operator]) -> list[str]:
    return [argument.split()[1] for argument in kernel.arguments.split(",") if argument]


def _by_name(keywords: Sequence[str], args: Sequence[Any]) -> dict[str, Any]:
    fields = len(Chain._fields)
    return dict(zip(keywords, args[fields:], strict=True), chain=Chain._make(args[:fields]))


def _standalone(result: Tensor) -> Tensor:
    """Copy a result unless it is contiguous and owns its memory, as compilers assume."""
    if result.is_contiguous() and result.untyped_storage().nbytes() == result.nbytes:
        return result
    return result.clone(memory_format=torch.contiguous_format)


def _remember(kernel: type[Operator], ctx: Any, args: tuple[Any, ...], results: Tensors) -> None:
    if kernel.backward is None:
        ctx.mark_non_differentiable(*results)
    elif kernel.saves_arguments:
        if (place := kernel.differentiable) is not None:
            ctx.mark_non_differentiable(*results[:place], *results[place + 1 :])
            ctx.set_materialize_grads(False)
        args = *args, *results[len(results) - len(kernel.saved_results) :]
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in args))
        ctx.others = [None if isinstance(value, Tensor) else value for value in args]


def _function(kernel: type[Operator], **methods: Callable[..., Any]) -> Callable[..., Tensors]:
    keywords = _keywords(kernel)
    names = *Chain._fields, *keywords

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        found, saved = {}, {}
        if kernel.differentiable is not None:
            grads = (grads[kernel.differentiable],)
        if kernel.backward is not None and grads[0] is not None:
            if kernel.saves_arguments:
                pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
                values = [other if tensor is None else tensor for tensor, other in pairs]
                saved = _by_name([*keywords, *kernel.saved_results], values)
            if kernel.is_told_needs:
                saved["needs"] = set(compress(names, ctx.needs_input_grad))
            found = kernel.backward(*grads, **saved)
        return tuple(map(found.get, names))

    members = {key: staticmethod(value) for key, value in {**methods, "backward": backward}.items()}
    function: Any = type(kernel.__name__, (Function,), members)
    return function.apply


def _differentiable(kernel: type[Operator], run: Callable[..., Tensors]) -> Callable[..., Tensors]:
    """An `autograd.Function` of the plain kind, which has the least overhead."""

    def forward(ctx: Any, *args: Any) -> Tensors:
        results = run(*args)
        _remember(kernel, ctx, args, results)
        return results

    return _function(kernel, forward=forward)


def _transformable(kernel: type[Operator], run: Callable[..., Tensors]) -> Callable[..., Tensors]:
    """An `autograd.Function` with the further methods that `torch.func` needs."""

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        _remember(kernel, ctx, inputs, output)

    def vmap(info: Any, dims: tuple[Any, ...], *args: Any) -> tuple[Tensors, int]:
        # One call for each item, since a joint call would sum their transitions' gradients.
        if info.batch_size == 0:
            raise ValueError("vmap over a CRF needs at least one item")
        pairs = list(zip(args, dims, strict=True))
        items = [
            run(*(arg.select(dim, i) if isinstance(dim, int) else arg for arg, dim in pairs))
            for i in range(info.batch_size)
        ]
        return tuple(torch.stack(parts) for parts in zip(*items, strict=True)), 0

    return _function(kernel, forward=run, setup_context=setup_context, vmap=vmap)
