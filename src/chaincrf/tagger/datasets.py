"""Reads labelled files for training or scoring, and settles which heads each is used for."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from chaincrf.corpus import Corpus, Sentence
from chaincrf.corpus.notices import note, quote, quote_first
from chaincrf.corpus.read import read_with, tell_notices
from chaincrf.corpus.sentence import has_layer, squeezed, unknown_tokens
from chaincrf.corpus.spec import Spec
from chaincrf.corpus.tasks import LAYER_NAMES, parse_tasks
from chaincrf.errors import InputError, argument
from chaincrf.tagger.text.given import is_table
from chaincrf.tagger.text.rules import TextRules

File = str | os.PathLike[str] | Sequence[Sentence] | Iterable[Mapping[str, Any]]
Files = File | Iterable[File]

_NAMED = re.compile(r"(.+?):(,*[^\W\d_]+(?:[,=][^/\\]*)?)", re.DOTALL)


@dataclass(frozen=True)
class Dataset:
    """One labelled file, or the part of one that is held out."""

    corpus: Corpus
    tasks: tuple[str, ...] = ()
    """The heads that it is used for. Before `assign`, only those that the user named."""
    held_out: bool = False
    types: tuple[str, ...] | None = None
    """The entity types that it was labelled for, if not all."""
    is_model_labelled: bool = False

    @property
    def name(self) -> str:
        return self.corpus.path

    def with_sentences(self, sentences: Iterable[Sentence]) -> Dataset:
        return replace(self, corpus=replace(self.corpus, sentences=tuple(sentences)))

    def without(self, others: Iterable[Sentence], rules: TextRules) -> Dataset:
        """The dataset less the texts that equal any of `others` in normal form, spaces aside."""
        if not (texts := {rules.normal(squeezed(sentence)) for sentence in others}):
            return self
        return self.with_sentences(s for s in self.corpus if rules.normal(squeezed(s)) not in texts)

    def offers(self, task: str, unit: str) -> bool:
        return any(has_labels(sentence, task, unit) for sentence in self.corpus)

    def count_types(self) -> Counter[str]:
        return Counter(entity.type for s in self.corpus for entity in s.entities or ())

    def check_types(self, known: Collection[str]) -> None:
        """Raise if a type named after the file is neither in the file nor in `known`."""
        types = {*known, *self.count_types()} if self.types else set()
        if absent := [type_ for type_ in self.types or () if type_ not in types]:
            raise InputError(
                f"{self.name} is named for the type {quote(absent[0])}, but the types are "
                f"{quote_first(sorted(types), 12)}."
            )

    def note_other_labels(self, known: Mapping[str, Sequence[str]]) -> None:
        """Give a note if the file has labels that a model lacks, and so can never get right."""
        for task in self.tasks:
            found = {label for sentence in self.corpus for label in labels_of(sentence, task)}
            if others := sorted(found.difference(known[task])):
                own = quote_first(list(known[task]), 8)
                note(
                    f"the model lacks the labels {quote_first(others, 8)}. It has {own}", self.name
                )


def has_labels(sentence: Sentence, task: str, unit: str) -> bool:
    """Whether a sentence is labelled for a task. On characters, POS also needs its words."""
    return has_layer(sentence, task) and (task != "pos" or unit == "word" or sentence.has_words)


def labels_of(sentence: Sentence, task: str) -> Sequence[str]:
    """The types of a sentence's entities, or its known POS tags."""
    if task == "ner":
        return [entity.type for entity in sentence.entities or ()]
    if task != "pos" or not sentence.pos:
        return ()
    unknown = set(unknown_tokens(sentence, task))
    return [tag for index, tag in enumerate(sentence.pos) if index not in unknown]


def labelled(datasets: Sequence[Dataset], task: str, unit: str) -> Iterator[Sentence]:
    """The sentences that are labelled for a task, in the datasets that are used for it."""
    used = (dataset for dataset in datasets if task in dataset.tasks)
    return (s for dataset in used for s in dataset.corpus if has_labels(s, task, unit))


def labels_in(datasets: Sequence[Dataset], task: str, unit: str) -> set[str]:
    return {label for s in labelled(datasets, task, unit) for label in labels_of(s, task)}


def read_datasets(files: Files, reading: Spec) -> list[Dataset]:
    """Read one file or several. `PATH:ner,cws` names its heads; sentences may stand for a file."""
    return [_read_dataset(item, number, reading) for number, item in enumerate(each_file(files), 1)]


def each_file(files: Files) -> list[File]:
    is_one = isinstance(files, str | os.PathLike | Corpus) or is_table(files)
    items: list[Any] = [files] if is_one else list(cast("Iterable[Any]", files))
    return [items] if items and (isinstance(items[0], Sentence) or _is_record(items[0])) else items


def _is_record(item: object) -> bool:
    """Whether it is a mapping, or one of spaCy's pairs of a text and its entities."""
    is_pair = isinstance(item, list | tuple) and [type(x) for x in item[:3]] == [str, dict]
    return is_pair or (isinstance(item, Mapping) and not is_table(item))


def assign(datasets: Iterable[Dataset], tasks: Sequence[str], unit: str) -> list[Dataset]:
    """Give each file the heads among `tasks` that it has labels for. Each must get one."""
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
        own = dataset.tasks or tuple(task for task in tasks if dataset.offers(task, unit))
        if not own:
            raise InputError(lacks(dataset, tasks, unit))
        assigned.append(replace(dataset, tasks=own))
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


def _read_dataset(item: object, number: int, reading: Spec) -> Dataset:
    tasks: tuple[str, ...] = ()
    types = None
    if isinstance(item, str | os.PathLike):
        path, tasks, types = _split_tasks(os.fspath(cast("os.PathLike[str]", item)))
        corpus = tell_notices(read_with(path, replace(reading, tasks=tasks or reading.tasks)))
    elif isinstance(item, Sequence) and all(isinstance(x, Sentence) for x in item):
        corpus = item if isinstance(item, Corpus) else Corpus(tuple(item))
        corpus = replace(corpus, path=corpus.path or f"<corpus {number}>")
    elif is_table(item) or (isinstance(item, Sequence) and _is_record(item[0])):
        corpus = tell_notices(read_with(cast("Iterable[Any]", item), reading))
    else:
        raise InputError(
            "Give a path, a table of records, or sentences as Sentence.from_tokens makes them; "
            f"got {item!r:.80}."
        )
    if not any(sentence.text.strip() for sentence in corpus):
        raise InputError(f"{corpus.path} has no sentences.")
    return Dataset(corpus, tasks, types=types)


def _split_tasks(name: str) -> tuple[str, tuple[str, ...], tuple[str, ...] | None]:
    """Split `PATH:cws,ner=PER+LOC` into a path, tasks and entity types."""
    if not (named := _NAMED.fullmatch(name)) or os.path.exists(name):
        return name, (), None
    parts = [part.partition("=") for part in named[2].split(",")]
    types = None
    for task, sign, listed in parts:
        if sign and (task.strip().lower() != "ner" or not all(listed.split("+"))):
            raise InputError(f"{name}: only ner takes types, written as in ner=PER+LOC.")
        if types and task.strip().lower() not in LAYER_NAMES:
            raise InputError(f"{name}: join types with a plus sign, as in ner=PER+LOC.")
        types = tuple(type_.strip() for type_ in listed.split("+")) if sign else types
    return named[1], parse_tasks([task for task, _, _ in parts]), types
