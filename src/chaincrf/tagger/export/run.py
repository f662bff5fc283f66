"""`export`: makes the model in each precision, tries them on the dev set, and writes one."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from chaincrf.corpus.notices import note
from chaincrf.errors import InputError, argument, require_extra
from chaincrf.tagger.datasets import Dataset
from chaincrf.tagger.evaluate import Evaluation
from chaincrf.tagger.features.recipe import BUILT_IN
from chaincrf.tagger.model_writer import replace_model
from chaincrf.tagger.predict.predictor import Predictor
from chaincrf.tagger.storage import write_predictor

_MOST_LOSS = 0.003
"""How far int8 may lower the dev F1 of any head."""


def export(
    model: Predictor, out: Path, dev: Sequence[Dataset], precision: str | None
) -> dict[str, Any]:
    """Write the model into `out`, and return what `Tagger.export` does."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is in use. Export into a new or empty folder.")
    if model.kind not in BUILT_IN:
        candidates = _candidates(model, precision or ("int8" if dev else "float32"))
    elif precision == "int8":
        raise InputError(f"A {model.kind} model has no int8: leave out {argument('precision')}.")
    else:
        note(f"a {model.kind} model tags without torch as it is, so its export is a copy")
        candidates = {"float32": model}
    for candidate in candidates.values():
        candidate.query = model.query
    trials = {name: _trial(candidate, dev) for name, candidate in candidates.items() if dev}
    if precision is None:
        precision = "int8" if "int8" in trials and _is_as_good(**trials) else "float32"
    out.mkdir(parents=True, exist_ok=True)
    replace_model(out, partial(write_predictor, candidates[precision]))
    return {"precision": precision, "megabytes": _megabytes(out), "dev": trials}


def _candidates(model: Any, lowest: str) -> dict[str, Predictor]:
    """The model in float32, and in int8 too if that is the `lowest` precision wanted."""
    require_extra("onnx", "Exporting a model", "torch", "onnxscript", "onnxruntime")
    from chaincrf.tagger.export.graphs import export_graphs
    from chaincrf.tagger.export.rewriting import quantise
    from chaincrf.tagger.predict.on_onnx import OnnxPredictor

    exported = model.model if isinstance(model, OnnxPredictor) else export_graphs(model)
    if exported.encoder.name == "int8":
        raise InputError("This model is in int8 already. Export the one that it was made from.")
    found = {"float32": exported}
    if lowest == "int8":
        found["int8"] = exported._replace(encoder=quantise(exported.encoder))
    return {name: OnnxPredictor(parts, "cpu") for name, parts in found.items()}


def _trial(model: Predictor, dev: Sequence[Dataset]) -> dict[str, Any]:
    evaluation, started = Evaluation(model, dev), time.perf_counter()
    scores = evaluation.scores()
    milliseconds = 1000 * (time.perf_counter() - started) / len(evaluation.views)
    with TemporaryDirectory() as folder:
        write_predictor(model, Path(folder))
        megabytes = _megabytes(Path(folder))
    f1 = {task: scores[task]["f1"] for task in evaluation.tasks}
    return {"f1": f1, "milliseconds": milliseconds, "megabytes": megabytes}


def _is_as_good(float32: dict[str, Any], int8: dict[str, Any]) -> bool:
    return all(f1 - int8["f1"][task] <= _MOST_LOSS for task, f1 in float32["f1"].items())


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
