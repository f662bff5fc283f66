"""Measure what --init-from, with no other option, does to a model's score on its own test set.

    python benchmarks/further.py DATA --models models [--rows more new-type other-text]

DATA is as for quality.py. The earlier models learn from up to 3,000 of a corpus's training
sentences, and the new sentences are others of them. Earlier models in --models are used again.
"""

import argparse
import logging
import random
from collections.abc import Sequence
from pathlib import Path

from baseline import JOBS, corpus_file
from little_data import only

from chaincrf import Tagger
from chaincrf.corpus import Sentence, read

ROWS = ("more", "new-type", "other-text")
EARLIER, OTHER = 3000, 200
FRAMES = (
    *("I bought a {} yesterday .", "The new {} is cheap .", "Her {} broke again ."),
    *("We sell the {} here .", "My {} works well .", "Try a {} today ."),
    *("That {} was fine .", "No {} is left ."),
)


def shuffled(sentences: Sequence[Sentence]) -> list[Sentence]:
    return random.Random(0).sample(list(sentences), len(sentences))


def products(*names: str) -> list[Sentence]:
    """Sentences in which every name is of a new type, and nothing is of an old one."""
    places = [(frame, frame.split().index("{}")) for frame in FRAMES]
    return [
        Sentence.from_tokens(frame.format(name).split(), [(at, at + 1, "product")])
        for name in names
        for frame, at in places
    ]


def f1(
    tagger: Tagger, sentences: Sequence[Sentence], task: str, types: Sequence[str] = ()
) -> float:
    scores = tagger.evaluate(sentences)[task]
    rows = [scores["types"][x] for x in types if x in scores["types"]] if types else [scores]
    return 200 * sum(x["correct"] for x in rows) / sum(x["gold"] + x["predicted"] for x in rows)


class Benchmark:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.data, self.models = arguments, arguments.data, arguments.models

    def splits(self, corpus: str) -> tuple[list[Sentence], ...]:
        """The earlier model's sentences, the new ones, its dev set, and the set to score."""
        if corpus == "wikigold":
            whole = shuffled(read(self.data / corpus / "wikigold.conll.txt"))
            dev, test = whole[1100:1300], whole[1300:]
            return (
                whole[:1000],
                whole[1000:1100],
                dev,
                dev if self.arguments.split == "dev" else test,
            )
        names = ("train", "dev", self.arguments.split)
        train, dev, test = (list(read(corpus_file(self.data, corpus, x))) for x in names)
        train = shuffled(train)
        return train[1000 : 1000 + EARLIER], train[:1000], dev[:500], test

    def earlier(self, name: str, task: str, train: list[Sentence], dev: list[Sentence]) -> Path:
        if not (self.models / name / "model.json").exists():
            options = {"encoder": self.arguments.encoder, "epochs": self.arguments.epochs}
            Tagger.train(train, self.models / name, dev=dev, tasks=task, **options)
        return self.models / name

    def train(self, sentences: Sequence[Sentence], **options: object) -> Tagger:
        out = self.models / "further"
        return Tagger.train(sentences, out, overwrite=True, seed=self.arguments.seed, **options)

    def more(self) -> None:
        for name in self.arguments.jobs:
            task = JOBS[name].task
            first, new, dev, test = self.splits(JOBS[name].corpus)
            base = self.earlier(name, task, first, dev)
            line = f"{name:8} earlier {f1(Tagger.load(base), test, task):.2f}"
            for size in self.arguments.sizes:
                tagger = self.train(new[:size], init_from=base, tasks=task)
                line += f"  +{size} {f1(tagger, test, task):.2f}"
            print(line, flush=True)

    def new_type(self) -> None:
        first, _, dev, test = self.splits("wikigold")
        base = self.earlier("wikigold", "ner", first, dev)
        new = products("Zorblat", "Quenza", "Fripple", "Mardox", "Velt")
        tagger, unseen = self.train(new, init_from=base), products("Blixo", "Trandle", "Kelmo")
        print(
            f"wikigold earlier {f1(Tagger.load(base), test, 'ner'):.2f}  "
            f"+{len(new)} of products {f1(tagger, test, 'ner'):.2f}, "
            f"on them {f1(tagger, new, 'ner'):.2f}, on other names {f1(tagger, unseen, 'ner'):.2f}",
            flush=True,
        )
        if "zh-ner" not in self.arguments.jobs:
            return
        first, new, dev, test = self.splits("uner_zh_gsdsimp")
        old = ["LOC", "ORG"]
        base = self.earlier("zh-ner-without-per", "ner", only(old, first), only(old, dev))
        line = f"zh-ner   earlier {f1(Tagger.load(base), test, 'ner', old):.2f}"
        for size in self.arguments.sizes:
            tagger = self.train(only(["PER"], new[:size]), init_from=base)
            line += f"  +{size} {f1(tagger, test, 'ner', old):.2f}"
            line += f" (PER {f1(tagger, test, 'ner', ['PER']):.2f})"
        print(line, flush=True)

    def other_text(self) -> None:
        """Learners' essays with their own rules for words, and medical text with its own types."""
        essays = shuffled(read(self.data / "ud_zh_cfl" / "zh_cfl-ud-test.conllu"))
        medical = shuffled(read(corpus_file(self.data, "cmeee", self.arguments.split)))
        first, _, dev, _ = self.splits("uner_zh_gsdsimp")
        for task, name, sentences in (("cws", "essays", essays), ("ner", "medical", medical)):
            new, test = sentences[:OTHER], sentences[OTHER:]
            types = sorted({e.type for s in test for e in s.entities or ()})
            base = self.arguments.model or self.earlier(f"zh-{task}", task, first, dev)
            fresh = f1(self.train(new, tasks=task), test, task, types)
            further = f1(self.train(new, tasks=task, init_from=base), test, task, types)
            print(f"{name:8} from nothing {fresh:.2f}  from {base} {further:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument("--models", type=Path, required=True, help="where the models are kept")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=["zh-ner", "zh-cws", "en-pos"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[20, 100, 1000])
    parser.add_argument("--split", choices=("dev", "test"), default="test", help="what to score")
    parser.add_argument("--encoder", help="of the earlier models")
    parser.add_argument("--epochs", type=int, help="of the earlier models")
    parser.add_argument("--model", help="a Chinese model to start from, in the row other-text")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for row in arguments.rows:
        getattr(Benchmark(arguments), row.replace("-", "_"))()


if __name__ == "__main__":
    main()
