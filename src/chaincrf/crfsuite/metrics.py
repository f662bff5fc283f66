"""Metrics on lists of label sequences. The `flat_` ones are scikit-learn's, over all tokens."""

from collections.abc import Iterable, Sequence
from typing import Any

from sklearn import metrics

from chaincrf.crfsuite.utils import flatten

__all__ = [
    "flat_accuracy_score", "flat_classification_report", "flat_f1_score", "flat_fbeta_score",
    "flat_precision_score", "flat_recall_score", "flatten", "sequence_accuracy_score",
]  # fmt: skip

Labels = Iterable[Sequence[Any]]


def _flat(y_true: Labels, y_pred: Labels) -> tuple[list[Any], list[Any]]:
    """Both as flat lists, without the tokens whose true label is None."""
    true, found = flatten(y_true), flatten(y_pred)
    if len(true) != len(found):
        raise ValueError(f"y_true has {len(true)} labels, but y_pred has {len(found)}")
    known = [n for n, label in enumerate(true) if label is not None]
    return [true[n] for n in known], [found[n] for n in known]


def flat_accuracy_score(y_true: Labels, y_pred: Labels) -> Any:
    return metrics.accuracy_score(*_flat(y_true, y_pred))


def flat_precision_score(y_true: Labels, y_pred: Labels, **kwargs: Any) -> Any:
    return metrics.precision_score(*_flat(y_true, y_pred), **kwargs)


def flat_recall_score(y_true: Labels, y_pred: Labels, **kwargs: Any) -> Any:
    return metrics.recall_score(*_flat(y_true, y_pred), **kwargs)


def flat_f1_score(y_true: Labels, y_pred: Labels, **kwargs: Any) -> Any:
    return metrics.f1_score(*_flat(y_true, y_pred), **kwargs)


def flat_fbeta_score(y_true: Labels, y_pred: Labels, beta: float, **kwargs: Any) -> Any:
    return metrics.fbeta_score(*_flat(y_true, y_pred), beta=beta, **kwargs)


def flat_classification_report(
    y_true: Labels, y_pred: Labels, labels: Sequence[Any] | None = None, **kwargs: Any
) -> Any:
    return metrics.classification_report(*_flat(y_true, y_pred), labels=labels, **kwargs)


def sequence_accuracy_score(y_true: Labels, y_pred: Labels) -> float:
    """The share of the sequences in which every known label is right."""
    right = [
        len(true) == len(found) and all(a in (None, b) for a, b in zip(true, found, strict=True))
        for true, found in zip(y_true, y_pred, strict=True)
    ]
    return sum(right) / max(len(right), 1)
