"""What the options of `tag` and `segment` cost, on one thread, on short texts and on a document.

    python benchmarks/tagging_options.py FILE MODEL... [--other PYTHON MODEL] [--rounds N]

The texts are the first 500 of the corpus FILE, and the document is all of them on one line.
`--other` times `tag` in another installation, with its own model, beside the first MODEL.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from tagging_speed import median_seconds

from chaincrf import Tagger
from chaincrf.corpus import read

WORKER = """
import json, sys, time
from chaincrf import Tagger
tagger, texts = Tagger.load(sys.argv[1]), json.loads(input())
for _ in sys.stdin:
    start = time.process_time()
    [tagger.tag([text]) for text in texts]
    print(time.process_time() - start, flush=True)
"""

Call = Callable[[list[str]], object]


def calls_of(tagger: Tagger, texts: list[str]) -> dict[str, Call]:
    """Each call that the model can take, plain `tag` first. The lists match in most texts."""
    calls: dict[str, Call] = {
        "`tag`": tagger.tag,
        "`top_k=5`": partial(tagger.tag, top_k=5),
        "`entropy=True`": partial(tagger.tag, entropy=True),
    }
    results = tagger.tag(texts)
    if "cws" in tagger.tasks:
        words = {x["text"] for result in results[::4] for x in result["tokens"]}
        holder = tagger.with_terms(dictionary={word for word in words if len(word) > 1})
        calls["a dictionary"] = holder.tag
        calls["a dictionary, `top_k=5`"] = partial(holder.tag, top_k=5)
        calls["`segment`"] = lambda some: [tagger.segment(x) for x in some]
        calls["`search=True`"] = lambda some: [tagger.segment(x, search=True) for x in some]
    if "ner" in tagger.tasks:
        names = {x["text"]: x["label"] for result in results[::4] for x in result["entities"]}
        calls["an entity list"] = tagger.with_terms(entities=names).tag
    return calls


def options(model: str, texts: list[str], rounds: int) -> None:
    calls, document = calls_of(Tagger.load(model), texts), " ".join(texts)
    shapes = (
        lambda call: [call([text]) for text in texts],
        lambda call: call(texts),
        lambda call: call([document]),
    )
    columns = [
        median_seconds([partial(shape, call) for call in calls.values()], rounds, time.process_time)
        for shape in shapes
    ]
    print(f"\n| {os.path.basename(model)} | a text a call | all in one call | as a document |")
    print("|---|--:|--:|--:|")
    for row, name in enumerate(calls):
        cells = (f"{1e6 * x[row] / len(texts):.1f} ({x[row] / x[0]:.2f})" for x in columns)
        print("|", " | ".join([name, *cells]), "|", flush=True)


def beside_other(programs: list[list[str]], texts: list[str], rounds: int) -> None:
    """Each program is a Python and a model. They take turns, each in a process of its own."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    workers = [subprocess.Popen([python, "-c", WORKER, x], **pipes) for python, x in programs]

    def seconds(worker: subprocess.Popen) -> float:
        print(file=worker.stdin)
        return float(worker.stdout.readline())

    for worker in workers:
        print(json.dumps(texts), file=worker.stdin)
    times = [[*map(seconds, workers)] for _ in range(1 + rounds)]
    ours, theirs = map(statistics.median, zip(*times[1:], strict=True))
    for worker in workers:
        worker.communicate()
    print(f"\n`tag`, a text a call, takes {ours / theirs:.2f} of the other installation's time.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="a corpus")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--other", nargs=2, metavar=("PYTHON", "MODEL"))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    texts = [sentence.text for sentence in read(arguments.file)][:500]
    if arguments.other:
        ours = [sys.executable, arguments.models[0]]
        beside_other([ours, arguments.other], texts, 8 * arguments.rounds)
        return
    print("µs of CPU time a text, and in brackets against plain `tag`")
    for model in arguments.models:
        options(model, texts, arguments.rounds)


if __name__ == "__main__":
    main()
