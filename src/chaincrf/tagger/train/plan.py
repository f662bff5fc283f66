"""What a run trains, on what: its tasks, unit, labels and dev data, settled from the files."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from chaincrf.corpus import Sentence
from chaincrf.corpus.notices import note
from chaincrf.corpus.sentence import is_mostly_unspaced, squeezed
from chaincrf.corpus.tasks import LAYER_NAMES, parse_tasks
from chaincrf.errors import InputError, argument
from chaincrf.tagger.datasets import Dataset, assign, has_labels, labels_of, lacks
from chaincrf.tagger.model import Model
from chaincrf.tagger.train.options import TrainingOptions


@dataclass(frozen=True)
class Plan:
    unit: str
    tasks: tuple[str, ...]
    train: list[Dataset]
    dev: list[Dataset]

    def sentences(self, task: str) -> Iterator[Sentence]:
        """The training sentences of one head."""
        return _labelled(self.train, task, self.unit)

    def labels(self, task: str) -> list[str]:
        held_out = [dataset for dataset in self.dev if dataset.held_out]
        return sorted(_labels([*self.train, *held_out], task, self.unit))

    def fingerprint(self) -> str:
        """Differs where the sentences or their use do, but not where a file has only moved."""
        digest = hashlib.sha256(repr((self.unit, len(self.train))).encode())
        for dataset in (*self.train, *self.dev):
            layers = [(s.text, s.offsets, s.entities, s.pos, s.has_words) for s in dataset.corpus]
            digest.update(repr((dataset.tasks, layers)).encode("utf-8", "surrogatepass"))
        return digest.hexdigest()


def make_plan(
    train: list[Dataset], dev: list[Dataset], options: TrainingOptions, base: Model | None
) -> Plan:
    """`base` is the model that training starts from."""
    if not train:
        raise InputError("Give at least one training file.")
    tasks = tuple(options.tasks) or _default_tasks(train, base)
    unit = _choose_unit(train, tasks, options.unit, base)
    if unit == "char" and "pos" in tasks:
        tasks = parse_tasks([*tasks, "cws"])
    if unit == "word" and "cws" in tasks:
        raise InputError("Segmentation (cws) tags characters, but the model's unit is word.")
    if unused := sorted(set(options.loss_weights) - set(tasks)):
        raise InputError(f"There is a loss weight for {unused[0]}, which is not being trained.")
    train, dev = assign(train, tasks, unit), assign(dev, tasks, unit)
    for task in tasks:
        _check_trainable(train, task, unit)
    return Plan(unit, tasks, *_hold_out(_without_blank_copies(train), dev, unit, options))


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
    train: Sequence[Dataset], tasks: Sequence[str], wanted: str | None, base: Model | None
) -> str:
    if base is not None:
        if wanted not in (None, base.unit):
            raise InputError(
                f"The model of {argument('init_from')} has the unit {base.unit}, not {wanted}."
            )
        return base.unit
    # Characters serve spaced text too, while words are of no use on text that shows none.
    by_character = "cws" in tasks or any(is_mostly_unspaced(dataset.corpus) for dataset in train)
    return wanted or ("char" if by_character else "word")


def _check_trainable(train: Sequence[Dataset], task: str, unit: str) -> None:
    if not any(task in dataset.tasks for dataset in train):
        if len(train) == 1 and not train[0].offers(task, unit):
            raise InputError(lacks(train[0], [task], unit))
        needed = " (on characters, pos needs it too)" if task == "cws" else ""
        raise InputError(
            f"No training file feeds {task}{needed}: add one with {LAYER_NAMES[task]}."
        )
    if task != "cws" and not _labels(train, task, unit):
        raise InputError(
            f"The training data has no {LAYER_NAMES[task]}: {task} has nothing to learn."
        )


def _without_blank_copies(train: Sequence[Dataset]) -> list[Dataset]:
    """doccano gives each annotator a file of all the texts, with no spans on those of the others.

    Such a copy would teach that the entities are none. A file of tags has an O for every token,
    which somebody chose, so it stays as it is.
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
        if blank and dataset.tasks == ("ner",) and dataset.corpus.scheme is None:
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
