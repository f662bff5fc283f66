"""What a dictionary and an entity list do to the scores, the speed and the memory, on one thread.

    python benchmarks/term_lists.py DATA MODEL... [--split dev|test] [--tables words entities ...]

Each MODEL is a folder of a Chinese model, and the text is that of uner_zh_gsdsimp. The general
list is jieba's, whose rules for a word differ from this corpus's.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path

from baseline import corpus_file
from tagging_speed import median_seconds

from chaincrf import Tagger
from chaincrf.corpus import Sentence, read

JIEBA = Path(str(files("jieba") / "dict.txt"))
TYPES = {"nr": "PER", "ns": "LOC", "nt": "ORG"}
LOADING = """
import sys, time
from chaincrf import Tagger
tagger, start = Tagger.load(sys.argv[1]), time.process_time()
tagger.tag(["他去北京。"], **{sys.argv[2]: sys.argv[3]})
peak = [x.split()[1] for x in open("/proc/self/status") if "VmHWM" in x]
print(f"{time.process_time() - start:.2f} | {int(*peak) / 1024:.0f}")
"""

Models = dict[Path, Tagger]


def print_table(columns: Sequence[str]) -> None:
    print("\n| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def jieba_entries() -> list[list[str]]:
    return [line.split() for line in JIEBA.read_text("utf-8").splitlines()]


def words(models: Models, train: list[Sentence], gold: list[Sentence]) -> None:
    known = {word for sentence in train for word in sentence.tokens}
    unknown = {word for sentence in gold for word in sentence.tokens} - known
    print_table(["Model", "Dictionary", "F1", "unknown words whole", "F1, forced"])
    for folder, tagger in models.items():
        if "cws" not in tagger.tasks:
            continue
        for name, listed in {"none": [], "the unknown words": unknown, "jieba's": JIEBA}.items():
            soft = tagger.with_terms(dictionary=listed)
            f1, whole = word_scores(soft, gold, unknown)
            forced, _ = word_scores(soft.with_terms(force_dictionary=True), gold, unknown)
            print_row(folder.name, name, f"{f1:.2f}", f"{whole:.1f}%", f"{forced:.2f}")


def word_scores(tagger: Tagger, gold: list[Sentence], unknown: set[str]) -> tuple[float, float]:
    """The F1 of the words, and the percentage of the unknown words that came out whole."""
    results = tagger.tag([sentence.text for sentence in gold], tasks="cws")
    found = {(n, x["start"], x["end"]) for n, one in enumerate(results) for x in one["tokens"]}
    truth = {(n, a, b): s.text[a:b] for n, s in enumerate(gold) for a, b in s.offsets}
    are_whole = [span in found for span, word in truth.items() if word in unknown]
    f1 = 200 * len(found & truth.keys()) / (len(found) + len(truth))
    return f1, 100 * sum(are_whole) / len(are_whole)


def entities(models: Models, train: list[Sentence], gold: list[Sentence]) -> None:
    def listed(sentences: list[Sentence]) -> dict[str, str]:
        return {s.text[x.start : x.stop]: x.type for s in sentences for x in s.entities}

    general = {word: TYPES[tag] for word, _, tag in jieba_entries() if tag in TYPES}
    lists = {"the training set's": listed(train), "this set's": listed(gold), "jieba's": general}
    truth = {(n, *x[:3]) for n, sentence in enumerate(gold) for x in sentence.entities}
    print_table(["Model", "Entities listed", "precision", "recall", "F1"])
    for folder, tagger in models.items():
        if "ner" not in tagger.tasks:
            continue
        for name, terms in {"none": None, **lists}.items():
            results = enumerate(tagger.tag([sentence.text for sentence in gold], entities=terms))
            found = {
                (n, x["start"], x["end"], x["label"]) for n, y in results for x in y["entities"]
            }
            totals = len(found), len(truth), (len(found) + len(truth)) / 2
            print_row(folder.name, name, *(f"{100 * len(found & truth) / x:.1f}" for x in totals))


def limits_of_a_set(words: set[str], segment: Callable[[str], object]) -> dict[str, Callable]:
    """`segment` after the least work that would notice a change in the set.

    A set keeps no count of its changes. So a call must read all of its table, or else look up all
    of the text's substrings, which would still miss a word that is listed in another spelling.
    """
    table = os.urandom(sys.getsizeof(words))
    same = bytearray(table)

    def substrings(text: str) -> list[str]:
        return [text[start:stop] for stop in range(len(text) + 1) for start in range(stop)]

    return {
        "no list, and a `memcmp` of the set's size": lambda x: (same == table, segment(x)),
        "no list, and each substring looked up": lambda x: (
            words.intersection(substrings(x)),
            segment(x),
        ),
    }


def speed(models: Models, _: list[Sentence], gold: list[Sentence]) -> None:
    rng, entries = random.Random(0), jieba_entries()
    some = {word for word, *_ in rng.sample(entries, 50_000)}
    names = [(word, TYPES[tag]) for word, _, tag in entries if tag in TYPES]
    typed, frozen = dict(rng.sample(names, 80_000)), frozenset(some)

    def time_calls(model: str, calls: dict[str, Callable[[str], object]]) -> None:
        jobs = [lambda call=call: [call(x.text) for x in gold] for call in calls.values()]
        seconds = median_seconds(jobs, 5, time.process_time)
        for name, taken in zip(calls, seconds, strict=True):
            print_row(model, name, f"{1e6 * taken / len(gold):.1f}", f"{taken / seconds[0]:.2f}")

    print_table(["Model", "A text a call", "µs", "against no list"])
    for folder, tagger in models.items():
        if "cws" in tagger.tasks:
            calls = {
                "`segment`": tagger.segment,
                "50,000 words, `with_terms`": tagger.with_terms(dictionary=some).segment,
                "the same, a `frozenset`": lambda x, t=tagger: t.segment(x, dictionary=frozen),
                "the same, a `set`": lambda x, t=tagger: t.segment(x, dictionary=some),
                "jieba's list, `with_terms`": tagger.with_terms(dictionary=JIEBA).segment,
            }
            time_calls(folder.name, calls | limits_of_a_set(some, tagger.segment))
        if "ner" in tagger.tasks:
            holder = tagger.with_terms(entities=typed)
            calls = {
                "`tag`": lambda x, t=tagger: t.tag([x]),
                "80,000 entities, `with_terms`": lambda x, t=holder: t.tag([x]),
            }
            time_calls(folder.name, calls)


def loading(models: Models, *_: list[Sentence]) -> None:
    rng, entries = random.Random(0), jieba_entries()
    short = [entry for entry in entries if len(entry[0]) <= 3]
    terms: dict[str, list[str]] = {}
    while len(terms) < 1_000_000:
        first, (second, *fields) = rng.choice(short)[0], rng.choice(short)
        terms[first + second] = fields
    lines = {
        ("dictionary", "cws"): (f"{word} {count} {tag}\n" for word, (count, tag) in terms.items()),
        ("entities", "ner"): (f"{word}\t{rng.choice([*TYPES.values()])}\n" for word in terms),
    }
    print_table(["Model", "A file of a million terms", "CPU s", "peak MB"])
    with tempfile.TemporaryDirectory() as scratch:
        for (option, task), own in lines.items():
            (path := Path(scratch, option)).write_text("".join(own), "utf-8")
            for folder in [x for x in models if task in models[x].tasks][:1]:
                command = [sys.executable, "-c", LOADING, folder, option, path]
                print_row(folder.name, option, subprocess.check_output(command, text=True).strip())


def main() -> None:
    tables = {table.__name__: table for table in (words, entities, speed, loading)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of corpora")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--tables", choices=tables, nargs="+", default=list(tables))
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    train, gold = (
        list(read(corpus_file(arguments.data, "uner_zh_gsdsimp", split)))
        for split in ("train", arguments.split)
    )
    models = {folder: Tagger.load(folder) for folder in arguments.models}
    for name in arguments.tables:
        tables[name](models, train, gold)


if __name__ == "__main__":
    main()
