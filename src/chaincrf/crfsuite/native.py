"""The functions of csrc/sparse/api.h, and the table of attribute names that they keep."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from ctypes import c_char_p, c_double, c_int64, c_void_p, py_object
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from chaincrf.engine import library, structs

Array = np.ndarray[Any, Any]

UNREAD = -2
_ADDRESS, _STRUCT, _COUNT = c_void_p, c_char_p, c_int64
_READING = _STRUCT, _ADDRESS, py_object, _COUNT
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "attributes_new": (_COUNT,),
    "attributes_free": (_ADDRESS,),
    "attributes_add": (_ADDRESS, c_char_p, _ADDRESS, _ADDRESS, _COUNT),
    "attributes_text": (_ADDRESS, _ADDRESS),
    "name_hashes": (c_char_p, _ADDRESS, _ADDRESS, _COUNT, _ADDRESS),
    "read_tokens": (*_READING, _COUNT, _ADDRESS, _ADDRESS, _ADDRESS),
    "tag_tokens": (*_READING, _STRUCT, _ADDRESS, _ADDRESS, _ADDRESS),
    "pairs": (_STRUCT,),
    "matrices_new": (),
    "matrices_free": (_ADDRESS,),
    "loss": (_STRUCT, _STRUCT),
    "epoch": (_STRUCT, _STRUCT),
    "best_paths": (_STRUCT, _STRUCT, _ADDRESS, _COUNT, _ADDRESS, _ADDRESS),
    "search_accept": (_STRUCT, _COUNT),
    "search_turn": (_STRUCT, _ADDRESS),
    "search_move": (_STRUCT, c_double),
    "search_slope": (_STRUCT,),
}


def _function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), c_void_p).value or 0


PYTHON = structs.Python.pack(
    type_offset=object.__basicsize__ - 8,
    dict=id(dict),
    list=id(list),
    str=id(str),
    real=id(float),
    integer=id(int),
    boolean=id(bool),
    dict_next=_function("PyDict_Next"),
    list_size=_function("PyList_Size"),
    list_item=_function("PyList_GetItem"),
    str_length=_function("PyUnicode_GetLength"),
    as_code_points=_function("PyUnicode_AsUCS4"),
    as_utf8=_function("PyUnicode_AsUTF8AndSize"),
    as_double=_function("PyFloat_AsDouble"),
)


@functools.cache
def functions() -> Any:
    """Those that touch Python's objects or the names keep the GIL, and the others release it."""
    library.forced_backend("chaincrf.crfsuite", "native")
    loaded, found = library.load()[1], SimpleNamespace()
    for name, arguments in _SIGNATURES.items():
        kind = ctypes.PYFUNCTYPE if "attributes" in name or "tokens" in name else ctypes.CFUNCTYPE
        setattr(found, name, kind(c_int64, *arguments)((f"chaincrf_{name}", loaded)))
    return found


def checked(status: int) -> int:
    if status == -1:
        raise MemoryError("no memory for the CRF")
    return status


def handle_for(owner: object, kind: str, *arguments: int) -> int:
    """The address of a new object of the library's, which lasts as long as its owner."""
    handle = checked(getattr(functions(), f"{kind}_new")(*arguments) or -1)
    weakref.finalize(owner, getattr(functions(), f"{kind}_free"), handle).atexit = False
    return handle


def address(values: Array | None) -> int:
    return 0 if values is None else int(values.ctypes.data)


class Names(NamedTuple):
    """Strings in UTF-8, each text[start:stop]."""

    text: bytes
    starts: Array
    stops: Array

    @classmethod
    def of(cls, names: list[str]) -> Names:
        encoded = [name.encode() for name in names]
        bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(b"".join(encoded), bounds[:-1], bounds[1:])

    def hashes(self) -> Array:
        """Those of a model file."""
        hashes = np.zeros(len(self.starts), np.int64)
        functions().name_hashes(*self.for_a_call(), address(hashes))
        return hashes

    def for_a_call(self) -> tuple[Any, ...]:
        starts, stops = (np.ascontiguousarray(part, np.int64).ctypes for part in self[1:])
        return self.text, starts, stops, len(self.starts)

    def decoded(self) -> list[str]:
        pairs = zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        return [self.text[start:stop].decode() for start, stop in pairs]


class Attributes:
    """Names, numbered in the order in which they were added."""

    def __init__(self, names: Names | None = None) -> None:
        self.handle = handle_for(self, "attributes", int.from_bytes(os.urandom(7), "little"))
        if names is not None:
            checked(functions().attributes_add(self.handle, *names.for_a_call()))

    def __len__(self) -> int:
        return int(functions().attributes_text(self.handle, (c_void_p * 2)()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Attributes, (self.names(),)

    def names(self) -> Names:
        count = functions().attributes_text(self.handle, addresses := (c_void_p * 2)())
        bounds = np.frombuffer(ctypes.string_at(addresses[1] or 0, 8 * (count + 1)), np.int64)
        return Names(ctypes.string_at(addresses[0] or 0, int(bounds[-1])), bounds[:-1], bounds[1:])
