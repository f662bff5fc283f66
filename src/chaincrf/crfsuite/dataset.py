"""The training data: as a trainer gathers it, and as one training reads it."""

import ctypes
import functools
import math
import operator
from collections.abc import Iterable
from itertools import chain, pairwise
from numbers import Number
from typing import Any

import numpy as np

from chaincrf.crfsuite import native
from chaincrf.crfsuite.items import ASK_FOR_SEQUENCES, as_list, as_plain, as_text, attributes_of
from chaincrf.crfsuite.model import MAX_LABELS, Model, Weights
from chaincrf.crfsuite.native import Array, Attributes, address
from chaincrf.engine import structs

UNKNOWN = -1
"""The number of the label None."""
_BYTES_PER_OCCURRENCE = 12  # in a record: see `Tokens` in csrc/sparse/api.h

Row = tuple[bytes, tuple[str | None, ...], int, float]
"""One sequence: the record of its tokens, its labels, its group and its weight."""


class Dataset:
    """The sequences that were appended so far.

    A row never changes, and is added in one step. So neither threads, nor an interrupt, nor an
    append during training can leave the data inconsistent.
    """

    def __init__(self) -> None:
        self.attributes = Attributes()
        self.rows: list[Row] = []

    def append(self, xseq: Any, yseq: Iterable[Any], group: int = 0, weight: float = 1.0) -> None:
        if not 0 <= weight < math.inf:
            raise ValueError(f"a sample weight must be finite and at least 0, got {weight}")
        tokens = as_list(xseq)
        record = self._read(tokens if weight else [])
        if type(yseq) is not list and isinstance(yseq, Number):
            raise TypeError(f"got the number {yseq} for a sequence's labels. {ASK_FOR_SEQUENCES}")
        labels = tuple(map(_as_label, yseq))
        if len(tokens) != len(labels):
            sizes = f"|x| = {len(tokens)}, |y| = {len(labels)}"
            hint = f". {ASK_FOR_SEQUENCES}" if isinstance(yseq, str) else ""
            raise ValueError(f"The numbers of items and labels differ: {sizes}{hint}")
        self.rows.append((record, labels if weight else (), operator.index(group), weight))

    def _read(self, tokens: list[Any]) -> bytes:
        if native.HAS_GIL and (record := self.attributes.read(tokens)):
            return record
        record = self.attributes.read(plain := as_plain(tokens))
        if not record:
            position, name, value = next(x for x in attributes_of(plain) if not math.isfinite(x[2]))
            raise ValueError(f"the feature {name!r} of token {position} is {value}")
        return record

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "rows" not in state:
            state = {"attributes": state["attributes"], "rows": _rows_of_version_1(state)}
        vars(self).update(state)


class Sequences:
    """A snapshot of a `Dataset`, as the arrays that native code reads.

    `base` is a model to start from. Its labels come first, and so keep their numbers.
    """

    def __init__(self, data: Dataset, base: Model | None = None) -> None:
        rows = data.rows[:]  # first, so that the table then has all their attributes
        self.base: tuple[Weights, Weights] | None = None  # its state and transition features
        if base is not None:
            sources = data.attributes.add(base.attributes.names())[base.states.sources]
            self.base = base.states._replace(sources=sources), base.transitions
        self.attribute_names = data.attributes.names()
        records, labels, groups, weights = zip(*rows, strict=True) if rows else ((),) * 4
        seen = dict.fromkeys(chain(base.labels if base else (), *labels))
        self.label_names = [label for label in seen if label is not None]
        if len(self.label_names) > MAX_LABELS:
            raise ValueError(f"there are more than the limit of {MAX_LABELS} labels")
        numbers = {label: number for number, label in enumerate([None, *self.label_names], UNKNOWN)}
        self.labels = np.fromiter(map(numbers.__getitem__, chain(*labels)), np.int32)
        self.bounds = np.cumsum([0, *map(len, labels)], dtype=np.int64)
        self.groups, self.weights = np.array(groups, np.int64), np.array(weights, np.float64)
        self.max_occurrences = sum(map(len, records)) // _BYTES_PER_OCCURRENCE
        self._records = (ctypes.c_char_p * len(records))(*records)
        self._is_cancelled = np.zeros(1, np.int64)
        self.packed = structs.Sequences.pack(
            records=ctypes.addressof(self._records),
            bounds=address(self.bounds),
            labels=address(self.labels),
            weights=address(self.weights),
            is_cancelled=address(self._is_cancelled),
        )

    def cancel(self) -> None:
        """Make native calls on these sequences fail, those that are running included."""
        self._is_cancelled[0] = 1

    def rows(self, chosen: Array) -> Array:
        """The indices of the chosen sequences that have a token."""
        return np.flatnonzero(chosen & (np.diff(self.bounds) > 0)).astype(np.int64)

    def tokens_of(self, rows: Array) -> Array:
        """For each token, whether it is in one of the rows."""
        chosen = np.zeros(len(self.groups), bool)
        chosen[rows] = True
        return chosen.repeat(np.diff(self.bounds))


@functools.lru_cache(MAX_LABELS)
def _as_label(label: object) -> str | None:
    if label is None:
        return None
    if "\0" in (text := as_text(label)):
        raise ValueError(f"a label cannot hold a NUL, got {text!r:.60}")
    return text


def _rows_of_version_1(state: dict[str, Any]) -> list[Row]:
    """The rows of a `Trainer` that chaincrf 0.1 pickled, with all sequences in flat arrays."""
    names, rows = list(state["numbers"]), []
    for row, (start, stop) in enumerate(pairwise(state["bounds"])):
        firsts = np.array(state["firsts"][start : stop + 1])
        own = slice(firsts[0], firsts[-1])
        record = b"".join([firsts - firsts[0], state["values"][own], state["_attributes"][own]])
        labels = tuple(names[number - UNKNOWN] for number in state["labels"][start:stop])
        rows.append((record, labels, state["groups"][row], state["weights"][row]))
    return rows
