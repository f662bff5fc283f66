"""A linear model: which features it has, and their weights."""

from __future__ import annotations

from array import array
from typing import Any, NamedTuple

import numpy as np

from chaincrf.crfsuite import native
from chaincrf.crfsuite.items import as_list, as_plain
from chaincrf.crfsuite.native import Array, Attributes, address
from chaincrf.engine import structs
from chaincrf.numpy import LinearChain
from chaincrf.tags.schemes import TagSet, warn_if_unconstrained

MAX_LABELS = 4096
"""The transitions' memory grows with the square of the number of labels."""
_ZERO_DOUBLE, _ZERO_INT = array("d", [0]), array("i", [0])


class Weights(NamedTuple):
    """Features and their weights. A source is an attribute, or for a transition a label."""

    sources: Array
    labels: Array
    values: Array


class Features:
    """The layout of a vector of weights. See the struct of this name in csrc/sparse/api.h.

    Args:
        count, attributes: how many labels and attributes there are.
        pairs: the state features, sorted, each as attribute << 32 | label.
        moves: the transition features, each as label * count + next label.
        full: for each attribute, whether it gets a place for every label, used or not.
    """

    def __init__(
        self, count: int, attributes: int, pairs: Array, moves: Array, full: Array | None = None
    ) -> None:
        self.count, self.pitch = count, -(-count // 4) * 4
        sources, labels = pairs >> 32, pairs.astype(np.int32)
        sizes = np.bincount(sources, minlength=attributes)
        ranks = np.arange(len(pairs)) - (sizes.cumsum() - sizes)[sources]
        if full is not None:
            ranks, sizes = np.where(full[sources], labels, ranks), np.where(full, self.pitch, sizes)
        self.starts = np.append(count**2, sizes).cumsum(dtype=np.int64)
        self.size, places = int(self.starts[-1]), self.starts[sources] + ranks
        self.label_of, self.is_used = np.zeros(self.size, np.int32), np.zeros(self.size, bool)
        self.label_of[places], self.is_used[places], self.is_used[moves] = labels, True, True
        if full is not None:
            every = np.arange(self.pitch)
            self.label_of[self.starts[:-1][full, None] + every] = every
        self.constraints: Array | None = None

    def packed(self) -> bytes:
        return structs.Features.pack(
            labels=self.count,
            size=self.size,
            starts=address(self.starts),
            label_of=address(self.label_of),
            pitch=self.pitch,
            is_used=address(self.is_used),
            constraints=address(self.constraints),
        )

    def vector(self, states: Weights, transitions: Weights) -> Array:
        """The vector that holds these weights. The layout must have all their features."""
        vector, places = np.zeros(self.size), self._state_places(self.is_used)
        known = self._sources(places) << 32 | self.label_of[places]
        wanted = states.sources.astype(np.int64) << 32 | states.labels
        vector[places[np.searchsorted(known, wanted)]] = states.values
        vector[transitions.sources * self.count + transitions.labels] = transitions.values
        return vector

    def active(self, vector: Array) -> tuple[Weights, Weights]:
        """The state and transition features whose weight is not 0."""
        places, moves = self._state_places(vector), np.flatnonzero(vector[: self.count**2])
        states = Weights(self._sources(places), self.label_of[places], vector[places])
        return states, Weights(*np.divmod(moves, max(self.count, 1)), vector[moves])

    def _state_places(self, values: Array) -> Array:
        return np.flatnonzero(values[self.count**2 :]) + self.count**2

    def _sources(self, places: Array) -> Array:
        return np.searchsorted(self.starts, places, "right").astype(np.int64) - 1


class Model:
    """A trained model. `states` must be sorted by attribute and label, with no pair twice."""

    def __init__(
        self,
        labels: list[str],
        attributes: Attributes,
        attribute_count: int,
        states: Weights,
        transitions: Weights,
    ) -> None:
        self.labels, self.attributes = labels, attributes
        self.states, self.transitions = states, transitions
        pairs = states.sources.astype(np.int64) << 32 | states.labels
        moves = transitions.sources * len(labels) + transitions.labels
        self._features = Features(len(labels), attribute_count, pairs, moves)
        self._vector = self._features.vector(states, transitions)
        self._packed, self._address = self._features.packed(), address(self._vector)
        self._tag = native.functions().tag_tokens

    def constrain(self, constraints: Any) -> None:
        """Set the constraints. Call this before any other thread has the model."""
        self._features.constraints = allowed_moves(constraints, self.labels)
        self._packed = self._features.packed()

    def score(self, xseq: Any) -> tuple[array[float], list[str]]:
        """A sequence's emissions, for `chain`, and its best labels."""
        tokens, labels = as_list(xseq), self.labels
        if not tokens:
            return array("d"), []
        if not labels:
            raise ValueError("the model has no labels: it was trained on no tokens")
        length, table = len(tokens), self.attributes.table
        emissions, path = _ZERO_DOUBLE * (length * self._features.pitch), _ZERO_INT * length
        scores_at, path_at = emissions.buffer_info()[0], path.buffer_info()[0]
        tokens = tokens if native.HAS_GIL else as_plain(tokens)
        status = self._tag(table, tokens, length, self._packed, self._address, scores_at, path_at)
        if status == native.NOT_PLAIN:
            return self.score(as_plain(tokens))
        if status:
            native.checked(status)
            raise ValueError(
                "the sequence has no best path: a feature's value is NaN or infinite, or the "
                "constraints allow none of this length"
            )
        return emissions, [labels[label] for label in path]

    def chain(self, emissions: array[float]) -> LinearChain:
        """The distribution over the labels of a sequence that has these emissions."""
        count, allowed = len(self.labels), self._features.constraints
        scores = np.array(emissions).reshape(1, -1, self._features.pitch)[:, :, :count]
        moves = np.vstack([self._vector[: count**2].reshape(count, count), np.zeros((2, count))])
        if allowed is not None:
            moves[~allowed] = -np.inf
        return LinearChain(scores, moves[:-2], moves[-2], moves[-1])


def allowed_moves(constraints: Any, labels: list[str]) -> Array | None:
    """(T + 2, T) bool: the allowed transitions, then the allowed first and last labels."""
    if constraints is None or not labels:
        return None
    if not isinstance(constraints, str | TagSet):
        raise ValueError(
            f"constraints must be a scheme, such as 'BIO', or a TagSet, got {constraints!r}"
        )
    tag_set = TagSet(labels, constraints) if isinstance(constraints, str) else constraints
    if constraints == "auto" and tag_set.scheme == "none":
        raise ValueError(f"constraints='auto' finds no scheme that fits the labels {labels[:8]}")
    if missing := [label for label in labels if label not in tag_set.labels]:
        raise ValueError(f"the TagSet of the constraints lacks the labels {missing[:8]}")
    if tag_set is constraints:
        warn_if_unconstrained(tag_set)
    own = [tag_set.labels.index(label) for label in labels]
    return np.ascontiguousarray(np.vstack(tag_set.allowed_moves())[[*own, -2, -1]][:, own], bool)
