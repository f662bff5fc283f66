"""The state of a pickled `Tagger`: the files of its model folder, and its device."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from chaincrf._moved import write_old_tagger
from chaincrf.tagger.predict.predictor import Predictor


def pack(predictor: Predictor) -> dict[str, Any]:
    """The model is written again from memory, as its own folder may have changed or gone."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        predictor.write(folder)
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {"files": files, "device": predictor.device}


@contextmanager
def unpacked(state: dict[str, Any]) -> Iterator[tuple[Path, str]]:
    """Yield a temporary folder that holds the pickled model, and the model's device."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        if "_model" in state:
            yield folder, write_old_tagger(state["_model"], folder)
            return
        for file, contents in state["files"].items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(contents)
        yield folder, state["device"]
