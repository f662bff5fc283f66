"""The built-in encoders' features, sizes and training defaults: one recipe for every corpus.

A saved model carries its own copy of `Recipe`, so that these values can change.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

BUILT_IN = ("bilstm", "cnn", "linear")
DILATIONS = (1, 2, 4)
"""Of the CNN's layers."""
MOST_FEATURES = 200_000
"""Of one template. The rarest are left out: a step's cost grows with the tables."""
MOST_FEATURES_OF_STUDENT = {"char": 110_000, "word": 50_000}
"""This bounds a distilled model's size, however much text it has read. Words take more weights."""
DROPOUT_OF_STUDENT = {"char": 0.1}
"""A student of words keeps the recipe's."""
LEAST_EPOCHS_OF_STUDENT = 12
"""A teacher's probabilities take longer to fit than labels do, and are harder to overfit."""


@dataclass(frozen=True)
class TrainingDefaults:
    """How an encoder trains best. The user's options override these."""

    epochs: int
    batch_size: int
    """The most sentences a step."""
    encoder_lr: float
    head_lr: float
    """For the projections; the CRFs take this times `crf_lr_multiplier`."""
    crf_lr_multiplier: float = 1.0
    weight_decay: float = 0.01
    warmup: float = 0.1
    """The share of all steps over which the rate rises. It then falls linearly to zero."""
    clip: float = 1.0
    patience: int = 5
    """Epochs without a better dev score before training stops."""
    adversarial: float = 0.0
    """The size of the FGM perturbation; 0 for none."""
    miss_cost: float = 0.0
    """The softmax-margin cost of tagging a unit of an entity as O; 0 for none."""
    batch_positions: int = 4096
    """The most positions a step, padding included, unless one sentence alone has more."""


@dataclass(frozen=True)
class Table:
    """One learned vector for each feature of these templates.

    Training hides a feature seen n times with probability 1 - (1 - hiding) n / (n + rarity). A
    hidden feature looks like one never seen, so the model meets unknown words while it learns, and
    in the places where rare words stand.
    """

    templates: list[str]
    """Each an attribute and the distances that it is read at, as in "lower -1 0"."""
    width: int
    hiding: float
    rarity: float

    def scaled(self, share: float) -> Table:
        return replace(self, hiding=share * self.hiding, rarity=share * self.rarity)

    def with_more(self, templates: Sequence[str]) -> Table:
        return replace(self, templates=list(dict.fromkeys([*self.templates, *templates])))


@dataclass(frozen=True)
class Recipe:
    unit: str
    inputs: list[Table]
    """Side by side, these are the network's input."""
    linear: Table
    """Each head's linear expert. A head with more tags than its width shares the columns."""
    width: int
    """Of the network; 0 for none."""
    dropout: float = 0.25
    linear_reads_vectors: bool = False

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Recipe:
        inputs = [Table(**table) for table in saved["inputs"]]
        return cls(**{**saved, "inputs": inputs, "linear": Table(**saved["linear"])})

    def with_dropout(self, dropout: float) -> Recipe:
        """Less dropout also means less hiding of features, so that 0 leaves nothing random."""
        share = min(1.0, dropout / self.dropout)
        inputs = [table.scaled(share) for table in self.inputs]
        return replace(self, inputs=inputs, linear=self.linear.scaled(share), dropout=dropout)

    @property
    def templates(self) -> list[str]:
        tables = (*self.inputs, self.linear)
        return list(dict.fromkeys(name for table in tables for name in table.templates))

    def with_inputs(self, attributes: Sequence[str], columns: int) -> Recipe:
        """Add templates for a lexicon's attributes and for a file's feature columns.

        They join the last input table, so the network's weights keep their sizes.
        """
        names = [f"feature{number}" for number in range(1, columns + 1)]
        own = [f"{name} 0" for name in (*attributes, *names)]
        around = [f"{name} {at}" for name in names for at in _AROUND]
        inputs = self.inputs[:-1] + [table.with_more(own) for table in self.inputs[-1:]]
        return replace(self, inputs=inputs, linear=self.linear.with_more(own + around))


_UNITS_A_RUN = 2_400_000
"""Units seen in all epochs together, which holds training to a few minutes on a CPU."""

_WIDTH = 128
"""Of the network. The time of training and of tagging limits it."""

_BIGRAMS = ["lower -1 0", "lower 0 1"]
_WINDOW = [*(f"lower {at}" for at in range(-2, 3)), *_BIGRAMS, "shape 0", "outline -1 0 1"]
_AROUND = ["-2", "-1", "1", "2", "-1 0", "0 1", "-1 0 1"]
_AFFIXES = [f"{end}{length} 0" for end in ("prefix", "suffix") for length in range(1, 5)]


def recipe_for(unit: str, kind: str) -> Recipe:
    """Characters take their detail from their neighbours, words from their own spelling."""
    if unit == "char":
        detail = Table(_BIGRAMS, 32, hiding=0.2, rarity=8.0)
        linear = [*_WINDOW, "lower -2 -1", "lower 1 2", "lower -1 1"]
    else:
        detail = Table(_AFFIXES, 48, hiding=0.05, rarity=2.0)
        linear = [*_WINDOW, *_AFFIXES, "form 0"]
    window = Table(linear, 25, hiding=0.15, rarity=1.0)
    if kind == "linear":
        return Recipe(unit, [], replace(window, width=40), 0)
    inputs = [Table(["lower 0"], 64, 0.05, 2.0), detail, Table(["shape 0"], 16, 0.05, 2.0)]
    return Recipe(unit, inputs, window, _WIDTH)


def training_defaults(unit: str, units: int) -> TrainingDefaults:
    """For a training text of this many units."""
    # Either way a step has about a thousand units.
    batch_size, lr = (32, 0.015) if unit == "char" else (64, 0.02)
    return TrainingDefaults(
        epochs=min(max(round(_UNITS_A_RUN / units), 6), 20),
        batch_size=batch_size,
        batch_positions=2560,
        encoder_lr=lr,
        head_lr=lr,
        crf_lr_multiplier=3.0,
        weight_decay=0.1,
        clip=2.5,
        # Much of the gain comes at the end of the schedule, as the rate nears zero.
        patience=10,
        # The cost is paid for each unit of a missed entity, and a word is several characters.
        miss_cost=0.5 if unit == "char" else 2.5,
    )
