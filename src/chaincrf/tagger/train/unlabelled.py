"""Raw text, for a teacher to label or to make vectors from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from chaincrf.corpus import Corpus, Sentence
from chaincrf.corpus.notices import note
from chaincrf.corpus.readers.options import Options
from chaincrf.corpus.text_files import load, unify_line_ends
from chaincrf.errors import InputError
from chaincrf.tagger.datasets import Dataset, File, Files, each_file, read_datasets
from chaincrf.tagger.passages import Passages
from chaincrf.tagger.streaming import looks_like_corpus
from chaincrf.tagger.units import view_sentence


def read_unlabelled(files: Files, encoding: str | None) -> list[Dataset]:
    """A text a line. Of a corpus, only the text and its words are used."""
    return [_read(file, encoding) for file in each_file(files)]


def in_passages(dataset: Dataset, unit: str, passages: Passages) -> Dataset:
    """Cut as tagging would cut it, since the model is to learn what the teacher does then."""
    sentences = []
    for whole in dataset.corpus:
        for part in passages.cut(view_sentence(replace(whole, features=None), unit)):
            start, stop = part.locate(0, len(part.units))
            offsets = tuple((a - start, b - start) for a, b in part.offsets or ())
            text = whole.text[start:stop]
            tokens = tuple(text[a:b] for a, b in offsets)
            sentences.append(Sentence(text, tokens, offsets, None, None, bool(tokens), whole.line))
    return replace(dataset, corpus=replace(dataset.corpus, sentences=tuple(sentences)))


def _read(file: File, encoding: str | None) -> Dataset:
    if isinstance(file, str | os.PathLike) and not os.path.isdir(path := os.fspath(file)):
        decoded = load(path, encoding)
        lines = unify_line_ends(decoded.text).split("\n")
        if not looks_like_corpus(lines):
            if decoded.guess:
                note(decoded.guess, path)
            return Dataset(Corpus(_texts(lines, path), path))
    return read_datasets([file], Options(encoding=encoding))[0]


def _texts(lines: Sequence[str], path: str) -> tuple[Sentence, ...]:
    numbered = ((number, line.strip()) for number, line in enumerate(lines, 1))
    texts = tuple(Sentence(x, (), (), has_words=False, line=n) for n, x in numbered if x)
    if not texts:
        raise InputError(f"{path} has no text.")
    return texts
