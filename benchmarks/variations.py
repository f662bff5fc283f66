"""Score default models on their test text, changed, and on text of another kind.

    python benchmarks/variations.py DATA [--jobs wikigold en-pos zh-cws zh-ner zh-traditional]
    python benchmarks/variations.py DATA --jobs --treebank TRAIN.conllu TEST.conllu

With --treebank it scores how raw text is split into words, before and after learning from TRAIN.
"""

import argparse
import tempfile
import unicodedata
from collections.abc import Callable
from pathlib import Path

from baseline import corpus_file

from chaincrf import Tagger
from chaincrf.corpus import Sentence, read
from chaincrf.tagger.text.rules import PLAIN, TextRules
from chaincrf.tagger.text.units import view_text

SIMPLIFIED, TRADITIONAL = "uner_zh_gsdsimp", "ud_zh_gsd_r1.4"
JOBS = {
    "wikigold": ("wikigold", "ner"),
    "en-pos": ("ud_en_ewt", "pos"),
    "zh-cws": (SIMPLIFIED, "cws"),
    "zh-ner": (SIMPLIFIED, "ner"),
    "zh-traditional": (TRADITIONAL, "cws"),
}
OTHER_KINDS = {
    "zh-cws": "ud_zh_cfl/zh_cfl-ud-test.conllu",
    "zh-ner": "uner_zh_pud/zh_pud-ud-test.iob2",
    "zh-traditional": "ud_zh_cfl/zh_cfl-ud-test.conllu",
}
CHANGES: dict[str, Callable[[str], str]] = {
    "as given": str,
    "decomposed": lambda word: unicodedata.normalize("NFD", word).replace("'", "’"),
    "lower case": str.lower,
    "upper case": str.upper,
    "headline": lambda word: word[0].upper() + word[1:],
}


def sentences(data: Path, corpus: str, split: str) -> list[Sentence]:
    """wikigold has one file: the ninth of every ten sentences is dev, and the tenth is test."""
    if corpus != "wikigold":
        return list(read(corpus_file(data, corpus, split)))
    splits = ["train"] * 8 + ["dev", "test"]
    whole = read(data / corpus / "wikigold.conll.txt")
    return [sentence for n, sentence in enumerate(whole) if splits[n % 10] == split]


def changed(sentence: Sentence, change: Callable[[str], str], *, stop: bool = True) -> Sentence:
    size, spans = len(sentence.tokens), sentence.spans()
    if not stop and size > 1 and sentence.tokens[-1] in ".!?。！？":
        size = max([size - 1, *(span[1] for span in spans)])
    tokens, pos = map(change, sentence.tokens[:size]), sentence.pos and sentence.pos[:size]
    return Sentence.from_tokens([*tokens], None if sentence.entities is None else spans, pos)


def in_other_script(data: Path, corpus: str, split: str) -> list[Sentence]:
    """The same sentences from the other Chinese corpus, with this one's entities."""
    other = sentences(data, TRADITIONAL if corpus == SIMPLIFIED else SIMPLIFIED, split)
    pairs = zip(sentences(data, corpus, split), other, strict=True)
    return [Sentence.from_tokens(theirs.tokens, own.spans()) for own, theirs in pairs]


def run(name: str, arguments: argparse.Namespace, models: Path) -> None:
    (corpus, task), data, folder = JOBS[name], arguments.data, models / f"bilstm-{name}"
    if not folder.exists():
        train, dev = (sentences(data, corpus, split) for split in ("train", "dev"))
        Tagger.train(train, folder, dev=dev, tasks=[task])
    tagger, gold = Tagger.load(folder), sentences(data, corpus, arguments.split)
    changes = {"as given": str} if tagger.unit == "char" else CHANGES
    tests = {title: [changed(s, change) for s in gold] for title, change in changes.items()}
    tests["no final stop"] = [changed(s, str, stop=False) for s in gold]
    if tagger.unit == "char":
        tests["other script"] = in_other_script(data, corpus, arguments.split)
        tests["other kind"] = list(read(data / OTHER_KINDS[name]))
    measure = "accuracy" if task == "pos" else "f1"
    scores = (f"{x} {100 * tagger.evaluate(tests[x])[task][measure]:.2f}" for x in tests)
    print(name, *scores, sep=" | ", flush=True)


def word_f1(gold: list[Sentence], rules: TextRules) -> float:
    right = total = 0
    for sentence in gold:
        view = view_text(sentence.text, "word", rules)
        found = {view.typed.span(*x) if view.typed else x for x in view.offsets}
        right += len(found.intersection(sentence.offsets))
        total += len(found) + len(sentence.offsets)
    return 200 * right / total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=list(JOBS))
    parser.add_argument("--treebank", nargs=2, action="append", default=[], type=Path)
    parser.add_argument("--split", choices=("dev", "test"), default="test", help="what to score")
    parser.add_argument("--models", type=Path, help="keep the models here, and use any that are")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.jobs:
            run(name, arguments, arguments.models or Path(scratch))
    for train, test in arguments.treebank:
        gold, learnt = list(read(test)), PLAIN.with_cuts_of(read(train))
        before, after = word_f1(gold, PLAIN), word_f1(gold, learnt)
        print(f"{test.name} | fixed rules {before:.2f} | learnt {after:.2f}")


if __name__ == "__main__":
    main()
