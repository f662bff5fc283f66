"""Describes the back ends that run on this machine, for `chaincrf info`."""

import os
import warnings
from importlib import import_module

import torch

from chaincrf.engine import library
from chaincrf.engine.interface import Chain
from chaincrf.errors import BackendError
from chaincrf.torch import native
from chaincrf.torch.dispatch import backend_for
from chaincrf.torch.triton import Triton


def describe() -> dict[str, str]:
    facts = {"torch": str(torch.__version__)}
    try:
        kernels = native.default()
    except library.NotBuiltError as error:
        facts["back ends"] = f"portable ({error})"
    else:
        facts["back ends"] = "native, portable"
        supported = ", ".join(library.instruction_sets())
        facts["instruction set"] = f"{kernels.instruction_set} (of {supported})"
    facts["threads"] = str(torch.get_num_threads())
    if triton := _triton_version():
        facts["back ends"] = f"triton, {facts['back ends']}"
        facts["triton"] = triton
    return facts | _by_device()


def _triton_version() -> str | None:
    try:
        return str(import_module("triton").__version__)
    except ImportError:
        return None


def _by_device() -> dict[str, str]:
    devices, facts, errors = {"on the CPU": "cpu"}, {}, []
    if torch.cuda.is_available():
        devices["on the GPU"] = "cuda"
        facts["GPU"] = torch.cuda.get_device_name()
    for place, device in devices.items():
        try:
            facts[place] = _what_runs(device)
        except BackendError as error:
            facts[place] = f"nothing ({error})"
            errors.append(error)
    if len(errors) == len(devices):
        raise errors[-1]
    return facts


def _what_runs(device: str) -> str:
    scores = torch.zeros(1, 1, 1, device=device)
    backend = backend_for(scores)
    if isinstance(backend, Triton):
        # Only a launch shows whether Triton can compile and run here.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            backend.top_k(Chain(scores, scores[0], scores[0, 0], scores[0, 0], None, None), 1)
        if backend.failure is not None:
            return f"portable ({backend.failure})"
    forced = " (set by CHAINCRF_BACKEND)" if os.environ.get("CHAINCRF_BACKEND") else ""
    return type(backend).__name__.lower() + forced
