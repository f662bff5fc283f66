"""Time and memory of reading each text format, beside a plain loop that splits the same file.

    python benchmarks/reading.py DATA

DATA holds ud_en_ewt and uner_zh_gsdsimp, as `chaincrf fetch NAME --out DATA/NAME` leaves them. A
plain loop opens the file, and keeps each sentence's tokens and labels as lists. Each measurement
runs in a fresh process, after its imports. Time is the least CPU time of several runs, and memory
the rise in the peak resident size. `read` leaves some fields to their first use, so the table also
has the time and memory once every field is used. With more copies the ratios fall, since Python's
garbage collector slows the plain loops.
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


def plain_json(file):
    return json.load(file)


def plain_label_studio(file):
    return [(task, task["data"]["text"].split()) for task in json.load(file)]


def plain_brat(file):
    with open(Path(file.name).with_suffix(".ann"), encoding="utf-8") as spans:
        return plain_segmented(file), plain_segmented(spans)


def plain_bars(file):
    return [[field.split() for field in line.split("|||")] for line in file]


def plain_xml(file):
    # More imports at the top would bring a full garbage collection into the other plain loops.
    from xml.etree import ElementTree

    texts = ElementTree.parse(file).getroot()
    return [("".join(x.itertext()).split(), [(y.tag, y.text) for y in x]) for x in texts]


def as_pubtator(sentences):
    for number, x in enumerate(sentences):
        yield f"{number}|t|{x.text}\n"
        yield from (
            f"{number}\t{a}\t{b}\t{x.text[a:b]}\t{type_}\n" for a, b, type_, _ in x.entities
        )
        yield "\n"


def as_bars(sentences):
    for x in sentences:
        spans = (f"{start} {stop - 1} {type_}" for start, stop, type_, _ in x.entities)
        yield "|||".join([x.text.replace("|", "/"), *spans, "\n"])


def as_xml(sentences):
    from xml.sax.saxutils import escape

    yield "<corpus>\n"
    for x in sentences:
        cells = list(map(escape, x.text))
        for start, stop, type_, _ in x.entities:
            cells[start] = f"<{type_}>{cells[start]}"
            cells[stop - 1] += f"</{type_}>"
        yield f"<sentence>{''.join(cells)}</sentence>\n"
    yield "</corpus>\n"


# For each row of the table: its language, what writes it, and its plain loop.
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
    "json, tags": ("en", "json", plain_json),
    "json, Label Studio": ("en", "label-studio", plain_label_studio),
    "brat": ("en", "brat", plain_brat),
    "pubtator": ("en", as_pubtator, plain_segmented),
    "bars": ("en", as_bars, plain_bars),
    "xml": ("en", as_xml, plain_xml),
}


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(path: Path, loop=None) -> tuple[float, ...]:
    """The time and memory of reading, and then the same with the use of every field added."""

    def plainly(path):
        with open(path, encoding="utf-8-sig") as file:
            return loop(file)

    function = plainly if loop else read
    function(path.with_stem("small"))  # for the imports
    memory, start = peak_megabytes(), time.process_time()
    kept = function(path)
    first = time.process_time() - start, peak_megabytes() - memory
    if loop:
        return first
    _ = sum(len(x.text) + len(x.tokens) + len(x.offsets) for x in kept)
    return *first, time.process_time() - start, peak_megabytes() - memory


def save(data: Path, language: str, path: Path, format, copies: int) -> None:
    from chaincrf.corpus.notices import NoticeLog
    from chaincrf.corpus.write import write
    from chaincrf.corpus.writers.layout import Layout
    from chaincrf.corpus.writers.lines import brat_annotations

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
    for target, part in ((path, sentences * copies), (path.with_stem("small"), sentences[:50])):
        with open(target, "w", encoding="utf-8") as stream:
            if callable(format):
                stream.writelines(format(part))
            else:
                write(part, stream, format, layout=Layout.of(sentences))
        if format == "brat":
            spans = "".join(brat_annotations(part, NoticeLog()))
            target.with_suffix(".ann").write_text(spans, encoding="utf-8")


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--copies", type=int, default=1, help="of a corpus of 200,000 tokens")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CASES, metavar="ROW")
    arguments = parser.parse_args()
    print(
        "| Format | File, MB | Seconds | Ratio | Memory, MB | Ratio, all used | Memory, all used |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.only or CASES:
        language, format, loop = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "corpus.txt")
            in_fresh_process(save, arguments.data, language, path, format, arguments.copies)
            runs = [
                (*in_fresh_process(measure, path), *in_fresh_process(measure, path, loop))
                for _ in range(arguments.runs)
            ]
            size = path.stat().st_size / 1e6
        ours, memory, used, used_memory, plain, _ = map(min, zip(*runs, strict=True))
        print(
            f"| {name} | {size:.1f} | {ours:.2f} | {ours / plain:.1f} | {memory:.0f} | "
            f"{used / plain:.1f} | {used_memory:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
