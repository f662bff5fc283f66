"""The segmenters beside jieba, rjieba and python-crfsuite, on one thread, with F1 beside speed.

    python benchmarks/segmenter_speed.py DATA [--models DIR] [--rounds N]

All cut the test sentences of uner_zh_gsdsimp, in turns. jieba and rjieba come with a dictionary of
their own, and were not trained on this corpus, whose rules for a word differ from theirs and from
those of the ready model `zh`.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jieba
import rjieba
from baseline import JOBS, Crfsuite, corpus_file
from tagging_speed import median_seconds

import chaincrf
from chaincrf import Tagger
from chaincrf.corpus import Sentence, read
from chaincrf.corpus.scoring.scores import score

JOB = JOBS["zh-cws"]
ENCODERS = ("bilstm", "linear")
TEXT = "他昨天在北京参加了会议。"
PEAK = "print(*[x.split()[1] for x in open('/proc/self/status') if 'VmHWM' in x], file=sys.stderr)"


def f1(gold: list[Sentence], cut: Callable[[str], list[str]]) -> str:
    found = [Sentence.from_tokens([x for x in cut(s.text) if x.strip()]) for s in gold]
    return f"{100 * score(gold, found, ['cws'])['cws']['f1']:.2f}"


def throughput(gold: list[Sentence], crfsuite: Crfsuite, folders: dict, rounds: int) -> None:
    texts = [sentence.text for sentence in gold]

    def by_crfsuite(text: str) -> list[str]:
        return list(crfsuite.annotate(Sentence(text, (), ())).tokens)

    def each(call: Callable) -> Callable[[], object]:
        return lambda: [call(text) for text in texts]

    rows = {
        "`jieba.lcut`": (each(jieba.lcut), jieba.lcut),
        "`rjieba.cut`": (each(rjieba.cut), rjieba.cut),
        "python-crfsuite": (each(crfsuite.tag), by_crfsuite),
    }
    for name, folder in folders.items():
        tagger = Tagger.load(folder)
        rows[f"`{name}`: `segment`"] = each(tagger.segment), tagger.segment
        rows[f"`{name}`: `tag`, one a call"] = each(lambda x, t=tagger: t.tag([x])), tagger.segment
        rows[f"`{name}`: `tag`, all in one call"] = partial(tagger.tag, texts), tagger.segment
    seconds = median_seconds([job for job, _ in rows.values()], rounds, time.perf_counter)
    print("| | F1 | µs a sentence | against jieba |\n|---|--:|--:|--:|")
    for (name, (_, cut)), taken in zip(rows.items(), seconds, strict=True):
        cells = name, f1(gold, cut), f"{1e6 * taken / len(texts):.1f}", f"{taken / seconds[0]:.3f}"
        print("|", " | ".join(cells), "|")


def start_up(folders: dict, rounds: int) -> None:
    # As pip does when it installs.
    compileall.compile_dir(Path(chaincrf.__file__).parent, quiet=1)
    programs = {
        "`import numpy`": "import numpy",
        "`jieba.lcut`": f"import jieba; jieba.lcut({TEXT!r})",
    }
    for name, folder in folders.items():
        loading = f"from chaincrf import Tagger; tagger = Tagger.load({str(folder)!r})"
        programs[f"`{name}`: `Tagger.load` and `tag`"] = f"{loading}; tagger.tag([{TEXT!r}])"
    command = ["tag", str(folders["bilstm"])]
    programs["`bilstm`: `chaincrf tag`"] = f"from chaincrf.cli import main; main({command})"
    peaks: dict[str, list[int]] = {name: [] for name in programs}

    def run(name: str) -> None:
        code = f"import sys\ntry: {programs[name]}\nfinally: {PEAK}"
        options = {"input": TEXT.encode(), "capture_output": True, "check": True}
        peaks[name].append(
            int(subprocess.run([sys.executable, "-c", code], **options).stderr.split()[-1])
        )

    seconds = median_seconds([partial(run, name) for name in programs], rounds, time.perf_counter)
    print("\n| A new process | ms | against NumPy | peak MB |\n|---|--:|--:|--:|")
    for name, taken in zip(programs, seconds, strict=True):
        peak = statistics.median(peaks[name]) / 1024
        print(f"| {name} | {1e3 * taken:.0f} | {taken / seconds[0]:.1f} | {peak:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument("--models", type=Path, help="as left by quality.py; or they are trained")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    train, dev, test = (
        corpus_file(arguments.data, JOB.corpus, x) for x in ("train", "dev", "test")
    )
    with tempfile.TemporaryDirectory() as scratch:
        models = arguments.models or Path(scratch)
        models.mkdir(parents=True, exist_ok=True)
        folders = {name: models / f"{name}-zh-cws" for name in ENCODERS}
        for name, folder in folders.items():
            if not folder.exists():
                Tagger.train(train, folder, dev=dev, tasks=["cws"], encoder=name)
        folders["zh"] = "zh"
        crfsuite = Crfsuite(JOB, arguments.data, models / "crfsuite-zh-cws")
        os.environ["OMP_NUM_THREADS"] = "1"
        throughput(list(read(test)), crfsuite, folders, arguments.rounds)
        start_up(folders, arguments.rounds)


if __name__ == "__main__":
    main()
