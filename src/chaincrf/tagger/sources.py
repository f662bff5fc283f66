"""Labelled files, and which heads each of them feeds."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from chaincrf.corpus import Corpus, Sentence, read
from chaincrf.errors import InputError
from chaincrf.tagger.options import TASKS, parse_tasks

File = str | os.PathLike[str] | Sequence[Sentence]
Files = File | Iterable[File]

LAYERS = {"ner": "entities", "cws": "word boundaries", "pos": "POS tags"}

_log = logging.getLogger("chaincrf")


@dataclass(frozen=True)
class Source:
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
    if task == "ner":
        return sentence.entities is not None
    if task == "cws":
        return sentence.has_words
    return sentence.pos is not None and (unit == "word" or sentence.has_words)


def note(message: str) -> None:
    """Tell the user what was guessed, repaired or left out. By default this goes to stderr."""
    _log.warning("note: %s", message)


def read_sources(files: Files, reading: Mapping[str, Any]) -> list[Source]:
    """Read one file or several. `PATH:ner,cws` names its heads; sentences may stand for a file."""
    items: list[Any] = [files] if isinstance(files, str | os.PathLike | Corpus) else list(files)
    if items and isinstance(items[0], Sentence):
        items = [items]
    return [_read_source(item, number, reading) for number, item in enumerate(items, 1)]


def assign(sources: Iterable[Source], tasks: Sequence[str], unit: str) -> list[Source]:
    """Give each source the heads among `tasks` that it is to feed. Each must feed at least one."""
    assigned = []
    for source in sources:
        for task in source.tasks:
            if task not in tasks:
                raise InputError(
                    f"{source.name} is named for {task}, but the model's tasks are "
                    f"{', '.join(tasks)}."
                )
            if not source.offers(task, unit):
                raise InputError(lacks(source, [task], unit))
        fed = source.tasks or tuple(task for task in tasks if source.offers(task, unit))
        if not fed:
            raise InputError(lacks(source, tasks, unit))
        assigned.append(replace(source, tasks=fed))
    return assigned


def lacks(source: Source, tasks: Sequence[str], unit: str) -> str:
    """The message for a file that has labels for none of these tasks."""
    message = f"{source.name} has no {' or '.join(LAYERS[task] for task in tasks)}"
    message += f", which {' or '.join(tasks)} needs."
    if "cws" in tasks:
        message += " A file with one character a line, or with raw text, says nothing about words."
    if offered := [task for task in TASKS if task in source.corpus.tasks]:
        message += f" It has labels for: {', '.join(offered)}."
    if "pos" in tasks and "pos" in offered and unit == "char":
        message += " To tag its tokens as they are, train with --unit word."
    return f"{message} `chaincrf check` shows how it was read; --columns can correct that."


def _read_source(item: File, number: int, reading: Mapping[str, Any]) -> Source:
    tasks: tuple[str, ...] = ()
    if isinstance(item, str | os.PathLike):
        path, tasks = _split_tasks(os.fspath(cast("os.PathLike[str]", item)))
        corpus = read(path, **reading)
        for notice in corpus.notices:
            note(f"{corpus.path}: {notice}")
    else:
        corpus = item if isinstance(item, Corpus) else Corpus(tuple(item))
        corpus = replace(corpus, path=corpus.path or f"<corpus {number}>")
    if not any(sentence.text.strip() for sentence in corpus):
        raise InputError(f"{corpus.path} has no sentences.")
    return Source(corpus, tasks)


def _split_tasks(name: str) -> tuple[str, tuple[str, ...]]:
    path, colon, tasks = name.rpartition(":")
    if colon and tasks.replace(",", "").isalpha() and not os.path.exists(name):
        return path, parse_tasks(tasks)
    return name, ()
