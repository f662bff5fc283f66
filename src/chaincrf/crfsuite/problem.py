"""What an algorithm trains: the features that the data gives, and the sequences to fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from chaincrf.crfsuite import model_file, native
from chaincrf.crfsuite.dataset import UNKNOWN, Dataset
from chaincrf.crfsuite.model import Features, allowed_moves
from chaincrf.crfsuite.native import Array, address, checked
from chaincrf.engine import structs

FORBIDDEN = -1e4
"""The weight of a forbidden transition in a model file, which has no other way to say so."""


class Problem:
    def __init__(
        self, data: Dataset, rows: Array, options: Mapping[str, Any], constraints: Any
    ) -> None:
        data.check_values()
        self.data, self.rows, self.options = data, rows, options
        self.sequences = structs.flat(data.packed())
        self._count, self._attributes = len(data.label_names), len(data.attributes)
        allowed = allowed_moves(constraints, data.label_names)
        if allowed is not None:
            self._check_paths(allowed)
        pairs, full = self._state_features()
        self.features = Features(self._count, self._attributes, pairs, self._moves(), full)
        self.features.constraints = allowed

    def start(self) -> Array:
        """The first weights: 0, or those of the model to go on from."""
        if (base := self.data.base) is None:
            return np.zeros(self.features.size)
        vector = self.features.vector(base.states, base.transitions)
        vector[vector == FORBIDDEN] = 0
        return vector

    def model_file(self, vector: Array) -> bytes:
        if not np.isfinite(vector).all():
            raise OverflowError("a weight is not finite")
        if (allowed := self.features.constraints) is not None:
            vector[: self._count**2][~allowed[:-2].ravel()] = FORBIDDEN
        names = self.data.label_names, self.data.attributes.names()
        return model_file.write(*names, *self.features.active(vector))

    def best_paths(self, vector: Array, rows: Array) -> Array:
        """A label for each token of the data, of which those in the rows are filled in."""
        paths = np.zeros(len(self.data.labels), np.int32)
        given = self.features.packed(), self.data.packed(), address(rows), len(rows)
        checked(native.functions().best_paths(*given, address(vector), address(paths)))
        return paths

    def _state_features(self) -> tuple[Array, Array | None]:
        # Only the pages that are written take memory.
        room = min(len(self.data.values), self._attributes * self._count)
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
        if (base := self.data.base) is not None:
            kept = np.union1d(kept, base.states.sources << 32 | base.states.labels)
        if "num_memories" not in self.options:
            return kept, None
        # A common attribute with several labels is quicker with a place for each. L-BFGS keeps the
        # unused ones at 0; the online algorithms would have to test for them at every step.
        is_common = np.bincount(pairs >> 32, abs(sums), self._attributes) >= 4 * self._count
        return kept, is_common & (
            np.bincount(kept >> 32, minlength=self._attributes) > self._count // 16
        )

    def _moves(self) -> Array:
        """The transitions that get a weight, as from * T + to."""
        labels, is_next = np.array(self.data.labels), self.data.tokens_of(self.rows)
        is_next[np.array(self.data.bounds)[self.rows]] = False
        is_pair = is_next[1:] & (labels[:-1] != UNKNOWN) & (labels[1:] != UNKNOWN)
        moves = (labels[:-1] * self._count + labels[1:])[is_pair]
        weights = np.repeat(self.data.weights, np.diff(self.data.bounds))[1:][is_pair]
        counts = np.bincount(moves, weights, self._count**2)
        kept = counts >= self.options["feature.minfreq"]
        kept &= (counts > 0) | self.options["feature.possible_transitions"]
        if (base := self.data.base) is not None:
            kept[base.transitions.sources * self._count + base.transitions.labels] = True
        return np.flatnonzero(kept)

    def _check_paths(self, allowed: Array) -> None:
        """Each sequence needs a path that keeps both to its labels and to the constraints."""
        names, after = [*self.data.label_names, "start"], allowed[:-1].tolist()
        following = [{j for j, is_allowed in enumerate(line) if is_allowed} for line in after]
        for row in self.rows.tolist():
            possible = {self._count}
            labels = self.data.labels[self.data.bounds[row] : self.data.bounds[row + 1]]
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
