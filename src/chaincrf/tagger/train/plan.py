"""The plan of a run: its tasks, unit and labels, and which sentences train and which score it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from chaincrf.corpus import Sentence
from chaincrf.corpus.notices import note
from chaincrf.corpus.sentence import is_mostly_unspaced, unknown_tokens
from chaincrf.corpus.tasks import LAYER_NAMES, parse_tasks
from chaincrf.errors import InputError, argument
from chaincrf.options import TrainingOptions
from chaincrf.tagger.datasets import Dataset, assign, labelled, labels_in, labels_of, lacks
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.predict.predictor import Predictor
from chaincrf.tagger.text.nesting import FLAT, Nesting
from chaincrf.tagger.text.rules import PLAIN, TextRules
from chaincrf.tagger.text.units import View, view_sentence
from chaincrf.tagger.train.entity_types import settle_types
from chaincrf.tagger.train.holding_out import hold_out, is_handful


@dataclass(frozen=True)
class Plan:
    unit: str
    tasks: tuple[str, ...]
    train: list[Dataset]
    dev: list[Dataset]
    whole: Sequence[Dataset] = ()
    """The training files, with any sentences that are held out."""
    unlabelled: Sequence[Dataset] = ()
    """Raw text for the teacher, each with the heads that it trains."""
    inherited: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By task, the labels that come from the teacher or the earlier model."""
    text_for_vectors: Sequence[Dataset] = ()
    """Raw text that is not trained on, but helps to make vectors from an encoder."""
    rules: TextRules = PLAIN
    nesting: Nesting = FLAT

    @property
    def roles(self) -> list[tuple[str, Sequence[Dataset]]]:
        return [("train", self.train), ("raw", self.unlabelled), ("dev", self.dev)]

    def view(self, sentence: Sentence) -> View:
        return view_sentence(sentence, self.unit, self.rules)

    def labels(self, task: str) -> list[str]:
        """The head's labels. Types that only inner entities have come last, as new ones do."""
        held_out = [dataset for dataset in self.dev if dataset.held_out]
        sentences = list(labelled([*self.train, *held_out], task, self.unit))
        outer = {x for s in sentences for x in labels_of(s.flat(), task)}
        outer.update(self.inherited.get(task, ()))
        inner = {x for s in sentences for x in labels_of(self.nesting.learnable(s), task)} - outer
        return [*sorted(outer), *sorted(inner)]

    def without_handful(self) -> Plan:
        """The plan, with its held-out sentences trained on if too few to choose an epoch."""
        held = [x for x in self.dev if x.held_out and not x.is_model_labelled]
        if held and is_handful(held, self.unit):
            dev = [x for x in self.dev if x.is_model_labelled or not x.held_out]
            return replace(self, train=list(self.whole), dev=dev)
        if empty := [dataset.name for dataset in self.train if not dataset.corpus]:
            raise InputError(
                f"{empty[0]} has too few different sentences to hold some out for choosing the "
                f"best epoch. Give a dev file with {argument('dev')}, or add any sentence breaks "
                "that it lacks."
            )
        return self

    def fingerprint(self, version: int) -> str:
        """A hash of the sentences and their roles, as this version of a run's record holds it."""
        digest = hashlib.sha256(repr((self.unit, len(self.train))).encode())
        for dataset in (*self.train, *self.dev, *self.unlabelled):
            layers = [(s.text, s.offsets, s.entities, s.pos, s.has_words) for s in dataset.corpus]
            digest.update(repr((dataset.tasks, layers)).encode("utf-8", "surrogatepass"))
            more = [(s.unknown, s.features) for s in dataset.corpus]
            if version > 1 and (dataset.types or any(map(any, more))):
                digest.update(repr((dataset.types, more)).encode("utf-8", "surrogatepass"))
        return digest.hexdigest()


