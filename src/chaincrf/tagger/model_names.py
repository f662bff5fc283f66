"""Finds the folder that a model's name stands for: a path, an installed model or one on the hub."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from chaincrf.errors import InputError, require_extra

_INSTALLABLE = ("zh",)
# `Path` makes one slash of two, and on Windows a backslash.
_ON_HUB = re.compile(r"hf:/+(?P<repository>[^@]*)(@(?P<revision>.+))?")


def locate(model: str | os.PathLike[str], *, may_download: bool = True) -> Path:
    """The model's folder. A folder of that name comes before any other meaning."""
    name = os.fspath(model)
    if os.path.isdir(name):
        return Path(name)
    if name in _INSTALLABLE:
        return _installed(name)
    if found := _ON_HUB.fullmatch(name.replace(os.sep, "/")):
        return _from_hub(found["repository"].rstrip("/"), found["revision"], may_download)
    return Path(name)


def _installed(name: str) -> Path:
    package = find_spec(f"chaincrf_{name}")
    if package is None or not package.submodule_search_locations:
        raise InputError(
            f"The model {name} is not installed, and no folder has that name. "
            f"Install it from the chaincrf folder with: pip install ./models/{name}"
        )
    return Path(package.submodule_search_locations[0], "model")


def _from_hub(repository: str, revision: str | None, may_download: bool) -> Path:
    name = f"hf://{repository}@{revision}" if revision else f"hf://{repository}"
    if repository.count("/") != 1:
        raise InputError(f"{name} names no model. Write hf://ORG/NAME or hf://ORG/NAME@REVISION.")
    require_extra("hub", "A model on the Hugging Face hub", "huggingface_hub")
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(repository, revision=revision, local_files_only=not may_download)
    except Exception as error:  # The hub and its HTTP client share no base class.
        raise InputError(
            f"Cannot get {name}. Check the name and the network, and for a private model run "
            f"`hf auth login`.\nThe cause: {' '.join(str(error).split())}"
        ) from error
    return Path(folder)
