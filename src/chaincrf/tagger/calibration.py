"""Calibrates entities' scores, so that of those that score 0.8, about 80% are right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Outcomes = Sequence[tuple[float, bool]]
"""Each predicted entity's score, and whether it was right."""

# Scores have six digits, so their odds are clipped at a million.
_LEAST = 1e-6
_BINS = 10
_LEAST_OUTCOMES = 30
_PRIOR = (0.6, -0.5)
"""The prior mean of the Platt slope and intercept. Most models are overconfident."""
_MOST_SLOPE, _MOST_INTERCEPT = 40, 100
"""Far beyond any fit, and low enough that the calibrated odds cannot overflow."""


class Calibration(NamedTuple):
    """Platt scaling: a line on the log-odds. It keeps the order of the scores."""

    slope: float
    intercept: float

    def __call__(self, score: float) -> float:
        odds = math.exp(self.slope * _log_odds(score) + self.intercept)
        return float(f"{odds / (1 + odds):.6g}")

    @classmethod
    def from_json(cls, saved: object) -> Calibration:
        match saved:
            case [int() | float() as slope, int() | float() as intercept]:
                if 0 < slope <= _MOST_SLOPE and abs(intercept) <= _MOST_INTERCEPT:
                    return cls(slope, intercept)
        raise ValueError(f"no model has the calibration {saved!r}")

    @classmethod
    def fit(cls, outcomes: Outcomes, earlier: Calibration | None = None) -> Calibration:
        """Fit by logistic regression, with a weak prior that steadies it on a small dev set.

        A handful of outcomes gives the `earlier` calibration, or else the prior's.
        """
        if len(outcomes) < _LEAST_OUTCOMES:
            return earlier or cls(*_PRIOR)
        inputs = np.array([(_log_odds(score), 1.0) for score, _ in outcomes]).reshape(-1, 2)
        right = np.array([is_right for _, is_right in outcomes], float)
        prior, precision, line = np.array(_PRIOR), np.diag([10.0, 3.0]), np.zeros(2)
        for _ in range(30):  # Newton's method. From zero it cannot overshoot.
            p = 0.5 + np.tanh(inputs @ line / 2) / 2
            gradient = inputs.T @ (p - right) + precision @ (line - prior)
            line -= np.linalg.solve(inputs.T * (p * (1 - p)) @ inputs + precision, gradient)
        # If the scores do not predict being right, map them all to about the overall precision.
        if line[0] < 0.01:
            return cls(0.01, round(math.log((right.sum() + 1) / ((1 - right).sum() + 1)), 6))
        return cls(*line.round(6).tolist())


def calibration_error(outcomes: Outcomes) -> float | None:
    """The expected calibration error, over ten equal bins of score."""
    gaps = [0.0] * _BINS
    for score, is_right in outcomes:
        gaps[min(int(score * _BINS), _BINS - 1)] += score - is_right
    return sum(map(abs, gaps)) / len(outcomes) if outcomes else None


def _log_odds(score: float) -> float:
    return math.log(max(score, _LEAST) / max(1 - score, _LEAST))
