"""Time and memory of reading each text format, beside a plain loop that splits the same file.

    python benchmarks/reading.py DATA

DATA holds ud_en_ewt and uner_zh_gsdsimp, as `chaincrf fetch NAME --out DATA/NAME` leaves them. A
plain loop opens the file, and keeps each sentence's tokens and labels as lists. Each measurement
runs in a fresh process, after its imports. Time is the least CPU time of several runs, and memory
the rise in the peak resident size. With more copies the ratios fall, since Python's garbage
collector slows the plain loops.
"""

import argparse
import csv
import json
import multiprocessing
import re
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from chaincrf.corpus import Entity, read


def plain_columns(file):
    sentences = [[]]
    for line in file:
        if cells := line.split():
            if cells[0] != "#":
                sentences[-1].append(cells)
        else:
            sentences.append([])
    return sentences


def plain_csv(file):
    return [list(rows) for _, rows in groupby(csv.reader(file), lambda row: row[0])]


def plain_tags(file):
    return [json.loads(line) for line in file]


def plain_spans(file):
    return [(record := json.loads(line), record["text"].split()) for line in file]


def plain_tagged(file):
    return [[item.rsplit("/", 1) for item in line.split()] for line in file]


def plain_segmented(file):
    return [line.split() for line in file]


def plain_markup(file):
    mark = re.compile(r"\[([^][]+)\]([A-Z]+)")
    return [(mark.sub(r"\1", line).split(), mark.findall(line)) for line in file]


# For each row of the table: its language, the format that it is written in, and its plain loop.
CASES = {
    "conll": ("en", "conll", plain_columns),
    "conll, Chinese": ("zh", "conll", plain_columns),
    "conllu": ("en", "conllu", plain_columns),
    "csv": ("en", "csv", plain_csv),
    "jsonl, tags": ("en", "jsonl", plain_tags),
    "jsonl, spans": ("en", "doccano", plain_spans),
    "tagged": ("en", "tagged", plain_tagged),
    "segmented": ("zh", "segmented", plain_segmented),
    "markup": ("en", "text", plain_markup),
}


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(path: Path, loop=None) -> tuple[float, float]:
    def plainly(path):
        with open(path, encoding="utf-8-sig") as file:
            return loop(file)

    function = plainly if loop else read
    function(path.with_suffix(".small"))  # for the imports
    memory, start = peak_megabytes(), time.process_time()
    kept = function(path)
    seconds = time.process_time() - start
    del kept
    return seconds, peak_megabytes() - memory


def save(data: Path, language: str, path: Path, format: str, copies: int) -> None:
    from chaincrf.corpus.write import write
    from chaincrf.corpus.writers.layout import Layout

    if language == "zh":
        sentences = list(read(data / "uner_zh_gsdsimp" / "zh_gsdsimp-ud-train.iob2")) * 2
    else:
        # The treebank has no entities, so its proper nouns stand in for them.
        sentences = []
        for x in read(data / "ud_en_ewt" / "en_ewt-ud-train.conllu"):
            places = (at for at, tag in zip(x.offsets, x.pos, strict=True) if tag == "PROPN")
            entities = tuple(Entity(*place, "NAME") for place in places)
            pos = None if format == "text" else x.pos
            sentences.append(replace(x, entities=entities, pos=pos, extra={}))
    for target, part in ((path, sentences * copies), (path.with_suffix(".small"), sentences[:50])):
        with open(target, "w", encoding="utf-8") as stream:
            write(part, stream, format, layout=Layout.of(sentences))


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--copies", type=int, default=1, help="of a corpus of 200,000 tokens")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| format | file, MB | seconds | plain loop | ratio | memory, MB | plain loop |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "corpus")
        for name, (language, format, loop) in CASES.items():
            in_fresh_process(save, arguments.data, language, path, format, arguments.copies)
            runs = [
                (*in_fresh_process(measure, path), *in_fresh_process(measure, path, loop))
                for _ in range(arguments.runs)
            ]
            ours, memory, plain, plain_memory = map(min, zip(*runs, strict=True))
            print(
                f"| {name} | {path.stat().st_size / 1e6:.1f} | {ours:.2f} | {plain:.2f} | "
                f"{ours / plain:.1f} | {memory:.0f} | {plain_memory:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
