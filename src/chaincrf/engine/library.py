"""Finding and loading the compiled kernels."""

import ctypes
import functools
import sys
from pathlib import Path

from chaincrf.errors import BackendError

_INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
_KERNELS = (
    "likelihood", "marginals", "expectation", "covariance", "top_k", "decode", "sample", "spans"
)  # fmt: skip


class NotBuiltError(BackendError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"chaincrf's native kernels {cause}. To get them, install a C++17 compiler "
            "(GCC or Clang) and then install chaincrf again."
        )


def folders() -> list[Path]:
    """Where the libraries may lie: an editable install keeps them apart from the source."""
    return [Path(folder) for folder in sys.modules[__name__.rpartition(".")[0]].__path__]


@functools.cache
def _open(name: str) -> ctypes.CDLL:
    found = [path for folder in folders() for path in folder.glob(f"chaincrf_{name}.*")]
    if not found:
        raise NotBuiltError("were not built")
    try:
        library = ctypes.CDLL(str(found[0]))
        for kernel in (*_KERNELS, "lstm", "cpu_level", "rows_in_double"):
            getattr(library, f"chaincrf_{kernel}").restype = ctypes.c_int64
    except (OSError, AttributeError) as error:
        raise NotBuiltError(f"could not be loaded ({error})") from error
    return library


def instruction_sets() -> tuple[str, ...]:
    """Those that this processor runs, the best last."""
    level: int = _open("baseline").chaincrf_cpu_level()
    return _INSTRUCTION_SETS[: level + 1]


def load(name: str) -> ctypes.CDLL:
    if name not in instruction_sets():
        raise BackendError(
            f"CHAINCRF_ISA must be one of {', '.join(instruction_sets())} on this processor, "
            f"got {name!r}"
        )
    return _open(name)
