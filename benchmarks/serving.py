"""What it costs to serve each of some models, such as one on torch and its exports.

    python benchmarks/serving.py TEST_FILE MODEL... [--threads N] [--cpu-time]

Each model runs in a process of its own, and they take turns. Brackets say how many times better a
figure is than the first model's. Memory is the process's peak, so this needs Linux or macOS.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

from chaincrf import Tagger
from chaincrf.corpus import read

TURN = 20  # sentences, when they come one a call
FIRST_RESULT = """
import sys
from chaincrf import Tagger
Tagger.load(sys.argv[1], device="cpu").tag(sys.argv[2:])
import os, time
print(time.process_time(), flush=True)
os._exit(0)
"""


@cache
def tagger(model: Path) -> Tagger:
    return Tagger.load(model, device="cpu")


def seconds_to_tag(model: Path, calls: list[list[str]], cpu_time: bool) -> float:
    clock, loaded = time.process_time if cpu_time else time.perf_counter, tagger(model)
    start = clock()
    for texts in calls:
        loaded.tag(texts)
    return clock() - start


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def f1(model: Path, file: Path) -> str:
    scores = tagger(model).evaluate(file)
    return ", ".join(f"{x} {100 * scores[x]['f1']:.2f}" for x in tagger(model).tasks if x in scores)


def seconds_to_first_result(model: Path, text: str, cpu_time: bool) -> float:
    """From starting Python."""
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", FIRST_RESULT, model, text])
    return float(printed) if cpu_time else time.perf_counter() - start


def measure(arguments: argparse.Namespace, workers: dict[Path, ProcessPoolExecutor]) -> None:
    sentences = read(arguments.file)
    step = max(1, len(sentences) // (arguments.sentences or len(sentences)))
    texts, cpu_time = [sentence.text for sentence in sentences[::step]], arguments.cpu_time

    def milliseconds(turns: list[list[list[str]]]) -> list[float]:
        """Each model's time a sentence, over turns of some calls each."""
        totals = dict.fromkeys(workers, 0.0)
        for calls in turns:
            for model, worker in workers.items():
                totals[model] += worker.submit(seconds_to_tag, model, calls, cpu_time).result()
        count = sum(len(call) for calls in turns for call in calls)
        return [1000 * total / count for total in totals.values()]

    def memory() -> list[float]:
        return [worker.submit(peak_megabytes).result() for worker in workers.values()]

    singles = [[text] for text in texts]
    milliseconds([singles[:3]])  # to warm up
    turns = [singles[start : start + TURN] for start in range(0, len(texts), TURN)]
    columns = {"ms a sentence, one a call": milliseconds(turns), "MB of memory": memory()}
    columns["ms a sentence, all in one call"] = milliseconds([[texts]] * arguments.rounds)
    columns["MB of memory after that"] = memory()
    starts = [
        [seconds_to_first_result(model, texts[0], cpu_time) for model in workers]
        for _ in range(arguments.rounds)
    ]
    columns["s to the first result"] = list(map(statistics.median, zip(*starts, strict=True)))
    columns["MB on disk"] = [
        sum(path.stat().st_size for path in model.rglob("*") if path.is_file()) / 1e6
        for model in workers
    ]
    print(f"{len(texts)} sentences timed, on {arguments.threads} thread(s)\n")
    print("| model | F1 |", " | ".join(columns), "|\n|---|---|" + "--:|" * len(columns))
    for row, (model, worker) in enumerate(workers.items()):
        cells = [model.name, worker.submit(f1, model, arguments.file).result()]
        for values in columns.values():
            figure = f"{values[row]:,.0f}" if values[row] >= 100 else f"{values[row]:.3g}"
            cells.append(f"{figure} ({values[0] / values[row]:.1f}x)" if row else figure)
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="a labelled file")
    parser.add_argument("models", nargs="+", type=Path, help="model folders of any kind")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--sentences", type=int, help="time only about this many; F1 is on all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--cpu-time", action="store_true", help="count CPU time, for a busy machine"
    )
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(arguments.threads)
    context = multiprocessing.get_context("spawn")
    measure(arguments, {model: ProcessPoolExecutor(1, context) for model in arguments.models})


if __name__ == "__main__":
    main()
