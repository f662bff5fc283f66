"""The predictor for a built-in encoder on a CPU. It runs in csrc/tagger/, and needs no torch."""

from __future__ import annotations

import ctypes
from array import array
from codecs import utf_32_le_decode, utf_32_le_encode
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from struct import Struct
from typing import Any, cast

import numpy as np

from chaincrf.corpus.sentence import Entity
from chaincrf.engine import library, structs
from chaincrf.tagger.arrays import read_arrays
from chaincrf.tagger.features.attributes import ATTRIBUTES, describe
from chaincrf.tagger.features.spec import EncoderSpec
from chaincrf.tagger.features.templates import Features, by_column
from chaincrf.tagger.model_folder import ModelInfo, Stored
from chaincrf.tagger.predict.native_weights import PackedWeights
from chaincrf.tagger.predict.predictor import Array, Prediction, Predictor, Query, rounded
from chaincrf.tagger.terms.dictionary import Dictionary
from chaincrf.tagger.terms.lexicon import Lexicon
from chaincrf.tagger.terms.matcher import Match, Matcher
from chaincrf.tagger.text import allowed_tags
from chaincrf.tagger.text.units import Units, View, columns_of

_UNKNOWN_UNIT, _SPARE_UNITS = 4, 2  # as in csrc/tagger/api.h
_FOR_THREADS = 1000  # On fewer units, one thread is as fast as several.
_MOST_WORDS_KEPT = 100_000
_SHORT = 256  # No model cuts a line of up to this many characters into passages.
_Output: Any = ctypes.c_char * (8 * _SHORT)
_MATCH, _ENTITY, _FLOAT = Struct("3i"), Struct("3if"), Struct("f")


def runs() -> bool:
    """Whether the native library is built, and no other back end is forced."""
    forced = library.forced_backend("the tagger", "native", "portable", "triton")
    if forced is None:
        try:
            library.load()
        except library.NotBuiltError:
            if find_spec("torch") is None:  # then nothing else can run the model
                raise
            return False
    return forced in (None, "native")


