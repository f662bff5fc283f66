"""What training reports: figures, under python-crfsuite's names, and text for people."""

from __future__ import annotations

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from chaincrf.crfsuite.dataset import UNKNOWN, Dataset
from chaincrf.crfsuite.native import Array


class LabelScore(NamedTuple):
    match: int
    model: int
    ref: int
    precision: float | None
    recall: float | None
    f1: float | None


class Message(str):
    """A piece of the log that knows its event, and what else that event's hook takes."""

    event: str
    details: tuple[Any, ...]


@dataclass
class TrainLog:
    """`iterations` has a dict for each: its `num`, `loss` and `time`, and any holdout scores."""

    iterations: list[dict[str, Any]] = field(default_factory=list)
    log: list[str] = field(default_factory=list)
    featgen_percent: int = 0
    featgen_num_features: int | None = None
    featgen_seconds: float | None = None
    training_seconds: float | None = None
    storing_seconds: float | None = None

    def feed(self, message: str) -> str | None:
        """The event that a piece of the log is for. The figures are here already."""
        return message.event if isinstance(message, Message) else None

    @property
    def last_iteration(self) -> dict[str, Any] | None:
        return self.iterations[-1] if self.iterations else None

    @property
    def last_log(self) -> str:
        return self.log[-1] if self.log else ""


def holdout_scores(data: Dataset, rows: Array, paths: Array) -> dict[str, Any]:
    """Of the tokens in these rows whose label is known."""
    gold, names = np.array(data.labels), data.label_names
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
    errors = np.append(0, (counted & ~right).cumsum())[np.array(data.bounds)]
    found: dict[str, Any] = {
        "scores": scores,
        "item_accuracy": Fraction(int(right.sum()), max(int(counted.sum()), 1)),
        "instance_accuracy": Fraction(int((np.diff(errors)[rows] == 0).sum()), len(rows)),
    }
    found |= {
        f"{name}_float": float(found[name]) for name in ("item_accuracy", "instance_accuracy")
    }
    for name in ("precision", "recall", "f1"):
        found[f"avg_{name}"] = sum(getattr(x, name) or 0 for x in scores.values()) / max(
            len(names), 1
        )
    return found


def iteration_line(info: dict[str, Any]) -> str:
    parts = [f"iteration {info['num']:<4} {info['time']:6.2f} s  loss {info['loss']:<12.2f}"]
    if "active_features" in info:
        parts.append(f"{info['active_features']:,} weights")
    if info["scores"]:
        parts.append(f"holdout accuracy {info['item_accuracy_float']:.4f}, F1 {info['avg_f1']:.4f}")
    return "  ".join(parts).rstrip() + "\n"
