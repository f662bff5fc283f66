"""Refusing a run that cannot succeed: options that conflict, or dev data that cannot score it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from chaincrf.corpus.notices import note, quote_first
from chaincrf.corpus.tasks import parse_tasks
from chaincrf.errors import InputError, argument
from chaincrf.options import TrainingOptions
from chaincrf.tagger.datasets import Dataset, how_to_reread, labels_of
from chaincrf.tagger.features.recipe import BUILT_IN
from chaincrf.tagger.model_names import locate
from chaincrf.tagger.network.encoders.fixed_vectors import is_encoder
from chaincrf.tagger.train.plan import Plan

_MOST_UNSEEN_LABELS = 0.9
"""The largest share of a dev file's labels that may be missing from the training data."""
# How long a dev score may stay at zero. A healthy run scores above zero much sooner.
_EPOCHS_TO_NOTE, _EPOCHS_TO_STOP, _STEPS_TO_STOP = 3, 5, 250


def check_options(options: TrainingOptions, out: Path, *, has_unlabelled: bool) -> TrainingOptions:
    """Refuse options that conflict, and return them with tasks parsed and models located."""
    if options["resume"] and options["overwrite"]:
        raise InputError(
            f"{argument('resume')} keeps the run in the folder and {argument('overwrite')} drops "
            "it: pick one."
        )
    given: Mapping[str, Any] = options
    for name in ("init_from", "teacher"):
        if given[name] and Path(given[name]).resolve() == out.resolve():
            raise InputError(
                f"{argument('out')} must differ from {argument(name)}, which a resumed run "
                "would need unchanged."
            )
    if options["teacher"] and not has_unlabelled:
        raise InputError(f"{argument('teacher')} needs text to read: add {argument('unlabelled')}.")
    has_reader = options["teacher"] or options["init_from"] or is_encoder(options["vectors"])
    if has_unlabelled and not has_reader:
        raise InputError(
            f"{argument('unlabelled')} is text for a model to read: add {argument('teacher')}, or "
            f"{argument('vectors')} with a Hugging Face encoder."
        )
    for name in ("vectors", "lr", "adversarial"):
        if options["encoder"] == "linear" and given[name]:
            raise InputError(
                f"{argument(name)} is for a network, which the linear encoder lacks: leave it "
                f"out. That encoder's learning rate is {argument('head_lr')}."
            )
    for name in ("encoder", "layers", "vectors", "dropout"):
        if options["init_from"] and given[name] is not None:
            raise InputError(
                f"{argument('init_from')} brings its encoder as it was built: "
                f"leave out {argument(name)}."
            )
    if options["layers"] and options["encoder"] in (None, *BUILT_IN):
        raise InputError(
            f"{argument('layers')} is for a Hugging Face encoder: name one with "
            f"{argument('encoder')}."
        )
    weights: dict[str, float] = {}
    for task, weight in (options["loss_weights"] or {}).items():
        if not (isinstance(weight, Real) and 0 < weight < math.inf):
            raise InputError(f"The loss weight of {task} must be above 0, not {weight!r}.")
        weights |= dict.fromkeys(parse_tasks(task), float(weight))
    return {
        **options,
        "tasks": parse_tasks(options["tasks"] or ()),
        "loss_weights": weights,
        "init_from": options["init_from"] and str(locate(options["init_from"])),
        "teacher": options["teacher"] and str(locate(options["teacher"])),
    }


def check_plan(plan: Plan) -> None:
    """Refuse dev files that cannot tell a good epoch from a bad one."""
    given = [dataset for dataset in plan.dev if not dataset.held_out]
    if plan.tasks == ("ner",) and given and not any(x.count_types() for x in plan.dev):
        raise InputError(
            f"The dev file {given[0].name} has no entities, so every epoch would score zero. Give "
            f"one with entities, or leave out {argument('dev')} to hold out training sentences."
        )
    for dataset in given:
        for task in dataset.tasks:
            _check_labels(dataset, task, plan)


def _check_labels(dev: Dataset, task: str, plan: Plan) -> None:
    known = set(plan.labels(task))
    labels = [label for sentence in dev.corpus for label in labels_of(sentence, task)]
    unseen = Counter(label for label in labels if label not in known)
    if unseen.total() > _MOST_UNSEEN_LABELS * len(labels):
        raise InputError(
            f"The dev file {dev.name} has the {task} labels {quote_first(sorted(unseen), 5)}, and "
            f"training has {quote_first(sorted(known), 5)}. {how_to_reread()}"
        )
    if unseen:
        lacking = ", ".join(sorted(unseen))
        note(f"the dev data has {task} labels that the training data lacks: {lacking}")


def check_dev_scores(records: Sequence[dict[str, Any]], *, may_stop: bool) -> None:
    """Note a head whose dev score stays at zero, and stop if all do. `records` are the log's."""
    stuck, last = heads_at_zero(records), records[-1]
    if stuck and len(records) == _EPOCHS_TO_NOTE:
        note(f"the {' and '.join(stuck)} dev score is still zero after {len(records)} epochs")
    is_late = len(records) >= _EPOCHS_TO_STOP and last["step"] >= _STEPS_TO_STOP
    if may_stop and is_late and len(stuck) == len(last["dev"]):
        raise InputError(
            f"Training stopped: the dev score is still zero after {len(records)} epochs. "
            f"{how_to_reread()} To train on regardless, start again with {argument('patience', 0)}."
        )


def heads_at_zero(records: Sequence[dict[str, Any]]) -> list[str]:
    """The heads whose dev scores were zero in every epoch."""
    return [t for t in records[-1]["dev"] if not any(any(r["dev"][t].values()) for r in records)]
