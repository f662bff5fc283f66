"""Measure what a teacher, vectors, a lexicon and partial labels give the default model.

    python benchmarks/little_data.py DATA --models models [--rows teacher vectors lexicon ...]

DATA is as for quality.py, with zh_wiki_raw/sentences.txt too. A model that is in --models already
is not trained again, so the teacher is made once.
"""

import argparse
import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import jieba
from baseline import JOBS, corpus_file

from chaincrf import Tagger
from chaincrf.corpus import Sentence, read
from chaincrf.corpus.write import write

ROWS = ("teacher", "vectors", "lexicon", "partial", "calibration", "speed")
ENCODERS = {"zh": "google-bert/bert-base-chinese", "en": "google-bert/bert-base-uncased"}
JIEBA = Path(jieba.__file__).with_name("dict.txt")


def only(types: Iterable[str], sentences: Sequence[Sentence]) -> list[Sentence]:
    kept = (tuple(e for e in s.entities if e.type in types) for s in sentences)
    return [replace(s, entities=x) for s, x in zip(sentences, kept, strict=True)]


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.models = arguments, arguments.models
        self.raw = arguments.data / "zh_wiki_raw" / "sentences.txt"

    def file(self, corpus: str, split: str | None = None) -> Path:
        return corpus_file(self.arguments.data, corpus, split or self.arguments.split)

    def train(self, name: str, job: str, files: object = None, **options: object) -> Tagger:
        corpus, out = JOBS[job].corpus, self.models / f"{job}-{name}"
        options = {"dev": self.file(corpus, "dev"), "tasks": JOBS[job].task} | options
        if (out / "model.json").exists() and not (out / "checkpoint.safetensors").exists():
            return Tagger.load(out)
        files = files or self.file(corpus, "train")
        return Tagger.train(files, out, resume=True, seed=self.arguments.seed, **options)

    def show(self, name: str, job: str, files: object = None, **options: object) -> None:
        tagger = self.train(name, job, files, **options)
        scores = tagger.evaluate(self.file(JOBS[job].corpus))
        folder = self.models / f"{job}-{name}"
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
        for task in tagger.tasks:
            own = scores[task]
            line = f"{job:10} {name:22} {task} {100 * own['f1']:.2f}  {size:.1f} MB"
            if task == "ner":
                line += f"  calibration error {own['calibration_error']:.3f}"
                line += "".join(f"  {x} {100 * y['f1']:.1f}" for x, y in own["types"].items())
            print(line, flush=True)

    def jobs(self, *names: str) -> list[str]:
        return [name for name in names if name in self.arguments.jobs]

    def teacher(self) -> None:
        options = {"encoder": ENCODERS["zh"], "epochs": 3, "precision": self.arguments.precision}
        self.show("teacher", "zh-ner", tasks=["cws", "ner"], **options)
        for job in self.jobs("zh-ner", "zh-cws"):
            self.show("student", job, teacher=self.models / "zh-ner-teacher", unlabelled=self.raw)

    def vectors(self) -> None:
        for job in self.jobs("en-ner", "en-pos", "zh-ner", "zh-cws", "en-medical"):
            self.show("vectors", job, vectors=ENCODERS[job[:2]])

    def lexicon(self) -> None:
        for job in self.jobs("zh-ner", "zh-cws"):
            self.show("default", job)
            self.show("lexicon", job, lexicon=JIEBA)

    def parts(self, job: str, step: int) -> list[tuple[list[str], list[Sentence]]]:
        """Two copies, or with a step of 2 halves. One has the last type, and one the others."""
        sentences = read(self.file(JOBS[job].corpus, "train"))
        *others, last = sorted({entity.type for s in sentences for entity in s.entities})
        return [(x, only(x, sentences[n % step :: step])) for n, x in enumerate((others, [last]))]

    def partial(self) -> None:
        for job in self.jobs("zh-ner", "en-medical"):
            self.show("default", job)
            for step, name in enumerate(("copies", "halves"), 1):
                files = {}
                for number, (types, sentences) in enumerate(self.parts(job, step)):
                    path = self.models / f"{job}-{name}-{number}.jsonl"
                    with path.open("w", encoding="utf-8") as file:
                        write(sentences, file, "jsonl")
                    files[path] = f"{path}:ner={'+'.join(types)}"
                self.show(name, job, list(files))
                self.show(f"{name}-with-types", job, list(files.values()))

    def calibration(self) -> None:
        for job in self.jobs("zh-ner", "en-ner", "zh-medical"):
            sentences = read(self.file(JOBS[job].corpus, "train"))[:300]
            self.show("default", job)
            self.show("300", job, sentences)

    def speed(self) -> None:
        """Of the models that the other rows left, in CPU time, against the default's."""
        for job in self.jobs("zh-ner", "zh-cws", "en-ner"):
            sentences = [s for x in ("dev", "test") for s in read(self.file(JOBS[job].corpus, x))]
            texts = [s.text if JOBS[job].by_character else s.tokens for s in sentences]
            default = self.train("default", job)
            folders = (self.models / f"{job}-{x}" for x in ("student", "vectors", "lexicon"))
            runs = {x.name: (Tagger.load(x), {}) for x in folders if x.exists()}
            if JOBS[job].task == "ner":
                train = read(self.file(JOBS[job].corpus, "train"))
                names = {s.text[e.start : e.stop]: e.type for s in train for e in s.entities}
                runs[f"{job}, {len(names)} listed entities"] = default, {"entities": names}
            for name, (tagger, options) in runs.items():
                ratios = [
                    seconds(tagger, texts, **options) / seconds(default, texts) for _ in range(21)
                ]
                print(f"{name:34} {statistics.median(ratios):.2f} of the default's time")


def seconds(tagger: Tagger, texts: Sequence[object], **options: object) -> float:
    started = time.process_time()
    tagger.tag(texts, **options)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument("--models", type=Path, required=True, help="where the models are kept")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--split", choices=("dev", "test"), default="test", help="what to score")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), help="to train the teacher")
    arguments = parser.parse_args()
    arguments.models.mkdir(parents=True, exist_ok=True)
    for row in arguments.rows:
        getattr(Benchmark(arguments), row)()


if __name__ == "__main__":
    main()
