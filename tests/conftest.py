"""The `backend` fixture runs a test on every back end and instruction set of this machine."""

import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from chaincrf.kernels import native
from chaincrf.kernels.native import library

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
BACKENDS = [*native.instruction_sets(), *([] if SANITIZED else ["portable"])]


def use_backend(monkeypatch, name):
    monkeypatch.setenv("CHAINCRF_BACKEND", "portable" if name == "portable" else "native")
    monkeypatch.setenv("CHAINCRF_ISA", "" if name == "portable" else name)
    native.default.cache_clear()
    torch.manual_seed(0)
    yield name
    native.default.cache_clear()


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    yield from use_backend(monkeypatch, request.param)


@pytest.fixture(params=native.instruction_sets())
def native_backend(request, monkeypatch):
    yield from use_backend(monkeypatch, request.param)


@pytest.fixture
def threads():
    """A function that sets torch's thread count for the length of one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
