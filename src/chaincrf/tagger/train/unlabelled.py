"""Raw text, for a teacher to label or to make vectors from."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from chaincrf.corpus import Corpus, Sentence
from chaincrf.corpus.notices import note, quote
from chaincrf.corpus.readers import cells, inline, markup, offset_lines, webanno
from chaincrf.corpus.readers.json_values import json_values, looks_like_json, looks_like_strings
from chaincrf.corpus.readers.options import Options
from chaincrf.corpus.readers.source import Source
from chaincrf.corpus.readers.tags import is_typed_or_outside
from chaincrf.corpus.readers.words import is_too_long
from chaincrf.corpus.reading import read_with, tell_notices
from chaincrf.corpus.text_files import load_list
from chaincrf.errors import InputError
from chaincrf.tagger.datasets import (
    Dataset,
    File,
    Files,
    each_file,
    read_datasets,
)
from chaincrf.tagger.text.passages import Passages
from chaincrf.tagger.text.units import view_sentence
from chaincrf.text.tokens import is_unspaced

Texts = Iterable[tuple[int, str]]
"""Pairs of a line number and a text."""

_TEXT_NAME = re.compile(
    "texts?|text_a|sentences?|content|review|文本|句子|[内內]容|正文", re.IGNORECASE
)
_PATH = re.compile(r"\S*[/\\][!-~]*|.*[^\s.]\.(?:txt|csv|tsv|jsonl?|conllu?|gz|zip)", re.IGNORECASE)


def as_files(given: Files | Iterable[Any]) -> list[File]:
    """The files in `given`. A list of strings is one file of texts, unless most name files."""

    def is_texts(items: Any) -> bool:
        if not isinstance(items, list | tuple) or not any(isinstance(x, str) for x in items):
            return False
        sample = [x for x in items[:100] if not isinstance(x, str) or x.strip()]
        paths = (not isinstance(x, str) or _PATH.fullmatch(x) or os.path.exists(x) for x in sample)
        return 2 * sum(map(bool, paths)) < len(sample)

    def as_file(texts: Sequence[Any]) -> Corpus:
        for number, text in enumerate(texts, 1):
            if not isinstance(text, str):
                raise InputError(f"Unlabelled text number {number} is {quote(text)}, not a string.")
        return _corpus(enumerate(texts, 1), "<texts>")

    if is_texts(items := each_file(given)) and not isinstance(given, str):
        return [as_file(items)]
    # A list of single words is more likely one sentence, so it is refused later.
    return [as_file(x) if is_texts(x) and _is_prose(x) else x for x in items]  # type: ignore[arg-type]


def read_unlabelled(files: Files, reading: Options) -> list[Dataset]:
    """Read files with a text on each line, or corpora, of which only the text and words are used.

    `reading` is meant for the labelled files, so it is tried only if a corpus fails without it.
    """
    return [
        Dataset(_read(os.fspath(file), reading))
        if isinstance(file, str | os.PathLike)
        else read_datasets([file], reading)[0]
        for file in each_file(files)
    ]


def in_passages(dataset: Dataset, unit: str, passages: Passages) -> Dataset:
    """The dataset split into the passages that the teacher would tag."""
    sentences = []
    for whole in dataset.corpus:
        for part in passages.cut(view_sentence(replace(whole, features=None), unit)):
            start, stop = part.locate(0, len(part.units))
            offsets = tuple((a - start, b - start) for a, b in part.offsets or ())
            text = whole.text[start:stop]
            tokens = tuple(text[a:b] for a, b in offsets)
            sentences.append(Sentence(text, tokens, offsets, None, None, bool(tokens), whole.line))
    return replace(dataset, corpus=replace(dataset.corpus, sentences=tuple(sentences)))


def _read(path: str, reading: Options) -> Corpus:
    if os.path.isdir(path):
        return _read_corpus(path, reading)
    text, _, guess = load_list(path, reading.encoding)
    source = Source(path, text, reading)
    texts: Texts | None
    if looks_like_json(text) or looks_like_strings(text):
        try:
            return _read_corpus(path, reading)
        except InputError:
            if not (texts := _texts_of_records(source)):
                raise
    elif not (texts := _text_column(source)):
        if _is_corpus(source):
            return _read_corpus(path, reading)
        texts, lines = source.lines(), cells.sample_lines(source)
        has_tabs = 2 * sum("\t" in line.strip() for line in lines) > len(lines)
        if lines and (has_tabs or path.lower().endswith((".csv", ".tsv"))):
            note(f"each whole line was read as a text, such as {quote(lines[0])}", path)
    for message in (*filter(None, [guess]), *source.log.notices()):
        note(message, path)
    return _corpus(texts, path)


def _read_corpus(path: str, reading: Options) -> Corpus:
    try:
        corpus = read_with(path, Options(encoding=reading.encoding))
    except InputError as error:
        try:
            corpus = read_with(path, reading)
        except InputError:
            raise error from None
    note(f"read as {corpus.format}, for texts such as {quote(corpus[0].text)}", path)
    return tell_notices(corpus)


def _is_corpus(source: Source) -> bool:
    """Whether the file is plainly labelled. The readers would make a corpus of raw text too."""
    if not (lines := cells.sample_lines(source)):
        return False
    items = [item for line in lines for item in line.split()]
    are_words = 4 * sum(is_too_long(item, 5) for item in items) < len(items)
    shape = cells.best_shape(lines, (*cells.PLAIN_DELIMITERS, *cells.CSV_DELIMITERS))
    firsts = [line.partition("\t")[0] for line in lines]
    has_breaks = bool(re.search(r"\S\n\S.*\n\s*\n\S", source.text[:100_000]))
    # Sentences made from one template line up as well as columns do.
    is_table = shape.labelled and (has_breaks or shape.delimiter != cells.SPACES or shape.width < 3)
    is_table = is_table or (has_breaks and shape.regularity >= 0.9 and not _is_prose(firsts))
    is_spaced = 2 * sum(len(line.split()) > 1 for line in lines) > len(lines)
    return bool(
        looks_like_json("\n".join(lines[:100]))
        or 2 * sum(map(_is_labelled, lines[:100])) > len(lines[:100])
        or 2 * sum(map(looks_like_json, lines)) >= len(lines)
        or webanno.looks_like_webanno(source.text)
        or offset_lines.looks_like_pubtator(lines)
        or offset_lines.looks_like_bars("\n".join(lines))
        or markup.style_of(lines)
        or (are_words and (is_table or inline.tag_separator(lines)))
        or (are_words and is_spaced and is_unspaced(" ".join(lines[:100])))
        or cells.holds_tag_lists([line.rpartition("\t")[2] for line in lines])
    )


def _is_labelled(line: str) -> bool:
    return line.count("\t") == 9 or any(map(is_typed_or_outside, line.split()[1:][-1:]))


def _is_prose(texts: Sequence[Any]) -> bool:
    """Whether most are running text, and not single tokens."""
    sample = [text for x in texts[:1000] if (text := str(x).strip())]
    return 2 * sum(" " in text or is_too_long(text, 4) for text in sample) > len(sample)


def _text_column(source: Source) -> Texts | None:
    """The texts of a table: the column named for them, or else the longest. None if no table."""
    is_csv, lines = source.name.lower().endswith(".csv"), cells.sample_lines(source)
    for mark in "\t;|,":
        heads = ([x.strip(' "') for x in line.split(mark)] for line in lines[:5])
        names = next(
            (x for x in heads if any(map(_TEXT_NAME.fullmatch, x)) and not _is_prose(x)), []
        )
        if not (names[1:] or (is_csv and mark == ",")) and not (
            (is_csv or mark == "\t") and lines and all(mark in x.strip() for x in lines)
        ):
            continue
        is_quoted = mark != "\t" or cells.is_quoted_tsv(source)
        # Unlike a corpus's cell, a quoted text may run over any number of lines.
        reader = csv.reader(
            io.StringIO(source.text),
            delimiter=mark,
            quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        try:
            rows = [(reader.line_num, [*map(str.strip, x)]) for x in reader if "".join(x).strip()]
        except csv.Error as error:
            raise source.error(reader.line_num, f"{error}. Check the quotation marks") from None
        start = next((n + 1 for n, (_, row) in enumerate(rows[:20]) if row == names), 0)
        rows, width = rows[start:], len(names or rows[0][1]) if rows else 0
        odd = next((line for line, row in rows if any(row[width:]) or len(row) < width), None)
        columns = [*zip(*(row for _, row in rows[:1000]), strict=False)]
        if not columns or any(map(cells.holds_tag_lists, columns)) or (odd and not names):
            continue
        named = [n for n, name in enumerate(names[: len(columns)]) if _TEXT_NAME.fullmatch(name)]
        at = max(named or range(len(columns)), key=lambda n: len("".join(columns[n])))
        if _is_prose(columns[at]):
            if odd:
                raise source.error(odd, f"the row has not {width} cells. Put its text in quotes")
            below = f", below {quote(names[at])}," if start else ""
            source.log.add("columns", f"only column {at + 1}{below} was read, as the texts")
            return [(line, row[at]) for line, row in rows]
    return None


def _texts_of_records(source: Source) -> Texts | None:
    """The texts of JSON strings or records. None if one of them has no text."""
    values = [
        (n, x) for n, one in json_values(source) for x in (one if type(one) is list else [one])
    ]
    texts: list[Any] = [(n, x.get("text") if isinstance(x, dict) else x) for n, x in values]
    source.log.add("columns", "only the records' texts were read")
    return texts if all(isinstance(text, str) for _, text in texts) else None


def _corpus(texts: Texts, name: str) -> Corpus:
    numbered = ((number, text.strip()) for number, text in texts)
    sentences = tuple(Sentence(x, (), (), has_words=False, line=n) for n, x in numbered if x)
    if not sentences:
        raise InputError(f"{name} has no text.")
    return Corpus(sentences, name)
