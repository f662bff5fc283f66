"""The options of a training run, checked before any work starts."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, cast

from chaincrf.corpus.tasks import parse_tasks
from chaincrf.errors import InputError, argument
from chaincrf.tagger.network.encoders import TrainingDefaults
from chaincrf.tagger.text.units import UNITS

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
    vectors: str | None = None
    init_from: str | None = None
    teacher: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "tasks", parse_tasks(self.tasks or ()))
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(f"{argument(name)} must be {' or '.join(choices)}, not {value!r}.")
        for name in _RANGES:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _in_range(name, value))
        weights: dict[str, float] = {}
        for task, weight in self.loss_weights.items():
            if not (isinstance(weight, Real) and 0 < weight < math.inf):
                raise InputError(f"The loss weight of {task} must be above 0, not {weight!r}.")
            weights |= dict.fromkeys(parse_tasks(task), float(weight))
        object.__setattr__(self, "loss_weights", weights)
        if self.encoder == "linear":
            for name in ("vectors", "lr", "adversarial"):
                if getattr(self, name):
                    raise InputError(
                        f"{argument(name)} is for a network, which the linear encoder lacks: leave "
                        f"it out. That encoder's learning rate is {argument('head_lr')}."
                    )
        for name in ("encoder", "vectors", "init_from", "teacher"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"{argument(name)} takes a path or a name, not {value!r:.80}.")
        if self.init_from is not None:
            for name in ("encoder", "vectors", "dropout"):
                if getattr(self, name) is not None:
                    raise InputError(
                        f"{argument('init_from')} brings its encoder as it was built: "
                        f"leave out {argument(name)}."
                    )

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> TrainingOptions:
        """From those of `Tagger.train`, where None is the same as leaving one out."""
        known = [option.name for option in fields(cls)]
        if unknown := sorted(keywords.keys() - known):
            raise TypeError(
                f"Tagger.train has no option {unknown[0]!r}. Its options: {', '.join(known)}"
            )
        given = {name: value for name, value in keywords.items() if value is not None}
        return cls(
            **{n: os.fspath(v) if isinstance(v, os.PathLike) else v for n, v in given.items()}
        )

    def over(self, defaults: TrainingDefaults, sentences: int) -> TrainingDefaults:
        """The encoder's training defaults, with what the user has set in their place."""
        fitting = max(2, sentences // _STEPS_AN_EPOCH)
        # One who asks for larger batches has the memory for them.
        growth = max(1.0, (self.batch_size or 0) / defaults.batch_size)
        defaults = replace(
            defaults,
            batch_size=min(defaults.batch_size, fitting),
            batch_positions=round(defaults.batch_positions * growth),
        )
        given: dict[str, Any] = {"encoder_lr": self.lr}
        given |= {f.name: getattr(self, f.name) for f in fields(defaults) if hasattr(self, f.name)}
        return replace(defaults, **{name: v for name, v in given.items() if v is not None})


def _in_range(name: str, value: Any) -> float:
    """The value as a plain number, which NumPy's are not to JSON."""
    low, high, closed = _RANGES[name]
    whole = name in _WHOLE
    if not isinstance(value, Integral if whole else Real):
        raise InputError(f"{argument(name)} must be a {'whole ' * whole}number, not {value!r}.")
    number: float = (int if whole else float)(cast(float, value))
    if not (low < number < high or (closed and number == low)):
        bounds = f"at least {low}" if closed else f"above {low}"
        bounds += f" and below {high}" if high < math.inf else ""
        raise InputError(f"{argument(name)} must be {bounds}, not {value}.")
    return number
