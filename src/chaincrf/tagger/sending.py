"""How `multiprocessing` sends a tagger: as the path of its pickle, which each worker loads once.

A pool pickles its function again for each chunk of work. Any other pickle holds the whole model.
"""

import os
import pickle
from functools import lru_cache
from itertools import count
from multiprocessing import parent_process
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

_MOST_FILES = 16
"""The most taggers that are sent by path. A file stays until exit, as a worker may yet need it."""
_MOST_LOADED = 4

_files: WeakKeyDictionary[object, Path] = WeakKeyDictionary()
_names: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_named: WeakValueDictionary[str, object] = WeakValueDictionary()
_numbers = count()


def register(tagger: object) -> None:
    """Name a new tagger, so that a worker that is forked later finds it and loads nothing."""
    name = _names[tagger] = f"tagger-{os.urandom(8).hex()}"
    _named[name] = tagger


def reduce_for_worker(tagger: object) -> Any:
    """Pickle a tagger as the path of a file that is written once, or else as the whole model."""
    # A worker may end, and take its files with it, before its result is read.
    if parent_process() is None and tagger not in _files and next(_numbers) < _MOST_FILES:
        from multiprocessing.util import get_temp_dir

        path = Path(get_temp_dir(), _names[tagger])
        with path.open("wb") as file:
            pickle.dump(tagger, file)
        _files[tagger] = path
    if tagger in _files:
        return _load, (_files[tagger],)
    return tagger.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


@lru_cache(_MOST_LOADED)
def _load(path: Path) -> object:
    return _named.get(path.name) or pickle.loads(path.read_bytes())
