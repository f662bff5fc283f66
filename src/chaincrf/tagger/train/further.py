"""Training further: the learning rates, and whether the dev set may choose the epoch to keep."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from chaincrf.corpus.scoring.scores import Scores
from chaincrf.options import TrainingOptions
from chaincrf.tagger.datasets import Dataset, labels_in
from chaincrf.tagger.evaluate import Evaluation
from chaincrf.tagger.model_folder import read_manifest
from chaincrf.tagger.network.encoders.builtin import BuiltInEncoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.predict.on_torch import predictor_of
from chaincrf.tagger.predict.predictor import Predictor
from chaincrf.tagger.train.holding_out import is_handful
from chaincrf.tagger.train.plan import Plan

_FASTEST = 0.6
"""The largest share of the usual learning rates. More forgets more, and learns no better."""
_SLOWEST_FOR_NEW = 0.4
"""The least share of them when there are new labels or inputs, whose weights start from nothing."""
_WEIGHT_FOR_NEW = 3.0
"""Multiplies the rehearsal's weight if there are new labels, which contradict no old ones."""
_MOST_SENTENCES = 2000
"""Caps the earlier model's count of sentences, and the sample that is scored of each new file."""
_UNRECORDED_F1 = 0.5
"""The F1 assumed for a model that had no dev set, and so had little data."""


@dataclass(frozen=True)
class Start:
    """What is known of the earlier model before the first step."""

    sentences: int
    """How many sentences it has been trained on, with the new ones."""
    recorded: Scores
    """Its own dev scores, by task."""
    weight: float
    """The weight of the rehearsal's loss."""
    pace: float
    """The share of the usual learning rates to train at."""
    on_training: Scores
    on_dev: Scores
    trusts_dev: bool
    """Whether the dev set can tell a better model from a worse one."""
    competes: bool
    """Whether the earlier model is kept if no epoch does as well on the dev set."""

    @classmethod
    def of(cls, model: Model, base: Model, plan: Plan, options: TrainingOptions) -> Start:
        """Score `model`, which is `base`, grown and not yet trained."""
        seen, recorded = _read_record(Path(str(options["init_from"])))
        taught = plan.unlabelled if options["teacher"] else ()
        count = sum(len(dataset.corpus) for dataset in (*plan.train, *taught))
        share = count / (count + min(seen, _MOST_SENTENCES))

        new, kept = _new_labels(model, base), model.tasks_from(base)
        # With new tags, `base` is scored instead, since their weights are still random.
        predictor = predictor_of((base.to(model.device) if new else model).eval())
        on_training = _scores(predictor, [*map(_sample, plan.train)])
        on_dev = _scores(predictor, plan.dev)
        errors = {x: 1 - recorded.get(x, {}).get("f1", _UNRECORDED_F1) for x in kept}
        # The pace is the new sentences' share of all, or more if the model does badly on them.
        paces = [share, _SLOWEST_FOR_NEW if new or _gains_inputs(model, base) else 0.0]
        paces += [
            _excess_error(on_training[task], errors[task])
            for task in kept
            if task in on_training and task not in new
        ]

        # A file that has grown since may hold out sentences that the earlier model was trained on.
        held_out = {task for x in plan.dev if x.held_out for task in x.tasks if task in kept}
        is_learnt = any(1 - on_dev[task]["f1"] < errors[task] / 2 for task in held_out)
        shows_new = all(_shows(plan, task, labels) for task, labels in new.items())
        trusts_dev = not is_handful(plan.dev, plan.unit) and shows_new and not is_learnt
        return cls(
            sentences=seen + count,
            recorded=recorded,
            weight=(1 - share) * (_WEIGHT_FOR_NEW if new else 1.0),
            pace=min(max(paces), _FASTEST),
            on_training=on_training,
            on_dev=on_dev,
            trusts_dev=trusts_dev,
            competes=trusts_dev and not new,
        )


def _read_record(folder: Path) -> tuple[int, Scores]:
    """The count of a model's training sentences, and its dev F1s, as far as its folder has them."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        training = read_manifest(folder)["training"]
        f1s = {task: min(max(0.0, x["f1"]), 1.0) for task, x in training["dev"].items()}
        seen = max(1, int(training.get("sentences", _MOST_SENTENCES)))
        return seen, {task: {"f1": f1} for task, f1 in f1s.items()}
    return _MOST_SENTENCES, {}


def _sample(dataset: Dataset) -> Dataset:
    return dataset.with_sentences(dataset.corpus[:: 1 + len(dataset.corpus) // _MOST_SENTENCES])


def _scores(predictor: Predictor, datasets: Sequence[Dataset]) -> Scores:
    evaluation = Evaluation(predictor, datasets)
    if not predictor.column_count:
        evaluation.views = [replace(view, values=None) for view in evaluation.views]
    return evaluation.scores()


def _excess_error(scores: Scores, usual: float) -> float:
    """The share of the errors that neither the `usual` rate nor two standard errors explain."""
    if not (items := max(scores["gold"], scores["predicted"])):
        return 0.0
    # One more error than usual, so that a model that was perfect is not surprised by its first.
    error = 1 - scores["f1"] - 2 * math.sqrt((usual * (1 - usual) + 1 / items) / items)
    return float(1 - usual / error) if error > usual else 0.0


def _new_labels(model: Model, base: Model) -> dict[str, Sequence[str]]:
    """The heads that are new or have gained labels or layers, each with its new labels."""
    known = {task: len(base.head(task).labels) for task in model.tasks_from(base)}
    deeper = ["ner"] if model.nesting.layers > base.nesting.layers else []
    new = {task: model.head(task).labels[known.get(task, 0) :] for task in model.tasks}
    return {x: labels for x, labels in new.items() if labels or x in deeper or x not in known}


def _gains_inputs(model: Model, base: Model) -> bool:
    """Whether the model has gained a lexicon or feature columns."""
    new, old = model.encoder, base.encoder
    if isinstance(new, BuiltInEncoder) and isinstance(old, BuiltInEncoder):
        return new.recipe != old.recipe
    return False


def _shows(plan: Plan, task: str, labels: Sequence[str]) -> bool:
    """Whether the dev set scores this head, and has any of these labels if there are some."""
    if labels:
        return not labels_in(plan.dev, task, plan.unit).isdisjoint(labels)
    return any(task in dataset.tasks for dataset in plan.dev)
