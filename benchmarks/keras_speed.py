"""The speed of chaincrf.keras on each back end, beside a softmax and tensorflow-addons.

Usage: python benchmarks/keras_speed.py [--peer PYTHON] [--rounds N] [--jobs ...] [--backends ...]

PYTHON belongs to an environment with tensorflow-cpu 2.15.1 and tensorflow-addons 0.23.0. Each
contestant is a process of its own, and they take turns, so that noise falls on all alike.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

from timing import duration, print_header, print_machine, print_row

WORKER = Path(__file__).with_name("keras_speed_worker.py")
SHAPES = [(32, 128, 4), (32, 128, 9), (32, 128, 17), (32, 128, 64), (16, 128, 256), (1, 40, 17)]
PEER = "tensorflow-addons"
BACKENDS = ["tensorflow", "jax", "torch"]
TITLES = {
    "softmaxes": "Loss and gradient, and their cost in softmaxes",
    "fit": "A step of `fit` of the BiLSTM example, and its cost in steps with a softmax",
    "train": "Loss and gradient",
    "decode": "Decoding",
}
# The job with the CRF, the same with a softmax, and the shapes.
BESIDE_A_SOFTMAX = {
    "softmaxes": ("train", "softmax", [(32, 128, 17), (32, 128, 64)]),
    "fit": ("fit", "fit_softmax", [(32, 128, 17), (32, 48, 17), (32, 128, 65)]),
}


class Worker:
    def __init__(self, python: str, name: str) -> None:
        environment = {**os.environ, "KERAS_BACKEND": name, "TF_CPP_MIN_LOG_LEVEL": "2"}
        # Page faults can make a softmax ten times slower, which would flatter the CRF.
        environment |= dict.fromkeys(
            ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), "1000000000"
        )
        self.name = name
        self.process = subprocess.Popen(
            [python, WORKER, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )

    def ask(self, job: str, shape: tuple[int, int, int]) -> dict:
        print(json.dumps([job, shape]), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"the {self.name} process has failed")
        return json.loads(line)

    def close(self) -> None:
        self.process.stdin.close()
        self.process.wait()


def medians(workers: list[Worker], job: str, shape: tuple[int, int, int], rounds: int) -> dict:
    times: dict[str, list[float]] = {worker.name: [] for worker in workers}
    order, answers = random.Random(0), []
    for _ in range(rounds):
        for worker in order.sample(workers, len(workers)):
            reply = worker.ask(job, shape)
            times[worker.name] += reply["seconds"]
            answers.append(reply["answer"])
    if max(answers) - min(answers) > 1e-4 * abs(max(answers)):
        raise SystemExit(f"the answers to {job} at {shape} differ: {sorted(set(answers))}")
    return {name: statistics.median(values) for name, values in times.items()}


def with_speed_up(times: dict[str, float], name: str) -> str:
    if name == PEER or PEER not in times:
        return duration(times[name])
    return f"{duration(times[name])} ({times[PEER] / times[name]:.1f}x)"


def beside_a_softmax(
    worker: Worker, jobs: tuple[str, str], shape: tuple[int, int, int], rounds: int
) -> str:
    """The ratio is the median of each round's own, which a slow spell of the machine spares."""
    times: dict[str, list[float]] = {job: [] for job in jobs}
    for turn in range(rounds):
        for job in jobs[::-1] if turn % 2 else jobs:
            times[job].append(statistics.median(worker.ask(job, shape)["seconds"]))
    ours, plain = times.values()
    ratio = statistics.median(a / b for a, b in zip(ours, plain, strict=True))
    return f"{duration(statistics.median(ours))} ({ratio:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--jobs", nargs="+", choices=list(TITLES), default=list(TITLES))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    args = parser.parse_args()
    ours = [Worker(sys.executable, name) for name in args.backends]
    peers = [Worker(args.peer, PEER)] if args.peer else []
    print_machine()
    for job in args.jobs:
        workers = ours if job in BESIDE_A_SOFTMAX else peers + ours
        print_header(TITLES[job], "batch x length x tags", *(worker.name for worker in workers))
        *pair, shapes = BESIDE_A_SOFTMAX.get(job, [SHAPES])
        for shape in shapes:
            if pair:
                cells = [beside_a_softmax(worker, pair, shape, args.rounds) for worker in workers]
            else:
                t = medians(workers, job, shape, args.rounds)
                cells = [with_speed_up(t, worker.name) for worker in workers]
            print_row([" x ".join(map(str, shape)), *cells])
    for worker in peers + ours:
        worker.close()


if __name__ == "__main__":
    main()
