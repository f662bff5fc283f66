"""Packs a built-in model's weights into the structs of csrc/tagger/api.h.

The library trusts these structs, so each weight's shape is checked here.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chaincrf.engine import structs
from chaincrf.tagger.arrays import SCALE, in_float32
from chaincrf.tagger.features.recipe import DILATIONS, Table
from chaincrf.tagger.features.spec import EncoderSpec
from chaincrf.tagger.features.templates import Template
from chaincrf.tagger.predict.predictor import Array
from chaincrf.tagger.terms.lexicon import TERM_ATTRIBUTES
from chaincrf.tagger.text.numbering import pack_gram

_LANES, _PANEL = 16, 128  # floats in the widest vector, and in a panel of a matrix
# An input table of up to this many rows is multiplied by the first layer's weights in advance.
_MOST_FOLDED = 8192

Fields = tuple[int, ...]
"""A struct's fields, to be packed as a member of another struct."""


class _Rows(NamedTuple):
    """A template's embeddings or, with no template, the pretrained vectors."""

    template: Template | None
    values: Array
    column: int = 0
    """Where they start in the concatenated input."""
    piece: int = 0
    """For pretrained vectors: which of a unit's pieces looks them up."""
    scale: Array | None = None
    """For values in 8 bits: each column's factor."""


