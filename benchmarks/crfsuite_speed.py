"""chaincrf.crfsuite beside sklearn-crfsuite: time, peak memory and accuracy.

    python benchmarks/crfsuite_speed.py DATA [--jobs ...] [--copies N] [--algorithm NAME]
    OMP_NUM_THREADS=1 python benchmarks/crfsuite_speed.py DATA --ratios [--jobs ...]

Each fit runs in a process of its own, from the dicts to the saved model, with c1 = c2 = 0.1 and 100
iterations. Its memory is what the process needs at its peak beyond the dicts (Linux only). Then
both tag the test set with sklearn-crfsuite's model, in turns. `--copies` repeats the training set,
with each copy's rarer words changed so that the features grow as well.

`--ratios` gives our CPU time as a multiple of sklearn-crfsuite's, in one process: for each online
algorithm on the first `--sentences`, and for features that are NumPy scalars on a quarter of those.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import sklearn_crfsuite
from baseline import JOBS, corpus_file, gold_tags, units_of
from tagging_speed import median_seconds

from chaincrf import crfsuite
from chaincrf.corpus import read

CONTESTANTS = {"theirs": sklearn_crfsuite.CRF, "ours": crfsuite.CRF}
PENALTIES = {"lbfgs": {"c1": 0.1, "c2": 0.1}, "l2sgd": {"c2": 0.1}}


def features(units: Sequence[str], by_character: bool) -> list[dict]:
    """The usual dicts, of 15 features a token."""
    lower, tokens = ["<s>", "<s>", *(unit.lower() for unit in units), "</s>", "</s>"], []
    for at, unit in enumerate(units):
        a, b, c, d, e = lower[at : at + 5]
        token = {
            "bias": 1.0,
            "-2": a,
            "-1": b,
            "word": c,
            "+1": d,
            "+2": e,
            "digit": unit.isdigit(),
        }
        token |= {"title": unit.istitle(), "upper": unit.isupper(), "alpha": unit.isalpha()}
        if by_character:
            token |= {"-2-1": a + b, "-1+0": b + c, "+0+1": c + d, "+1+2": d + e, "-1+1": b + d}
        else:
            token |= {
                "[:2]": c[:2],
                "[:3]": c[:3],
                "[-2:]": c[-2:],
                "[-3:]": c[-3:],
                "-1[-2:]": b[-2:],
            }
        tokens.append(token)
    return tokens


def load(data: Path, name: str, split: str, copies: int = 1) -> tuple[list, list]:
    job = JOBS[name]
    sentences = read(corpus_file(data, job.corpus, split))
    texts = [units_of(job, sentence) for sentence in sentences]
    counts = Counter(unit for text in texts for unit in text)
    texts += [
        [x if counts[x] > 5 else f"{n}{x}" for x in text]
        for n in range(1, copies)
        for text in texts
    ]
    labels = [list(gold_tags(job, sentence)) for sentence in sentences]
    return [features(text, job.by_character) for text in texts], labels * copies


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def fit(who: str, name: str, path: str, arguments: argparse.Namespace) -> tuple[float, float, str]:
    X, y = load(arguments.data, name, "train", arguments.copies)
    penalties = PENALTIES.get(arguments.algorithm, {})
    crf = CONTESTANTS[who](
        arguments.algorithm, max_iterations=arguments.iterations, model_filename=path, **penalties
    )
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before, start = megabytes("VmRSS"), time.perf_counter()
    crf.fit(X, y)
    seconds, memory = time.perf_counter() - start, megabytes("VmHWM") - before
    accuracy = crf.score(*load(arguments.data, name, "test"))
    return seconds, memory, f"{100 * accuracy:.2f}%, {len(crf.state_features_):,} weights"


def measure(name: str, folder: str, arguments: argparse.Namespace) -> None:
    fits = []
    for who in CONTESTANTS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            fits.append(pool.submit(fit, who, name, f"{folder}/{who}", arguments).result())
    X, _ = load(arguments.data, name, "test")
    short = [xseq[:8] for xseq in X]
    both = [kind(model_filename=f"{folder}/theirs") for kind in CONTESTANTS.values()]
    if both[0].predict(X).tolist() != both[1].predict(X).tolist():
        raise SystemExit("the two tag differently")
    calls = [lambda crf=crf: crf.predict(X) for crf in both]
    calls += [lambda crf=crf: list(map(crf.predict_single, short)) for crf in both]
    times = median_seconds(calls, 7, time.perf_counter)
    (slow, more, theirs), (fast, less, ours) = fits
    cells = [
        f"{JOBS[name].corpus}, {JOBS[name].task}",
        f"{slow:.1f} / {fast:.2f} s ({slow / fast:.1f}x)",
        f"{more:.0f} / {less:.0f} MB",
        f"{times[0] / times[1]:.1f}x",
        f"{times[2] / times[3]:.1f}x",
        f"{theirs} / {ours}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def as_scalars(token: dict) -> dict:
    """The same features as `np.str_`, `np.bool_` and `np.float64`."""
    return {key: np.array(value)[()] for key, value in token.items()}


def with_vector(vectors: dict, token: dict) -> dict:
    """The features, and one more for each `np.float32` of the word's vector."""
    return token | {f"v{n}": value for n, value in enumerate(vectors[token["word"]])}


