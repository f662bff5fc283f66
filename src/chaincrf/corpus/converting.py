"""Saving a corpus in another format: the work behind `chaincrf convert`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from chaincrf.corpus import writing
from chaincrf.corpus.sentence import Corpus, Notice, Sentence
from chaincrf.errors import InputError
from chaincrf.schemes import SCHEMES, scheme_name

FORMATS = (*writing.FORMATS, "brat")

_SUFFIXES = {
    f".{name}": name for name in ("conll", "conllu", "csv", "tsv", "json", "jsonl", "html")
}
_SUFFIXES |= {".ann": "brat", ".bio": "conll", ".iob": "conll", ".iob2": "conll", ".bmes": "conll"}
_BY_CHARACTER = ("conll", "csv", "tsv", "json", "jsonl")


def convert(
    corpus: Corpus,
    output: Path | TextIO,
    format: str | None = None,
    *,
    scheme: str | None = None,
    tasks: Sequence[str] = (),
    by_character: bool = False,
) -> list[Notice]:
    """Write `corpus`, with only the layers of `tasks` if any are given. Returns the notices.

    The format defaults to what the suffix of `output` says, and the scheme to the corpus's own.
    """
    format = (format or _format_of(output)).lower()
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r} for --to: choose from {', '.join(FORMATS)}")
    if missing := [task for task in tasks if task not in corpus.tasks]:
        has = ", ".join(corpus.tasks) or "none"
        raise InputError(f"{corpus.path} has no labels for {missing[0]!r}. Its tasks: {has}")
    sentences = [_keeping(tasks, sentence) for sentence in corpus] if tasks else corpus.sentences
    layout = writing.Layout.of(sentences)
    # With nothing else to tag, BMES can only be meant for the words.
    words_only = scheme is not None and scheme_name(scheme) == "BMES" and not layout.ner
    if by_character and format not in _BY_CHARACTER:
        raise InputError(f"--characters is for the formats {', '.join(_BY_CHARACTER)}")
    if (by_character or words_only) and any(sentence.has_words for sentence in sentences):
        layout = replace(layout, seg=True)
    scheme = scheme or (corpus.scheme if corpus.scheme in SCHEMES else None) or "BIO"
    if not isinstance(output, Path):
        if format == "brat":
            raise InputError("brat is two files: name the output, as in corpus.ann")
        return writing.write(sentences, output, format, scheme=scheme, layout=layout)
    if format != "brat":
        with _replacing(output, corpus) as stream:
            return writing.write(sentences, stream, format, scheme=scheme, layout=layout)
    with (
        _replacing(output.with_suffix(".txt"), corpus) as text,
        _replacing(output.with_suffix(".ann"), corpus) as annotations,
    ):
        return writing.write_brat(sentences, text, annotations)


def _keeping(tasks: Sequence[str], sentence: Sentence) -> Sentence:
    return replace(
        sentence,
        entities=sentence.entities if "ner" in tasks else None,
        pos=sentence.pos if "pos" in tasks else None,
    )


def _format_of(output: Path | TextIO) -> str:
    if not isinstance(output, Path):
        return "conll"
    if output.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"the name {output.name!r} gives no format. Pass --to, one of {', '.join(FORMATS)}"
        )
    return _SUFFIXES[output.suffix.lower()]


@contextmanager
def _replacing(path: Path, corpus: Corpus) -> Iterator[TextIO]:
    """A stream whose content takes the place of `path` only once it is whole."""
    read_from = [Path(corpus.path)]
    if corpus.format == "brat" and read_from[0].is_file():
        read_from = [read_from[0].with_suffix(suffix) for suffix in (".txt", ".ann")]
    if path.exists() and any(x.exists() and path.samefile(x) for x in read_from):
        raise InputError(f"{path} is the input, and would be overwritten. Choose another name")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {path}: name a file in a folder that exists")
    # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
    direct = path.exists() and not path.is_file()
    partial = path if direct else path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with open(partial, "w", encoding="utf-8", newline="\n") as stream:
            yield stream
        if not direct:
            partial.replace(path)
    finally:
        if not direct:
            partial.unlink(missing_ok=True)
