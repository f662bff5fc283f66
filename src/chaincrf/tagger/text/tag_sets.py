"""The heads that a model may have, and the tags of each."""

from collections.abc import Mapping, Sequence

from chaincrf.corpus.tasks import TASKS
from chaincrf.tagger.text.units import UNITS
from chaincrf.tags.schemes import TagSet

TOUCHING = " (touching)"
"""Ends a label that has its own tags, but whose entities are reported without this ending."""


def tasks_of(unit: str, labels: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    """The tasks that have labels, in decoding order. Raises if no model can have them together."""
    fits = "cws" not in labels if unit == "word" else "cws" in labels or "pos" not in labels
    if unit not in UNITS or not labels or not set(labels) <= set(TASKS) or not fits:
        raise ValueError(f"no model has the unit {unit!r} and the heads {list(labels)}")
    return tuple(task for task in TASKS if task in labels)


def tag_set(task: str, labels: Sequence[str]) -> TagSet:
    """A head's tags. For entities, 0 is O and the others are 1 + 4 * label + place."""
    if task == "cws":
        return TagSet.for_types([""], "BMES", outside=False)
    return TagSet.for_types(labels, "BIOES") if task == "ner" else TagSet(labels, "none")
