"""File writes that a crash or a kill cannot leave half done."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

_DRAFTS = ".chaincrf-drafts"


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """A free path to write a file or a folder at, which is cleared away unless it is published.

    Drafts have a folder of their own, since safetensors puts a temporary file beside the one that
    it writes, and a kill would leave that behind under a name that we cannot know.
    """
    clear_drafts(folder)
    (folder / _DRAFTS).mkdir()
    try:
        yield folder / _DRAFTS / "draft"
    finally:
        clear_drafts(folder)


def clear_drafts(folder: Path) -> None:
    shutil.rmtree(folder / _DRAFTS, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once the block has succeeded."""
    with draft_in(path.parent) as draft:
        yield draft
        publish(draft, path)


def publish(source: Path, target: Path) -> None:
    """Rename a file or a folder, with its contents on the disk before its new name is."""
    for path in [*source.rglob("*"), source] if source.is_dir() else [source]:
        _sync(path)
    source.replace(target)
    _sync(target.parent)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2) + "\n")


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


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
