"""`Predictor`, the interface through which tagging uses a model, and its inputs and results."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from safetensors.numpy import save

from chaincrf.corpus.sentence import Entity, Sentence
from chaincrf.errors import InputError, argument
from chaincrf.tagger.model_folder import ModelInfo
from chaincrf.tagger.terms.dictionary import Dictionary, force_words
from chaincrf.tagger.terms.matcher import Match, Matcher, matcher_of
from chaincrf.tagger.text import allowed_tags
from chaincrf.tagger.text.tag_sets import TOUCHING, tag_set, tasks_of
from chaincrf.tagger.text.units import Units, View
from chaincrf.text.batching import sorted_batches
from chaincrf.text.tokens import split_characters

if TYPE_CHECKING:
    from chaincrf.tagger.features.templates import Features
    from chaincrf.tagger.terms.entity_list import EntityList
    from chaincrf.tagger.terms.lexicon import Lexicon

Array = np.ndarray[Any, Any]

LAYER_OF = {"cws": "words", "pos": "pos", "ner": "entities"}
"""The field of a `Prediction` that each task fills."""


class Query(NamedTuple):
    """What to predict. For a character model, `tasks` must have cws if it has pos."""

    tasks: tuple[str, ...]
    dictionary: Dictionary | None = None
    top_k: int | None = None
    confidence: bool = False
    entities: EntityList | None = None
    min_score: float = 0.0
    entropy: bool = False
    force_dictionary: bool = False

    def with_lists(
        self, dictionary: Dictionary | None, entities: EntityList | None = None, *, force: bool
    ) -> Query:
        """The query with any of these lists in place of its own. `force` is for the dictionary."""
        query = self._replace(entities=entities) if entities else self
        if dictionary:
            return query._replace(dictionary=dictionary, force_dictionary=force)
        if force and not self.dictionary:
            forced = argument("force_dictionary", True)
            raise InputError(f"{forced} needs {argument('dictionary')}.")
        return query._replace(force_dictionary=True) if force else query


@dataclass(slots=True)
class Prediction:
    """The result for a text or a passage. Offsets are code points of the whole text."""

    text: str
    words: list[tuple[int, int]] | None = None
    pos: list[str] | None = None
    entities: list[Entity] | None = None
    confidence: dict[str, list[float]] = field(default_factory=dict)
    """If asked for: the probability of each word (cws), and of each word with its tag (pos)."""
    alternatives: dict[str, list[tuple[float, Prediction]]] = field(default_factory=dict)
    """If asked for: each task's best results in order, with their log-probabilities."""
    entropy: dict[str, float] | None = None
    """If asked for: each task's entropy, in nats."""

    def extend(self, other: Prediction) -> None:
        """Append the next passage's result, without its alternatives."""
        for layer in LAYER_OF.values():
            if (items := getattr(self, layer)) is not None:
                items += getattr(other, layer) or ()
        for task, values in other.confidence.items():
            self.confidence.setdefault(task, []).extend(values)
        if self.entropy and other.entropy:
            self.entropy = {task: x + other.entropy[task] for task, x in self.entropy.items()}

    def sentence(self, line: int = 0) -> Sentence:
        offsets = split_characters(self.text) if self.words is None else tuple(self.words)
        tokens = tuple([self.text[start:stop] for start, stop in offsets])
        entities = None if self.entities is None else tuple(self.entities)
        pos = None if self.pos is None else tuple(self.pos)
        return Sentence(self.text, tokens, offsets, entities, pos, self.words is not None, line)


