"""Training sequences, as numbers end to end."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np

from chaincrf.crfsuite import native
from chaincrf.crfsuite.items import as_list, as_text, flattened
from chaincrf.crfsuite.model import MOST_LABELS, Model
from chaincrf.crfsuite.native import Array, Attributes
from chaincrf.engine import structs

UNKNOWN = -1
"""The label of a token that was given None."""


class Dataset:
    """With a `base`, the labels and attributes of that model come first, and keep their numbers."""

    def __init__(self, base: Model | None = None) -> None:
        self.base = base
        self.attributes = Attributes(base.attributes.names() if base else None)
        self.numbers: dict[Any, int] = {None: UNKNOWN}
        self.numbers |= {label: n for n, label in enumerate(base.labels if base else ())}
        self.bounds, self.firsts = array("q", [0]), array("q", [0])
        self.labels, self.groups, self.weights = array("i"), array("q"), array("d")
        self._attributes, self.values = array("i"), array("d")
        self._room = array("i", [0]) * 4096, array("d", [0]) * 4096

    @property
    def label_names(self) -> list[str]:
        return list(self.numbers)[1:]

    def append(self, xseq: Any, yseq: Iterable[Any], group: int = 0, weight: float = 1.0) -> None:
        tokens, labels, groups = as_list(xseq), list(yseq), array("q", [group])
        if len(tokens) != len(labels):
            raise ValueError(
                f"The numbers of items and labels differ: |x| = {len(tokens)}, |y| = {len(labels)}"
            )
        if not 0 <= weight < math.inf:
            raise ValueError(f"a sample weight must be finite and at least 0, got {weight}")
        if not weight:
            tokens = labels = []
        if not self.numbers.keys() >= {*labels}:
            labels = [label if label is None else _as_label(label) for label in labels]
        firsts = array("q", [0]) * len(tokens)
        count = self._read(tokens, firsts)
        if len(self.numbers) + len(labels) > MOST_LABELS < len({*self.numbers, *labels}) - 1:
            raise ValueError(f"there are more than the limit of {MOST_LABELS} labels")
        numbers = self.numbers
        self.labels.extend([numbers.setdefault(label, len(numbers) - 1) for label in labels])
        self._attributes += self._room[0][:count]
        self.values += self._room[1][:count]
        self.firsts += firsts
        self.bounds.append(len(self.labels))
        self.groups += groups
        self.weights.append(weight)

    def _read(self, tokens: list[Any], firsts: array[int]) -> int:
        while True:
            (attributes, room), (values, _) = (part.buffer_info() for part in self._room)
            count = native.functions().read_tokens(
                *(native.PYTHON, self.attributes.handle, tokens, room, len(self.values)),
                *(firsts.buffer_info()[0], attributes, values),
            )
            if count == native.UNREAD:
                tokens = flattened(tokens)
            elif native.checked(count) > room:
                self._room = array("i", [0]) * count, array("d", [0]) * count
            else:
                return int(count)

    def rows(self, chosen: Array) -> Array:
        """The chosen sequences that have a token."""
        return np.flatnonzero(chosen & (np.diff(self.bounds) > 0)).astype(np.int64)

    def tokens_of(self, rows: Array) -> Array:
        """For each token, whether it is in one of the rows."""
        chosen = np.zeros(len(self.groups), bool)
        chosen[rows] = True
        return chosen.repeat(np.diff(self.bounds))

    def check_values(self) -> None:
        values = np.frombuffer(self.values)
        if not math.isfinite(values.sum()) and len(bad := np.flatnonzero(~np.isfinite(values))):
            token = np.searchsorted(self.firsts, bad[0], "right") - 1
            row = np.searchsorted(self.bounds, token, "right") - 1
            name = self.attributes.names().decoded()[self._attributes[bad[0]]]
            place = f"sequence {row}, token {token - self.bounds[row]}"
            raise ValueError(f"the feature {name!r} is {values[bad[0]]} at {place}")

    def packed(self) -> bytes:
        """The struct `Sequences`. It holds until the next `append`."""
        parts: dict[str, array[Any]] = {"attributes": self._attributes}
        parts |= {x: getattr(self, x) for x in ("bounds", "firsts", "values", "labels", "weights")}
        addresses = {name: part.buffer_info()[0] for name, part in parts.items()}
        return structs.Sequences.pack(count=len(self.groups), **addresses)


def _as_label(label: object) -> str:
    if "\0" in (text := as_text(label)):
        raise ValueError(f"a label cannot hold a NUL, got {text!r:.60}")
    return text
