"""The built-in encoders' features, sizes and training defaults: one recipe for every corpus.

A saved model carries its own copy of `Recipe`, so that these values can change.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from chaincrf.tagger.encoders.base import TrainingDefaults


@dataclass(frozen=True)
class Recipe:
    """Templates are written as an attribute and the distances that it is read at."""

    inputs: list[tuple[list[str], int, int]]
    """The parts of the network's input: templates whose vectors are summed, width, least count."""
    linear: list[str]
    """The templates of each head's linear expert."""
    width: int
    dropout: float = 0.3
    input_feature_dropout: float = 0.1
    input_rarity: float = 1.0
    linear_feature_dropout: float = 0.3
    linear_rarity: float = 1.0
    linear_min_count: int = 1

    def with_dropout(self, dropout: float) -> Recipe:
        """Less dropout also means less hiding of features, so that 0 leaves nothing random."""
        share = min(1.0, dropout / self.dropout)
        return replace(
            self,
            dropout=dropout,
            input_feature_dropout=share * self.input_feature_dropout,
            input_rarity=share * self.input_rarity,
            linear_feature_dropout=share * self.linear_feature_dropout,
            linear_rarity=share * self.linear_rarity,
        )


_WINDOW = [*(f"lower {at}" for at in range(-2, 3)), "shape 0", "outline -1 0 1"]
_BIGRAMS = ["lower -1 0", "lower 0 1"]
_AFFIXES = [f"{end}{length} 0" for end in ("prefix", "suffix") for length in range(1, 5)]


def recipe_for(unit: str, width: int) -> Recipe:
    """Characters take their detail from their neighbours, words from their own spelling."""
    if unit == "char":
        inputs = [(["lower 0"], 64, 1), (_BIGRAMS, 32, 2), (["shape 0"], 8, 1)]
        linear = [*_WINDOW, *_BIGRAMS, "lower -2 -1", "lower 1 2", "lower -1 1"]
    else:
        inputs = [(["lower 0"], 64, 2), (_AFFIXES, 48, 2), (["shape 0"], 16, 2)]
        linear = [*_WINDOW, *_AFFIXES, "form 0"]
    return Recipe(inputs, linear, width)


TRAINING = TrainingDefaults(
    epochs=10,
    batch_size=32,
    encoder_lr=6e-3,
    head_lr=6e-3,
    crf_lr_multiplier=3.0,
    clip=5.0,
    patience=10,
    miss_cost=2.0,
)
