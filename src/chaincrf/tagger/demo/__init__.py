"""`chaincrf demo`: run the ready model, then train, score and tag on this folder's sample."""

import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from chaincrf.errors import InputError
from chaincrf.tagger.api import Tagger

_HERE = Path(__file__).parent
_TASK_NAMES = {"cws": "segmentation", "ner": "entities"}


class Sample(NamedTuple):
    language: str
    train: Path
    test: Path
    tasks: tuple[str, ...]
    texts: tuple[str, ...]
    """Raw text to tag, which is in neither file."""


SAMPLES = (
    Sample(
        "Chinese",
        _HERE / "zh-train.conll",
        _HERE / "zh-test.conll",
        ("cws", "ner"),
        ("李小芳明天从杭州去深圳参加会议。", "张志明教授在南京大学工作了十年。"),
    ),
    Sample(
        "English",
        _HERE / "en-train.conll",
        _HERE / "en-test.conll",
        ("ner",),
        (
            "Julia Turner flew from Dublin to Nairobi on Friday.",
            "Mr. Ortega works for Thornfield Bank in Madrid.",
        ),
    ),
)

_FOR_THE_READY_MODEL = ("王小明从杭州去复旦大学开会。", "华为手机壳透明防摔")

_OPENING = """\
Training two small taggers on a sample that is model-written and model-labelled.
Its scores show that chaincrf runs here. They say nothing about accuracy on real text."""

_CLOSING = f"""
The demo's models were temporary. To train one on your own labelled files:

  chaincrf train TRAIN_FILE --dev DEV_FILE --task ner --out my-model
  chaincrf evaluate my-model TEST_FILE
  chaincrf tag my-model TEXT_FILE

The sample, as an example of one format that they read, is in {_HERE}"""


def run_demo() -> None:
    import_module("chaincrf.tagger.train")  # without torch, fail before anything is printed
    _show_ready_model()
    print(_OPENING)
    with tempfile.TemporaryDirectory(prefix="chaincrf-demo-") as folder:
        for sample in SAMPLES:
            _show(sample, Path(folder, sample.language))
    print(_CLOSING)


def _show_ready_model() -> None:
    try:
        tagger = Tagger.load("zh")
    except InputError as error:
        print(f"{error}\n")
        return
    print("The ready Chinese model, which `chaincrf tag zh` runs:")
    for result in tagger.tag(_FOR_THE_READY_MODEL):
        _show_result(result, with_words=True)
    print()


def _show(sample: Sample, folder: Path) -> None:
    print(f"\n{sample.language}: training on {sample.train.name} ...", end="", flush=True)
    started = time.perf_counter()
    # So few sentences need small batches to make enough steps, and gain nothing from a GPU.
    tagger = Tagger.train(
        sample.train, folder, tasks=sample.tasks, epochs=25, batch_size=8, patience=0, device="cpu"
    )
    print(f" {time.perf_counter() - started:.0f} s")
    scores = tagger.evaluate(sample.test)
    figures = (f"{_TASK_NAMES[task]} {100 * scores[task]['f1']:.1f}" for task in sample.tasks)
    print(f"F1 on {sample.test.name}: {', '.join(figures)}")
    for result in tagger.tag(sample.texts):
        _show_result(result, with_words="cws" in sample.tasks)


def _show_result(result: dict[str, Any], *, with_words: bool) -> None:
    print(f"\n  {result['text']}")
    if with_words:
        print("    words:   ", " / ".join(token["text"] for token in result["tokens"]))
    entities = [f"{e['text']} ({e['label']} {e['score']:.2f})" for e in result["entities"]]
    print("    entities:", ", ".join(entities) or "none")
