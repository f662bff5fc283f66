"""What an algorithm trains: the features that the data gives, and the sequences to fit."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from chaincrf.crfsuite import model_file, native
from chaincrf.crfsuite.dataset import UNKNOWN, Sequences
from chaincrf.crfsuite.model import Features, allowed_moves
from chaincrf.crfsuite.native import Array, address, checked
from chaincrf.engine import structs

FORBIDDEN = -1e4
"""The weight of a forbidden transition in a model file, which has no other way to say so."""


class Problem:
    """The `rows` of the data to train on, with the options and the layout of the weights."""

    def __init__(
        self, data: Sequences, rows: Array, options: Mapping[str, Any], constraints: Any
    ) -> None:
        self.data, self.rows, self.options = data, rows, options
        self.sequences = structs.flat(data.packed)
        self._count, self._attributes = len(data.label_names), data.attribute_names.size
        allowed = allowed_moves(constraints, data.label_names)
        if allowed is not None:
            self._check_paths(allowed)
        pairs, full = self._state_features()
        self.features = Features(self._count, self._attributes, pairs, self._moves(), full)
        self.features.constraints = allowed
        self.matrices = checked(native.functions().matrices_new() or -1)
        weakref.finalize(self, native.functions().matrices_free, self.matrices).atexit = False

    def start(self) -> Array:
        """The first weights: 0, or those of the model to go on from."""
        if self.data.base is None:
            return np.zeros(self.features.size)
        vector = self.features.vector(*self.data.base)
        vector[vector == FORBIDDEN] = 0
        return vector

    def model_file(self, vector: Array) -> bytes:
        if not np.isfinite(vector).all():
            raise OverflowError("a weight is not finite")
        if (allowed := self.features.constraints) is not None:
            vector[: self._count**2][~allowed[:-2].ravel()] = FORBIDDEN
        names = self.data.label_names, self.data.attribute_names
        return model_file.write(*names, *self.features.active(vector))

    def best_paths(self, vector: Array, rows: Array) -> Array:
        """The best label of each token in the rows. The data's other tokens get 0."""
        paths = np.zeros(len(self.data.labels), np.int32)
        given = self.features.packed(), self.data.packed, address(rows), len(rows)
        checked(native.functions().best_paths(*given, address(vector), address(paths)))
        return paths

    def _state_features(self) -> tuple[Array, Array]:
        """The arguments `pairs` and `full` of `Features`."""
        # An upper bound. Only the pages that are written take memory.
        room = min(self.data.max_occurrences, self._attributes * self._count)
        pairs, sums = np.empty(room, np.int64), np.empty(room)
        arguments = structs.PairsArgs.pack(
            sequences=self.sequences,
            rows=address(self.rows),
            count=len(self.rows),
            attributes=self._attributes,
            pairs=address(pairs),
            sums=address(sums),
        )
        count = checked(native.functions().pairs(arguments))
        pairs, sums, least = pairs[:count], sums[:count], self.options["feature.minfreq"]
        kept = np.sort(pairs[sums >= least])
        if self.options["feature.possible_states"] and least <= 0:
            every = np.unique(pairs >> 32)[:, None] << 32 | np.arange(self._count)
            kept = np.setdiff1d(every, pairs[sums < least], assume_unique=True)
        if self.data.base is not None:
            states, _ = self.data.base
            kept = np.union1d(kept, states.sources << 32 | states.labels)
        # A frequent attribute with several labels is faster with a place for every label.
        is_common = np.bincount(pairs >> 32, abs(sums), self._attributes) >= 4 * self._count
        has_several = np.bincount(kept >> 32, minlength=self._attributes) > self._count // 16
        return kept, is_common & has_several

    def _moves(self) -> Array:
        """The transitions that get a weight, as from * T + to."""
        labels, is_next = self.data.labels, self.data.tokens_of(self.rows)
        is_next[self.data.bounds[self.rows]] = False
        is_pair = is_next[1:] & (labels[:-1] != UNKNOWN) & (labels[1:] != UNKNOWN)
        moves = (labels[:-1] * self._count + labels[1:])[is_pair]
        weights = np.repeat(self.data.weights, np.diff(self.data.bounds))[1:][is_pair]
        counts = np.bincount(moves, weights, self._count**2)
        kept = counts >= self.options["feature.minfreq"]
        kept &= (counts > 0) | self.options["feature.possible_transitions"]
        if self.data.base is not None:
            _, transitions = self.data.base
            kept[transitions.sources * self._count + transitions.labels] = True
        return np.flatnonzero(kept)

    def _check_paths(self, allowed: Array) -> None:
        """Raise unless each sequence has a path that fits both its labels and the constraints."""
        names, after = [*self.data.label_names, "start"], allowed[:-1].tolist()
        following = [{j for j, is_allowed in enumerate(line) if is_allowed} for line in after]
        for row in self.rows.tolist():
            possible = {self._count}
            labels = self.data.labels[self.data.bounds[row] : self.data.bounds[row + 1]].tolist()
            for position, label in enumerate(labels):
                reached = set[int]().union(*(following[i] for i in possible))
                if label != UNKNOWN and label not in reached:
                    raise _broken(row, position, names[min(possible, default=-1)], names[label])
                possible = reached if label == UNKNOWN else {label}
            if not any(allowed[-1, i] for i in possible):
                raise _broken(row, len(labels) - 1, names[min(possible, default=-1)], "end")


def _broken(row: int, position: int, before: str, after: str) -> ValueError:
    return ValueError(
        f"the labels break the constraints in sequence {row}, at token {position}: {before} -> "
        f"{after} is not allowed. Mend them, or give None for those that are in doubt"
    )
