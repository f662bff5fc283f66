"""The state of a pickled `Tagger`: the files of its model folder, and its device."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from chaincrf._moved import write_old_tagger
from chaincrf.tagger.predict.predictor import Predictor
from chaincrf.tagger.storage import load_predictor, write_predictor


def pack(predictor: Predictor) -> dict[str, Any]:
    """The state. The model is written from memory, as its own folder may have changed or gone."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_predictor(predictor, folder)
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {"files": files, "device": predictor.device}


def unpack(state: dict[str, Any]) -> Predictor:
    with TemporaryDirectory() as name:
        folder = Path(name)
        if "_model" in state:
            return load_predictor(folder, write_old_tagger(state["_model"], folder))
        for file, contents in state["files"].items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(contents)
        return load_predictor(folder, state["device"])
