"""The `backend` fixture runs a test on every back end and instruction set of this machine."""

import os
from collections import defaultdict
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from chaincrf.engine import library
from chaincrf.torch import native
from tests.engine import oracle
from tests.gpu.running import ON_GPU, use_triton

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime themselves.

# benchmarks/gpu.py runs the Triton tests alone, with no native kernels and no Hypothesis.
ONLY_TRITON = bool(os.environ.get("ONLY_TRITON"))

if ONLY_TRITON:
    # It has no test of Triton, and needs NumPy.
    collect_ignore = ["torch/export"]
else:
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=int(os.environ.get("EXAMPLES", 60)),
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
    settings.load_profile("seeded")

# `make sanitize` points the suite at its own build of the kernels.
if SANITIZED := os.environ.get("SANITIZED_KERNELS"):
    library.folders = lambda: [Path(SANITIZED)]

# Missing kernels raise here: a suite that passed on the portable path alone would mislead.
NATIVE = () if ONLY_TRITON else library.instruction_sets()
ON_ARRAYS = ("numpy", "jax-native", "jax-portable")
BACKENDS = [*NATIVE, *(ON_ARRAYS[:1] if SANITIZED else ["portable", "triton", *ON_ARRAYS])]
THINNED = {"triton": 2, "jax-native": 2, "jax-portable": 1}  # parameter sets a test
SHARED_WITH_TRITON = ("tests/engine/", "tests/torch/", "tests/cli/test_info.py", "tests/gpu/")


def pytest_configure(config):
    config.addinivalue_line("markers", "arrays: NumPy and JAX also answer `Case.chain`")
    config.addinivalue_line(
        "markers",
        "interpreted(n): Triton's interpreter runs n of this test's parameter sets, evenly spaced; "
        "2 by default, and all with ALL_VARIANTS=1 unless n is 0",
    )


def pytest_collection_modifyitems(config, items):
    """Thin out the tests where they are slow: in Triton's interpreter, and on JAX, which compiles
    each shape. A GPU runs the whole of the shared suite."""
    variants, dropped = defaultdict(list), set()
    for item in items:
        backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        if backend in ON_ARRAYS and (ONLY_TRITON or not item.get_closest_marker("arrays")):
            dropped.add(item)
        elif backend in THINNED:
            variants[item.nodeid.partition("[")[0], backend].append(item)
        elif ONLY_TRITON and not item.nodeid.startswith("tests/gpu/"):
            dropped.add(item)
    for (name, backend), every in variants.items():
        marker = every[0].get_closest_marker("interpreted")
        count = marker.args[0] if marker and backend == "triton" else THINNED[backend]
        if not name.startswith(SHARED_WITH_TRITON) or "/export/" in name:
            count = 0
        elif (ON_GPU and backend == "triton") or (count and os.environ.get("ALL_VARIANTS")):
            count = len(every)
        kept = {every[(2 * i + 1) * len(every) // (2 * count)] for i in range(count)}
        dropped.update(set(every) - kept)
    config.hook.pytest_deselected(items=[item for item in items if item in dropped])
    items[:] = [item for item in items if item not in dropped]


def use_backend(monkeypatch, name):
    forced = "native" if name in (*NATIVE, "numpy") else name.removeprefix("jax-")
    monkeypatch.setenv("CHAINCRF_BACKEND", forced)
    monkeypatch.setenv("CHAINCRF_ISA", name if name in NATIVE else "")
    if name in ON_ARRAYS:
        adapter = import_module(f"tests.{name.partition('-')[0]}.adapter")
        monkeypatch.setattr(oracle, "ARRAY_CHAIN", adapter.OnTensors)
    if name == "triton":
        if not find_spec("triton"):
            pytest.skip("Triton is not installed")
        use_triton(monkeypatch)
    native.default.cache_clear()
    torch.manual_seed(0)
    yield name
    native.default.cache_clear()


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    yield from use_backend(monkeypatch, request.param)


@pytest.fixture(params=NATIVE)
def native_backend(request, monkeypatch):
    yield from use_backend(monkeypatch, request.param)


@pytest.fixture
def threads():
    """A function that sets torch's thread count for the length of one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
