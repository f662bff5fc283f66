"""Build the kernels with another toolchain, and run the kernel tests on that build.

    python scripts/check_kernels.py aarch64    # Debian: g++-aarch64-linux-gnu qemu-user
    python scripts/check_kernels.py clang      # Debian: clang
    python scripts/check_kernels.py mingw      # Debian: g++-mingw-w64-x86-64-posix wine

Python, torch and the tests' oracles run on this machine. Each call of a kernel goes, with the
memory that it points to, to kernel_server.cpp, which runs under the emulator. Further arguments
go to pytest.
"""

import ctypes
import functools
import os
import shutil
import struct
import subprocess
import sys
from array import array
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

from chaincrf.engine import library

ROOT = Path(__file__).resolve().parent.parent
TESTS = [
    f"tests/engine/test_{name}.py"
    for name in ("enumeration", "sizes", "full_batches", "bad_values")
]


class Target(NamedTuple):
    compiler: str
    cmake: tuple[str, ...] = ()
    link: tuple[str, ...] = ("-ldl",)
    emulator: tuple[str, ...] = ()


TARGETS = {
    "aarch64": Target(
        "aarch64-linux-gnu-g++",
        cmake=("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"),
        # The oldest 64-bit Arm core, so that a newer instruction would fail.
        emulator=("qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"),
    ),
    "clang": Target("clang++"),
    "mingw": Target(
        "x86_64-w64-mingw32-g++-posix",
        cmake=("-DCMAKE_SYSTEM_NAME=Windows", "-DCMAKE_SYSTEM_PROCESSOR=AMD64"),
        link=("-static",),
        emulator=("wine",),
    ),
}


def extents(kernel: str, chain: array, arguments: array) -> list[dict[int, int]]:
    """For each of the two structs of csrc/api.h: the bytes behind each pointer, by field."""
    is_double, batch, length, tags = chain[:4]
    real = 8 if is_double else 4

    def grid(fields: array, at: int, item: int, width: int = 1) -> dict[int, int]:
        last = (batch - 1) * fields[at + 1] + (length - 1) * fields[at + 2]
        return {at: item * (last + width) if batch and length else 0}

    def scores(fields: array, at: int) -> dict[int, int]:
        transitions = grid(fields, at + 3, real, tags * tags)
        if not any(fields[at + 4 : at + 6]):
            transitions = {at + 3: real * tags * tags}
        ends = dict.fromkeys((at + 6, at + 7), real * tags)
        return grid(fields, at, real, tags) | transitions | ends

    a = arguments
    own = {
        "likelihood": lambda: (
            grid(a, 0, 8) | {5: real * batch, 8: 8 * batch, 9: real} | scores(a, 10)
        ),
        "marginals": lambda: grid(a, 0, real, tags),
        "log_marginals": lambda: grid(a, 0, real, tags) | scores(a, 3),
        "expectation": lambda: scores(a, 0) | {8: 8 * batch},
        "covariance": lambda: scores(a, 0) | {8: real * batch, 9: real * batch} | scores(a, 10),
        "top_k": lambda: {1: 8 * batch * a[0] * length, 2: real * batch * a[0]},
        "decode": lambda: {0: 4 * batch * length, 1: 8 * batch},
        "sample": lambda: dict.fromkeys((1, 2), 8 * batch * a[0] * length),
        "spans": lambda: (
            grid(a, 0, 8)
            | {4: 24 * a[3], 5: a[3] * tags, 6: a[3] * tags, 7: real * a[3]}
            | scores(a, 8)
        ),
    }
    return [scores(chain, 4) | grid(chain, 12, 1) | {15: (tags + 2) * tags}, own[kernel]()]


class RemoteLibrary:
    """Stands in for a `ctypes.CDLL`."""

    def __init__(self, command: list[str], calls: Counter[tuple[str, bool]]) -> None:
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._calls = calls

    def __getattr__(self, name: str) -> functools.partial[int]:
        return functools.partial(self._call, name)

    def _call(self, name: str, chain: bytes = b"", arguments: bytes = b"") -> int:
        memory = bytearray(chain + arguments)
        pointers, regions = array("q"), []
        if chain:
            kernel = name.removeprefix("chaincrf_")
            structs = array("q", chain), array("q", arguments)
            self._calls[kernel, bool(structs[0][0])] += 1
            sizes = extents(kernel, *structs)
            for base, fields, by_field in zip((0, len(chain)), structs, sizes, strict=True):
                for field, size in by_field.items():
                    if address := fields[field]:
                        memory += bytes((address - len(memory)) % 64)  # The same alignment.
                        pointers.append(base + 8 * field)
                        struct.pack_into("q", memory, pointers[-1], len(memory))
                        regions.append((address, slice(len(memory), len(memory) + size)))
                        memory += ctypes.string_at(address, size)
        header = struct.pack("32s3q", name.encode(), len(chain), len(memory), len(pointers))
        assert self._server.stdin and self._server.stdout
        self._server.stdin.write(header + memory + pointers.tobytes())
        self._server.stdin.flush()
        result, after = self._server.stdout.read(8), self._server.stdout.read(len(memory))
        if len(result) + len(after) < 8 + len(memory):
            pytest.exit(f"{name} ended the server, with status {self._server.wait()}", 1)
        for address, region in regions:
            if after[region] != memory[region]:
                ctypes.memmove(address, after[region], region.stop - region.start)
        return int.from_bytes(result, "little", signed=True)


def build(target: Target, folder: Path) -> Path:
    """The libraries, by the project's own CMakeLists.txt, and the server."""
    for tool in ("cmake", target.compiler, *target.emulator[:1]):
        if not shutil.which(tool):
            sys.exit(f"{tool} is not installed.\n\n{__doc__}")
    options = [f"-DCMAKE_CXX_COMPILER={target.compiler}", "-DCMAKE_BUILD_TYPE=Release"]
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, *options, *target.cmake], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    server, source = folder / "server.exe", ROOT / "scripts" / "kernel_server.cpp"
    command = [target.compiler, "-std=c++17", "-O1", "-pthread", source, "-o", server, *target.link]
    subprocess.run(command, check=True)
    return server


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    target, folder = TARGETS[sys.argv[1]], ROOT / "build" / sys.argv[1]
    server = build(target, folder)
    os.chdir(ROOT)
    os.environ.update(WINEPREFIX=str(folder / "wine"), WINEDEBUG="-all")
    calls: Counter[tuple[str, bool]] = Counter()

    @functools.cache
    def open_remote(name: str) -> RemoteLibrary:
        [path] = folder.glob(f"chaincrf_{name}.*")
        return RemoteLibrary([*target.emulator, str(server), str(path)], calls)

    library._open = open_remote
    instruction_sets = library.instruction_sets()
    status = pytest.main(["--quiet", "-k", " or ".join(instruction_sets), *TESTS, *sys.argv[2:]])
    print(f"\nCalls into the {sys.argv[1]} build ({', '.join(instruction_sets)}):")
    for kernel in library.KERNELS:
        print(f"  {kernel:12} float32 {calls[kernel, False]:6}   float64 {calls[kernel, True]:6}")
    if len(calls) < 2 * len(library.KERNELS):
        print("Some kernel was never called.")
        return 1
    return status


if __name__ == "__main__":
    sys.exit(main())
