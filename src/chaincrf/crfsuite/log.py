"""The training log: its figures, under python-crfsuite's names, and its text."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from chaincrf.crfsuite.dataset import UNKNOWN, Sequences
from chaincrf.crfsuite.native import Array


class LabelScore(NamedTuple):
    match: int
    model: int
    ref: int
    precision: float | None
    recall: float | None
    f1: float | None


class Message(str):
    """The text of one event, with the event's name and the further arguments of its hook."""

    event: str
    details: tuple[Any, ...]


@dataclass
class TrainLog:
    """The figures of one training, as python-crfsuite's log parser has them.

    `iterations` has a dict for each iteration: its `num`, `loss` and `time`, and holdout scores.
    `events` has each event's name, and the start and stop of its text in `log`.
    """

    iterations: list[dict[str, Any]] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    events: list[tuple[str, int, int]] = field(default_factory=list)
    featgen_percent: int = 0
    featgen_num_features: int | None = None
    featgen_seconds: float | None = None
    training_seconds: float | None = None
    storing_seconds: float | None = None

    def feed(self, message: str) -> str | None:
        """The name of a message's event. It parses nothing: the trainer writes the figures."""
        return message.event if isinstance(message, Message) else None

    @property
    def last_iteration(self) -> dict[str, Any] | None:
        return self.iterations[-1] if self.iterations else None

    @property
    def last_log(self) -> str:
        return self.log[-1] if self.log else ""


def holdout_scores(data: Sequences, rows: Array, paths: Array) -> dict[str, Any]:
    """The accuracy of `paths` and each label's scores, on the rows' tokens with a known label."""
    gold, names = data.labels, data.label_names
    counted = data.tokens_of(rows) & (gold != UNKNOWN)
    right = counted & (gold == paths)
    counts = (
        np.bincount(x, minlength=len(names)) for x in (gold[right], paths[counted], gold[counted])
    )
    scores = {}
    for name, (match, model, ref) in zip(names, np.column_stack([*counts]).tolist(), strict=True):
        shares = (
            (match / max(model, 1), match / ref, 2 * match / (model + ref)) if ref else [None] * 3
        )
        scores[name] = LabelScore(match, model, ref, *shares)
    errors = np.append(0, (counted & ~right).cumsum())[data.bounds]
    by_token = Fraction(int(right.sum()), max(int(counted.sum()), 1))
    by_sequence = Fraction(int((np.diff(errors)[rows] == 0).sum()), len(rows))
    found: dict[str, Any] = {"scores": scores}
    for name, share in (("item_accuracy", by_token), ("instance_accuracy", by_sequence)):
        found[name], found[f"{name}_float"] = share, float(share)
    for name in ("precision", "recall", "f1"):
        total = sum(getattr(x, name) or 0 for x in scores.values())
        found[f"avg_{name}"] = total / max(len(names), 1)
    return found


def iteration_line(info: dict[str, Any]) -> str:
    parts = [f"iteration {info['num']:<4} {info['time']:6.2f} s  loss {info['loss']:<12.2f}"]
    if "active_features" in info:
        parts.append(f"{info['active_features']:,} weights")
    if info["scores"]:
        parts.append(f"holdout accuracy {info['item_accuracy_float']:.4f}, F1 {info['avg_f1']:.4f}")
    return "  ".join(parts).rstrip() + "\n"


def label_table(scores: dict[str, LabelScore]) -> str:
    """A line for each label that the holdout data has."""
    width = max(map(len, ["Label", *scores]))
    lines = [f"{'Label':<{width}}  Precision  Recall     F1  Support\n"]
    for label, x in sorted(scores.items()):
        if x.ref:
            shares = f"{x.precision:11.3f}{x.recall:8.3f}{x.f1:7.3f}"
            lines.append(f"{label:<{width}}{shares}{x.ref:9}\n")
    return "".join(lines)
