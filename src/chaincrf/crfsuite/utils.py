"""sklearn-crfsuite's helper."""

from collections.abc import Iterable
from typing import Any

__all__ = ["flatten"]


def flatten(y: Iterable[Iterable[Any]]) -> list[Any]:
    """The labels of all sequences, in one list."""
    return [label for sequence in y for label in sequence]
