"""Keeps a model that is trained further from forgetting, though its earlier text is gone.

Each step also reads a few sentences that are made up from the encoder's vocabulary, and is
penalised where its distribution over paths has moved from the earlier model's.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import islice
from random import Random

import torch
from torch import Tensor

from chaincrf.tagger.network.encoders.base import Batch
from chaincrf.tagger.network.heads import OFF, Head
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.text.units import Columns, Units
from chaincrf.tagger.train.examples import Example

_SENTENCES = 4000
_SENTENCES_A_STEP = 16
_LONGEST = {"char": 40, "word": 25}


class Rehearsal:
    def __init__(self, model: Model, base: Model, examples: Sequence[Example], seed: int) -> None:
        """`model` is `base`, grown and not yet trained."""
        self.earlier = deepcopy(model).to(model.device).requires_grad_(False).train()
        self._model = model
        self._known = {task: len(base.head(task).tags) for task in model.tasks_from(base)}
        self._layers = {task: base.head(task).nesting.layers for task in self._known}
        sentences = base.encoder.random_sentences(_SENTENCES, _LONGEST[model.unit], Random(seed))
        self._prepared = self.earlier.encoder.prepare(sentences, _columns(sentences, examples))

    def loss(self, reseed: Callable[[], None]) -> Tensor:
        """The mean KL divergence of a sentence, from the earlier model to the present one.

        Both models drop the same units and features, so the loss starts at zero. Against fixed
        targets, dropout alone would teach the model to find fewer entities.
        """
        loss = torch.zeros((), device=self._model.device, requires_grad=True)
        if not self._prepared:
            return loss
        chosen = torch.randint(len(self._prepared), (_SENTENCES_A_STEP,)).tolist()
        batch = self._model.encoder.collate([self._prepared[n] for n in chosen]).to(loss.device)
        reseed()
        before = self._experts(self.earlier, batch)
        reseed()
        after = self._experts(self._model, batch)
        places = self._places(before, batch)
        for task, known in self._known.items():
            heads = self.earlier.head(task), self._model.head(task)
            for both in zip(before[task], after[task], strict=True):
                layers = zip(*(x.chunk(heads[0].nesting.layers, 2) for x in both), strict=True)
                for scores in islice(layers, self._layers[task]):
                    loss = loss + _divergence(heads, scores, places, known) / len(before[task])
        return loss

    def _experts(self, model: Model, batch: Batch) -> dict[str, list[Tensor]]:
        hidden = model.encoder(batch)
        return {task: model.head(task).projection.experts(hidden, batch) for task in self._known}

    def _places(self, experts: dict[str, list[Tensor]], batch: Batch) -> Tensor:
        """Each unit's place in its word, which the POS head of a character model needs."""
        places = torch.zeros_like(batch.mask, dtype=torch.int64)
        if "cws" in experts and "pos" in experts:
            emissions = torch.stack(experts["cws"]).float().mean(0)
            places = self.earlier.head("cws").crf.distribution(emissions, batch.mask).viterbi().tags
        return places.masked_fill(~batch.mask, OFF)


def _divergence(
    heads: tuple[Head, Head], scores: tuple[Tensor, Tensor], places: Tensor, known: int
) -> Tensor:
    """The mean KL divergence between two heads. The first has learnt only `known` tags."""
    (old, new), (before, after) = heads, scores
    before, _, mask = old.positions(before, places)
    after = new.positions(after, places)[0]
    allowed = (torch.arange(before.size(2), device=before.device) < known).expand_as(before)
    earlier = old.crf.distribution(before, mask, allowed=allowed)
    if new.task == "ner" and known < before.size(2):
        # A new type may not take the place of an old one, but is free to take that of O.
        allowed = allowed | (earlier.marginals()[:, :, :1] < 0.5)
    return earlier.kl(new.crf.distribution(after, mask, allowed=allowed)).mean()


def _columns(sentences: Sequence[Units], examples: Sequence[Example]) -> Columns:
    """Feature columns for made-up sentences: each unit's values in the examples, if it is there."""
    if not (first := examples[0].view.values):
        return None
    seen = {u: x for e in examples for u, x in zip(e.view.units, e.view.values or (), strict=True)}
    return [[seen.get(unit, [""] * len(first[0])) for unit in units] for units in sentences]
