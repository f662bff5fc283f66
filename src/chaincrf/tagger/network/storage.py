"""A torch model to its folder, and back.

`model.json` is the one file that is ever replaced. It names the other parts, which are written
first, under names taken from their contents. So at any moment the folder holds one whole model,
the old or the new.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from chaincrf import __version__
from chaincrf.atomic import draft_in, publish, remove, write_json
from chaincrf.tagger.model_folder import (
    FORMAT_VERSION,
    MANIFEST,
    PART,
    Stored,
    checksum,
    open_model,
)
from chaincrf.tagger.network.encoders import load_encoder
from chaincrf.tagger.network.model import Model


def save_model(model: Model, folder: Path, training: dict[str, Any], *, half: bool = False) -> None:
    """Make `model` the folder's model. `training` says where it came from, for people to read.

    With `half`, its tables and matrices are stored in float16.
    """
    weights = {
        name: x.half() if half and x.dim() > 1 and ".crf." not in name else x
        for name, x in model.state_dict().items()
    }
    heads: dict[str, dict[str, Any]] = {t: {"labels": model.head(t).labels} for t in model.tasks}
    if model.calibration:
        heads["ner"]["calibration"] = model.calibration
    words = json.dumps(sorted(model.words), ensure_ascii=False).encode()
    checksums: dict[str, str] = {}
    save = partial(_save_part, folder, checksums)
    parts = {
        "weights": save("weights-{}.safetensors", lambda p: write_tensors(p, weights)),
        "encoder": save("encoder-{}", partial(_save_encoder, model)),
        "words": save("words-{}.json", lambda p: p.write_bytes(words)) if model.words else None,
    }
    manifest = {
        "format": "chaincrf-tagger",
        "format_version": FORMAT_VERSION,
        "written_by": f"chaincrf {__version__}",
        "unit": model.unit,
        "encoder": model.encoder.kind,
        "heads": heads,
        "passages": asdict(model.passages),
        "parts": parts,
        "sha256": checksums,
        "training": training,
    }
    write_json(folder / MANIFEST, manifest)
    for path in folder.iterdir():
        if PART.fullmatch(path.name) and path.name not in parts.values():
            # Windows keeps a file that a tagger has mapped. A later save tries again.
            with suppress(OSError):
                remove(path, wait=False)


def load_model(folder: Path) -> Model:
    """The folder's model, on the CPU and in evaluation mode."""
    return open_model(folder, build_model)


def build_model(stored: Stored) -> Model:
    # Building draws initial weights, which must not disturb the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        encoder = load_encoder(stored.kind, stored.encoder)
        model = Model(encoder, stored.unit, stored.labels, stored.words)
    model.passages, model.calibration = stored.passages, stored.calibration
    model.load_state_dict(load_file(stored.weights))
    return model.eval()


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
            remove(folder / name)
            publish(draft, folder / name)
    checksums |= {str(PurePosixPath(name, file)): value for file, value in contents.items()}
    return name


def _save_encoder(model: Model, path: Path) -> None:
    path.mkdir()
    model.encoder.save(path)


def _checksums(part: Path) -> dict[str, str]:
    files = sorted(path for path in (part, *part.rglob("*")) if path.is_file())
    return {path.relative_to(part).as_posix(): checksum(path) for path in files}
