"""Takes dev sentences out of the training files, for the heads that have no dev file."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from chaincrf.corpus.sentence import squeezed
from chaincrf.options import TrainingOptions
from chaincrf.tagger.datasets import Dataset, labelled
from chaincrf.tagger.text.rules import TextRules

_HANDFUL = {"ner": 100, "cws": 1000, "pos": 1000}
"""With fewer entities or words than this, chance moves a dev score more than an epoch does."""


def hold_out(
    train: list[Dataset], dev: list[Dataset], unit: str, rules: TextRules, options: TrainingOptions
) -> tuple[list[Dataset], list[Dataset]]:
    """The training sets without the held-out sentences, and the dev sets with them."""
    scored = {task for dataset in dev for task in dataset.tasks}
    held: list[Dataset] = []
    for dataset in train:
        if tasks := tuple(task for task in dataset.tasks if task not in scored):
            chosen = {key for task in tasks for key in _dev_texts(dataset, task, unit, options)}
            part = dataset.with_sentences(s for s in dataset.corpus if squeezed(s) in chosen)
            held.append(replace(part, tasks=tasks, held_out=True))
    # What one file holds out, no other file may train on.
    sentences = [sentence for dataset in held for sentence in dataset.corpus]
    return [dataset.without(sentences, rules) for dataset in train], [*dev, *held]


def is_handful(datasets: Sequence[Dataset], unit: str) -> bool:
    """Whether the datasets have too few labels, for every head, to tell close models apart."""

    def count(task: str) -> int:
        sentences = labelled(datasets, task, unit)
        return sum(len((s.entities or ()) if task == "ner" else s.tokens) for s in sentences)

    return all(count(task) < least for task, least in _HANDFUL.items())


def _dev_texts(dataset: Dataset, task: str, unit: str, options: TrainingOptions) -> list[str]:
    has_entities = {squeezed(s): bool(s.entities) for s in labelled([dataset], task, unit)}
    held = held_out_texts(has_entities, options)
    # With no entity, every epoch would score zero. Training must keep one too.
    marked = [text for text, has in has_entities.items() if has]
    if task == "ner" and len(marked) > 1 and not any(map(has_entities.get, held)):
        held[-1] = held_out_texts(marked, options)[0]
    return held


def held_out_texts(texts: Iterable[str], options: TrainingOptions) -> list[str]:
    """The `dev_share` of the texts. They are chosen by hash, so files that share texts agree."""

    def rank(text: str) -> bytes:
        return hashlib.sha256(f"{options['seed']} {text}".encode("utf-8", "surrogatepass")).digest()

    ranked = sorted(texts, key=rank)
    return ranked[: max(1, round(options["dev_share"] * len(ranked)))]
