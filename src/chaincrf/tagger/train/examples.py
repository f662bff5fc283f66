"""Training sentences with their features and gold tags, all computed once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from chaincrf.corpus import Notice, Sentence
from chaincrf.corpus.notices import note
from chaincrf.tagger.datasets import Dataset, has_labels
from chaincrf.tagger.encoders import Batch
from chaincrf.tagger.heads import OFF, entity_spans
from chaincrf.tagger.model import Model
from chaincrf.tagger.train.plan import Plan
from chaincrf.tagger.units import View, view_sentence


@dataclass(frozen=True, slots=True)
class Example:
    file: str
    sentence: Sentence
    view: View
    tasks: tuple[str, ...]


def gather_examples(plan: Plan) -> list[Example]:
    """Every sentence that has something to teach, with a note on whatever had to be changed."""
    return [example for dataset in plan.train for example in _gather(dataset, plan.unit)]


class TrainingSet:
    def __init__(self, examples: Sequence[Example], model: Model) -> None:
        self.examples = examples
        self.lengths = [len(example.view.units) for example in examples]
        self._encoder = model.encoder
        self._prepared = model.encoder.prepare([example.view.units for example in examples])
        self._gold = {
            task: [
                model.head(task).gold(e.sentence, e.view) if task in e.tasks else None
                for e in examples
            ]
            for task in model.tasks
        }

    def collate(
        self, indices: Sequence[int], device: torch.device
    ) -> tuple[Batch, dict[str, Tensor]]:
        """A batch and each head's gold tags. A row is off for a head that it has no labels for."""
        batch = self._encoder.collate([self._prepared[index] for index in indices])
        gold = {}
        for task, rows in self._gold.items():
            padded = np.full(tuple(batch.mask.shape), OFF, np.int64)
            for row, index in enumerate(indices):
                if (tags := rows[index]) is not None:
                    padded[row, : len(tags)] = tags
            gold[task] = torch.from_numpy(padded).to(device)
        return batch.to(device), gold

    def describe(self, indices: Sequence[int]) -> str:
        """How long these sentences are, and where the first few stand."""
        chosen = [self.examples[index] for index in indices]
        lines = sorted(e.sentence.line for e in chosen if e.file == chosen[0].file)[:5]
        more = f" and {len(chosen) - len(lines)} more" if len(chosen) > len(lines) else ""
        what = f"{len(chosen)} texts of up to" if len(chosen) > 1 else "a text of"
        return (
            f"{what} {max(self.lengths[index] for index in indices):,} units "
            f"({chosen[0].file}, line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}{more})"
        )


def _gather(dataset: Dataset, unit: str) -> list[Example]:
    examples, skipped, moved = [], [], []
    for sentence in dataset.corpus:
        view = view_sentence(sentence, unit)
        tasks = tuple(task for task in dataset.tasks if has_labels(sentence, task, unit))
        if not tasks or not view.units:
            skipped.append(sentence.line)
            continue
        examples.append(Example(dataset.name, sentence, view, tasks))
        if "ner" in tasks and sentence.entities:
            kept = {view.locate(start, stop) for start, stop, _ in entity_spans(sentence, view)}
            moved += [sentence.line for e in sentence.entities if (e.start, e.stop) not in kept]
    for message, lines in (
        ("sentences with no text or no labels for these heads are not trained on", skipped),
        ("entities that cut a token or have white space at an end are trained as whole", moved),
    ):
        if lines:
            note(Notice("training", message, len(lines), tuple(lines[:5])), dataset.name)
    return examples
