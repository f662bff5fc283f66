"""The heads: for each task, how its labels become tags, and a CRF over those tags.

Tags are numbered label by label, so that more labels add tags at the end and move none.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from chaincrf.corpus import Sentence
from chaincrf.tagger.encoders import Batch, Encoder
from chaincrf.tagger.limits import BEGIN, END, MIDDLE, SINGLE
from chaincrf.tagger.predictor import tag_set
from chaincrf.tagger.units import View
from chaincrf.tags.schemes import TagSet
from chaincrf.text.tokens import split_characters
from chaincrf.torch.layer import CRF

OFF = -100
"""The gold tag of padding, and of whatever has no label for a head."""

Tags = NDArray[np.int64]


class Head(nn.Module):
    """The common part: a projection of the encoder's vectors, and a CRF."""

    def __init__(
        self, encoder: Encoder, labels: Sequence[str], tags: TagSet, scores_a_tag: int = 1
    ) -> None:
        super().__init__()
        self.labels = list(labels)
        self.tags = tags
        self.projection = encoder.projection(len(tags) * scores_a_tag)
        constraints = None if tags.scheme == "none" else tags
        self.crf = CRF(len(tags), batch_first=True, constraints=constraints)

    def gold(self, sentence: Sentence, view: View) -> Tags:
        """What `loss` takes for this sentence: one number for each unit of its view."""
        raise NotImplementedError

    def emissions(self, hidden: Tensor, batch: Batch) -> Tensor:
        emissions: Tensor = self.projection(hidden, batch)
        return emissions

    def loss(self, hidden: Tensor, batch: Batch, gold: Tensor, miss_cost: float) -> Tensor:
        """The sum over the batch's sentences, averaged over the projection's experts."""
        experts = self.projection.experts(hidden, batch)
        return torch.stack([self._loss(scores, gold, miss_cost) for scores in experts]).mean()

    def _loss(self, emissions: Tensor, gold: Tensor, miss_cost: float) -> Tensor:
        return self.crf.loss(emissions, gold, reduction="sum")


class EntityHead(Head):
    """NER in BIOES, whatever the corpus's scheme: tag 0 is O, and 1 + 4 * type + place the rest."""

    def __init__(self, encoder: Encoder, labels: Sequence[str]) -> None:
        super().__init__(encoder, labels, tag_set("ner", labels))

    def gold(self, sentence: Sentence, view: View) -> Tags:
        tags = np.zeros(len(view.units), np.int64)
        for start, stop, label in entity_spans(sentence, view):
            _mark(tags, start, stop, 1 + 4 * self.labels.index(label))
        return tags

    def _loss(self, emissions: Tensor, gold: Tensor, miss_cost: float) -> Tensor:
        cost = None
        if miss_cost:
            cost = torch.zeros_like(self.crf.transitions)
            cost[1:, 0] = miss_cost
        return self.crf.loss(emissions, gold, reduction="sum", cost=cost)


class SegmentHead(Head):
    """Word segmentation: a character's tag is its place. White space is a word of its own."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, [], tag_set("cws", []))

    def gold(self, sentence: Sentence, view: View) -> Tags:
        tags = np.full(len(view.units), SINGLE, np.int64)
        for start, stop in sentence.offsets:
            _mark(tags, start, stop, 0)
        return tags


class WordPosHead(Head):
    """POS where the units are words."""

    def __init__(self, encoder: Encoder, labels: Sequence[str], scores_a_tag: int = 1) -> None:
        super().__init__(encoder, labels, tag_set("pos", labels), scores_a_tag)
        self._index = {label: index for index, label in enumerate(labels)}

    def gold(self, sentence: Sentence, view: View) -> Tags:
        return np.array([self._index[label] for label in sentence.pos or ()], np.int64)


class CharacterPosHead(WordPosHead):
    """POS where the units are characters.

    Each character scores every (tag, place in the word). A word's score for a tag is the sum over
    its characters, and the CRF runs over words. So the tags cannot but fit the words, and the chain
    has P tags where one over characters would have 4 P.
    """

    def __init__(self, encoder: Encoder, labels: Sequence[str]) -> None:
        super().__init__(encoder, labels, scores_a_tag=4)

    def gold(self, sentence: Sentence, view: View) -> Tags:
        tags = np.full(len(view.units), OFF, np.int64)
        for (start, stop), label in zip(sentence.offsets, sentence.pos or (), strict=True):
            _mark(tags, start, stop, 4 * self._index[label])
        return tags

    def by_word(self, emissions: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
        """Scores (B, L, P) at each word's first character, and the mask of those characters.

        `place` (B, L) is negative outside all words.
        """
        scores = emissions.float().reshape(*place.shape, len(self.tags), 4)
        pick = place.clamp(min=0)[:, :, None, None].expand(*scores.shape[:3], 1)
        own = scores.gather(3, pick).squeeze(3).masked_fill(place[:, :, None] < 0, 0)
        opens = (place == BEGIN) | (place == SINGLE)
        first = (opens * torch.arange(place.size(1), device=place.device)).cummax(1).values
        return torch.zeros_like(own).scatter_add(1, first[:, :, None].expand_as(own), own), opens

    def _loss(self, emissions: Tensor, gold: Tensor, miss_cost: float) -> Tensor:
        emissions, opens = self.by_word(emissions, torch.where(gold < 0, OFF, gold % 4))
        return self.crf.loss(emissions, gold // 4, opens, reduction="sum")


def build_head(task: str, encoder: Encoder, unit: str, labels: Sequence[str]) -> Head:
    if task == "ner":
        return EntityHead(encoder, labels)
    if task == "pos":
        return (WordPosHead if unit == "word" else CharacterPosHead)(encoder, labels)
    return SegmentHead(encoder)


def entity_spans(sentence: Sentence, view: View) -> list[tuple[int, int, str]]:
    """The sentence's entities as spans of whole units that have no white space at either end."""
    if not sentence.entities:
        return []
    if view.offsets is not None:
        return list(sentence.spans(view.offsets))
    solid = split_characters(sentence.text)
    return [(solid[a][0], solid[b - 1][1], label) for a, b, label in sentence.spans(solid)]


def _mark(tags: Tags, start: int, stop: int, base: int) -> None:
    if stop - start == 1:
        tags[start] = base + SINGLE
    else:
        tags[start:stop] = base + MIDDLE
        tags[start], tags[stop - 1] = base + BEGIN, base + END
