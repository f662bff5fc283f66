"""The options of a training run, checked before any work starts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from chaincrf.errors import InputError
from chaincrf.tagger.encoders import TrainingDefaults

TASKS = ("cws", "pos", "ner")
"""In the order of decoding: on characters, POS tags the words that the segmenter found."""

UNITS = ("char", "word")

MAX_TOP_K = 1000
"""Decoding holds k paths for each position and tag of a batch."""

# A small corpus gets smaller batches, or its run would end after a handful of steps.
_STEPS_AN_EPOCH = 50

_CHOICES = {"unit": UNITS, "precision": ("float32", "bfloat16")}

# name: (lowest, highest, whether the lowest itself is allowed)
_RANGES = {
    "epochs": (1, math.inf, True),
    "batch_size": (1, math.inf, True),
    "seed": (0, 2**63, True),
    "lr": (0, math.inf, True),
    "head_lr": (0, math.inf, False),
    "crf_lr_multiplier": (0, math.inf, True),
    "dropout": (0, 1, True),
    "adversarial": (0, math.inf, True),
    "miss_cost": (0, math.inf, True),
    "patience": (0, math.inf, True),
    "dev_share": (0, 1, False),
}
_WHOLE = ("epochs", "batch_size", "seed", "patience")


@dataclass(frozen=True)
class TrainingOptions:
    """Everything that decides which model comes out. None means the encoder's or data's default."""

    tasks: Sequence[str] = ()
    unit: str | None = None
    encoder: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    seed: int = 0
    lr: float | None = None
    head_lr: float | None = None
    crf_lr_multiplier: float | None = None
    dropout: float | None = None
    adversarial: float | None = None
    miss_cost: float | None = None
    patience: int | None = None
    precision: str | None = None
    dev_share: float = 0.1
    loss_weights: Mapping[str, float] = field(default_factory=dict)
    vectors: str | Path | None = None
    init_from: str | Path | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tasks", parse_tasks(self.tasks or ()))
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"{flag(name)} must be {' or '.join(choices)}, not {value!r}.")
        for name in _RANGES:
            _check_range(name, getattr(self, name))
        for task, weight in self.loss_weights.items():
            parse_tasks([task])
            if not 0 < weight < math.inf:
                raise InputError(f"The loss weight of {task} must be above 0, not {weight}.")
        if self.init_from is not None:
            for name in ("encoder", "vectors", "dropout"):
                if getattr(self, name) is not None:
                    raise InputError(
                        f"--init-from brings its encoder as it was built: leave out --{name}."
                    )

    def over(self, defaults: TrainingDefaults, sentences: int) -> TrainingDefaults:
        """The encoder's training defaults, with what the user has set in their place."""
        fitting = max(2, sentences // _STEPS_AN_EPOCH)
        defaults = replace(defaults, batch_size=min(defaults.batch_size, fitting))
        given: dict[str, Any] = {"encoder_lr": self.lr}
        given |= {f.name: getattr(self, f.name) for f in fields(defaults) if hasattr(self, f.name)}
        return replace(defaults, **{name: v for name, v in given.items() if v is not None})


def parse_tasks(names: str | Iterable[str]) -> tuple[str, ...]:
    """Task names, singly or joined by commas, without repeats and in the order of `TASKS`."""
    joined = [names] if isinstance(names, str) else names
    chosen = {name.strip().lower() for item in joined for name in item.split(",")}
    if unknown := sorted(chosen.difference(TASKS)):
        raise InputError(
            f"Unknown task {unknown[0]!r}. The tasks are ner (entities), cws (word segmentation) "
            "and pos (parts of speech)."
        )
    return tuple(task for task in TASKS if task in chosen)


def parse_loss_weights(items: Iterable[str]) -> dict[str, float]:
    """Read `TASK=WEIGHT` pairs."""
    weights = {}
    for item in items:
        task, _, weight = item.partition("=")
        try:
            weights[task] = float(weight)
        except ValueError:
            raise InputError(
                f"--loss-weight takes TASK=WEIGHT, such as ner=2, not {item!r}."
            ) from None
    return weights


def flag(name: str) -> str:
    """An option as the command line spells it."""
    singular = {"tasks": "task", "loss_weights": "loss_weight"}.get(name, name)
    return "--" + singular.replace("_", "-")


def _check_range(name: str, value: float | None) -> None:
    if value is None:
        return
    low, high, closed = _RANGES[name]
    if name in _WHOLE and not isinstance(value, int):
        raise InputError(f"{flag(name)} must be a whole number, not {value!r}.")
    if not (low < value < high or (closed and value == low)):
        bounds = f"at least {low}" if closed else f"above {low}"
        bounds += f" and below {high}" if high < math.inf else ""
        raise InputError(f"{flag(name)} must be {bounds}, not {value}.")
