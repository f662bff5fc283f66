"""The `backend` fixture runs a test on every back end and instruction set of this machine."""

import os
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from chaincrf.engine import library
from chaincrf.torch import native
from tests.engine import oracle
from tests.gpu.running import ON_GPU, use_triton

# benchmarks/gpu.py runs the Triton tests alone, with no native kernels and no Hypothesis.
ONLY_TRITON = bool(os.environ.get("ONLY_TRITON"))

if ONLY_TRITON:
    # These have no test of Triton, and need NumPy.
    collect_ignore = ["engine/test_lstm.py", "torch/export"]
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
BACKENDS = [*NATIVE, *([] if SANITIZED else ["portable", "triton"]), "numpy"]
SHARED_WITH_TRITON = ("tests/engine/", "tests/torch/", "tests/cli/test_info.py", "tests/gpu/")


def pytest_configure(config):
    config.addinivalue_line("markers", "numpy: NumPy's LinearChain also answers `Case.chain`")
    config.addinivalue_line(
        "markers",
        "interpreted(n): Triton's interpreter runs n of this test's parameter sets, evenly spaced; "
        "2 by default, and all with INTERPRET_ALL=1 unless n is 0",
    )


def pytest_collection_modifyitems(config, items):
    """Choose the tests that the Triton kernels run. A GPU runs the whole of the shared suite."""
    variants, dropped = defaultdict(list), set()
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if parameters.get("backend") == "triton":
            variants[item.nodeid.partition("[")[0]].append(item)
        elif parameters.get("backend") == "numpy":
            if ONLY_TRITON or not item.get_closest_marker("numpy"):
                dropped.add(item)
        elif ONLY_TRITON and not item.nodeid.startswith("tests/gpu/"):
            dropped.add(item)
    for name, every in variants.items():
        marker = every[0].get_closest_marker("interpreted")
        count = marker.args[0] if marker else 2
        if not name.startswith(SHARED_WITH_TRITON) or "/export/" in name:
            count = 0
        elif ON_GPU or (count and os.environ.get("INTERPRET_ALL")):
            count = len(every)
        kept = {every[(2 * i + 1) * len(every) // (2 * count)] for i in range(count)}
        dropped.update(set(every) - kept)
    config.hook.pytest_deselected(items=[item for item in items if item in dropped])
    items[:] = [item for item in items if item not in dropped]


def use_backend(monkeypatch, name):
    monkeypatch.setenv("CHAINCRF_BACKEND", "native" if name in (*NATIVE, "numpy") else name)
    monkeypatch.setenv("CHAINCRF_ISA", name if name in NATIVE else "")
    if name == "numpy":
        from tests.numpy.adapter import OnTensors

        monkeypatch.setattr(oracle, "NUMPY_CHAIN", OnTensors)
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
