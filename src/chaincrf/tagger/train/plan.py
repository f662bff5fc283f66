"""What a run trains, on what: its tasks, unit, labels and dev data, settled from the files."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from chaincrf.corpus import Corpus, Sentence
from chaincrf.corpus.notices import note
from chaincrf.corpus.sentence import is_mostly_unspaced, squeezed, unknown_tokens
from chaincrf.corpus.tasks import LAYER_NAMES, parse_tasks
from chaincrf.errors import InputError, argument
from chaincrf.tagger.datasets import Dataset, assign, has_labels, labels_of, lacks
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.predict.pipeline import predict
from chaincrf.tagger.predict.predictor import Query
from chaincrf.tagger.text.units import view_sentence
from chaincrf.tagger.train.options import TrainingOptions
from chaincrf.tagger.train.partial import settle_types
from chaincrf.tagger.train.teacher import Teacher
from chaincrf.tagger.train.unlabelled import in_passages

_MOST_HELD_OUT = 1000
"""Of the unlabelled texts."""


@dataclass(frozen=True)
class Plan:
    unit: str
    tasks: tuple[str, ...]
    train: list[Dataset]
    dev: list[Dataset]
    unlabelled: Sequence[Dataset] = ()
    """Each with the heads that the teacher trains on it."""
    inherited: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By task, the labels that come from the teacher."""

    @property
    def roles(self) -> list[tuple[str, Sequence[Dataset]]]:
        return [("train", self.train), ("raw", self.unlabelled), ("dev", self.dev)]

    def sentences(self, task: str) -> Iterator[Sentence]:
        """The training sentences of one head."""
        return _labelled(self.train, task, self.unit)

    def labels(self, task: str) -> list[str]:
        held_out = [dataset for dataset in self.dev if dataset.held_out]
        own = _labels([*self.train, *held_out], task, self.unit)
        return sorted(own.union(self.inherited.get(task, ())))

    def fingerprint(self) -> str:
        """Differs where the sentences or their use do, but not where a file has only moved."""
        digest = hashlib.sha256(repr((self.unit, len(self.train))).encode())
        for dataset in (*self.train, *self.dev, *self.unlabelled):
            layers = [(s.text, s.offsets, s.entities, s.pos, s.has_words) for s in dataset.corpus]
            digest.update(repr((dataset.tasks, layers)).encode("utf-8", "surrogatepass"))
            more = [(s.unknown, s.features) for s in dataset.corpus]
            if dataset.types or any(map(any, more)):  # else as it was before these existed
                digest.update(repr((dataset.types, more)).encode("utf-8", "surrogatepass"))
        return digest.hexdigest()


def make_plan(
    train: list[Dataset],
    dev: list[Dataset],
    options: TrainingOptions,
    base: Model | None,
    teacher: Teacher | None = None,
    unlabelled: Sequence[Dataset] = (),
) -> Plan:
    """`base` is the model that training starts from. `unlabelled` is for the teacher."""
    if not train and not unlabelled:
        raise InputError("Give at least one training file.")
    offered = teacher.model.tasks if teacher and unlabelled else ()
    tasks = tuple(options.tasks) or parse_tasks([*_default_tasks(train, base), *offered])
    units = {"teacher": teacher and teacher.model.unit, "init_from": base and base.unit}
    unit = _choose_unit(train, tasks, options.unit, units)
    if unit == "char" and "pos" in tasks:
        tasks = parse_tasks([*tasks, "cws"])
    if unit == "word" and "cws" in tasks:
        raise InputError("Segmentation (cws) tags characters, but the model's unit is word.")
    if unused := sorted(set(options.loss_weights) - set(tasks)):
        raise InputError(f"There is a loss weight for {unused[0]}, which is not being trained.")
    train, dev = assign(train, tasks, unit), assign(dev, tasks, unit)
    taught = tuple(task for task in tasks if task in offered)
    for task in tasks:
        if task not in taught:
            _check_trainable(train, task, unit, teacher)
    known = teacher.model.labels if teacher else {}
    inherited = {task: known[task] for task in known if task in taught or task == "ner" in tasks}
    train, source = _without_blank_copies(train), teacher.name if teacher else ""
    train, dev = settle_types(train, dev, inherited.get("ner", ()), source)
    plan = Plan(unit, tasks, *_hold_out(train, dev, unit, options), inherited=inherited)
    return _with_unlabelled(plan, teacher, unlabelled, taught, options) if teacher else plan


