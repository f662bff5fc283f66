"""The speed of chaincrf.keras on each back end, beside tensorflow-addons.

Usage: python benchmarks/keras_speed.py --peer PYTHON [--rounds N]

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
JOBS = {"train": "Loss and gradient", "decode": "Decoding"}


class Worker:
    def __init__(self, python: str, name: str) -> None:
        environment = {**os.environ, "KERAS_BACKEND": name, "TF_CPP_MIN_LOG_LEVEL": "2"}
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", required=True, metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    args = parser.parse_args()
    backends = ["tensorflow", "jax", "torch"]
    workers = [Worker(args.peer, PEER), *(Worker(sys.executable, name) for name in backends)]
    print_machine()
    for job in args.jobs:
        print_header(JOBS[job], "batch x length x tags", PEER, *backends)
        for shape in SHAPES:
            t = medians(workers, job, shape, args.rounds)
            ours = [f"{duration(t[name])} ({t[PEER] / t[name]:.1f}x)" for name in backends]
            print_row([" x ".join(map(str, shape)), duration(t[PEER]), *ours])
    for worker in workers:
        worker.close()


if __name__ == "__main__":
    main()
