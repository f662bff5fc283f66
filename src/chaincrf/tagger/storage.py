"""The model folder: JSON and safetensors, never a pickle.

`model.json` is the one file that is ever replaced. It names the other parts, which are written
first, under names taken from their contents. So at any moment the folder holds one whole model,
the old or the new.
"""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from chaincrf import __version__
from chaincrf.atomic import draft_in, publish, write_json
from chaincrf.errors import InputError, MissingExtraError
from chaincrf.tagger.encoders import load_encoder
from chaincrf.tagger.model import Model

FORMAT_VERSION = 1
MANIFEST = "model.json"

_PART = re.compile(r"(weights|words|encoder)-[0-9a-f]{12}(\.safetensors|\.json)?")
_REMEDY = "Copy the folder again from its source, or train the model again."


def save_model(model: Model, folder: Path, training: dict[str, Any]) -> None:
    """Make `model` the folder's model. `training` says where it came from, for people to read."""
    words = json.dumps(sorted(model.words), ensure_ascii=False).encode()
    checksums: dict[str, str] = {}
    save = partial(_save_part, folder, checksums)
    parts = {
        "weights": save("weights-{}.safetensors", lambda p: write_tensors(p, model.state_dict())),
        "encoder": save("encoder-{}", partial(_save_encoder, model)),
        "words": save("words-{}.json", lambda p: p.write_bytes(words)) if model.words else None,
    }
    manifest = {
        "format": "chaincrf-tagger",
        "format_version": FORMAT_VERSION,
        "written_by": f"chaincrf {__version__}",
        "unit": model.unit,
        "encoder": model.encoder.kind,
        "heads": {task: {"labels": model.head(task).labels} for task in model.tasks},
        "parts": parts,
        "sha256": checksums,
        "training": training,
    }
    write_json(folder / MANIFEST, manifest)
    for path in folder.iterdir():
        if _PART.fullmatch(path.name) and path.name not in parts.values():
            _remove(path)


def load_model(folder: Path) -> Model:
    """The folder's model, on the CPU and in evaluation mode."""
    manifest = _read_manifest(folder)
    while True:
        try:
            return _build(folder, manifest)
        except InputError:
            # A run that is still training may have just put a better model in this one's place.
            stale, manifest = manifest, _read_manifest(folder)
            if manifest == stale:
                raise


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file in place; the caller publishes it."""
    plain: dict[str, Tensor] = {}
    storages: set[int] = set()
    for name, tensor in tensors.items():
        # safetensors refuses tensors that share memory, as tied weights do.
        storage = tensor.untyped_storage().data_ptr()
        plain[name] = tensor.detach().to("cpu", copy=storage in storages).contiguous()
        storages.add(storage)
    # safetensors makes its files private. A model gets the permissions of any other new file.
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(plain, path, metadata)
    except SafetensorError as error:  # such as a full disk
        raise OSError(f"cannot write {path}: {error}") from None
    path.chmod(mode)


def _save_part(
    folder: Path, checksums: dict[str, str], pattern: str, write: Callable[[Path], object]
) -> str:
    """Write a file or a folder, add its checksums, and give the name that its contents earn it."""
    with draft_in(folder) as draft:
        write(draft)
        contents = _checksums(draft)
        name = pattern.format(hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:12])
        if _checksums(folder / name) != contents:
            _remove(folder / name)
            publish(draft, folder / name)
    checksums |= {str(PurePosixPath(name, file)): value for file, value in contents.items()}
    return name


def _save_encoder(model: Model, path: Path) -> None:
    path.mkdir()
    model.encoder.save(path)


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


def _build(folder: Path, manifest: dict[str, Any]) -> Model:
    try:
        _verify(folder, manifest)
        parts = manifest["parts"]
        labels = {task: head["labels"] for task, head in manifest["heads"].items()}
        words = json.loads((folder / parts["words"]).read_bytes()) if parts["words"] else ()
        # Building draws initial weights, which must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            encoder = load_encoder(manifest["encoder"], folder / parts["encoder"])
            model = Model(encoder, manifest["unit"], labels, words)
        model.load_state_dict(load_file(folder / parts["weights"]))
    except (InputError, MissingExtraError, MemoryError, PermissionError):
        raise
    except KeyError as error:
        raise _damaged(folder, f"the entry {error} is missing") from error
    except Exception as error:
        # Parsers and constructors of several libraries read these files, each with its own errors.
        raise _damaged(folder, " ".join(str(error).split())[:300].rstrip(".")) from error
    return model.eval()


def _verify(folder: Path, manifest: dict[str, Any]) -> None:
    parts = [name for name in manifest["parts"].values() if name is not None]
    if not all(map(_PART.fullmatch, parts)):
        raise _damaged(folder, f"{MANIFEST} names files that are not a model's")
    for name, checksum in manifest["sha256"].items():
        steps = PurePosixPath(name).parts
        if not steps or steps[0] not in parts or ".." in steps:
            raise _damaged(folder, f"{MANIFEST} names {name!r}, which is not part of the model")
        if not (folder / name).is_file():
            raise _damaged(folder, f"{name} is missing")
        if _checksum(folder / name) != checksum:
            raise _damaged(folder, f"{name} was cut short or changed (its checksum differs)")


def _damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"The model in {folder} is damaged: {cause}. {_REMEDY}")


def _checksums(part: Path) -> dict[str, str]:
    files = sorted(path for path in (part, *part.rglob("*")) if path.is_file())
    return {path.relative_to(part).as_posix(): _checksum(path) for path in files}


def _checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