def _with_unlabelled(
    plan: Plan,
    teacher: Teacher,
    datasets: Sequence[Dataset],
    taught: tuple[str, ...],
    options: TrainingOptions,
) -> Plan:
    if not datasets:
        return plan
    teacher.check_reads_raw_text()
    if not taught:
        raise InputError(
            f"{teacher.name} has the tasks {', '.join(teacher.model.tasks)}, and so nothing to "
            f"teach for {', '.join(plan.tasks)}."
        )
    own = _labels(plan.train, "pos", plan.unit)
    if "pos" in taught and own and own.isdisjoint(teacher.model.labels["pos"]):
        raise InputError(f"{teacher.name} and the training files have no POS tag in common.")
    # A dev text that the teacher had labelled would flatter the student.
    taken = {squeezed(sentence) for dataset in plan.dev for sentence in dataset.corpus}
    datasets = [in_passages(x, plan.unit, teacher.model.passages) for x in datasets]
    datasets, dev = [replace(_select(x, taken, False), tasks=taught) for x in datasets], plan.dev
    if unscored := tuple(task for task in taught if not any(task in x.tasks for x in dev)):
        texts = {squeezed(sentence): sentence for x in datasets for sentence in x.corpus}
        ranked = sorted(texts, key=lambda key: _rank(key, options.seed))
        held = ranked[: min(_MOST_HELD_OUT, max(1, round(options.dev_share * len(texts))))]
        views, taken = [view_sentence(texts[key], plan.unit) for key in held], set(held)
        tagged = tuple(x.sentence() for x in predict(teacher.model, views, Query(taught)))
        corpus = Corpus(tagged, "the unlabelled text, as the teacher tags it")
        dev = [*dev, Dataset(corpus, unscored, held_out=True, is_model_labelled=True)]
        datasets = [_select(dataset, taken, False) for dataset in datasets]
    if not all(dataset.corpus for dataset in datasets):
        name = next(dataset.name for dataset in datasets if not dataset.corpus)
        raise InputError(f"{name} has no text left to train on, once the dev texts are taken out.")
    return replace(plan, dev=dev, unlabelled=datasets)


def _default_tasks(train: Sequence[Dataset], base: Model | None) -> tuple[str, ...]:
    tasks: list[str] = []
    for dataset in train:
        found = dataset.corpus.tasks
        if not found and not dataset.tasks:
            raise InputError(lacks(dataset, ["ner", "pos"], "word"))
        # A file of tagged words is there for its tags; its word boundaries come as a by-product.
        tasks += dataset.tasks or [task for task in found if task != "cws"] or found
        if base is not None and not dataset.tasks:
            tasks += [task for task in found if task in base.tasks]
    return parse_tasks(tasks)


def _choose_unit(
    train: Sequence[Dataset], tasks: Sequence[str], wanted: str | None, units: Mapping[str, object]
) -> str:
    """`units` are those of the models that options name."""
    for option, unit in reversed(list(units.items())):
        if unit and wanted not in (None, unit):
            raise InputError(f"The model of {argument(option)} has the unit {unit}, not {wanted}.")
        wanted = str(unit) if unit else wanted
    # Characters serve spaced text too, while words are of no use on text that shows none.
    by_character = "cws" in tasks or any(is_mostly_unspaced(dataset.corpus) for dataset in train)
    return wanted or ("char" if by_character else "word")


