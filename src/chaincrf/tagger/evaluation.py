"""Scoring a model on labelled files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from chaincrf.corpus import Sentence
from chaincrf.corpus.report import render_report
from chaincrf.corpus.scoring import score
from chaincrf.tagger.decoding import Query, Reading, decode
from chaincrf.tagger.model import Model
from chaincrf.tagger.sources import Source
from chaincrf.tagger.units import view_sentence

Scores = dict[str, Any]


class Exam:
    """Gold sentences, each with only the layers that its file is to be scored on.

    A character model sees their raw text, or with `keep_words` their words too.
    """

    def __init__(
        self,
        model: Model,
        sources: Sequence[Source],
        *,
        keep_words: bool = False,
        strict: bool = False,
    ) -> None:
        self.model = model
        self.mode = "strict" if strict else "conlleval"
        self.tasks = [task for task in model.tasks if any(task in s.tasks for s in sources)]
        self.views = [
            view_sentence(sentence, model.unit, keep_words=keep_words)
            for source in sources
            for sentence in source.corpus
        ]
        self.gold = [
            _only(s, source.tasks, model.unit) for source in sources for s in source.corpus
        ]

    def scores(self) -> Scores:
        return self._score([reading.sentence() for reading in decode(self.model, self.views)])

    def report(self, title: str) -> tuple[Scores, str]:
        """The scores, and a page of HTML on them."""
        readings = decode(self.model, self.views, Query(confidence=True))
        predicted = [reading.sentence() for reading in readings]
        scores = self._score(predicted)
        heads = {task: self.model.head(task) for task in self.tasks}
        page = render_report(
            self.gold,
            predicted,
            scores,
            transitions={task: (h.tags.labels, h.transitions()) for task, h in heads.items()},
            title=title,
            token_scores={task: _confidence(readings, task) for task in heads if task != "ner"},
        )
        return scores, page

    def _score(self, predicted: Sequence[Sentence]) -> Scores:
        known = self.model.words or None
        return score(self.gold, predicted, self.tasks, known_words=known, mode=self.mode)


def _only(sentence: Sentence, tasks: Sequence[str], unit: str) -> Sentence:
    return replace(
        sentence,
        entities=sentence.entities if "ner" in tasks else None,
        pos=sentence.pos if "pos" in tasks else None,
        has_words=sentence.has_words and (unit == "word" or "cws" in tasks),
    )


def _confidence(readings: Sequence[Reading], task: str) -> list[list[float]]:
    return [reading.confidence.get(task, []) for reading in readings]
