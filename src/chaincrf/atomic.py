"""File writes that an error, a crash or a kill cannot leave half done."""

import errno
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

_DRAFTS = ".chaincrf-drafts"
# Windows neither renames nor deletes a file while a reader or a virus scanner has it open. These
# are the seconds between tries.
_PAUSES = tuple(0.01 * 2**n for n in range(11)) if os.name == "nt" else ()


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """A free path to write a file or a folder at, which is cleared away unless it is published.

    Drafts have a folder of their own, since safetensors puts a temporary file beside the one that
    it writes, and a kill would leave that behind under a name that we cannot know.
    """
    # Not `tempfile`'s: on Windows, a file from its private folder stays private after a move.
    drafts = folder / f"{_DRAFTS}{os.urandom(6).hex()}"
    drafts.mkdir()
    try:
        yield drafts / "draft"
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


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
        _once_free(target, partial(_sync, path))
    _once_free(target, partial(source.replace, target))
    _sync(target.parent)


def remove(path: Path, *, wait: bool = True) -> None:
    """Delete a file or a folder, if it is there."""
    delete = partial(shutil.rmtree, path) if path.is_dir() else partial(path.unlink, True)
    if wait:
        _once_free(path, delete)
    else:
        delete()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2) + "\n")


def _once_free(path: Path, change: Callable[[], object]) -> None:
    for pause in (*_PAUSES, None):
        try:
            change()
            return
        except PermissionError as error:
            if pause is None:
                hint = ". Close any program that has it open" if _PAUSES else ""
                raise PermissionError(error.errno, f"{error.strerror}{hint}", str(path)) from None
            time.sleep(pause)


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # the answer of a file system that cannot sync a folder
            raise
    finally:
        os.close(descriptor)