def _check_trainable(
    train: Sequence[Dataset], task: str, unit: str, teacher: Teacher | None
) -> None:
    if not any(task in dataset.tasks for dataset in train):
        if len(train) == 1 and not train[0].offers(task, unit):
            raise InputError(lacks(train[0], [task], unit))
        needed = " (on characters, pos needs it too)" if task == "cws" else ""
        raise InputError(
            f"No training file feeds {task}{needed}: add one with {LAYER_NAMES[task]}."
        )
    if task == "ner" and not any(map(_has_outside, _labelled(train, task, unit))):
        raise InputError(
            "Every token outside the entities is tagged ?, so nothing shows what is no entity. "
            "Tag some tokens O, or add a file in which they are."
        )
    is_named = task == "ner" and teacher and any(dataset.types for dataset in train)
    if task != "cws" and not _labels(train, task, unit) and not is_named:
        raise InputError(
            f"The training data has no {LAYER_NAMES[task]}: {task} has nothing to learn."
        )


def _has_outside(sentence: Sentence) -> bool:
    unknown = unknown_tokens(sentence, "ner")
    inside = {at for start, stop, _ in sentence.spans() for at in range(start, stop)}
    return not unknown or len(unknown | inside) < len(sentence.tokens)


def _without_blank_copies(train: Sequence[Dataset]) -> list[Dataset]:
    """doccano gives each annotator a file of all the texts, with no spans on those of the others.

    Such a copy would teach that the entities are none. A file of tags has an O for every token,
    which somebody chose, so it stays as it is. So does a file that is named for some types.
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
            rest = tuple(s for s in dataset.corpus if s.text not in blank)
            message = "texts left out for having no spans here but some in another training file"
            note(f"{message}: {len(dataset.corpus) - len(rest)}", dataset.name)
            dataset = replace(dataset, corpus=replace(dataset.corpus, sentences=rest))
        if dataset.corpus:
            kept.append(dataset)
    return kept


def _hold_out(
    train: Sequence[Dataset], dev: Sequence[Dataset], unit: str, options: TrainingOptions
) -> tuple[list[Dataset], list[Dataset]]:
    """Take dev sentences from each file that feeds a head with no dev file."""
    scored = {task for dataset in dev for task in dataset.tasks}
    held: list[Dataset] = []
    for dataset in train:
        if tasks := tuple(task for task in dataset.tasks if task not in scored):
            chosen = {key for task in tasks for key in _share(dataset, task, unit, options)}
            held.append(replace(_select(dataset, chosen, True), tasks=tasks, held_out=True))
    # What one file holds out, no other file may train on.
    keys = {squeezed(sentence) for dataset in held for sentence in dataset.corpus}
    kept = [_select(dataset, keys, False) if keys else dataset for dataset in train]
    for dataset in kept:
        if not dataset.corpus:
            raise InputError(
                f"{dataset.name} has too few different sentences to hold some out for choosing the "
                f"best epoch. Give a dev file with {argument('dev')}, or add any sentence breaks "
                "that it lacks."
            )
    return kept, [*dev, *held]


def _share(dataset: Dataset, task: str, unit: str, options: TrainingOptions) -> list[str]:
    # Ranking by a hash of the text makes files that share sentences hold out the same ones.
    has_entities = {squeezed(s): bool(s.entities) for s in _labelled([dataset], task, unit)}
    ranked = sorted(has_entities, key=lambda key: _rank(key, options.seed))
    share = ranked[: max(1, round(options.dev_share * len(ranked)))]
    # Without an entity, every epoch would score zero. Training must keep one too.
    marked = [key for key in ranked if has_entities[key]]
    if task == "ner" and len(marked) > 1 and marked[0] not in share:
        share[-1] = marked[0]
    return share


def _select(dataset: Dataset, keys: set[str], inside: bool) -> Dataset:
    sentences = tuple(s for s in dataset.corpus if (squeezed(s) in keys) == inside)
    return replace(dataset, corpus=replace(dataset.corpus, sentences=sentences))


def _rank(key: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {key}".encode("utf-8", "surrogatepass")).digest()


def _labelled(datasets: Sequence[Dataset], task: str, unit: str) -> Iterator[Sentence]:
    fed = (dataset for dataset in datasets if task in dataset.tasks)
    return (s for dataset in fed for s in dataset.corpus if has_labels(s, task, unit))


def _labels(datasets: Sequence[Dataset], task: str, unit: str) -> set[str]:
    return {label for s in _labelled(datasets, task, unit) for label in labels_of(s, task)}
