"""Numbers the distinct units of a text, and integer keys, at NumPy's speed."""

from codecs import utf_32_le_encode
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray

from chaincrf.engine import structs
from chaincrf.tagger.text.units import Units

Integers = NDArray[np.int64]

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_ROOMY_SLOTS = 2**22  # From this size on, a table may be two thirds full, and not an eighth.
_KEYS_AT_ONCE = 2**15
_POINT = np.dtype("<u4")


class KeyTable:
    """A hash table that numbers its keys from 1, in their order. Any other key gets 0.

    It probes linearly, for all queries at once. csrc/tagger/layers.h probes it in the same way.
    """

    def __init__(self, keys: Integers) -> None:
        self.key_of = np.append(-1, keys)  # by number
        self.keys = self.key_of[1:]
        slots = min(8 * len(keys), max(3 * len(keys) // 2, _ROOMY_SLOTS - 1))
        self.bits = max(1, slots.bit_length())  # log2 of the number of slots
        self.slots = np.zeros(2**self.bits, np.int32)  # a key's number, or 0 if free
        for first in range(0, len(keys), _KEYS_AT_ONCE):
            at = self._first_slot(keys[first : first + _KEYS_AT_ONCE])
            numbers = np.arange(first + 1, first + 1 + len(at))
            while len(numbers):
                free = self.slots[at] == 0
                self.slots[at[free]] = numbers[free]
                waiting = self.slots[at] != numbers
                numbers, at = numbers[waiting], (at[waiting] + 1) % len(self.slots)

    def find(self, keys: Integers) -> NDArray[np.int32]:
        at = self._first_slot(keys)
        found = self.slots.take(at)
        clashes = np.flatnonzero((found != 0) & (self.key_of.take(found) != keys))
        while len(clashes):
            at[clashes] = (at[clashes] + 1) % len(self.slots)
            found[clashes] = met = self.slots[at[clashes]]
            clashes = clashes[(met != 0) & (self.key_of[met] != keys[clashes])]
        return found

    def _first_slot(self, keys: Integers) -> Integers:
        mixed = keys.view(np.uint64) * _GOLDEN_RATIO
        return (mixed >> np.uint64(64 - self.bits)).view(np.int64)


def pack_gram(column: int, table: KeyTable | None = None, second: int = 0, third: int = 0) -> bytes:
    """The struct `Gram`, through which the native library probes a table."""
    bits = slots = keys = 0
    if table is not None:
        bits, slots, keys = table.bits, table.slots.ctypes.data, table.key_of.ctypes.data
    return structs.Gram.pack(
        column=column, second=second, third=third, bits=bits, slots=slots, keys=keys
    )


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(utf_32_le_encode(text, "surrogatepass")[0], _POINT)


def distinct(sentences: Sequence[Units]) -> tuple[Sequence[str], Integers]:
    """The distinct units, and the index among them of each unit of the sentences."""
    strings = [sentence for sentence in sentences if isinstance(sentence, str)]
    if strings and len(strings) == len(sentences):  # characters need no Python object each
        points = code_points("".join(strings))
        present = np.unique(points)
        index = np.empty(points.max(initial=0) + 1, np.int64)
        index[present] = np.arange(len(present))
        return list(map(chr, present.tolist())), index.take(points)
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    which = np.fromiter(map(numbers.__getitem__, chain.from_iterable(sentences)), np.int64)
    return list(numbers), which


def lengths_of(sentences: Sequence[Units]) -> Integers:
    return np.fromiter(map(len, sentences), np.int64, len(sentences))
