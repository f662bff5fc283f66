"""Time and memory of reading one corpus, and ten copies of it, in each format.

    python benchmarks/reading.py DATA

DATA holds ud_en_ewt, as `chaincrf fetch ud_en_ewt --out DATA/ud_en_ewt` leaves it. Each read runs
in a fresh process. Time is that process's CPU time, and memory the rise in its peak resident size.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from chaincrf.corpus import Entity, read
from chaincrf.corpus.write import write

FORMATS = ("conll", "csv", "tagged", "jsonl", "doccano")


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(path: Path) -> tuple[int, float, float]:
    memory, start = peak_megabytes(), time.process_time()
    corpus = read(path)
    return corpus.token_count, time.process_time() - start, peak_megabytes() - memory


def save(original: Path, path: Path, format: str, copies: int) -> None:
    if format == "conllu":
        path.write_bytes(original.read_bytes() * copies)
        return
    # The treebank has no entities, so its proper nouns stand in for them.
    sentences = [
        replace(
            x,
            entities=tuple(
                Entity(*place, "NAME")
                for place, tag in zip(x.offsets, x.pos, strict=True)
                if tag == "PROPN"
            ),
        )
        for x in read(original)
    ]
    with open(path, "w", encoding="utf-8") as stream:
        write(sentences * copies, stream, format)


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    original = parser.parse_args().data / "ud_en_ewt" / "en_ewt-ud-train.conllu"
    print("| format | file, MB | tokens | seconds | memory, MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "corpus")
        for format in ("conllu", *FORMATS):
            rows = []
            for copies in (1, 10):
                in_fresh_process(save, original, path, format, copies)
                rows.append((path.stat().st_size / 1e6, *in_fresh_process(measure, path)))
            shapes = (".1f", ",", ".1f", ".0f")
            cells = [f"{a:{x}} / {b:{x}}" for a, b, x in zip(*rows, shapes, strict=True)]
            print(f"| {format} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
