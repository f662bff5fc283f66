"""Calls the functions of csrc/sparse/api.h, and wraps its table of attribute names."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import sys
import threading
from collections import Counter, OrderedDict, defaultdict
from ctypes import c_char_p, c_double, c_int64, c_void_p, py_object
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from chaincrf.engine import library, structs

Array = np.ndarray[Any, Any]

NOT_PLAIN = -2
HAS_GIL: bool = getattr(sys, "_is_gil_enabled", lambda: True)()
"""If false, native code gets a copy of the tokens, so that no other thread can change them."""

_ADDRESS, _BYTES, _INT, _OBJECT = c_void_p, c_char_p, c_int64, py_object
# Each function's result type, and then its arguments' types.
_WITH_GIL: dict[str, tuple[Any, ...]] = {
    "set_up": (_INT, _BYTES, _BYTES, _BYTES, _INT),
    "attributes_new": (_OBJECT, _INT),
    "attributes_add": (_INT, _OBJECT, _BYTES, _ADDRESS, _ADDRESS, _INT, _ADDRESS),
    "attributes_names": (_OBJECT, _OBJECT),
    "read_tokens": (_OBJECT, _OBJECT, _OBJECT, _INT, _INT),
    "tag_tokens": (_INT, _OBJECT, _OBJECT, _INT, _BYTES, _ADDRESS, _ADDRESS, _ADDRESS),
}
_WITHOUT_GIL: dict[str, tuple[Any, ...]] = {
    "name_hashes": (_INT, _BYTES, _ADDRESS, _ADDRESS, _INT, _ADDRESS),
    "pairs": (_INT, _BYTES),
    "matrices_new": (_INT,),
    "matrices_free": (None, _ADDRESS),
    "loss": (_INT, _BYTES, _BYTES),
    "epoch": (_INT, _BYTES, _BYTES, _ADDRESS),
    "best_paths": (_INT, _BYTES, _BYTES, _ADDRESS, _INT, _ADDRESS, _ADDRESS),
    "search_accept": (_INT, _BYTES, _INT),
    "search_direction": (_INT, _BYTES, _ADDRESS),
    "search_move": (_INT, _BYTES, c_double),
    "search_slope": (_INT, _BYTES),
}

# The kinds of `PlainType` in csrc/sparse/api.h, and its entries, with the commonest first.
_ANY, _STR, _BINARY, _WHOLE, _FLOAT, _DICT, _LIST, _SET = range(8)
_PLAIN_TYPES: list[tuple[type, int, Any]] = [
    *((np.dtype(code).type, _FLOAT, None) for code in "fd"),
    (np.str_, _STR, None),
    (np.bool_, _WHOLE, operator.truth),
    *((np.dtype(code).type, _FLOAT, None) for code in "lqiehbLQIHB"),
    (np.ndarray, _ANY, np.ndarray.tolist),
    (np.bytes_, _BINARY, None),
    (tuple, _LIST, list),
    *((kind, _SET, list) for kind in (set, frozenset)),
    *((kind, _DICT, None) for kind in (defaultdict, OrderedDict, Counter)),
]


@functools.cache
def functions() -> Any:
    """The library's functions, by their names without `chaincrf_`."""
    library.forced_backend("chaincrf.crfsuite", "native")
    loaded, found = library.load()[1], SimpleNamespace()
    for kind, signatures in ((ctypes.PYFUNCTYPE, _WITH_GIL), (ctypes.CFUNCTYPE, _WITHOUT_GIL)):
        for name, types in signatures.items():
            setattr(found, name, kind(*types)((f"chaincrf_{name}", loaded)))
    python = structs.Python.pack(**{name: _symbol(name) for name in structs.Python.offsets})
    converting = [*map(_symbol, ["PyGC_Disable", "PyGC_Enable", "PyObject_CallFunctionObjArgs"])]
    plain = [(id(own), kind, id(convert) if convert else 0) for own, kind, convert in _PLAIN_TYPES]
    packed = (np.array(table, np.int64).tobytes() for table in (converting, plain))
    checked(found.set_up(python, *packed, len(plain)))
    return found


def _symbol(name: str) -> int:
    """The address of one of CPython's types or functions."""
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, name))


def checked(status: int) -> int:
    """Return a native function's result, or raise if it ran out of memory."""
    if status == -1:
        raise MemoryError("no memory for the CRF")
    return status


def address(values: Array | None) -> int:
    return 0 if values is None else int(values.ctypes.data)


def parts_of(record: bytes, length: int) -> tuple[list[int], list[float], list[int]]:
    """The three arrays of a record of `length` tokens: see `Tokens` in csrc/sparse/api.h."""
    firsts = np.frombuffer(record, np.int64, length + 1)
    values = np.frombuffer(record, np.float64, firsts[-1], firsts.nbytes)
    numbers = np.frombuffer(record, np.int32, offset=firsts.nbytes + values.nbytes) & (2**31 - 1)
    return firsts.tolist(), values.tolist(), numbers.tolist()


class Names(NamedTuple):
    """Byte strings, each of them text[start:stop]."""

    text: bytes
    starts: Array
    stops: Array

    @classmethod
    def of(cls, names: list[str]) -> Names:
        encoded = [name.encode() for name in names]
        bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(b"".join(encoded), bounds[:-1], bounds[1:])

    @property
    def size(self) -> int:
        return len(self.starts)

    def hashes(self) -> Array:
        """The hash that a model file has for each name."""
        hashes = np.zeros(self.size, np.int64)
        functions().name_hashes(*self.as_arguments(), address(hashes))
        return hashes

    def as_arguments(self) -> tuple[Any, ...]:
        starts, stops = (np.ascontiguousarray(part, np.int64).ctypes for part in self[1:])
        return self.text, starts, stops, self.size

    def split(self) -> list[bytes]:
        pairs = zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        return [self.text[start:stop] for start, stop in pairs]


class Attributes:
    """A table that numbers names in the order in which they were added."""

    def __init__(self, names: Names | None = None) -> None:
        self.table = functions().attributes_new(int.from_bytes(os.urandom(7), "little"))
        self._lock = threading.RLock()  # for a Python that has no GIL
        if names is not None:
            self.add(names)

    def __reduce__(self) -> tuple[Any, ...]:
        return Attributes, (self.names(),)

    def add(self, names: Names) -> Array:
        """Add the names that are new, and return the number of each name."""
        numbers = np.zeros(names.size, np.int64)
        with self._lock:
            checked(functions().attributes_add(self.table, *names.as_arguments(), address(numbers)))
        return numbers

    def read(self, tokens: list[Any], *, must_be_finite: bool = True) -> bytes:
        """The record of the tokens, or b"" unless they are plain and finite. Adds their names."""
        with self._lock:
            return functions().read_tokens(self.table, tokens, len(tokens), must_be_finite)

    def names(self) -> Names:
        """A copy of the names, in the order of their numbers."""
        with self._lock:
            data = functions().attributes_names(self.table)
        count = int.from_bytes(data[:8], sys.byteorder)
        bounds = np.frombuffer(data, np.int64, count + 1, offset=8) + 8 * (count + 2)
        return Names(data, bounds[:-1], bounds[1:])
