"""The heads. Each turns its task's labels into tags, and has a CRF over those tags.

Tags are numbered label by label, so a new label adds tags at the end and renumbers none.

For nested entities, the projection gives the emissions of one layer after another. The layers share
the CRF, and in training each is one more row of the batch.
"""

from collections.abc import Collection, Sequence
from itertools import count
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from chaincrf.corpus import Sentence
from chaincrf.tagger.network.encoders.base import Batch, Encoder
from chaincrf.tagger.network.encoders.embeddings import copy_weights
from chaincrf.tagger.text.allowed_tags import BEGIN, END, MIDDLE, SINGLE
from chaincrf.tagger.text.nesting import FLAT, Nesting
from chaincrf.tagger.text.tag_sets import tag_set
from chaincrf.tagger.text.units import View
from chaincrf.text.tokens import split_characters
from chaincrf.torch.layer import CRF

OFF = -100
"""The gold tag of padding, and of units that have no label for a head."""

Tags = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Target(NamedTuple):
    """One head's training target for a batch. It has the batch's rows once for each layer.

    A row is fully labelled in `tags`, unless it is listed as `partial` or as `taught` by a teacher.
    """

    tags: Tensor
    partial: Sequence[int] = ()
    allowed: Tensor | None = None
    """For the partial rows: the tags that each position may have."""
    taught: Sequence[int] = ()
    counts: Sequence[Tensor] = ()
    """For the taught rows: the teacher's expected count of each emission, transition, start and
    end. The cross-entropy depends on its distribution only through these."""
    competing: Tensor | None = None
    """For the taught rows: the tags that the loss normalises over. None means all."""


