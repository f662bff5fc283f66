"""Reading a model folder: JSON and safetensors, never a pickle. `storage` writes one."""

from __future__ import annotations

import hashlib
import json
import mmap
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import numpy as np

from chaincrf import __version__
from chaincrf.errors import BackendError, InputError
from chaincrf.tagger.calibration import Calibration
from chaincrf.tagger.text.passages import Passages

FORMAT_VERSION = 2
MANIFEST = "model.json"
PART = re.compile(r"(weights|words|encoder)-[0-9a-f]{12}(\.safetensors|\.json)?")

_REMEDY = "Copy the folder again from its source, or train the model again."
_Built = TypeVar("_Built")


class Stored(NamedTuple):
    """A model whose files have passed their checksums."""

    kind: str
    unit: str
    labels: dict[str, list[str]]
    words: list[str]
    passages: Passages
    encoder: Path
    weights: Path
    calibration: Calibration | None


def open_model(folder: Path, build: Callable[[Stored], _Built]) -> _Built:
    """What `build` makes of the folder's model. Any error of its own is reported as damage."""
    manifest = _read_manifest(folder)
    while True:
        try:
            return _build(folder, manifest, build)
        except InputError:
            # A run that is still training may have just put a better model in this one's place.
            stale, manifest = manifest, _read_manifest(folder)
            if manifest == stale:
                raise


def map_weights(path: Path) -> dict[str, Any]:
    """A safetensors file's float32 arrays, in the file's own pages, which processes share.

    The library would copy them. Those that are stored in half precision have to be copied.
    """
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = 8 + int.from_bytes(data[:8], "little")
    arrays = {}
    for name, entry in json.loads(data[8:start]).items():
        if size := {"F32": 4, "F16": 2}.get(entry.get("dtype")):
            first, stop = entry["data_offsets"]
            values = np.frombuffer(data, f"<f{size}", (stop - first) // size, start + first)
            arrays[name] = values.astype("<f4", copy=False).reshape(entry["shape"])
    return arrays


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        cause = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        cause = "it is a file" if folder.is_file() else cause
        raise InputError(
            f"{folder} is not a chaincrf model: {cause}. Give the folder that training wrote; "
            "it holds a model from the end of the first epoch on."
        )
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise _damaged(folder, f"{MANIFEST} is not JSON ({error})") from None
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if not isinstance(version, int) or version < 1:
        raise _damaged(folder, f"{MANIFEST} has no valid format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} holds a model in format version {version}, from a newer chaincrf; this one "
            f"({__version__}) reads up to version {FORMAT_VERSION}. Upgrade chaincrf."
        )
    return dict(manifest)


def _build(folder: Path, manifest: dict[str, Any], build: Callable[[Stored], _Built]) -> _Built:
    try:
        _verify(folder, manifest)
        parts, line = manifest["parts"], manifest["heads"].get("ner", {}).get("calibration")
        stored = Stored(
            manifest["encoder"],
            manifest["unit"],
            {task: head["labels"] for task, head in manifest["heads"].items()},
            json.loads((folder / parts["words"]).read_bytes()) if parts["words"] else [],
            Passages(**manifest.get("passages", {})),
            folder / parts["encoder"],
            folder / parts["weights"],
            Calibration(*map(float, line)) if line else None,
        )
        return build(stored)
    except (InputError, BackendError, ImportError, MemoryError, PermissionError):
        raise
    except KeyError as error:
        raise _damaged(folder, f"the entry {error} is missing") from error
    except Exception as error:
        # Parsers and constructors of several libraries read these files, each with its own errors.
        raise _damaged(folder, " ".join(str(error).split())[:300].rstrip(".")) from error


def _verify(folder: Path, manifest: dict[str, Any]) -> None:
    parts = [name for name in manifest["parts"].values() if name is not None]
    if not all(map(PART.fullmatch, parts)):
        raise _damaged(folder, f"{MANIFEST} names files that are not a model's")
    for name, expected in manifest["sha256"].items():
        steps = PurePosixPath(name).parts
        if not steps or steps[0] not in parts or ".." in steps:
            raise _damaged(folder, f"{MANIFEST} names {name!r}, which is not part of the model")
        if not (folder / name).is_file():
            raise _damaged(folder, f"{name} is missing")
        if checksum(folder / name) != expected:
            raise _damaged(folder, f"{name} was cut short or changed (its checksum differs)")


def _damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"The model in {folder} is damaged: {cause}. {_REMEDY}")
