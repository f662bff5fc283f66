"""Raw text, for a teacher to label or to make vectors from."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from chaincrf.corpus import Sentence
from chaincrf.corpus.spec import Spec
from chaincrf.corpus.texts import corpus_of_texts, read_texts
from chaincrf.tagger.datasets import Dataset, File, Files, each_file, read_datasets
from chaincrf.tagger.predict.predictor import Predictor, Query
from chaincrf.tagger.predict.windows import split_between_spans
from chaincrf.tagger.text.units import view_sentence


def as_files(given: Files | Iterable[Any]) -> list[File]:
    """The files in `given`. A list of strings is one file of texts, unless its first is a file."""

    def is_texts(item: Any) -> bool:
        first = item[0] if item and isinstance(item, list | tuple) else None
        return isinstance(first, str) and not os.path.exists(first)

    files: list[Any] = each_file(given)
    if is_texts(files) and not isinstance(given, str):
        files = [files]
    elif all(map(is_texts, files)):
        return files  # These may be sentences as lists of words, so they are refused later.
    return [corpus_of_texts(enumerate(x, 1), "<texts>") if is_texts(x) else x for x in files]


def read_unlabelled(files: Files, reading: Spec) -> list[Dataset]:
    return [
        Dataset(read_texts(os.fspath(file), reading))
        if isinstance(file, str | os.PathLike)
        else read_datasets([file], reading)[0]
        for file in each_file(files)
    ]


def in_passages(dataset: Dataset, teacher: Predictor) -> Dataset:
    """The dataset split into the passages that the teacher would tag, and long ones into parts."""
    sentences, query = [], Query(teacher.tasks)
    for whole in dataset.corpus:
        view = view_sentence(replace(whole, features=None), teacher.unit, teacher.rules)
        passages = teacher.passages.cut(view)
        for part in (x for one in passages for x in split_between_spans(teacher, one, query, 0)):
            start, stop = part.locate(0, len(part.units))
            offsets = tuple((a - start, b - start) for a, b in part.offsets or ())
            text = view.text[start:stop]
            tokens = tuple(text[a:b] for a, b in offsets)
            sentences.append(Sentence(text, tokens, offsets, None, None, bool(tokens), whole.line))
    return dataset.with_sentences(sentences)
