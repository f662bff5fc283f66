"""Finding and loading the compiled kernels, and the variables that choose among back ends."""

import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from chaincrf.engine.structs import STRUCTS
from chaincrf.errors import BackendError

_INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
# csrc/xla.cpp identifies a kernel by its index here.
KERNELS = (
    "likelihood", "marginals", "expectation", "covariance", "top_k", "decode", "sample", "spans",
    "log_marginals",
)  # fmt: skip


class NotBuiltError(BackendError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"chaincrf's native kernels {cause}. To get them, install a C++17 compiler "
            "(GCC or Clang) and then install chaincrf again."
        )


class StaleBuildError(BackendError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} was built from another version of chaincrf than its Python code ({cause}). "
            "Install chaincrf again."
        )


def forced_backend(framework: str, *offered: str) -> str | None:
    """The back end that `CHAINCRF_BACKEND` names, which must be one that the framework has."""
    forced = os.environ.get("CHAINCRF_BACKEND")
    if not forced or forced in offered:
        return forced or None
    if forced not in ("triton", "portable", "native"):
        raise BackendError(
            f"CHAINCRF_BACKEND must be 'triton', 'portable' or 'native', got {forced!r}"
        )
    raise BackendError(
        f"CHAINCRF_BACKEND={forced} cannot run with {framework}, which has only the back end "
        f"{' and '.join(offered)}"
    )


def own_threads() -> int:
    """The number of threads to use when no framework lends its own."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return min(int(asked), 1024)
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def folders() -> list[Path]:
    """The folders to search for the libraries. An editable install has two."""
    return [Path(folder) for folder in sys.modules[__name__.rpartition(".")[0]].__path__]


@functools.cache
def _open(name: str) -> ctypes.CDLL:
    found = [path for folder in folders() for path in folder.glob(f"chaincrf_{name}.*")]
    if not found:
        raise NotBuiltError("were not built")
    try:
        library = ctypes.CDLL(str(found[0]))
        for kernel in (*KERNELS, "tag", "xla", "cpu_level", "rows_in_double"):
            getattr(library, f"chaincrf_{kernel}").restype = ctypes.c_int64
        library.chaincrf_layout.restype = ctypes.c_char_p
    except OSError as error:
        raise NotBuiltError(f"could not be loaded ({error})") from error
    except AttributeError as error:
        raise StaleBuildError(found[0], str(error)) from error
    if differences := set(library.chaincrf_layout().decode().split()) ^ set(_layout()):
        raise StaleBuildError(found[0], f"they differ on {min(differences).partition('=')[0]}")
    return library


def _layout() -> Iterator[str]:
    for name, struct in STRUCTS.items():
        yield f"{name}={struct.size}"
        yield from (f"{name}.{field}={offset}" for field, offset in struct.offsets.items())


def instruction_sets() -> tuple[str, ...]:
    """The instruction sets that this processor supports, the best last."""
    level: int = _open("baseline").chaincrf_cpu_level()
    return _INSTRUCTION_SETS[: level + 1]


def load() -> tuple[str, ctypes.CDLL]:
    """The instruction set that `CHAINCRF_ISA` names, or else the best one, and its library."""
    name = os.environ.get("CHAINCRF_ISA") or instruction_sets()[-1]
    if name not in instruction_sets():
        raise BackendError(
            f"CHAINCRF_ISA must be one of {', '.join(instruction_sets())} on this processor, "
            f"got {name!r}"
        )
    return name, _open(name)
