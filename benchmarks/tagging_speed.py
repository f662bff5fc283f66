"""Tagging speed of the default model beside python-crfsuite, features included on both sides.

    python benchmarks/tagging_speed.py DATA [--models DIR] [--threads N]

Both tag the dev and test text of each corpus, in turns. CRFsuite is given its units and returns
tags. `Tagger.tag` does more: it returns words and entities with their offsets and probabilities.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from baseline import JOBS, Crfsuite, corpus_file, units_of

from chaincrf import Tagger
from chaincrf.corpus import read


def median_seconds(
    calls: list[Callable[[], object]], rounds: int, clock: Callable[[], float]
) -> list[float]:
    """Each call's median time. The first round warms up, and is not counted."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(1 + rounds):
        for call, seconds in zip(calls, times, strict=True):
            start = clock()
            call()
            seconds.append(clock() - start)
    return [statistics.median(seconds[1:]) for seconds in times]


def measure(name: str, models: Path, arguments: argparse.Namespace) -> None:
    job, folder = JOBS[name], models / f"{arguments.encoder}-{name}"
    train, dev = (corpus_file(arguments.data, job.corpus, split) for split in ("train", "dev"))
    theirs = Crfsuite(job, arguments.data, models / f"crfsuite-{name}")
    if not folder.exists():
        Tagger.train(train, folder, dev=dev, tasks=[job.task], encoder=arguments.encoder)
    ours = Tagger.load(folder, device="cpu")
    files = [corpus_file(arguments.data, job.corpus, split) for split in arguments.splits]
    texts = [units_of(job, sentence) for file in files for sentence in read(file)]
    count = sum(map(len, texts))

    def on_threads(threads: int) -> Callable[[], object]:
        def tag() -> object:
            os.environ["OMP_NUM_THREADS"] = str(threads)
            return ours.tag(texts)

        return tag

    calls = [lambda: [theirs.tag(text) for text in texts], *map(on_threads, arguments.threads)]
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    base, *others = median_seconds(calls, arguments.rounds, clock)
    cells = [f"{job.corpus}, {job.task}", f"{count:,}", f"{count / base:,.0f}"]
    cells += [f"{count / seconds:,.0f} ({base / seconds:.2f}x)" for seconds in others]
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    threads = os.cpu_count() or 1
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument(
        "--models", type=Path, help="as left by quality.py; any that is missing is trained"
    )
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--encoder", choices=("bilstm", "cnn", "linear"), default="bilstm")
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, threads}))
    parser.add_argument("--splits", nargs="+", choices=("dev", "test"), default=["dev", "test"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--cpu-time", action="store_true", help="count CPU time, for a busy machine"
    )
    arguments = parser.parse_args()
    ours = [f"{arguments.encoder}, {count} thread(s)" for count in arguments.threads]
    print("Tokens (in Chinese, characters) a second\n")
    print("|", " | ".join(["corpus", "tokens", "CRFsuite", *ours]), "|")
    print("|---|" + "--:|" * (2 + len(ours)), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        models = arguments.models or Path(scratch)
        models.mkdir(parents=True, exist_ok=True)
        for name in arguments.jobs:
            measure(name, models, arguments)


if __name__ == "__main__":
    main()