def make_plan(
    train: list[Dataset],
    dev: list[Dataset],
    options: TrainingOptions,
    base: Model | None,
    teacher: Predictor | None = None,
    *,
    has_raw_text: bool = False,
) -> Plan:
    """The plan for the labelled files. `base` is the model that training starts from."""
    if not train and not has_raw_text:
        raise InputError("Give at least one training file.")
    offered = teacher.tasks if teacher and has_raw_text else ()
    learnt = base.tasks if base else ()
    tasks = tuple(options["tasks"]) or parse_tasks([*_default_tasks(train), *offered, *learnt])
    unit = _choose_unit(train, tasks, options["unit"], {"init_from": base, "teacher": teacher})
    if unit == "char" and "pos" in tasks:
        tasks = parse_tasks([*tasks, "cws"])
    if unit == "word" and "cws" in tasks:
        raise InputError("Segmentation (cws) tags characters, but the model's unit is word.")
    if unused := sorted(set(options["loss_weights"] or ()) - set(tasks)):
        raise InputError(f"There is a loss weight for {unused[0]}, which is not being trained.")
    train, dev = assign(train, tasks, unit), assign(dev, tasks, unit)
    taught = tuple(task for task in tasks if task in offered)
    for task in tasks:
        if task not in (*taught, *learnt):
            _check_trainable(train, task, unit, has_teacher=teacher is not None)
    known = teacher.labels if teacher else {}
    inherited = {task: known[task] for task in known if task in taught or task == "ner" in tasks}
    if base:
        untrained = (x for x in tasks if x in learnt and not labels_in(train, x, unit))
        inherited = {task: base.head(task).labels for task in untrained} | inherited
    source = str(options["teacher"] or options["init_from"])
    train, dev = settle_types(_without_blank_copies(train), dev, inherited.get("ner", ()), source)
    # The earlier model's weights, or else the teacher, must get text in the form that they know.
    earlier, sentences = base or teacher, [s for dataset in train for s in dataset.corpus]
    rules = earlier.rules if earlier else TextRules.of(sentences)
    if unit == "word" and not rules.cuts:
        rules = rules.with_cuts_of(sentences)
    nesting = FLAT
    if "ner" in tasks and not options["flat"]:
        models = [model.nesting for model in (base, teacher) if model]
        nesting = Nesting.of(labelled(train, "ner", unit), models)
    kept, dev = hold_out(train, dev, unit, rules, options)
    return Plan(
        unit, tasks, kept, dev, whole=train, inherited=inherited, rules=rules, nesting=nesting
    )


def _default_tasks(train: Sequence[Dataset]) -> tuple[str, ...]:
    tasks: list[str] = []
    for dataset in train:
        found = dataset.corpus.tasks
        if not found and not dataset.tasks:
            raise InputError(lacks(dataset, ["ner", "pos"], "word"))
        # A file of tagged words is there for its tags; its word boundaries come as a by-product.
        tasks += dataset.tasks or [task for task in found if task != "cws"] or found
    return parse_tasks(tasks)


def _choose_unit(
    train: Sequence[Dataset],
    tasks: Sequence[str],
    wanted: str | None,
    models: Mapping[str, Model | Predictor | None],
) -> str:
    """The unit of the `models`, which are keyed by their options, or else `wanted`, or a guess."""
    for option, model in models.items():
        if model is not None:
            if wanted not in (None, model.unit):
                raise InputError(
                    f"The model of {argument(option)} has the unit {model.unit}, not {wanted}."
                )
            wanted = model.unit
    # Characters work for spaced text too, but words do not for unspaced text.
    by_character = "cws" in tasks or any(is_mostly_unspaced(dataset.corpus) for dataset in train)
    return wanted or ("char" if by_character else "word")


def _check_trainable(train: Sequence[Dataset], task: str, unit: str, *, has_teacher: bool) -> None:
    if not any(task in dataset.tasks for dataset in train):
        if len(train) == 1 and not train[0].offers(task, unit):
            raise InputError(lacks(train[0], [task], unit))
        needed = " (on characters, pos needs it too)" if task == "cws" else ""
        raise InputError(
            f"No training file feeds {task}{needed}: add one with {LAYER_NAMES[task]}."
        )
    if task == "ner" and not any(map(_has_outside, labelled(train, task, unit))):
        raise InputError(
            "Every token outside the entities is tagged ?, so nothing shows what is no entity. "
            "Tag some tokens O, or add a file in which they are."
        )
    is_named = task == "ner" and has_teacher and any(dataset.types for dataset in train)
    if task != "cws" and not labels_in(train, task, unit) and not is_named:
        raise InputError(
            f"The training data has no {LAYER_NAMES[task]}: {task} has nothing to learn."
        )


def _has_outside(sentence: Sentence) -> bool:
    unknown = unknown_tokens(sentence, "ner")
    inside = {at for start, stop, _ in sentence.spans() for at in range(start, stop)}
    return not unknown or len(unknown | inside) < len(sentence.tokens)


def _without_blank_copies(train: Sequence[Dataset]) -> list[Dataset]:
    """Leave out a text with no spans if another training file has spans for it.

    doccano gives each annotator a file of all the texts, with no spans on those of the others.
    Files of tags stay whole, since somebody chose each O, and so do files named for some types.
    """
    marked = [
        {s.text for s in dataset.corpus if s.entities and "ner" in dataset.tasks}
        for dataset in train
    ]
    anywhere = set[str]().union(*marked)
    kept = []
    for dataset, own in zip(train, marked, strict=True):
        elsewhere = anywhere - own
        blank = {s.text for s in dataset.corpus if s.entities == () and not s.has_words} & elsewhere
        is_of_spans = dataset.tasks == ("ner",) and dataset.corpus.scheme is None
        if blank and is_of_spans and not dataset.types:
            rest = [s for s in dataset.corpus if s.text not in blank]
            message = "texts left out for having no spans here but some in another training file"
            note(f"{message}: {len(dataset.corpus) - len(rest)}", dataset.name)
            dataset = dataset.with_sentences(rest)
        if dataset.corpus:
            kept.append(dataset)
    return kept
