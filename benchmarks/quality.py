"""Train the tagger with its defaults on public corpora, and score it beside CRFsuite.

    python benchmarks/quality.py DATA [--rows crfsuite bilstm cnn linear three-heads]

DATA holds the folders uner_zh_gsdsimp, ud_zh_gsd_r1.4, ud_en_ewt, wnut17, cmeee and ncbi_disease.
A time covers all of training: reading, features, every epoch with its dev score, and saving.
Only the outermost entities count, as CRFsuite finds no others: see nested.py for those.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from baseline import JOBS, Crfsuite, Job, corpus_file

from chaincrf import Tagger
from chaincrf.corpus import read
from chaincrf.corpus.scoring.scores import score

ROWS = ("crfsuite", "bilstm", "cnn", "linear", "three-heads")
SIMPLIFIED, TRADITIONAL = "uner_zh_gsdsimp", "ud_zh_gsd_r1.4"


class Benchmark:
    def __init__(self, arguments: argparse.Namespace, models: Path) -> None:
        self.arguments, self.models = arguments, models
        self.times = ""

    def file(self, corpus: str, split: str | None = None) -> Path:
        return corpus_file(self.arguments.data, corpus, split or self.arguments.split)

    @contextmanager
    def timed(self) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self.times = f"{time.perf_counter() - wall:.0f} | {time.process_time() - cpu:.0f}"

    def show(self, model: str, corpus: str, task: str, scores: dict) -> None:
        measure = "accuracy" if task == "pos" and "cws" not in scores else "f1"
        cells = [model, corpus, f"{task} {measure}", f"{100 * scores[task][measure]:.2f}"]
        print("|", " | ".join([*cells, self.times]), "|", flush=True)

    def train(self, name: str, datasets: dict[str, str], **options: object) -> Tagger:
        """`datasets` names, for each corpus, the heads that it trains."""
        train, dev = (
            [f"{self.file(corpus, split)}:{tasks}" for corpus, tasks in datasets.items()]
            for split in ("train", "dev")
        )
        options |= {"tasks": list(datasets.values()), "seed": self.arguments.seed, "flat": True}
        with self.timed():
            return Tagger.train(train, self.models / name, dev=dev, overwrite=True, **options)

    def crfsuite(self, name: str, job: Job) -> None:
        model = self.models / f"crfsuite-{name}"
        model.unlink(missing_ok=True)
        with self.timed():
            tagger = Crfsuite(job, self.arguments.data, model)
        gold = read(self.file(job.corpus), flat=True)
        scores = score(gold, [tagger.annotate(sentence) for sentence in gold], [job.task])
        self.show("CRFsuite", job.corpus, job.task, scores)

    def built_in(self, encoder: str, name: str, job: Job) -> None:
        tagger = self.train(f"{encoder}-{name}", {job.corpus: job.task}, encoder=encoder)
        self.show(encoder, job.corpus, job.task, tagger.evaluate(self.file(job.corpus), flat=True))

    def three_heads(self) -> None:
        """The two corpora hold the same sentences, in simplified and in traditional script."""
        datasets = {SIMPLIFIED: "cws,ner", TRADITIONAL: "cws,pos"}
        tagger = self.train("three-heads", datasets)
        for (corpus, tasks), script in zip(
            datasets.items(), ("simplified", "traditional"), strict=True
        ):
            scores = tagger.evaluate(f"{self.file(corpus)}:{tasks}")
            for task in tasks.split(","):
                self.show("bilstm, three heads", f"{corpus} ({script})", task, scores)

    def run(self) -> None:
        rows = self.arguments.rows
        print(f"torch {torch.__version__}, {torch.get_num_threads()} thread(s)\n")
        print(f"| model | corpus | measure | {self.arguments.split} | wall s | CPU s |")
        print("|---|---|---|--:|--:|--:|", flush=True)
        for name in self.arguments.jobs:
            if "crfsuite" in rows:
                self.crfsuite(name, JOBS[name])
            for encoder in ("bilstm", "cnn", "linear"):
                if encoder in rows:
                    self.built_in(encoder, name, JOBS[name])
        if "three-heads" in rows:
            self.three_heads()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument(
        "--jobs", nargs="+", choices=JOBS, default=list(JOBS), help="for the first four rows"
    )
    parser.add_argument("--split", choices=("dev", "test"), default="test", help="what to score")
    parser.add_argument(
        "--models", type=Path, help="keep the models here, replacing any from an earlier run"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        models = arguments.models or Path(scratch)
        models.mkdir(parents=True, exist_ok=True)
        Benchmark(arguments, models).run()


if __name__ == "__main__":
    main()
