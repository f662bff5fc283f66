"""File writes that an error, a crash or a kill cannot leave half done."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_DRAFTS = ".chaincrf-drafts"


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """A free path to write a file or a folder at, which is cleared away unless it is published.

    Drafts have a folder of their own, since safetensors puts a temporary file beside the one that
    it writes, and a kill would leave that behind under a name that we cannot know.
    """
    with TemporaryDirectory(prefix=_DRAFTS, dir=folder) as drafts:
        yield Path(drafts, "draft")


def clear_drafts(folder: Path) -> None:
    """Remove what killed writers left. No other process may be writing to `folder`."""
    for drafts in folder.glob(f"{_DRAFTS}*"):
        shutil.rmtree(drafts, ignore_errors=True)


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


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
