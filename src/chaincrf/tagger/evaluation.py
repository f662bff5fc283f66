"""Scoring a model on labelled files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from chaincrf.corpus import Sentence
from chaincrf.corpus.report import render_report
from chaincrf.corpus.scoring import Scores, score
from chaincrf.corpus.sentence import keeping
from chaincrf.tagger.datasets import Dataset
from chaincrf.tagger.documents import predict
from chaincrf.tagger.predictor import Prediction, Predictor, Query, tag_set
from chaincrf.tagger.units import view_sentence


class Evaluation:
    """Gold sentences, each with only the layers that its file is to be scored on.

    A character model sees their raw text, or with `keep_words` their words too.
    """

    def __init__(
        self,
        model: Predictor,
        datasets: Sequence[Dataset],
        *,
        keep_words: bool = False,
        strict: bool = False,
        relaxed: bool = False,
    ) -> None:
        self.model = model
        self.modes = {"strict": strict, "relaxed": relaxed}
        self.tasks = [task for task in model.tasks if any(task in s.tasks for s in datasets)]
        self.views = [
            view_sentence(sentence, model.unit, keep_words=keep_words)
            for dataset in datasets
            for sentence in dataset.corpus
        ]
        self.gold = [
            _only(s, dataset.tasks, model.unit) for dataset in datasets for s in dataset.corpus
        ]

    def scores(self) -> Scores:
        predictions = predict(self.model, self.views, Query(self.model.tasks))
        return self._score([prediction.sentence() for prediction in predictions])

    def report(self, title: str) -> tuple[Scores, str]:
        """The scores, and a page of HTML on them."""
        predictions = predict(self.model, self.views, Query(self.model.tasks, confidence=True))
        predicted = [prediction.sentence() for prediction in predictions]
        scores = self._score(predicted)
        heads = {task: tag_set(task, self.model.labels[task]).labels for task in self.tasks}
        page = render_report(
            self.gold,
            predicted,
            scores,
            transitions={task: (heads[task], self.model.moves[task][0].tolist()) for task in heads},
            title=title,
            token_scores={task: _confidence(predictions, task) for task in heads if task != "ner"},
        )
        return scores, page

    def _score(self, predicted: Sequence[Sentence]) -> Scores:
        known = self.model.words or None
        return score(self.gold, predicted, self.tasks, known_words=known, **self.modes)


def _only(sentence: Sentence, tasks: Sequence[str], unit: str) -> Sentence:
    has_words = sentence.has_words and (unit == "word" or "cws" in tasks)
    return replace(keeping(tasks, sentence), has_words=has_words)


def _confidence(predictions: Sequence[Prediction], task: str) -> list[list[float]]:
    return [prediction.confidence.get(task, []) for prediction in predictions]
