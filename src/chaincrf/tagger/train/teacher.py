"""Distilling: the student learns another model's distribution over paths (Hinton et al. 2015).

The teacher labels raw text, and the entity types that a labelled file leaves open.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from chaincrf.corpus.sentence import Corpus, squeezed
from chaincrf.errors import InputError, argument
from chaincrf.options import TrainingOptions
from chaincrf.tagger.datasets import Dataset, labels_in
from chaincrf.tagger.network.devices import reads_in_bfloat16
from chaincrf.tagger.network.heads import Head
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.network.storage import load_model
from chaincrf.tagger.predict.decoding import decode
from chaincrf.tagger.predict.on_torch import TorchPredictor, predictor_of
from chaincrf.tagger.predict.pipeline import predict
from chaincrf.tagger.predict.predictor import Array, Predictor, Query, not_finite
from chaincrf.tagger.text.tag_sets import tag_set
from chaincrf.tagger.text.units import View, view_sentence
from chaincrf.tagger.train.examples import Emissions, Example
from chaincrf.tagger.train.holding_out import held_out_texts
from chaincrf.tagger.train.plan import Plan, make_plan
from chaincrf.tagger.train.progress import Display
from chaincrf.tagger.train.run_folder import RunFolder
from chaincrf.tagger.train.unlabelled import in_passages

_MOST_HELD_OUT = 1000
"""Unlabelled texts that are held out, at most, for heads with no other dev data."""


class TeacherHead(NamedTuple):
    """One of the teacher's heads, in the student's order of tags."""

    outputs: Array
    """For each of the student's outputs, the index of the teacher's."""
    has: Array
    """(T,): whether the teacher has the tag."""
    moves: Sequence[Array]
    """The transition, start and end scores."""
    layers: int


@dataclass(frozen=True)
class Teacher:
    name: str
    model: Predictor

    @classmethod
    def load(cls, options: TrainingOptions, device: torch.device) -> Teacher | None:
        """The run's teacher, if it has one. By default, that is the model that it starts from."""
        if not (folder := options["teacher"] or options["init_from"]):
            return None
        model = predictor_of(load_model(Path(folder)).to(device))
        if isinstance(model, TorchPredictor):
            model.in_bfloat16 = reads_in_bfloat16(options["precision"], device)
        return cls(str(folder), model)

    def plan(
        self,
        train: list[Dataset],
        dev: list[Dataset],
        raw: Sequence[Dataset],
        options: TrainingOptions,
        base: Model | None,
    ) -> Plan:
        """The student's plan, which trains on the `raw` texts too."""
        plan = make_plan(train, dev, options, base, self.model, has_raw_text=bool(raw))
        if not raw:
            return plan
        taught = self._tasks_to_teach(plan)
        dev, raw = plan.dev, [in_passages(x, self.model) for x in raw]
        # Training on the teacher's labels for a dev text would flatter the student.
        in_dev = [sentence for dataset in dev for sentence in dataset.corpus]
        raw = [replace(x.without(in_dev, plan.rules), tasks=taught) for x in raw]
        if unscored := tuple(task for task in taught if not any(task in x.tasks for x in dev)):
            texts = {squeezed(sentence): sentence for x in raw for sentence in x.corpus}
            held = [texts[key] for key in held_out_texts(texts, options)[:_MOST_HELD_OUT]]
            views = [view_sentence(sentence, plan.unit, self.model.rules) for sentence in held]
            found = predict(self.model, views, Query(taught))
            tagged = tuple(plan.nesting.learnable(x.sentence()) for x in found)
            corpus = Corpus(tagged, "the unlabelled text, as the teacher tags it")
            dev = [*dev, Dataset(corpus, unscored, held_out=True, is_model_labelled=True)]
            raw = [x.without(held, plan.rules) for x in raw]
        if empty := [x.name for x in raw if not x.corpus]:
            raise InputError(f"{empty[0]} has no text left, once the dev texts are taken out.")
        return replace(plan, dev=dev, unlabelled=raw)

    def _tasks_to_teach(self, plan: Plan) -> tuple[str, ...]:
        if self.model.column_count:
            raise InputError(
                f"{self.name} reads feature columns, which the text of {argument('unlabelled')} "
                "does not have."
            )
        if plan.unit == "char" and plan.rules.form != self.model.rules.form:
            raise InputError(
                f"{self.name} reads {self.model.rules.form} and the model of "
                f"{argument('init_from')} {plan.rules.form}, so their characters do not match. "
                "Leave out one of the two."
            )
        if not (taught := tuple(task for task in plan.tasks if task in self.model.tasks)):
            raise InputError(
                f"{self.name} has the tasks {', '.join(self.model.tasks)}, and so nothing to "
                f"teach for {', '.join(plan.tasks)}."
            )
        own = labels_in(plan.train, "pos", plan.unit)
        if "pos" in taught and own and own.isdisjoint(self.model.labels["pos"]):
            raise InputError(f"{self.name} and the training files have no POS tag in common.")
        return taught

    def label(self, examples: list[Example], folder: RunFolder, display: Display) -> list[Example]:
        """The examples, with the teacher's emissions wherever labels are missing or partial.

        The emissions are kept in the folder, so that a resumed run need not compute them again.
        """
        if not (chosen := [example for example in examples if self._adds_to(example)]):
            return examples
        views = [example.view for example in chosen]
        wanted = {task for e in chosen for task in (("ner",) if e.is_labelled else e.tasks)}
        tasks = tuple(task for task in self.model.tasks if task in wanted)
        if (emissions := folder.load_emissions([len(view.units) for view in views])) is None:
            display.say(f"the teacher in {self.name} reads {len(views):,} sentences")
            with display.bar("teacher", 0, len(views[:: folder.group.size])) as advance:
                emissions = folder.group.map(lambda some: self.read(some, tasks, advance), views)
            folder.save_emissions(emissions)
        others = [example for example in examples if not self._adds_to(example)]
        return others + self.attach(chosen, emissions)

    def _adds_to(self, example: Example) -> bool:
        """Whether the example is raw text, or was not labelled for one of the teacher's types."""
        if not example.is_labelled or "ner" not in example.tasks or example.types is None:
            return not example.is_labelled
        return not {*self.model.labels.get("ner", ())} <= {*example.types}

    def read(
        self, views: Sequence[View], tasks: tuple[str, ...], advance: Callable[[int], None]
    ) -> list[Emissions]:
        emissions: list[Emissions] = [{} for _ in views]
        for index, found in self.model.emissions_of_each([*map(self._own, views)], Query(tasks)):
            if not all(np.abs(x).max() < np.finfo(np.float16).max for x in found.values()):
                raise not_finite()
            emissions[index] = {task: x.astype(np.float16) for task, x in found.items()}
            advance(1)
        return emissions

    def _own(self, view: View) -> View:
        """The student's view in the teacher's normal form, with only the columns that it reads."""
        rules, text, words = self.model.rules, view.text, view.offsets
        units = rules.fold(text) if words is None else [rules.normal(text[a:b]) for a, b in words]
        return replace(view, units=units, values=view.values if self.model.column_count else None)

    def attach(self, examples: Sequence[Example], emissions: Sequence[Emissions]) -> list[Example]:
        """Add the emissions to the examples. Raw text also gets the best paths as its labels."""
        pairs = list(zip(examples, emissions, strict=True))
        done = [replace(e, emissions={"ner": own["ner"]}) for e, own in pairs if e.is_labelled]
        if raw := [pair for pair in pairs if not pair[0].is_labelled]:
            views, known = [e.view for e, _ in raw], [own for _, own in raw]
            best = decode(self.model, views, Query(raw[0][0].tasks), known)
            for (example, own), found in zip(raw, best, strict=True):
                found.words = list(example.view.offsets or ()) or found.words
                found.entities = found.entities and self.model.nesting.select(found.entities)
                sentence = found.sentence(example.sentence.line)
                done.append(replace(example, sentence=sentence, emissions=own))
        return done

    def head_for(self, student: Head) -> TeacherHead:
        """The teacher's head for this task. A tag that it lacks gets the scores of tag 0."""
        task, labels = student.task, student.tags.labels
        own = {label: n for n, label in enumerate(tag_set(task, self.model.labels[task]).labels)}
        order = np.array([own.get(label, 0) for label in labels])
        transitions, start, end = self.model.moves[task]
        moves = transitions[order][:, order], start[order], end[order]
        legal = map(np.array, student.tags.allowed_moves())
        return TeacherHead(
            (order[:, None] * student.scores_a_tag + np.arange(student.scores_a_tag)).ravel(),
            np.array([label in own for label in labels]),
            [np.where(a, b, np.float32(-np.inf)) for a, b in zip(legal, moves, strict=True)],
            self.model.nesting.layers if task == "ner" else 1,
        )