def ratios(name: str, arguments: argparse.Namespace) -> None:
    def report(what: str, times: list[float], accuracy: str = "") -> None:
        seconds = f"{times[0]:.3f} / {times[1]:.3f} s"
        print(
            f"| {name} | {what} | {seconds} | {times[1] / times[0]:.2f} | {accuracy} |", flush=True
        )

    def fit_both(what: str, algorithm: str, train: Sequence[list], test: Sequence[list]) -> list:
        options = {"max_iterations": arguments.iterations, **PENALTIES.get(algorithm, {})}
        both, times = [kind(algorithm, **options) for kind in CONTESTANTS.values()], []
        for crf in both:
            start = time.process_time()
            crf.fit(*train)
            times.append(time.process_time() - start)
        report(what, times, " / ".join(f"{100 * crf.score(*test):.2f}" for crf in both))
        return both

    train = [part[: arguments.sentences] for part in load(arguments.data, name, "train")]
    test = load(arguments.data, name, "test")
    for algorithm in ("ap", "pa", "arow", "l2sgd"):
        fit_both(f"`fit` with `{algorithm}`", algorithm, train, test)

    few = arguments.sentences // 4
    vectors = defaultdict(partial(np.random.default_rng(0).standard_normal, 50, np.float32))
    for what, change in (("scalars", as_scalars), ("vectors", partial(with_vector, vectors))):
        changed = [
            ([list(map(change, xseq)) for xseq in X[:few]], y[:few]) for X, y in (train, test)
        ]
        theirs, _ = fit_both(f"`fit` on NumPy {what}", "lbfgs", *changed)
        X, ours = changed[1][0], crfsuite.CRF(model_filename=theirs.modelfile.name)
        if theirs.predict(X).tolist() != ours.predict(X).tolist():
            raise SystemExit("the two tag differently")
        calls = [partial(crf.predict, X) for crf in (theirs, ours)]
        report(f"`predict` on NumPy {what}", median_seconds(calls, 5, time.process_time))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=["en-pos", "zh-ner", "zh-cws"])
    parser.add_argument("--copies", type=int, default=1)
    parser.add_argument("--algorithm", default="lbfgs")
    parser.add_argument("--iterations", type=int, default=100)
    parser.add_argument("--ratios", action="store_true")
    parser.add_argument("--sentences", type=int, default=2000)
    arguments = parser.parse_args()
    print("sklearn-crfsuite / chaincrf\n")
    if arguments.ratios:
        print("| corpus | call | CPU time | ratio | test accuracy |\n|---|---|---|---|---|")
        for name in arguments.jobs:
            ratios(name, arguments)
        return
    print("| corpus | `fit` | memory | `predict` | 8 tokens a call | test accuracy, size |")
    print("|---|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.jobs:
            measure(name, folder, arguments)


if __name__ == "__main__":
    main()
