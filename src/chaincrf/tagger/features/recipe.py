"""The built-in encoders' features, sizes and training defaults: one recipe for every corpus.

A saved model carries its own copy of `Recipe`, so that these values can change.
"""

from __future__ import annotations

from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

BUILT_IN = ("bilstm", "cnn", "linear")
DILATIONS = (1, 2, 4)
"""The dilation of each of the CNN's layers."""
MOST_FEATURES = 200_000
"""The most features kept for one template, since a step's cost grows with the tables."""
MOST_FEATURES_OF_STUDENT = {"char": 110_000, "word": 50_000}
"""The same for a distilled model, to bound its size. A word's features take more weights."""
DROPOUT_OF_STUDENT = {"char": 0.1}
"""Dropout for distilled character models. Word models use the default."""
LEAST_EPOCHS_OF_STUDENT = 12
"""The fewest epochs for a distilled model: a teacher's probabilities are slow to fit."""


@dataclass(frozen=True)
class TrainingDefaults:
    """An encoder's training settings. The user's options override them."""

    epochs: int
    batch_size: int
    """The most sentences in a step."""
    encoder_lr: float
    head_lr: float
    """The projections' learning rate. That of the CRFs is this times `crf_lr_multiplier`."""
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
    """An embedding table, with a learned vector for each feature of these templates.

    Feature dropout replaces a feature that was seen n times by the unknown one, with probability
    1 - (1 - hiding) n / (n + rarity). So rare words teach the model to tag unknown ones.
    """

    templates: list[str]
    """Each is an attribute and its offsets, as in "lower -1 0"."""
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
    """Their vectors are concatenated into the network's input."""
    linear: Table
    """The table of each head's linear model. Its width bounds that model's rank."""
    width: int
    """The network's output width, or 0 if there is no network."""
    dropout: float = 0.25
    linear_reads_vectors: bool = False
    neighbours: int = 256
    """The classes of the BiLSTM's language-model loss: the commonest units, and one for the rest.
    The default is for a saved recipe that lacks it."""

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Recipe:
        inputs = [Table(**table) for table in saved["inputs"]]
        return cls(**{**saved, "inputs": inputs, "linear": Table(**saved["linear"])})

    def with_dropout(self, dropout: float) -> Recipe:
        """Set the dropout. A lower one scales feature dropout down too, so 0 turns both off."""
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
"""The units to train on over all epochs, counting each sentence's two ends: a minute on a CPU."""

_WIDTH = 128
"""The network's width. A wider one would slow down training and tagging."""

_NEIGHBOURS = 64
"""The language-model loss's classes. 256 score no better, and take a seventh of a step."""

_BIGRAMS = ["lower -1 0", "lower 0 1"]
_WINDOW = [*(f"lower {at}" for at in range(-2, 3)), *_BIGRAMS, "shape 0", "outline -1 0 1"]
_AROUND = ["-2", "-1", "1", "2", "-1 0", "0 1", "-1 0 1"]
_AFFIXES = [f"{end}{length} 0" for end in ("prefix", "suffix") for length in range(1, 5)]


def recipe_for(unit: str, kind: str) -> Recipe:
    """The default recipe. Characters get bigram features, and words get affix features."""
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
    return Recipe(unit, inputs, window, _WIDTH, neighbours=_NEIGHBOURS)


def training_defaults(unit: str, sentences: Sequence[Sized]) -> TrainingDefaults:
    """A built-in encoder's settings, for these training sentences."""
    units = sum(len(sentence) + 2 for sentence in sentences)
    # With either unit, a step has about a thousand units.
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