class Head(nn.Module):
    """A projection of the encoder's vectors to emissions, and a CRF."""

    task: ClassVar[str]
    scores_a_tag = 1

    def __init__(self, encoder: Encoder, labels: Sequence[str], nesting: Nesting = FLAT) -> None:
        super().__init__()
        self.labels, self.nesting = list(labels), nesting
        self.tags = tag_set(self.task, labels)
        self.projection = encoder.projection(nesting.layers * len(self.tags) * self.scores_a_tag)
        constraints = None if self.tags.scheme == "none" else self.tags
        self.crf = CRF(len(self.tags), batch_first=True, constraints=constraints)

    def inherit(self, old: "Head") -> None:
        """Copy the weights of `old`. A layer that it lacks starts as a copy of its last one."""
        copy_weights(self, old)
        if self.nesting.layers > 1:
            size, last = len(old.tags), old.nesting.layers - 1
            unused = count(size * old.nesting.layers)
            sources = [
                min(layer, last) * size + tag if tag < size else next(unused)
                for layer in range(self.nesting.layers)
                for tag in range(len(self.tags))
            ]
            self.projection.rearrange(sources)

    def gold(self, sentence: Sentence, view: View) -> Tags:
        """Each unit's gold tag. Where it is unknown, this gives a legal stand-in."""
        raise NotImplementedError

    def allowed(
        self, sentence: Sentence, view: View, gold: Tags, types: Collection[str] | None, layer: int
    ) -> Flags | None:
        """(L, T): the tags that fit a partly labelled sentence. None if it is fully labelled."""
        stretches = [span for task, *span in sentence.unknown if task == self.task]
        # In a file that was labelled for only some `types`, an O may really be any other type.
        others = set(self.labels).difference(types) if types and self.task == "ner" else ()
        if not stretches and not others:
            return None
        allowed: Flags = np.arange(len(self.tags)) == gold[:, None] // self.scores_a_tag
        if others:
            allowed[gold == 0] |= self._tags_of(*others)
        # An entity may also lie inside one of those types, or hold one.
        for outer, inner, _ in self.nesting.pairs:
            if outer in others and inner not in others and layer + 1 < self.nesting.layers:
                allowed[self._tags_of(inner)[gold]] |= self._tags_of(outer)
            if inner in others and outer not in others and layer > 0:
                units = self._tags_of(outer)[gold]
                allowed[units] |= self._tags_of(inner)
                allowed[units, 0] = True
        for start, stop in stretches:
            # A span that reaches into the unknown stretch may hold the white space beside it.
            start = len(sentence.text[:start].rstrip()) if view.offsets is None else start
            stop = len(sentence.text) - len(sentence.text[stop:].lstrip())
            first, last = view.unit_at(start), view.unit_at(stop)
            allowed[first:last] = True
            if self.tags.scheme != "none":
                # A span that touches the stretch may go on inside it.
                places = allowed[:, len(self.tags) % 4 :]
                before, after = places[max(first - 1, 0) : first], places[last : last + 1]
                before[:, BEGIN::4] |= before[:, SINGLE::4]
                before[:, MIDDLE::4] |= before[:, END::4]
                after[:, END::4] |= after[:, SINGLE::4]
                after[:, MIDDLE::4] |= after[:, BEGIN::4]
        return allowed

    def _tags_of(self, *types: str) -> Flags:
        """(T,): whether each tag is for an entity of one of these types."""
        return np.array([False, *(label in types for label in self.labels for _ in range(4))])

    def positions(self, emissions: Tensor, gold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The emissions, tags and mask that the CRF gets."""
        return emissions.float(), gold, gold != OFF

    def loss(self, hidden: Tensor, batch: Batch, target: Target, miss_cost: float) -> Tensor:
        """The sum over the batch's sentences, averaged over the projection's experts."""
        experts = self.projection.experts(hidden, batch)
        return torch.stack([self._loss(scores, target, miss_cost) for scores in experts]).mean()

    def _loss(self, emissions: Tensor, target: Target, miss_cost: float) -> Tensor:
        crf, partial, taught = self.crf, list(target.partial), list(target.taught)
        emissions, tags, mask = self.positions(emissions, target.tags)
        whole = mask.clone()
        whole[partial + taught] = False
        loss = crf.loss(emissions, tags, whole, reduction="sum")
        if target.allowed is not None:
            own = emissions[partial], target.allowed, mask[partial]
            loss = loss + crf.partial_loss(*own, reduction="sum")
        if taught:
            scores = emissions[taught], crf.transitions, crf.start_transitions, crf.end_transitions
            chain = crf.distribution(scores[0], mask[taught], allowed=target.competing)
            expected = sum((a * b).sum() for a, b in zip(scores, target.counts, strict=True))
            loss = loss + chain.log_partition().sum() - expected
        return loss


class EntityHead(Head):
    """NER, always in BIOES. Tag 0 is O, and the others are 1 + 4 * type + place."""

    task = "ner"

    def gold(self, sentence: Sentence, view: View) -> Tags:
        tags = np.zeros(len(view.units), np.int64)
        for start, stop, label in entity_spans(sentence, view):
            _tag_span(tags, start, stop, 1 + 4 * self.labels.index(label))
        return tags

    def _loss(self, emissions: Tensor, target: Target, miss_cost: float) -> Tensor:
        # Softmax-margin: O scores more inside gold entities, so missing one costs more.
        margins = nn.functional.pad((target.tags > 0)[:, :, None], (0, len(self.tags) - 1))
        # In an inner layer, that would only split long entities, which the first layer has found.
        margins[len(emissions) :] = False
        by_layer = torch.cat(emissions.float().chunk(self.nesting.layers, 2))
        return super()._loss(by_layer + miss_cost * margins, target, miss_cost)


class SegmentHead(Head):
    """Word segmentation: a character's tag is its place. White space is a word of its own."""

    task = "cws"

    def gold(self, sentence: Sentence, view: View) -> Tags:
        tags = np.full(len(view.units), SINGLE, np.int64)
        for start, stop in sentence.offsets:
            _tag_span(tags, start, stop, 0)
        return tags


class WordPosHead(Head):
    """POS where the units are words."""

    task = "pos"

    def __init__(self, encoder: Encoder, labels: Sequence[str]) -> None:
        super().__init__(encoder, labels)
        self._index = {label: index for index, label in enumerate(labels)}

    def gold(self, sentence: Sentence, view: View) -> Tags:
        return np.array([self._index.get(label, 0) for label in sentence.pos or ()], np.int64)


class CharacterPosHead(WordPosHead):
    """POS where the units are characters.

    Each character scores every (tag, place in the word). A word's score for a tag is the sum over
    its characters, and the CRF runs over words. So the tags always fit the words, and the chain has
    P tags where one over characters would have 4 P.
    """

    scores_a_tag = 4

    def gold(self, sentence: Sentence, view: View) -> Tags:
        tags = np.full(len(view.units), OFF, np.int64)
        for (start, stop), label in zip(sentence.offsets, sentence.pos or (), strict=True):
            _tag_span(tags, start, stop, 4 * self._index.get(label, 0))
        return tags

    def positions(self, emissions: Tensor, gold: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each word's scores (B, L, P) and tag are at its first character, which the mask marks."""
        place = torch.where(gold < 0, OFF, gold % 4)
        scores = emissions.float().reshape(*place.shape, len(self.tags), 4)
        pick = place.clamp(min=0)[:, :, None, None].expand(*scores.shape[:3], 1)
        own = scores.gather(3, pick).squeeze(3).masked_fill(place[:, :, None] < 0, 0)
        opens = (place == BEGIN) | (place == SINGLE)
        first = (opens * torch.arange(place.size(1), device=place.device)).cummax(1).values
        summed = torch.zeros_like(own).scatter_add(1, first[:, :, None].expand_as(own), own)
        return summed, gold // 4, opens


def build_head(
    task: str, encoder: Encoder, unit: str, labels: Sequence[str], nesting: Nesting
) -> Head:
    if task == "ner":
        return EntityHead(encoder, labels, nesting)
    if task == "pos":
        return (WordPosHead if unit == "word" else CharacterPosHead)(encoder, labels)
    return SegmentHead(encoder, [])


def entity_spans(sentence: Sentence, view: View) -> list[tuple[int, int, str]]:
    """The sentence's entities as spans of whole units that have no white space at either end."""
    if not sentence.entities:
        return []
    if view.offsets is not None:
        return list(sentence.spans(view.offsets))
    solid = split_characters(sentence.text)
    return [(solid[a][0], solid[b - 1][1], label) for a, b, label in sentence.spans(solid)]


def _tag_span(tags: Tags, start: int, stop: int, base: int) -> None:
    """Give each unit of the span the tag `base` plus its place."""
    if stop - start == 1:
        tags[start] = base + SINGLE
    else:
        tags[start:stop] = base + MIDDLE
        tags[start], tags[stop - 1] = base + BEGIN, base + END
