"""What a run trains, on what: its tasks, unit, labels and dev data, settled from the files."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from chaincrf.corpus import Sentence
from chaincrf.errors import InputError
from chaincrf.tagger.model import Model
from chaincrf.tagger.options import TrainingOptions, parse_tasks
from chaincrf.tagger.sources import LAYERS, Source, assign, has_labels, lacks, note


@dataclass(frozen=True)
class Plan:
    unit: str
    tasks: tuple[str, ...]
    train: list[Source]
    dev: list[Source]

    def sentences(self, task: str) -> Iterator[Sentence]:
        """The training sentences of one head."""
        return _labelled(self.train, task, self.unit)

    def labels(self, task: str) -> list[str]:
        held_out = [source for source in self.dev if source.held_out]
        return sorted(_labels([*self.train, *held_out], task, self.unit))

    def fingerprint(self) -> str:
        """Differs where the sentences or their use do, but not where a file has only moved."""
        digest = hashlib.sha256(repr((self.unit, len(self.train))).encode())
        for source in (*self.train, *self.dev):
            layers = [(s.text, s.offsets, s.entities, s.pos, s.has_words) for s in source.corpus]
            digest.update(repr((source.tasks, layers)).encode("utf-8", "surrogatepass"))
        return digest.hexdigest()


def make_plan(
    train: list[Source], dev: list[Source], options: TrainingOptions, base: Model | None
) -> Plan:
    """`base` is the model of --init-from."""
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
        _check_trainable(train, dev, task, unit)
    return Plan(unit, tasks, *_hold_out(train, dev, options))


def _default_tasks(train: Sequence[Source], base: Model | None) -> tuple[str, ...]:
    tasks: list[str] = []
    for source in train:
        found = source.corpus.tasks
        if not found and not source.tasks:
            raise InputError(lacks(source, ["ner", "pos"], "word"))
        # A file of tagged words is there for its tags; its word boundaries come as a by-product.
        tasks += source.tasks or [task for task in found if task != "cws"] or found
        if base is not None and not source.tasks:
            tasks += [task for task in found if task in base.tasks]
    return parse_tasks(tasks)


def _choose_unit(
    train: Sequence[Source], tasks: Sequence[str], wanted: str | None, base: Model | None
) -> str:
    if base is not None:
        if wanted not in (None, base.unit):
            raise InputError(f"The model of --init-from has the unit {base.unit}, not {wanted}.")
        return base.unit
    # Characters serve spaced text too, while words are of no use on text that shows none.
    by_character = "cws" in tasks or any(source.corpus.unspaced for source in train)
    return wanted or ("char" if by_character else "word")


def _check_trainable(train: Sequence[Source], dev: Sequence[Source], task: str, unit: str) -> None:
    if not any(task in source.tasks for source in train):
        if len(train) == 1 and not train[0].offers(task, unit):
            raise InputError(lacks(train[0], [task], unit))
        needed = " (on characters, pos needs it too)" if task == "cws" else ""
        raise InputError(f"No training file feeds {task}{needed}: add one with {LAYERS[task]}.")
    known = _labels(train, task, unit)
    if task != "cws" and not known:
        raise InputError(f"The training data has no {LAYERS[task]}: {task} has nothing to learn.")
    if unseen := sorted(_labels(dev, task, unit) - known):
        note(f"the dev data has {task} labels that the training data lacks: {', '.join(unseen)}")


def _hold_out(
    train: Sequence[Source], dev: Sequence[Source], options: TrainingOptions
) -> tuple[list[Source], list[Source]]:
    """Take dev sentences from each file that feeds a head with no dev file."""
    scored = {task for source in dev for task in source.tasks}
    held: list[Source] = []
    for source in train:
        if tasks := tuple(task for task in source.tasks if task not in scored):
            # Ranking by a hash of the text makes files that share sentences hold out the same ones.
            ranked = sorted({_key(s) for s in source.corpus}, key=lambda k: _rank(k, options.seed))
            chosen = set(ranked[: max(1, round(options.dev_share * len(ranked)))])
            held.append(replace(_select(source, chosen, True), tasks=tasks, held_out=True))
    # What one file holds out, no other file may train on.
    keys = {_key(sentence) for source in held for sentence in source.corpus}
    kept = [_select(source, keys, False) if keys else source for source in train]
    for source in kept:
        if not source.corpus:
            raise InputError(
                f"{source.name} has too few different sentences to hold some out for choosing the "
                "best epoch. Give a dev file with --dev."
            )
    return kept, [*dev, *held]


def _select(source: Source, keys: set[str], inside: bool) -> Source:
    sentences = tuple(s for s in source.corpus if (_key(s) in keys) == inside)
    return replace(source, corpus=replace(source.corpus, sentences=sentences))


def _key(sentence: Sentence) -> str:
    return "".join(sentence.text.split())


def _rank(key: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {key}".encode("utf-8", "surrogatepass")).digest()


def _labelled(sources: Sequence[Source], task: str, unit: str) -> Iterator[Sentence]:
    fed = (source for source in sources if task in source.tasks)
    return (s for source in fed for s in source.corpus if has_labels(s, task, unit))


def _labels(sources: Sequence[Source], task: str, unit: str) -> set[str]:
    sentences = _labelled(sources, task, unit)
    if task == "ner":
        return {entity.type for sentence in sentences for entity in sentence.entities or ()}
    return {tag for s in sentences for tag in s.pos or ()} if task == "pos" else set()
