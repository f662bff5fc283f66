"""The CPU time of default training on one thread, beside that of another version of chaincrf.

Usage: python benchmarks/training_speed.py DATA [--other PYTHON] [--epochs N] [--jobs JOB...]

PYTHON is an interpreter that has the other version. The two runs take turns, an epoch each, so that
noise falls on both alike. They stop after N epochs, and the later epochs are taken to cost the mean
of those after the first. With `--epochs 20` every run is whole, and nothing is estimated.
"""

import argparse
import io
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

_EPOCH = re.compile(r"epoch +\d+/(\d+) .* dev \D+\d? ([\d.]+)")


class Pausing(io.StringIO):
    """Takes a run's progress. After each epoch it reports the time, and waits for its next turn."""

    def __init__(self) -> None:
        super().__init__()
        self.started = time.process_time()

    def write(self, text: str) -> int:
        if epoch := _EPOCH.match(text):
            print(time.process_time() - self.started, *epoch.groups(), flush=True)
            if not sys.stdin.readline():
                sys.exit()
            self.started = time.process_time()
        return len(text)


def serve() -> None:
    """One version's side. Importing torch is not timed."""
    import torch  # noqa: F401

    from chaincrf import Tagger

    arguments = json.loads(sys.stdin.readline())
    sys.stderr = Pausing()
    try:
        Tagger.train(**arguments, device="cpu", progress=True)
    finally:
        sys.stderr = sys.__stderr__


class Run:
    """A training run in a process of its own, which works only while `advance` waits for it."""

    def __init__(self, python: str, arguments: dict, stack: ExitStack) -> None:
        out = stack.enter_context(tempfile.TemporaryDirectory())
        self._process = stack.enter_context(
            subprocess.Popen(
                [python, __file__, "--serve"], env={**os.environ, "OMP_NUM_THREADS": "1"},
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
            )
        )  # fmt: skip
        self._message = json.dumps({**arguments, "out": out})
        self.seconds: list[float] = []
        """Each epoch's. The first includes reading the files and building the model."""
        self.epochs, self.best, self.has_ended = 0, 0.0, False

    def advance(self) -> None:
        if self.has_ended:
            return
        print(self._message, file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline().split():
            self.seconds.append(float(answer[0]))
            self.epochs, self.best = int(answer[1]), max(self.best, float(answer[2]))
        elif self._process.wait():
            sys.exit(f"training failed under {self._process.args[0]}")
        else:
            self.epochs, self.has_ended = len(self.seconds), True

    @property
    def an_epoch(self) -> float:
        return statistics.mean(self.seconds[1:])

    @property
    def whole(self) -> float:
        return self.seconds[0] + self.an_epoch * (self.epochs - 1)


def main() -> None:
    # Imported here, since the other version's side may lack what they import.
    from baseline import JOBS, corpus_file
    from timing import print_header, print_row

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument("--other", metavar="PYTHON")
    parser.add_argument("--epochs", type=int, default=3, choices=range(2, 21), metavar="N")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=["zh-ner", "zh-cws", "en-pos"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    pythons = {"this": sys.executable} | ({"other": options.other} if options.other else {})
    print_header(
        "CPU seconds of default training", "job", "version", "epochs timed", "start and first",
        "each later", "whole run", "of the other's", "best dev score so far",
    )  # fmt: skip
    for name in options.jobs:
        job = JOBS[name]
        train, dev = (str(corpus_file(options.data, job.corpus, x)) for x in ("train", "dev"))
        arguments = {"files": train, "dev": dev, "tasks": [job.task], "seed": options.seed}
        with ExitStack() as stack:
            runs = {version: Run(python, arguments, stack) for version, python in pythons.items()}
            for _ in range(options.epochs):
                for run in runs.values():
                    run.advance()
        for version, run in runs.items():
            seconds = (f"{x:.2f}" for x in (run.seconds[0], run.an_epoch, run.whole))
            share = f"{run.whole / runs['other'].whole:.2f}" if options.other else ""
            timed = f"{len(run.seconds)} of {run.epochs}"
            print_row([name, version, timed, *seconds, share, f"{run.best:.2f}"])


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
