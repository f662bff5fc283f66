"""Labelled files, and which heads each of them feeds."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from chaincrf.corpus import Corpus, Sentence
from chaincrf.corpus.readers.options import Options
from chaincrf.corpus.reading import read_with, tell_notices
from chaincrf.corpus.sentence import has_layer
from chaincrf.corpus.tasks import LAYER_NAMES, parse_tasks
from chaincrf.errors import InputError, argument

File = str | os.PathLike[str] | Sequence[Sentence]
Files = File | Iterable[File]


@dataclass(frozen=True)
class Dataset:
    """One labelled file, or the part of one that is held out."""

    corpus: Corpus
    tasks: tuple[str, ...] = ()
    """The heads that it feeds. Before `assign`, those that the user named for it, if any."""
    held_out: bool = False

    @property
    def name(self) -> str:
        return self.corpus.path

    def offers(self, task: str, unit: str) -> bool:
        return any(has_labels(sentence, task, unit) for sentence in self.corpus)


def has_labels(sentence: Sentence, task: str, unit: str) -> bool:
    """On characters, POS tags are of no use without the words that they belong to."""
    return has_layer(sentence, task) and (task != "pos" or unit == "word" or sentence.has_words)


def labels_of(sentence: Sentence, task: str) -> Sequence[str]:
    """Its entities' types or its POS tags."""
    if task == "ner":
        return [entity.type for entity in sentence.entities or ()]
    return sentence.pos or () if task == "pos" else ()


def read_datasets(files: Files, reading: Options) -> list[Dataset]:
    """Read one file or several. `PATH:ner,cws` names its heads; sentences may stand for a file."""
    items: list[Any] = [files] if isinstance(files, str | os.PathLike | Corpus) else list(files)
    if items and isinstance(items[0], Sentence):
        items = [items]
    return [_read_feed(item, number, reading) for number, item in enumerate(items, 1)]


def assign(datasets: Iterable[Dataset], tasks: Sequence[str], unit: str) -> list[Dataset]:
    """Give each file the heads among `tasks` that it is to feed. Each must feed at least one."""
    assigned = []
    for dataset in datasets:
        for task in dataset.tasks:
            if task not in tasks:
                raise InputError(
                    f"{dataset.name} is named for {task}, but the model's tasks are "
                    f"{', '.join(tasks)}."
                )
            if not dataset.offers(task, unit):
                raise InputError(lacks(dataset, [task], unit))
        fed = dataset.tasks or tuple(task for task in tasks if dataset.offers(task, unit))
        if not fed:
            raise InputError(lacks(dataset, tasks, unit))
        assigned.append(replace(dataset, tasks=fed))
    return assigned


def lacks(dataset: Dataset, tasks: Sequence[str], unit: str) -> str:
    """The message for a file that has labels for none of these tasks."""
    message = f"{dataset.name} has no {' or '.join(LAYER_NAMES[task] for task in tasks)}"
    message += f", which {' or '.join(tasks)} needs."
    if "cws" in tasks:
        message += " A file with one character a line, or with raw text, says nothing about words."
    if offered := dataset.corpus.tasks:
        message += f" It has labels for: {', '.join(offered)}."
    if "pos" in tasks and "pos" in offered and unit == "char":
        message += f" To tag its tokens as they are, train with {argument('unit', 'word')}."
    return f"{message} {how_to_reread()}"


def how_to_reread() -> str:
    return (
        f"`chaincrf check` shows how a file is read; {argument('format')}, {argument('columns')} "
        f"and {argument('encoding')} can correct that."
    )


def _read_feed(item: object, number: int, reading: Options) -> Dataset:
    tasks: tuple[str, ...] = ()
    if isinstance(item, str | os.PathLike):
        path, tasks = _split_tasks(os.fspath(cast("os.PathLike[str]", item)))
        corpus = tell_notices(read_with(path, replace(reading, tasks=tasks or reading.tasks)))
    elif isinstance(item, Sequence) and all(isinstance(x, Sentence) for x in item):
        corpus = item if isinstance(item, Corpus) else Corpus(tuple(item))
        corpus = replace(corpus, path=corpus.path or f"<corpus {number}>")
    else:
        raise InputError(
            f"Give a path, or sentences as Sentence.from_tokens makes them; got {item!r:.80}."
        )
    if not any(sentence.text.strip() for sentence in corpus):
        raise InputError(f"{corpus.path} has no sentences.")
    return Dataset(corpus, tasks)


def _split_tasks(name: str) -> tuple[str, tuple[str, ...]]:
    path, colon, tasks = name.rpartition(":")
    if colon and tasks.replace(",", "").isalpha() and not os.path.exists(name):
        return path, parse_tasks(tasks)
    return name, ()
