"""Interleaved timing, and Markdown tables of the results."""

import platform
import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import torch

from chaincrf.torch import native

BURST_SECONDS = 0.01


def medians(jobs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each job's median seconds a call.

    Every round runs each job, in a new order, so that noise falls on all alike. A job runs once
    untimed and then for 10 ms, since the first call after another job finds cold caches.
    """
    times: dict[str, list[float]] = {name: [] for name in jobs}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(jobs), len(jobs)):
            jobs[name]()
            deadline = time.perf_counter() + BURST_SECONDS
            while (start := time.perf_counter()) < deadline or not times[name]:
                jobs[name]()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(columns)
    print("|" + "---|" * len(columns))


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_machine() -> None:
    processor = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        names = [line for line in info.read_text().splitlines() if line.startswith("model name")]
        processor = names[0].partition(": ")[2] if names else processor
    print(
        f"{processor}, {native.default().instruction_set}, {torch.get_num_threads()} threads, "
        f"torch {torch.__version__}, float32"
    )
