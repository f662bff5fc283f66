"""Makes a kernel a torch operator, for compilers, exporters and `torch.func`.

A kernel and its derivative are described once, as a `Kernel`. Eager calls skip the dispatcher,
which costs about as much as a small batch does; anything that records or transforms a program
meets one opaque operator instead.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.autograd import Function

Tensors = tuple[Tensor, ...]
Gradients = tuple[Tensor | None, ...]

LIBRARY: Any = torch.library.Library("chaincrf", "DEF")  # type: ignore[no-untyped-call]
# The first arguments of every kernel: the fields of a `Chain`.
CHAIN = (
    "Tensor emissions, Tensor transitions, Tensor start, Tensor end, Tensor? mask, Tensor? moves"
)

_PLAIN = (Tensor, nn.Parameter)
# Behind `is_grads_batched` and `jacobian(..., vectorize=True)`.
_OLD_VMAP = torch._C._dispatch_key_parse("VmapMode")


class Kernel:
    """A function of flat arguments that returns a tuple of new tensors."""

    name: ClassVar[str]
    arguments: ClassVar[str]  # in schema form, those after the chain
    results: ClassVar[int] = 1

    compute: Callable[..., Tensors]
    # Empty tensors like the results, for tracing.
    shapes: Callable[..., Tensors]
    # The gradients of the leading arguments. None for a kernel that has no derivative.
    backward: Callable[..., Gradients] | None = None

    @staticmethod
    def remember(ctx: Any, arguments: tuple[Any, ...], results: Tensors) -> None:
        save(ctx, arguments)


def save(ctx: Any, values: tuple[Any, ...]) -> None:
    ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in values))
    ctx.others = [None if isinstance(value, Tensor) else value for value in values]


def saved(ctx: Any) -> list[Any]:
    pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
    return [other if tensor is None else tensor for tensor, other in pairs]


def is_traced(tensor: Tensor) -> bool:
    """Whether something is recording or transforming the program, so values may not be read."""
    return (
        torch.compiler.is_compiling()
        or type(tensor) not in _PLAIN
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._dispatch_tls_is_dispatch_key_included(_OLD_VMAP)
    )


def may_check(tensor: Tensor) -> bool:
    """Whether an operator may check values: a compiled program never waits for a GPU."""
    return tensor.is_cpu or not torch.compiler.is_compiling()


def define(kernel: type[Kernel]) -> Callable[..., Tensors]:
    """Register the operator `chaincrf::<name>`, and return a function that runs the kernel."""
    name, single = kernel.name, kernel.results == 1
    arguments = ", ".join(filter(None, [CHAIN, kernel.arguments]))
    LIBRARY.define(f"{name}({arguments}) -> ({', '.join(['Tensor'] * kernel.results)})")
    operator = getattr(torch.ops.chaincrf, name).default

    def dispatched(*args: Any) -> Tensors:
        results = operator(*args)
        return (results,) if single else tuple(results)

    def below_autograd(*args: Any) -> Tensors:
        with torch._C._AutoDispatchBelowAutograd():
            return dispatched(*args)

    def as_kernel(function: Callable[..., Tensors]) -> Callable[..., Any]:
        return (lambda *args: function(*args)[0]) if single else function

    def compute(*args: Any) -> Tensors:
        return tuple(map(_standalone, kernel.compute(*args)))

    LIBRARY.impl(name, as_kernel(compute), "CompositeExplicitAutograd")
    torch.library.register_fake(operator, as_kernel(kernel.shapes), lib=LIBRARY)
    # Not `register_autograd`: in forward mode that gives zeros, where a Function raises. And with
    # the transforms handled inside the operator, they work on an exported program too.
    LIBRARY.impl(name, as_kernel(_differentiable(kernel, below_autograd)), "Autograd")
    transformed = _transformable(kernel, dispatched)
    LIBRARY.impl(name, as_kernel(transformed), "FuncTorchDynamicLayerFrontMode")
    eager = kernel.compute if kernel.backward is None else _differentiable(kernel, kernel.compute)

    def call(*args: Any) -> Tensors:
        return dispatched(*args) if is_traced(args[0]) else eager(*args)

    return call


def _standalone(result: Tensor) -> Tensor:
    """A compiler takes a result to be laid out as `shapes` says, in memory that is all its own."""
    if result.is_contiguous() and result.untyped_storage().nbytes() == result.nbytes:
        return result
    return result.clone(memory_format=torch.contiguous_format)


def _remember(kernel: type[Kernel], ctx: Any, arguments: tuple[Any, ...], results: Tensors) -> None:
    if kernel.backward is None:
        ctx.mark_non_differentiable(*results)
    else:
        kernel.remember(ctx, arguments, results)


def _function(kernel: type[Kernel], **methods: Callable[..., Any]) -> Callable[..., Tensors]:
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        leading = () if kernel.backward is None else kernel.backward(ctx, *grads)
        return *leading, *[None] * (len(ctx.needs_input_grad) - len(leading))

    members = {key: staticmethod(value) for key, value in {**methods, "backward": backward}.items()}
    function: Any = type(kernel.__name__, (Function,), members)
    return function.apply  # type: ignore[no-any-return]


def _differentiable(kernel: type[Kernel], run: Callable[..., Tensors]) -> Callable[..., Tensors]:
    """The form of Function that costs least a call."""

    def forward(ctx: Any, *args: Any) -> Tensors:
        results = run(*args)
        _remember(kernel, ctx, args, results)
        return results

    return _function(kernel, forward=forward)


def _transformable(kernel: type[Kernel], run: Callable[..., Tensors]) -> Callable[..., Tensors]:
    """The form of Function that `torch.func` needs."""

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        _remember(kernel, ctx, inputs, output)

    def vmap(info: Any, dims: tuple[Any, ...], *args: Any) -> tuple[Tensors, int]:
        # One call an item: each has a gradient of its own for the transitions, which a call on
        # all of them would sum.
        if info.batch_size == 0:
            raise ValueError("vmap over a CRF needs at least one item")
        pairs = list(zip(args, dims, strict=True))
        items = [
            run(*(arg.select(dim, i) if isinstance(dim, int) else arg for arg, dim in pairs))
            for i in range(info.batch_size)
        ]
        return tuple(torch.stack(parts) for parts in zip(*items, strict=True)), 0

    return _function(kernel, forward=run, setup_context=setup_context, vmap=vmap)