class PackedWeights:
    """Holds the structs, and keeps alive the arrays that they point to."""

    def __init__(
        self,
        spec: EncoderSpec,
        moves: Mapping[str, list[Array]],
        weights: Mapping[str, Array],
        layers: int,
    ) -> None:
        self._spec, self._weights, self._held = spec, weights, list[Array]()
        recipe, features = spec.recipe, spec.features
        # Sorted, so that the library reads each attribute once.
        self._grams = sorted({template.gram for template in features.templates})
        lexicon, vectors = features.lexicon, spec.vector_rows
        first = 1 + len(features.attributes) + (lexicon is not None)
        last = first + (vectors.rows_a_unit if vectors else 0)  # the column of code points
        self.columns = last + 1
        grams = [*map(self._gram, self._grams), *map(pack_gram, range(first, last))]
        # Each direction of an LSTM is padded to whole panels of gates.
        self._half = _round_up(recipe.width // 2, _PANEL // 4)
        self._first_layer = structs.flat(bytes(structs.Embedding.size))
        network = {"width": 0, "recurrent": 0, "paired": 0, "layers": 0, "layer_count": 0}
        if spec.kind != "linear":
            network |= self._bilstm() if spec.kind == "bilstm" else self._cnn()
        each_tag = {"cws": 1, "pos": 4 if recipe.unit == "char" else 1, "ner": layers}
        self.outputs = {task: len(parts[1]) * each_tag[task] for task, parts in moves.items()}
        self._heads = {task: self._array([self._head(task, moves[task])]) for task in moves}
        self._common = {
            "by_character": recipe.unit == "char",
            "columns": self.columns,
            "grams": self._array(grams),
            "gram_count": len(grams),
            "margin": max(abs(at) for template in features.templates for at in template.offsets),
            "lexicon": self._array([lexicon.matcher.pack(lexicon.kinds, first - 1)])
            if lexicon
            else 0,
            "entry": self._first_layer,
            **network,
        }
        self._taggers: dict[Sequence[str], bytes] = {}

    def tagger(self, tasks: Sequence[str]) -> bytes:
        """The struct `Tagger`, with the heads for these tasks."""
        if tasks not in self._taggers:
            heads = {
                task: self._heads[task] if task in tasks else 0 for task in ("cws", "pos", "ner")
            }
            self._taggers[tasks] = structs.Tagger.pack(**self._common, **heads)
        return self._taggers[tasks]

    def _gram(self, gram: Template) -> bytes:
        features = self._spec.features
        if gram.attribute in TERM_ATTRIBUTES:
            column = self.columns + TERM_ATTRIBUTES.index(gram.attribute)
        else:
            column = 1 + features.attributes.index(gram.attribute)
        return pack_gram(column, features.tables[gram], *gram.offsets[1:])

    def _bilstm(self) -> dict[str, int]:
        size, inputs = self._spec.recipe.width // 2, self._inputs()
        depth = inputs[-1].column + inputs[-1].values.shape[1]

        def matrices(kind: str, depth: int) -> list[Array]:
            names = (f"encoder.network.lstm.weight_{kind}_l0{end}" for end in ("", "_reverse"))
            by_gate = (
                self._weight(name, 4 * size, depth).reshape(4, size, depth) for name in names
            )
            padding = (0, 0), (0, self._half - size), (0, 0)
            return [np.pad(gates, padding).reshape(-1, depth).T for gates in by_gate]

        self._first_layer = self._entry(inputs, np.hstack(matrices("ih", depth)), [])
        recurrent = [np.pad(x, ((0, self._half - size), (0, 0))) for x in matrices("hh", size)]
        fields = {"width": 2 * self._half, "recurrent": self._array([*map(self._dense, recurrent)])}
        bits = np.stack(recurrent).view(np.uint32)
        if not (bits << 16).any():  # They are bfloat16 numbers, as `quantized` leaves them.
            low, high = np.split(bits, 2, 2)
            fields["paired"] = self._array([*map(self._dense, (low >> 16 | high).view(np.float32))])
        return fields

    def _cnn(self) -> dict[str, int]:
        width, inputs = self._spec.recipe.width, self._inputs()
        depth = inputs[-1].column + inputs[-1].values.shape[1]

        def vector(name: str) -> Array:
            return self._weight(f"encoder.network.{name}", width)

        matrix = self._weight("encoder.network.entry.weight", width, depth).T
        self._first_layer = self._entry(inputs, matrix, [self._bias(vector("entry.bias"))])
        layers = []
        for n, gap in enumerate(DILATIONS):
            taps = self._weight(f"encoder.network.layers.{n}.weight", width, width, 1, 3)
            layer = structs.Convolution.pack(
                gap=gap,
                gain=self._hold(vector(f"norms.{n}.weight")),
                shift=self._hold(vector(f"norms.{n}.bias")),
                bias=self._hold(vector(f"layers.{n}.bias")),
                dense=structs.flat(self._dense(taps.T.reshape(3 * width, width))),
            )
            layers.append(layer)
        return {"width": width, "layers": self._array(layers), "layer_count": len(layers)}

    def _inputs(self) -> list[_Rows]:
        inputs, column = [], 0
        for n, table in enumerate(self._spec.recipe.inputs):
            inputs += self._table(f"encoder.inputs.{n}.weight", table, table.width, column)
            column += table.width
        return inputs + self._vectors(column)

    def _vectors(self, column: int, times: str = "", width: int = 0) -> list[_Rows]:
        """The pretrained vectors, or their product with the matrix that is named `times`."""
        if (rows := self._spec.vector_rows) is None:
            return []
        size = self._spec.vector_width
        values = self._weight("encoder.vectors.weight", len(rows.tokens) + 1, size)
        values = values @ self._weight(times, size, width) if times else values
        return [_Rows(None, values, column, piece) for piece in range(rows.rows_a_unit)]

    def _entry(self, inputs: list[_Rows], matrix: Array, outer: list[_Rows]) -> Fields:
        """The network's first layer. Small tables are multiplied by its matrix in advance."""
        inner, kept = [], np.ones(len(matrix), bool)
        for rows in inputs:
            own = slice(rows.column, rows.column + rows.values.shape[1])
            is_alone = sum(other.column == rows.column for other in inputs) == 1
            most = _MOST_FOLDED
            if rows.template is None and self._spec.recipe.unit == "char":
                most *= 2  # A text touches only a few thousand rows of pretrained characters.
            if is_alone and len(rows.values) <= most:
                values = rows.values if rows.scale is None else rows.values * rows.scale
                product = _empty((len(values), matrix.shape[1]), np.float32)
                outer.append(_Rows(rows.template, np.matmul(values, matrix[own], out=product)))
                kept[own] = False
            else:
                inner.append(rows._replace(column=int(kept[: rows.column].sum())))
        return self._embedding(inner, matrix[kept], outer)

    def _head(self, task: str, moves: list[Array]) -> bytes:
        recipe, outputs = self._spec.recipe, self.outputs[task]
        prefix = f"heads.{task}.projection"
        rank = min(outputs, recipe.linear.width)
        window = self._table(f"{prefix}.window.weight", recipe.linear, rank)
        vectors = (
            self._vectors(0, f"{prefix}.of_vectors", rank) if recipe.linear_reads_vectors else []
        )
        network, bias = np.zeros((0, outputs), np.float32), []
        if self._spec.kind != "linear":
            network = self._weight(f"{prefix}.linear.weight", outputs, recipe.width).T
            bias = [self._bias(self._weight(f"{prefix}.linear.bias", outputs))]
        if self._spec.kind == "bilstm":
            halves, spare = network.reshape(2, -1, outputs), self._half - recipe.width // 2
            network = np.pad(halves, ((0, 0), (0, spare), (0, 0))).reshape(-1, outputs)
        if outputs > rank:
            embedding = self._embedding(
                window + vectors, self._weight(f"{prefix}.mixing", rank, outputs), bias
            )
        else:
            embedding = self._embedding([], network[:0], [*_side_by_side(window), *vectors, *bias])
        return structs.Head.pack(
            window=embedding,
            network=structs.flat(self._dense(network)),
            outputs=outputs,
            tags=len(moves[1]),
            scores=(0, 0, 0, self._hold(moves[0]), 0, 0, *map(self._hold, moves[1:])),
        )

    def _table(self, name: str, table: Table, width: int, column: int = 0) -> list[_Rows]:
        templates = [Template.parse(text) for text in table.templates]
        if not templates or not {*templates} <= {*self._spec.features.templates}:
            raise ValueError(f"{name} is for features that the model lacks")
        ends = np.cumsum([self._spec.features.rows(one) for one in templates])
        values, scale = self._weights[name], None
        if values.dtype == np.int8 and values.shape == (ends[-1], width):
            scale = self._weight(name + SCALE, width)
        else:
            values = self._weight(name, ends[-1], width)
        parts = zip(templates, np.split(values, ends[:-1]), strict=True)
        return [_Rows(template, part, column, scale=scale) for template, part in parts]

    def _bias(self, values: Array) -> _Rows:
        """A bias, as a table of one row. Every feature of any template looks that row up."""
        return _Rows(self._spec.features.templates[0], values[None])

    def _embedding(self, inner: list[_Rows], matrix: Array, outer: list[_Rows]) -> Fields:
        lookups = [
            structs.Lookup.pack(
                gram=self._grams.index(template.gram) if template else len(self._grams) + piece,
                offset=template.offsets[0] if template else 0,
                size=len(values),
                rows=self._hold(values),
                scale=0 if scale is None else self._hold(scale),
                stride=values.strides[0] // values.itemsize,
                width=values.shape[1],
                column=column,
            )
            for template, values, column, piece, scale in (*inner, *outer)
        ]
        dense = structs.flat(self._dense(matrix))
        return self._array(lookups), len(inner), len(lookups), *dense

    def _dense(self, matrix: Array) -> bytes:
        depth, width = len(matrix), min(_PANEL, _round_up(matrix.shape[1], _LANES))
        panels = _round_up(matrix.shape[1], width) // width
        padded = np.pad(matrix, ((0, 0), (0, panels * width - matrix.shape[1])))
        weights = self._hold(_aligned(padded.reshape(depth, panels, width).swapaxes(0, 1)))
        return structs.Dense.pack(weights=weights, depth=depth, panels=panels, width=width)

    def _weight(self, name: str, *shape: int) -> Array:
        if (weight := self._weights[name]).shape != shape or not weight.size:
            raise ValueError(f"{name} has the shape {weight.shape}, not {tuple(map(int, shape))}")
        return in_float32(self._weights, name)

    def _array(self, packed: list[bytes]) -> int:
        return self._hold(np.frombuffer(b"".join(packed), np.int64).copy())

    def _hold(self, values: Array) -> int:
        """Keep the array alive, and return its address."""
        self._held.append(values)
        return int(values.ctypes.data)


def _side_by_side(tables: list[_Rows]) -> list[_Rows]:
    """Interleave narrow tables that share a gram, so that one cache line serves them all."""
    if tables[0].values.shape[1] > 4:
        return tables
    groups: dict[object, list[_Rows]] = {}
    for rows in tables:
        groups.setdefault((rows.template and rows.template.gram, len(rows.values)), []).append(rows)
    joined = (_aligned(np.stack([rows.values for rows in group], 1)) for group in groups.values())
    pairs = zip(groups.values(), joined, strict=True)
    return [
        rows._replace(values=all_[:, n]) for group, all_ in pairs for n, rows in enumerate(group)
    ]


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, room, offset=-room.ctypes.data % 64)


def _aligned(values: Array) -> Array:
    copy = _empty(values.shape, values.dtype)
    copy[...] = values
    return copy
