"""Scoring a model on labelled files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from chaincrf.corpus import Sentence
from chaincrf.corpus.report import render_report
from chaincrf.corpus.scoring import Scores, score
from chaincrf.corpus.sentence import keeping
from chaincrf.tagger.decoding import Query, Reading, decode
from chaincrf.tagger.feeds import Feed
from chaincrf.tagger.model import Model
from chaincrf.tagger.units import view_sentence


class Exam:
    """Gold sentences, each with only the layers that its file is to be scored on.

    A character model sees their raw text, or with `keep_words` their words too.
    """

    def __init__(
        self,
        model: Model,
        feeds: Sequence[Feed],
        *,
        keep_words: bool = False,
        strict: bool = False,
        relaxed: bool = False,
    ) -> None:
        self.model = model
        self.modes = {"strict": strict, "relaxed": relaxed}
        self.tasks = [task for task in model.tasks if any(task in s.tasks for s in feeds)]
        self.views = [
            view_sentence(sentence, model.unit, keep_words=keep_words)
            for feed in feeds
            for sentence in feed.corpus
        ]
        self.gold = [_only(s, feed.tasks, model.unit) for feed in feeds for s in feed.corpus]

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
        return score(self.gold, predicted, self.tasks, known_words=known, **self.modes)


def _only(sentence: Sentence, tasks: Sequence[str], unit: str) -> Sentence:
    has_words = sentence.has_words and (unit == "word" or "cws" in tasks)
    return replace(keeping(tasks, sentence), has_words=has_words)


def _confidence(readings: Sequence[Reading], task: str) -> list[list[float]]:
    return [reading.confidence.get(task, []) for reading in readings]
