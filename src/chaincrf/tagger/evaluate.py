"""Scores a model on labelled files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from chaincrf.corpus import Sentence
from chaincrf.corpus.scoring.report import render_report
from chaincrf.corpus.scoring.scores import Scores, add_differences, items, rates, score, scored_in
from chaincrf.corpus.sentence import keeping
from chaincrf.errors import InputError
from chaincrf.tagger.calibration import Outcomes, calibration_error
from chaincrf.tagger.datasets import Dataset
from chaincrf.tagger.predict.pipeline import predict
from chaincrf.tagger.predict.predictor import Prediction, Predictor
from chaincrf.tagger.text.tag_sets import tag_set
from chaincrf.tagger.text.units import view_sentence

_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


class Evaluation:
    """Tags labelled sentences, and scores each on the heads and types that its file is used for.

    A character model gets their raw text, or with `keep_words` their words too.
    """

    def __init__(
        self,
        model: Predictor,
        datasets: Sequence[Dataset],
        *,
        against: Predictor | None = None,
        keep_words: bool = False,
        flat: bool = False,
        strict: bool = False,
        relaxed: bool = False,
    ) -> None:
        self.model, self._flat = model, flat
        self.modes = {"strict": strict, "relaxed": relaxed}
        self.tasks = [task for task in model.tasks if any(task in s.tasks for s in datasets)]
        self.views = [
            view_sentence(sentence, model.unit, model.rules, keep_words=keep_words)
            for dataset in datasets
            for sentence in dataset.corpus
        ]
        self.gold = [
            _of_types(_only(s, dataset.tasks, model.unit), dataset.types)
            for dataset in datasets
            for s in dataset.corpus
        ]
        self._types = [dataset.types for dataset in datasets for _ in dataset.corpus]
        self._other: Evaluation | None = None
        if against is not None:
            self._other = Evaluation(against, datasets, keep_words=keep_words, flat=flat)
        self.outcomes: Outcomes = ()
        """The entities of the last scoring: each one's score, and whether it was right."""

    def scores(self) -> Scores:
        return self._score(self._tagged())

    def report(self, title: str) -> tuple[Scores, str]:
        """The scores, and the HTML report."""
        predictions = predict(self.model, self.views, self.model.query._replace(confidence=True))
        predicted = self._sentences(predictions)
        scores = self._score(predicted)
        heads = {task: tag_set(task, self.model.info.labels[task]).labels for task in self.tasks}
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
        known = self.model.info.words or None
        scores = score(self.gold, predicted, self.tasks, known_words=known, **self.modes)
        if self._other is not None:
            if not (shared := [task for task in self.tasks if task in self._other.tasks]):
                raise InputError(f"The other model has no head for {' or '.join(self.tasks)}.")
            add_differences(scores, self.gold, predicted, self._other._tagged(), shared)
        if "ner" in scores:
            pairs = zip(self.gold, predicted, strict=True)
            self.outcomes = [x for pair in pairs for x in _outcomes(*pair)]
            scores["ner"]["calibration_error"] = calibration_error(self.outcomes)
            scores["ner"]["thresholds"] = [
                self._at_threshold(x, scores["ner"]["gold"]) for x in _THRESHOLDS
            ]
        return scores

    def _at_threshold(self, least: float, gold: int) -> Scores:
        kept = [is_right for score, is_right in self.outcomes if score >= least]
        return {"min_score": least, **rates(gold, len(kept), sum(kept))}

    def _tagged(self) -> list[Sentence]:
        return self._sentences(predict(self.model, self.views, self.model.query))

    def _sentences(self, predictions: Sequence[Prediction]) -> list[Sentence]:
        pairs = zip(predictions, self._types, strict=True)
        found = [_of_types(prediction.sentence(), types) for prediction, types in pairs]
        return [sentence.flat() for sentence in found] if self._flat else found


def _outcomes(gold: Sentence, predicted: Sentence) -> Outcomes:
    if gold.entities is None or not predicted.entities:
        return ()
    truth, is_scored = set(items(gold, "ner")), scored_in(gold, "ner")
    found = zip(predicted.entities, items(predicted, "ner"), strict=True)
    return [(entity.score or 0.0, item in truth) for entity, item in found if is_scored(item)]


def _of_types(sentence: Sentence, types: Sequence[str] | None) -> Sentence:
    if types is None or not sentence.entities:
        return sentence
    return replace(sentence, entities=tuple(e for e in sentence.entities if e.type in types))


def _only(sentence: Sentence, tasks: Sequence[str], unit: str) -> Sentence:
    has_words = sentence.has_words and (unit == "word" or "cws" in tasks)
    return replace(keeping(tasks, sentence), has_words=has_words)


def _confidence(predictions: Sequence[Prediction], task: str) -> list[list[float]]:
    return [prediction.confidence.get(task, []) for prediction in predictions]
