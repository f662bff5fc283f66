"""The back end that runs the Triton kernels, and leaves other queries to the portable one."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from chaincrf.engine.interface import NOT_FINITE, Chain, Likelihood, Objective, Spans
from chaincrf.errors import BackendError
from chaincrf.torch.chains import may_read_values
from chaincrf.torch.portable import Portable
from chaincrf.torch.triton import selfcheck

_CHECKS = {
    "likelihood": selfcheck.sums,
    "marginals": selfcheck.sums,
    "viterbi": selfcheck.maxima,
    "decode": selfcheck.maxima,
    "span_log_probs": selfcheck.spans,
}

# Loading a cached kernel takes less than this, so a longer first use means compiling.
_SILENT_SECONDS = 3.0


def _in_memory(*tensors: Tensor | None) -> bool:
    """False for a tensor that is empty or has no data of its own, such as a fake one."""
    plain = Tensor.__torch_dispatch__
    for tensor in tensors:
        if tensor is not None and (
            type(tensor).__torch_dispatch__ is not plain or not tensor.data_ptr()
        ):
            return False
    return True


@contextmanager
def _free_to_wait(tensor: Tensor) -> Iterator[None]:
    """Lift torch's ban on waiting for the GPU, which is meant for steps and not for first use."""
    mode = torch.cuda.get_sync_debug_mode() if tensor.is_cuda else 0
    if mode:
        torch.cuda.set_sync_debug_mode(0)
    try:
        yield
    finally:
        if mode:
            torch.cuda.set_sync_debug_mode(mode)


@contextmanager
def _announced_if_slow(num_tags: int) -> Iterator[None]:
    message = (
        f"note: chaincrf is compiling a GPU kernel for up to {num_tags} tags. "
        "That can take half a minute, and Triton keeps the result for later runs."
    )
    timer = threading.Timer(_SILENT_SECONDS, logging.getLogger("chaincrf").warning, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Triton(Portable):
    """See `Backend` for what each kernel computes.

    If Triton fails, that is an error where it was `forced`. Otherwise it is one warning, and the
    portable back end takes over for good.
    """

    def __init__(self, forced: bool) -> None:
        self.failure: str | None = None
        self._forced = forced
        self._launch: ModuleType | None = None
        self._checked: set[tuple[object, ...]] = set()
        # The threads of nn.DataParallel all make their first call at once.
        self._lock = threading.Lock()

    def likelihood(self, chain: Chain, objective: Objective, with_gradient: bool) -> Likelihood:
        result = None
        if _in_memory(objective.tags, objective.weights):
            result = self._run("likelihood", chain, objective, with_gradient)
        return result or super().likelihood(chain, objective, with_gradient)

    def marginals(self, chain: Chain) -> Tensor:
        result: Tensor | None = self._run("marginals", chain)
        return super().marginals(chain) if result is None else result

    def top_k(self, chain: Chain, k: int) -> tuple[Tensor, Tensor]:
        result = self._run("viterbi", chain) if k == 1 else None
        return result or super().top_k(chain, k)

    def decode(self, chain: Chain) -> tuple[list[list[int]], int]:
        return self._run("decode", chain) or super().decode(chain)

    def span_log_probs(self, chain: Chain, spans: Spans) -> tuple[Tensor, int]:
        result = self._run("span_log_probs", chain, spans) if _in_memory(*spans) else None
        return super().span_log_probs(chain, spans) if result is None else (result, NOT_FINITE)

    def _run(self, name: str, chain: Chain, *arguments: object) -> Any:
        """Run a kernel, or return None to leave the call to the portable back end."""
        if self.failure is None and chain.transitions.dim() == 2 and _in_memory(*chain):
            try:
                index = chain.emissions.get_device()
                if index < 0 or index == torch.cuda.current_device():
                    return self._run_here(name, chain, arguments)
                # Triton launches on the current device, wherever the tensors are.
                with torch.cuda.device(index):
                    return self._run_here(name, chain, arguments)
            except (torch.cuda.OutOfMemoryError, Warning):
                raise
            # Its compiler, the C compiler that it calls and the driver share no class of error.
            except Exception as error:
                self._give_up(error)
        if self.failure is not None and self._forced:
            raise BackendError(f"CHAINCRF_BACKEND=triton cannot run here: {self.failure}")
        return None

    def _run_here(self, name: str, chain: Chain, arguments: tuple[object, ...]) -> Any:
        if self._launch is None:
            self._launch = import_module("chaincrf.torch.triton.launch")
        launch, emissions = self._launch, chain.emissions
        tiles = launch.tiles_for(emissions.shape[2])
        if tiles is None:
            return None
        variant = _CHECKS[name], tiles.N, emissions.dtype, emissions.device
        if variant not in self._checked:
            if not may_read_values(emissions):
                warnings.warn(
                    "chaincrf's Triton kernels check themselves on first use, which cannot be done "
                    "while a CUDA graph is captured, so this graph holds the slower portable back "
                    "end. Run the step once before capturing it.",
                    RuntimeWarning,
                    stacklevel=2,
                )
                return None
            with self._lock:
                if variant not in self._checked:
                    with _free_to_wait(emissions), _announced_if_slow(tiles.N):
                        _CHECKS[name](launch, tiles, emissions)
                    self._checked.add(variant)
        return getattr(launch, name)(chain, tiles, *arguments)

    def _give_up(self, error: Exception) -> None:
        with self._lock:
            if self.failure is not None:
                return
            self.failure = f"{type(error).__name__}: {error}"
        if not self._forced:
            warnings.warn(
                f"chaincrf's Triton kernels cannot run here ({self.failure}). The portable back "
                "end runs instead: the same results, more slowly.",
                RuntimeWarning,
                stacklevel=2,
            )
