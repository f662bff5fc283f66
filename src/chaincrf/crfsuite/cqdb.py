"""CQDB, the table of strings in a CRFsuite file. All numbers are 32 bits, low byte first.

Its parts are, in order:

- a header, and the offset and size of each of 256 hash tables
- the records, each a string's number, its size, and the string with a closing NUL
- the hash tables, whose slots hold a hash and a record's offset
- the offset of each number's record
"""

import struct

import numpy as np

from chaincrf.crfsuite.native import Array, Names

_HEADER = struct.Struct("<4s5I")
_BYTE_ORDER, _TABLES = 0x62445371, 256
_RECORDS = _HEADER.size + 8 * _TABLES


def words_at(data: bytes, offsets: Array) -> Array:
    """The 32-bit numbers at these offsets, which need not be aligned."""
    require(((offsets >= 0) & (offsets <= len(data) - 4)).all(), "an offset leads outside its part")
    every = np.ndarray((max(len(data) - 3, 0),), "<u4", data, strides=(1,))
    return every[offsets].astype(np.int64)


def ranges(starts: Array, counts: Array, step: int = 1) -> Array:
    """Ranges end to end: the nth has `counts[n]` numbers, from `starts[n]` on."""
    firsts = counts.cumsum() - counts
    return (starts - step * firsts).repeat(counts) + step * np.arange(counts.sum())


def require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def read(data: bytes, count: int) -> Names:
    """The `count` strings of a table. Raises ValueError if the table is damaged."""
    require(len(data) >= _RECORDS, "a table of strings is cut short")
    mark, size, _, order, listed, backward = _HEADER.unpack_from(data)
    require((mark, order) == (b"CQDB", _BYTE_ORDER), "a table of strings has no header")
    require(
        size <= len(data) and listed == count <= size // 13, "a table of strings has another size"
    )
    records = words_at(data, backward + 4 * np.arange(count))
    sizes = words_at(data, records + 4)
    names = Names(data, records + 8, records + 7 + sizes)
    in_order = (words_at(data, records) == np.arange(count)).all() and sizes.sum() <= size
    require(in_order and sizes.all() and (names.stops < size).all(), "a string is out of place")
    require(not np.frombuffer(data, np.uint8)[names.stops].any(), "a string has no end")

    # We do not use these hash tables to tag, but they reveal a damaged string.
    offsets, slots = words_at(data, np.arange(_HEADER.size, _RECORDS, 4)).reshape(-1, 2).T
    require(slots.sum() == 2 * count, "a hash table has another size")
    places = ranges(offsets, slots, 8)
    stored = np.sort(words_at(data, places + 4) << 32 | words_at(data, places))
    expected = np.sort(records << 32 | names.hashes())
    require(np.array_equal(stored[stored != 0], expected), "a string does not match its hash")
    return names


def write(names: Names) -> bytes:
    lengths, hashes, count = names.stops - names.starts, names.hashes(), names.size
    records = _RECORDS + (lengths + 9).cumsum() - (lengths + 9)
    body = np.zeros(_RECORDS + int((lengths + 9).sum()), np.uint8)
    heads = np.column_stack([np.arange(count), lengths + 1]).astype("<u4").view(np.uint8)
    text = np.frombuffer(names.text, np.uint8)
    for part in (slice(at, at + 2**14) for at in range(0, count, 2**14)):  # to save memory
        body[records[part, None] + np.arange(8)] = heads[part]
        body[ranges(records[part] + 8, lengths[part])] = text[
            ranges(names.starts[part], lengths[part])
        ]

    table_of = hashes % _TABLES
    sizes = 2 * np.bincount(table_of, minlength=_TABLES)
    firsts, slots = sizes.cumsum() - sizes, np.zeros((2 * count, 2), "<u4")
    waiting, probes = np.arange(count), hashes >> 8
    while len(waiting):  # linear probing, for all the strings at once
        at = firsts[table_of[waiting]] + probes % sizes[table_of[waiting]]
        free = slots[at, 1] == 0
        slots[at[free], 1] = records[waiting[free]]
        placed = slots[at, 1] == records[waiting]
        slots[at[placed], 0] = hashes[waiting[placed]]
        waiting, probes = waiting[~placed], probes[~placed] + 1

    backward = len(body) + slots.nbytes
    header = _HEADER.pack(
        b"CQDB", backward + 4 * count, 0, _BYTE_ORDER, count, backward if count else 0
    )
    tables = np.column_stack([np.where(sizes, len(body) + 8 * firsts, 0), sizes]).astype("<u4")
    return b"".join(
        [header, tables.data, body[_RECORDS:].data, slots.tobytes(), records.astype("<u4").data]
    )
