"""Writes files so that a failure leaves what was there before."""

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
    """Yield an unused path for a file or a folder, which is deleted unless `publish` moves it.

    The path is in a hidden folder of its own. safetensors puts a temporary file beside the one that
    it writes, and after a kill `clear_drafts` could not otherwise find that file.
    """
    # Not `tempfile.mkdtemp`: on Windows, a file from its private folder stays private after a move.
    drafts = folder / f"{_DRAFTS}{os.urandom(6).hex()}"
    drafts.mkdir()
    try:
        yield drafts / "draft"
    finally:
        shutil.rmtree(drafts, ignore_errors=True)


def clear_drafts(folder: Path) -> None:
    """Delete the drafts of killed processes. No other process may be writing to `folder`."""
    for drafts in folder.glob(f"{_DRAFTS}*"):
        shutil.rmtree(drafts, ignore_errors=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once the block has succeeded."""
    with draft_in(path.parent) as draft:
        yield draft
        publish(draft, path)


def publish(source: Path, target: Path) -> None:
    """Flush a file or a folder to the disk, and then rename it."""
    for path in [*source.rglob("*"), source] if source.is_dir() else [source]:
        _with_retries(target, partial(_sync, path))
    _with_retries(target, partial(source.replace, target))
    _sync(target.parent)


def remove(path: Path, *, wait: bool = True) -> None:
    """Delete a file or a folder, if it is there. With `wait`, retry while Windows has it open."""
    delete = (
        partial(shutil.rmtree, path) if path.is_dir() else partial(path.unlink, missing_ok=True)
    )
    if wait:
        _with_retries(path, delete)
    else:
        delete()


def overwrite(path: Path, data: bytes) -> None:
    """Write a file in place. A full disk or an exception leaves it as it was, but a kill may not.

    Unlike with `replacing`, a handle or a link to the file sees the new contents.
    """
    if path.exists() and not path.is_file():  # a device or a pipe
        path.write_bytes(data)
        return
    earlier = path.read_bytes() if path.exists() else None
    if earlier:
        # Append the data first, to see that it fits. On a full copy-on-write disk, an earlier file
        # that was half overwritten could not be restored.
        try:
            with path.open("ab") as file:
                file.write(data)
        finally:
            os.truncate(path, len(earlier))
    try:
        _write_in_place(path, data)
    except BaseException:
        if earlier is None:
            path.unlink(missing_ok=True)
        else:
            _write_in_place(path, earlier)
        raise


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2) + "\n")


def _write_in_place(path: Path, data: bytes) -> None:
    # Truncating first would give up the file's blocks, which another program could then take.
    with path.open("r+b" if path.exists() else "wb") as file:
        file.write(data)
        file.truncate()


def _with_retries(path: Path, change: Callable[[], object]) -> None:
    """Call `change`, and on Windows try again for a while if another program has `path` open."""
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
