"""Interleaved timing, and Markdown tables of the results."""

import platform
import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

import torch

BURST_SECONDS = 0.01
# Idle OpenMP threads spin for about this long, which would slow another process.
SPIN_SECONDS = 0.01


def burst(job: Callable[[], object]) -> list[float]:
    """The seconds of each call in 10 ms. The first call finds cold caches, and is left out."""
    job()
    times: list[float] = []
    deadline = time.perf_counter() + BURST_SECONDS
    while (start := time.perf_counter()) < deadline or not times:
        job()
        times.append(time.perf_counter() - start)
    return times


def medians(
    jobs: Mapping[str, Callable[[], object]],
    rounds: int,
    elsewhere: Mapping[str, Callable[[], list[float]]] | None = None,
) -> dict[str, float]:
    """Each job's median seconds a call. The jobs `elsewhere` time their own bursts.

    Every round runs a burst of each job, in a new order, so that noise falls on all alike.
    """
    bursts = {name: partial(burst, job) for name, job in jobs.items()} | dict(elsewhere or {})
    times: dict[str, list[float]] = {name: [] for name in bursts}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(bursts), len(bursts)):
            times[name] += bursts[name]()
            if elsewhere:
                time.sleep(SPIN_SECONDS)
    return {name: statistics.median(values) for name, values in times.items()}


def warm_up() -> None:
    """Two seconds of threaded work, after which the threads have settled on their cores."""
    square, deadline = torch.randn(512, 512), time.perf_counter() + 2
    while time.perf_counter() < deadline:
        square @ square


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print("|" + "---|" * len(columns))


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_machine() -> None:
    # Imported here: the rest of this file also serves other versions of chaincrf.
    from chaincrf.torch import native

    processor = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        names = [line for line in info.read_text().splitlines() if line.startswith("model name")]
        processor = names[0].partition(": ")[2] if names else processor
    print(
        f"{processor}, {native.default().instruction_set}, {torch.get_num_threads()} threads, "
        f"torch {torch.__version__}, float32"
    )
