"""Reads and writes CRFsuite's model file.

Its parts are a header, the features, a CQDB table of the labels and one of the attributes, and for
each label and each attribute the list of the features that start from it.
"""

import struct
from typing import NamedTuple

import numpy as np

from chaincrf.crfsuite import cqdb
from chaincrf.crfsuite.cqdb import ranges, require, words_at
from chaincrf.crfsuite.model import MAX_LABELS, Model, Weights
from chaincrf.crfsuite.native import Array, Attributes, Names

_HEADER, _CHUNK = struct.Struct("<4sI4s9I"), struct.Struct("<4sII")
_FEATURE = np.dtype([("kind", "<u4"), ("source", "<u4"), ("label", "<u4"), ("weight", "<f8")])
_STATE, _TRANSITION = range(2)


class Header(NamedTuple):
    magic: bytes
    size: int
    type: bytes
    version: int
    num_features: int  # CRFsuite leaves this at 0
    num_labels: int
    num_attrs: int
    off_features: int
    off_labels: int
    off_attrs: int
    off_labelrefs: int
    off_attrrefs: int


def read_header(data: bytes) -> Header:
    require(len(data) >= _HEADER.size and data.startswith(b"lCRF"), "it has no lCRF header")
    return Header._make(_HEADER.unpack_from(data))


def read(data: bytes) -> Model:
    """The model in a file's bytes. Raises ValueError if any part is damaged."""
    header = read_header(data)
    require((header.type, header.version) == (b"FOMC", 100), "it is of another type or version")
    require(header.size == len(data), f"it has {len(data):,} bytes and should have {header.size:,}")
    require(header.num_labels <= MAX_LABELS, f"it has more than the limit of {MAX_LABELS} labels")
    bounds = [*header[-5:], header.size]
    require(sorted(bounds) == bounds and bounds[0] >= _HEADER.size, "its parts are out of order")
    encoded = cqdb.read(data[header.off_labels : header.off_attrs], header.num_labels).split()
    labels, attributes = [label.decode() for label in encoded], Attributes()
    names = cqdb.read(data[header.off_attrs : header.off_labelrefs], header.num_attrs)
    require(len({*labels}) == len(labels), "a label comes twice")
    require(
        np.array_equal(attributes.add(names), np.arange(names.size)), "an attribute comes twice"
    )

    count = _chunk(data, b"FEAT", header.off_features, header.off_labels, _FEATURE.itemsize)
    features = np.frombuffer(data, _FEATURE, count, header.off_features + _CHUNK.size)
    require(np.isfinite(features["weight"]).all(), "a weight is not a finite number")
    require((features["kind"] <= _TRANSITION).all(), "a feature is of an unknown kind")
    require((features["label"] < len(labels)).all(), "a feature has an unknown label")
    states = _weights(data, features, _STATE, b"AFRF", names.size, bounds[4], bounds[5])
    transitions = _weights(data, features, _TRANSITION, b"LFRF", len(labels), bounds[3], bounds[4])
    return Model(labels, attributes, names.size, states, transitions)


def _chunk(data: bytes, mark: bytes, start: int, stop: int, item_size: int) -> int:
    """Check the header of one part of the file, and return the count of its items."""
    require(start + _CHUNK.size <= stop, f"the part {mark.decode()} is missing")
    found, size, count = _CHUNK.unpack_from(data, start)
    fits = _CHUNK.size + count * item_size <= size <= stop - start
    require(found == mark and fits, f"the part {mark.decode()} has a wrong header")
    return int(count)


def _weights(
    data: bytes, features: Array, kind: int, mark: bytes, sources: int, start: int, stop: int
) -> Weights:
    """The features of one kind, checked against the lists through which CRFsuite finds them."""
    require(_chunk(data, mark, start, stop, 4) >= sources, f"the part {mark.decode()} is too short")
    offsets = words_at(data, start + _CHUNK.size + 4 * np.arange(sources))
    counts, own = words_at(data, offsets), np.flatnonzero(features["kind"] == kind)
    require(counts.sum() == len(own), "a list of features has a wrong length")
    listed = words_at(data, ranges(offsets + 4, counts, 4))
    require(np.array_equal(np.sort(listed), own), "a list of features has a wrong entry")
    found, source = features[listed], np.arange(sources).repeat(counts)
    require((found["source"] == source).all(), "a feature is in the wrong list")
    pairs, order = np.unique(source << 32 | found["label"], return_index=True)
    require(len(pairs) == len(own), "a feature comes twice")
    return Weights(source[order], found["label"][order].astype(np.int64), found["weight"][order])


def write(labels: list[str], attributes: Names, states: Weights, transitions: Weights) -> bytes:
    """A model file's bytes. The features must be sorted. Attributes with none are left out."""
    active, sources = np.unique(states.sources, return_inverse=True)
    names = Names(attributes.text, attributes.starts[active], attributes.stops[active])
    features = np.zeros(len(sources) + len(transitions.sources), _FEATURE)
    features["kind"][len(sources) :] = _TRANSITION
    both = zip(states._replace(sources=sources), transitions, strict=True)
    features["source"], features["label"], features["weight"] = map(np.concatenate, both)
    parts = [
        _CHUNK.pack(b"FEAT", _CHUNK.size + features.nbytes, len(features)) + features.tobytes(),
        cqdb.write(Names.of(labels)),
        cqdb.write(names),
    ]
    parts[-1] += bytes(-sum(map(len, parts)) % 4)

    def size() -> int:
        return _HEADER.size + sum(map(len, parts))

    # CRFsuite leaves room for two more labels than there are.
    parts.append(_lists(b"LFRF", size(), transitions.sources, len(labels), len(sources), spare=2))
    parts.append(_lists(b"AFRF", size(), sources, len(active), 0))
    require(size() < 2**32, "the model is past the 4 GiB that a CRFsuite file can hold")
    offsets = np.cumsum([_HEADER.size, *map(len, parts[:-1])])
    counts = 0, len(labels), len(active)
    return b"".join([_HEADER.pack(b"lCRF", size(), b"FOMC", 100, *counts, *offsets), *parts])


def _lists(
    mark: bytes, start: int, sources: Array, count: int, first: int, spare: int = 0
) -> bytes:
    """The part that lists each source's features. The features are numbered from `first`."""
    counts = np.bincount(sources, minlength=count)
    heads = count + spare + (counts + 1).cumsum() - (counts + 1)
    words = np.zeros(2 * count + spare + len(sources), "<u4")
    words[:count], words[heads] = start + _CHUNK.size + 4 * heads, counts
    words[ranges(heads + 1, counts)] = first + np.arange(len(sources))
    return _CHUNK.pack(mark, _CHUNK.size + words.nbytes, count + spare) + words.tobytes()
