"""The names of the three tasks, and of the labels that each needs."""

from collections.abc import Iterable

from chaincrf.errors import InputError

LAYER_NAMES = {"cws": "word boundaries", "pos": "POS tags", "ner": "entities"}

TASKS = tuple(LAYER_NAMES)
"""In decoding order: a character model needs its words before it can give them POS tags."""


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
