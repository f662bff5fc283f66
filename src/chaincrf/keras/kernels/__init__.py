"""The dynamic programs, behind one interface.

Each back end has one module, `on_torch`, `on_jax` or `on_tensorflow`. The first two call
`chaincrf.torch` and `chaincrf.jax`. TensorFlow's implementation is in this folder.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol, TypeAlias, TypeVar, cast

import keras

from chaincrf.engine.library import forced_backend
from chaincrf.errors import BackendError

Tensor: TypeAlias = Any
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Kernels(Protocol):
    """Emissions (B, L, T) and transitions (T, T) are both float32 or both float64. The mask is
    boolean and the tags are int32, both (B, L). A tag out of range gives NaN."""

    def log_partition(self, emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
        """(B,): the log of the sum of exp(score) over all paths."""

    def log_likelihood(
        self, emissions: Tensor, transitions: Tensor, mask: Tensor, tags: Tensor
    ) -> Tensor:
        """(B,): the log-probability of the tags."""

    def path_score(
        self, emissions: Tensor, transitions: Tensor, mask: Tensor, tags: Tensor
    ) -> Tensor:
        """(B,): the unnormalised score of the tags."""

    def marginals(self, emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
        """(B, L, T): the probability of each tag at each position."""

    def viterbi(self, emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
        """(B, L): the best path, with -1 where the mask is off or there is no best path."""

    def scored_viterbi(
        self, emissions: Tensor, transitions: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The best path, and its score (B,), which is differentiable."""

    def as_written(self, function: _Function) -> _Function:
        """A decorator that keeps TensorFlow's AutoGraph from rewriting a function."""

    def outside_torch_graph(self, function: _Function) -> _Function:
        """A decorator that makes `torch.compile` run a function eagerly."""

    def to_list(self, tensor: Tensor) -> Any:
        """The tensor's values, as from NumPy's `tolist`, or None while it is being traced."""

    def assert_in_graph(self, failed: Tensor, data: Callable[[], list[Any]]) -> None:
        """Make a TensorFlow graph fail with the message `data()`. XLA and the others cannot."""

    def warn_if_untracked(self, transitions: Any) -> None:
        """Warn if these are a variable that Keras would not train."""


def unchanged(function: _Function) -> _Function:
    return function


def do_nothing(*_: Any, **__: Any) -> None:
    pass


def _load() -> Kernels:
    name = keras.backend.backend()
    if name not in ("tensorflow", "jax", "torch"):
        raise BackendError(
            f"chaincrf.keras runs with KERAS_BACKEND=tensorflow, jax or torch, got {name!r}"
        )
    if name != "torch":
        forced_backend(f"Keras on {name}", "native", "portable")
    return cast(Kernels, import_module(f"{__name__}.on_{name}"))


backend = _load()
