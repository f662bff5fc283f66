"""The dynamic programs, behind one interface.

Each back end has one module, `on_torch`, `on_jax` or `on_tensorflow`. The first two hand the work
to the packages for those frameworks. TensorFlow has none, so its parts lie here.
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
        """(B,)."""

    def log_likelihood(
        self, emissions: Tensor, transitions: Tensor, mask: Tensor, tags: Tensor
    ) -> Tensor:
        """(B,)."""

    def path_score(
        self, emissions: Tensor, transitions: Tensor, mask: Tensor, tags: Tensor
    ) -> Tensor:
        """(B,)."""

    def marginals(self, emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
        """(B, L, T)."""

    def viterbi(self, emissions: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
        """(B, L): the best path, with -1 where the mask is off or there is no best path."""

    def scored_viterbi(
        self, emissions: Tensor, transitions: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The same, and its score (B,), which has that path's gradient."""

    def as_written(self, function: _Function) -> _Function:
        """A decorator for entry points: the framework is not to rewrite their Python."""

    def is_readable(self, tensor: Tensor) -> bool:
        """Whether the tensor holds values now, as opposed to standing for them in a graph."""

    def refuse_in_graph(self, flags: Tensor, message: str, values: dict[str, Tensor]) -> None:
        """`arguments.refuse` for flags that are not readable, if the graph is able to raise."""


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