class Predictor(ABC):
    """A trained model, ready to tag. A subclass computes the emissions."""

    budget = 8192
    """The most positions in a batch. Larger batches fall out of a CPU's cache and run slower."""
    device = "cpu"
    features: Features | None = None
    """The features of a built-in encoder."""

    def __init__(self, info: ModelInfo, weights: Mapping[str, Array]) -> None:
        self.info, self.weights = info, weights
        self.kind, self.unit, words = info.kind, info.unit, info.words
        self.labels = {
            task: [label.removesuffix(TOUCHING) for label in labels]
            for task, labels in info.labels.items()
        }
        self.passages, self.calibration = info.passages, info.calibration
        self.rules, self.nesting = info.rules, info.nesting
        self.tasks = tasks_of(self.unit, self.labels)
        self.query = Query(self.tasks)
        """What a call with no options asks for. It holds the lists of `Tagger.with_terms`."""
        # Words may hold spaces, as in Vietnamese, if over 1% of the training words do.
        self.spaces_in_words = 100 * sum(" " in word[1:-1] for word in words) > len(words)
        self.moves = {task: _moves(task, info.labels[task], weights) for task in self.tasks}
        """Each head's transition, start and end scores, with -inf for what is forbidden."""

    @property
    def column_count(self) -> int:
        return self.features.column_count if self.features else 0

    @cached_property
    def word_matcher(self) -> Matcher:
        """A matcher for the known words of a character model."""
        return matcher_of("".join([f"{word}\n" for word in self.info.words]), "char", self.rules)[0]

    @abstractmethod
    def save_encoder(self, folder: Path) -> None:
        """Write the encoder's part of a model folder."""

    def save_weights(self, path: Path) -> None:
        path.write_bytes(save(dict(self.weights)))  # `save_file` would make the file private.

    def with_lexicon(self, lexicon: Lexicon) -> Predictor:
        """For a model with `features`: a copy that has this lexicon in place of its own."""
        raise NotImplementedError

    @abstractmethod
    def emissions(self, views: Sequence[View], tasks: Sequence[str]) -> dict[str, Array]:
        """Each head's scores (B, L, outputs), padded on the right."""

    def emissions_of_each(
        self, views: Sequence[View], query: Query
    ) -> Iterator[tuple[int, dict[str, Array]]]:
        """Yield each view's index and its scores (L, outputs). They are computed in batches."""
        for batch in sorted_batches([len(view.units) for view in views], self.budget):
            with self.memory_errors(views[batch[0]], query):
                found = self.emissions([views[index] for index in batch], query.tasks)
            for row, index in enumerate(batch):
                yield index, {task: x[row, : len(views[index].units)] for task, x in found.items()}

    def chain(
        self, moves: Sequence[Array], emissions: Array, mask: Array, allowed: Array | None
    ) -> Any:
        """The distribution for these `moves`, with the methods of `chaincrf.numpy.LinearChain`."""
        from chaincrf.numpy import LinearChain

        return LinearChain(emissions, *moves, mask=mask, allowed=allowed)

    def allowed_tags(self, views: Sequence[View], query: Query) -> Array:
        """The tags that the text and the user's lists allow, for all units end to end."""
        allowed = allowed_tags.of_views(views, self.spaces_in_words)
        if query.dictionary and query.force_dictionary:
            found = self.find(query.dictionary.matcher, [view.units for view in views])
            force_words(views, found, allowed)
        return allowed

    def find(self, matcher: Matcher, sentences: Sequence[Units]) -> list[list[Match]]:
        """What `matcher.find` gives. A subclass may have a faster way."""
        return matcher.find(sentences)

    def best(self, views: Sequence[View], query: Query) -> list[Prediction] | None:
        """What `decoding.decode` would give, or None if there is no faster way for this query."""
        return None

    def segment(self, text: str, query: Query) -> list[str] | None:
        """The words of one text, or None if they need the whole pipeline."""
        return None

    def memory_errors(self, longest: View, query: Query) -> AbstractContextManager[None]:
        """A context that explains a failed allocation in a batch."""
        return nullcontext()


def rounded(log_prob: float) -> float:
    """The probability, to the six digits that float32 gets right."""
    return float(f"{math.exp(log_prob):.6g}")


def not_finite() -> InputError:
    return InputError(
        "The model's scores are not finite: its weights are damaged or have diverged. "
        "Train it again."
    )


def _moves(task: str, labels: Sequence[str], weights: Mapping[str, Array]) -> list[Array]:
    names = (f"heads.{task}.crf.{part}transitions" for part in ("", "start_", "end_"))
    masks = map(np.array, tag_set(task, labels).allowed_moves())
    return [
        np.where(allowed, weights[name].reshape(allowed.shape), -np.inf).astype(np.float32, "C")
        for name, allowed in zip(names, masks, strict=True)
    ]