class NativePredictor(Predictor):
    """Tags through the native library, from a table of each distinct unit's feature values.

    Threads may share a predictor, since rows are only ever added to a table.
    """

    features: Features

    def __init__(self, info: ModelInfo, spec: EncoderSpec, weights: Mapping[str, Array]) -> None:
        super().__init__(info, weights)
        self._spec, self.features = spec, spec.features
        self._library = library.load()[1]
        self._packed = PackedWeights(spec, self.moves, weights, self.nesting.layers)
        self._word_rows: dict[str, bytes] = {}
        if self.unit == "char":
            # A row for each code point. Only the pages that are written take memory.
            self._table = np.zeros((0x110000, self._packed.columns), np.int32)
            self._address = ctypes.c_void_p(self._table.ctypes.data)
            known = "".join(self.features.values("lower")) + bytes(range(128)).decode()
            self._learn_characters(known + "，：；（）！？“”")
        # `segment` does not decompose text.
        segments_text = "cws" in self.tasks and not self.column_count and self.rules.form == "NFC"
        self._segmenter = self._packed.tagger(("cws",)) if segments_text else None

    @classmethod
    def load(cls, stored: Stored) -> NativePredictor:
        spec = EncoderSpec.load(stored.info.kind, stored.encoder)
        is_linear = not spec.recipe.width
        if spec.recipe.unit != stored.info.unit or is_linear != (spec.kind == "linear"):
            raise ValueError(f"the encoder is no {spec.kind} with the unit {stored.info.unit!r}")
        return cls(stored.info, spec, read_arrays(stored.weights))

    def save_encoder(self, folder: Path) -> None:
        self._spec.save(folder)

    def with_lexicon(self, lexicon: Lexicon) -> NativePredictor:
        spec = self._spec._replace(features=self.features.with_lexicon(lexicon))
        return NativePredictor(self.info, spec, self.weights)

    def segment(self, text: str, query: Query) -> list[str] | None:
        if self._segmenter is None or len(text) > _SHORT or query.force_dictionary:
            return None
        points, out = utf_32_le_encode(text, "surrogatepass")[0], _Output()
        count = self._library.chaincrf_segment(
            self._segmenter,
            query.dictionary and query.dictionary.address,
            self._address,
            points,
            len(text),
            out,
        )
        if not count:
            return None
        return utf_32_le_decode(out[: 4 * count], "surrogatepass")[0].split("\n")

    def find(self, matcher: Matcher, sentences: Sequence[Units]) -> list[list[Match]]:
        found, out = [], _Output()
        for units in sentences:
            numbers = matcher.packed_numbers(units)
            match = partial(self._library.chaincrf_match, matcher.trie, numbers, len(units))
            if (count := match(out, len(out) // _MATCH.size)) * _MATCH.size > len(out):
                match(out := ctypes.create_string_buffer(count * _MATCH.size), count)
            if count < 0:
                raise MemoryError(f"no memory to match terms in {len(units):,} units")
            found.append([*_MATCH.iter_unpack(out[: count * _MATCH.size])])
        return found

    def best(self, views: Sequence[View], query: Query) -> list[Prediction] | None:
        if query.confidence or (query.dictionary and not _takes_dictionary(views, query)):
            return None
        bounds = array("q", accumulate([len(view.units) for view in views], initial=0))
        # A unit may be a word with its tag, and an entity in each layer.
        room = (1 + (query.top_k or 0)) * (3 + 4 * self.nesting.layers)
        found = array("i", [0]) * (room * (bounds[-1] + _SPARE_UNITS * len(views)))
        allowed = None
        if query.force_dictionary or not all(map(allowed_tags.is_plain, views)):
            allowed = self.allowed_tags(views, query)
        if not self._run(views, query, bounds, allowed, found=found.buffer_info()[0], room=room):
            return None
        return [
            self._prediction(view, query, found, room * (bounds[row] + _SPARE_UNITS * row))
            for row, view in enumerate(views)
        ]

    def emissions(self, views: Sequence[View], tasks: Sequence[str]) -> dict[str, Array]:
        lengths = np.array([len(view.units) for view in views])
        ends = np.cumsum([self._packed.outputs[task] for task in tasks])
        flat = np.empty((lengths.sum(), ends[-1]), np.float32)
        bounds = array("q", [0, *lengths.cumsum()])
        self._run(views, Query(tuple(tasks)), bounds, None, emissions=flat.ctypes.data)
        padded = np.zeros((len(views), lengths.max(), ends[-1]), np.float32)
        padded[np.arange(lengths.max()) < lengths[:, None]] = flat
        return dict(zip(tasks, np.split(padded, ends[:-1], 2), strict=True))

    def _run(
        self,
        views: Sequence[View],
        query: Query,
        bounds: array[int],
        allowed: Array | None,
        *,
        found: int = 0,
        room: int = 0,
        emissions: int = 0,
    ) -> bool:
        """Call the library, with the addresses of `TagArgs`. Return whether it did all views."""
        if self.unit == "char":
            text = "".join([cast(str, view.units) for view in views])
            units = array("I", utf_32_le_encode(text, "surrogatepass")[0])
            table = self._address.value
        else:
            rows = self._rows_of([word for view in views for word in view.units])
            units, table = array("I", range(bounds[-1])), rows.buffer_info()[0]
        if columns := columns_of(views):
            # A column's value goes with the position, so each position gets a row of its own.
            if self.unit == "char":
                self._learn_characters(text)
                own, units = self._table[np.asarray(units)], array("I", range(bounds[-1]))
            else:
                own = np.asarray(rows).reshape(len(units), -1)
            for name, values in by_column(columns).items():
                column = 1 + self.features.attributes.index(name)
                own[:, column] = self.features.numbers(name, values) + 1
            table = own.ctypes.data
        dictionary = None if query.force_dictionary else query.dictionary
        arguments = structs.TagArgs.pack(
            table=table,
            units=units.buffer_info()[0],
            limits=0 if allowed is None else allowed.ctypes.data,
            bounds=bounds.buffer_info()[0],
            rows=len(views),
            dictionary=dictionary.address.value if dictionary else 0,
            top_k=query.top_k or 0,
            entropy=query.entropy,
            found=found,
            room=room,
            emissions=emissions,
            threads=(0, library.own_threads() if len(units) > _FOR_THREADS else 1),
        )
        tagger = self._packed.tagger(query.tasks)
        while (status := self._library.chaincrf_tag(tagger, arguments)) == _UNKNOWN_UNIT:
            self._learn_characters(text)
        if status < 0:
            raise MemoryError(f"no memory to tag {len(units):,} units")
        return not status

    def _prediction(self, view: View, query: Query, found: array[int], at: int) -> Prediction:
        """Read one sentence's part of `TagArgs::found`, which starts at `at`."""
        best = Prediction(view.text, entropy={} if query.entropy else None)
        for task in query.tasks:
            at = self._read_result(best, task, view, found, at)
            if best.entropy is not None:
                best.entropy[task] = _float_at(found, at)
                at += 1
            if query.top_k:
                count, at = found[at], at + 1
                ranked = best.alternatives[task] = []
                for _ in range(count):
                    ranked.append((_float_at(found, at), other := Prediction(view.text)))
                    at = self._read_result(other, task, view, found, at + 1)
        return best

    def _read_result(
        self, into: Prediction, task: str, view: View, found: array[int], at: int
    ) -> int:
        """Read the words, POS tags or entities that start at `at`, and return where they stop."""
        first, stop, labels = at + 1, at + 1 + found[at], self.labels[task]
        if task == "cws":
            into.words = view.locate_all(found[first:stop:2], found[first + 1 : stop : 2])
        elif task == "pos":
            into.pos = [labels[tag] for tag in found[first:stop]]
        else:
            into.entities = [
                Entity(*view.locate(start, end), labels[label], rounded(log_prob))
                for start, end, label, log_prob in _ENTITY.iter_unpack(found[first:stop])
            ]
        return stop

    def _learn_characters(self, text: str) -> None:
        """Fill in the table's rows for those of these characters that have none."""
        points = np.fromiter(map(ord, set(text)), np.int64)
        points = points[~self._table[points].all(1)]
        if new := self.rules.fold("".join(map(chr, points.tolist()))):
            own = allowed_tags.of_characters(new, self.spaces_in_words)
            self._table[points] = self._describe(new, own)

    def _rows_of(self, words: list[str]) -> array[int]:
        """A table with a row for each of these words, from a cache of rows."""
        known = self._word_rows
        if len(known) > _MOST_WORDS_KEPT:
            known = self._word_rows = {}
        if new := list({word for word in words if word not in known}):
            rows = self._describe(new, np.full(len(new), allowed_tags.WORD | allowed_tags.ENTITY))
            known.update(zip(new, map(np.ndarray.tobytes, rows), strict=True))
        return array("i", b"".join(map(known.__getitem__, words)))

    def _describe(self, units: Sequence[str], allowed: Array) -> Array:
        """Compute the units' rows of the table."""
        features, spelling = self.features, describe(units)
        values: list[Array] = [
            features.numbers(name, spelling(name)) if name in ATTRIBUTES else np.zeros(len(units))
            for name in features.attributes
        ]
        if features.lexicon is not None:
            values.append(features.lexicon.numbers(units))
        if self._spec.vector_rows is not None:
            values.append(self._spec.vector_rows.find(units))
        values.append(np.array([ord(unit[0]) for unit in units]))
        return np.column_stack([allowed, *(column + 1 for column in values)]).astype(np.int32)


def _takes_dictionary(views: Sequence[View], query: Query) -> bool:
    """Whether the library can decode these views with the query's dictionary."""
    dictionary = cast(Dictionary, query.dictionary)
    sets_tags = dictionary.has_tags and "pos" in query.tasks
    hides_bans = dictionary.has_banned and query.force_dictionary
    return not (sets_tags or hides_bans or any(view.words is not None for view in views))


def _float_at(numbers: array[int], index: int) -> float:
    value: float = _FLOAT.unpack_from(numbers, index * numbers.itemsize)[0]
    return value
