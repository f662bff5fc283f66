"""Train the tagger on corpora with nested entities, beside a flat one, and score all gold spans.

    python benchmarks/nested.py DATA [--corpora litbank cmeee] [--encoder NAME]

DATA holds the folders litbank and cmeee. Times are CPU times, as multiples of the flat model's.
"""

import argparse
import tempfile
import time
from pathlib import Path

from baseline import corpus_file
from timing import print_header, print_row

from chaincrf import Tagger
from chaincrf.corpus import read

CORPORA = ("litbank", "cmeee")
ROUNDS = 15


def tagging_seconds(taggers: list[Tagger], texts: list[str]) -> list[float]:
    """Each tagger's least CPU time, over rounds in which they take turns."""
    times: list[list[float]] = [[] for _ in taggers]
    for _ in range(ROUNDS):
        for tagger, own in zip(taggers, times, strict=True):
            start = time.process_time()
            tagger.tag(texts)
            own.append(time.process_time() - start)
    return [min(own) for own in times]


def compare(corpus: str, arguments: argparse.Namespace, models: Path) -> None:
    train, dev, test = (corpus_file(arguments.data, corpus, x) for x in ("train", "dev", "test"))
    options = {name: getattr(arguments, name) for name in ("encoder", "epochs", "lr", "seed")}
    # Untimed, so that the first model does not pay for the imports.
    warm_up = options | {"epochs": 1, "overwrite": True}
    Tagger.train(list(read(dev)[:100]), models / "warm-up", **warm_up)
    names, taggers, training = ("flat", "nested"), [], []
    for name in names:
        start, folder = time.process_time(), models / f"{corpus}-{name}"
        taggers.append(
            Tagger.train(train, folder, dev=dev, flat=name == "flat", overwrite=True, **options)
        )
        training.append(time.process_time() - start)
    scored = dev if arguments.split == "dev" else test
    tagging = tagging_seconds(taggers, [sentence.text for sentence in read(scored)])
    for name, tagger, *seconds in zip(names, taggers, training, tagging, strict=True):
        scores = tagger.evaluate(scored)["ner"]
        rates = [f"{100 * x:.2f}" for x in (scores["f1"], scores["inner"]["recall"])]
        times = [f"{x / flat[0]:.2f}" for x, flat in zip(seconds, (training, tagging), strict=True)]
        print_row([corpus, name, *rates, f"{scores['calibration_error']:.3f}", *times])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=CORPORA)
    parser.add_argument("--split", choices=("dev", "test"), default="test", help="what to score")
    parser.add_argument("--models", type=Path, help="keep the models here")
    parser.add_argument("--encoder")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--lr", type=float)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    columns = ("F1", "inner recall", "calibration error", "training time", "tagging time")
    print_header(f"The {arguments.split} sets", "corpus", "model", *columns)
    with tempfile.TemporaryDirectory() as scratch:
        for corpus in arguments.corpora:
            compare(corpus, arguments, arguments.models or Path(scratch))


if __name__ == "__main__":
    main()
