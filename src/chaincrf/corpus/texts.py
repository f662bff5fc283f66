"""Reading texts with no labels: from a corpus, a table's column, or the lines of a file."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from chaincrf.corpus.containers.json_values import json_values
from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.words import is_too_long
from chaincrf.corpus.guess.delimiters import is_quoted_tsv
from chaincrf.corpus.guess.sample import first_lines
from chaincrf.corpus.notices import note, quote
from chaincrf.corpus.read import read_with, tell_notices
from chaincrf.corpus.sentence import Corpus, Sentence
from chaincrf.corpus.spec import Spec
from chaincrf.corpus.text_files import load_list
from chaincrf.errors import InputError

Texts = Iterable[tuple[int, Any]]  # each with its line

_TEXT_NAME = re.compile("(?i)texts?|text_a|sentences?|content|review|文本|句子|[内內]容|正文")
_TAGGED_ROW = re.compile(r"\s(?:O|[BIESLUM]-\S+)$")
_LONGEST_WORD = 4  # in Chinese characters


def read_texts(path: str, reading: Spec) -> Corpus:
    """The texts of a file, with their words if it is a corpus.

    `reading` is meant for the labelled files, so it is tried only if a corpus fails without it.
    """
    try:
        corpus = read_with(path, Spec(encoding=reading.encoding))
    except InputError as error:
        if texts := _plain_texts(path, reading):
            return texts
        with suppress(InputError):
            return _announced(read_with(path, reading))
        raise error from None
    tokens = [token for sentence in corpus[:100] for token in sentence.tokens]
    is_cut = _most(corpus, lambda x: x.tokens[1:]) and not _most(tokens, _is_prose)
    if is_cut and len(corpus) > 1 and (corpus.tasks or corpus.format != "segmented"):
        return _announced(corpus)
    return _plain_texts(path, reading) or _announced(corpus)


def corpus_of_texts(texts: Texts, name: str) -> Corpus:
    sentences = []
    for line, text in texts:
        if not isinstance(text, str):
            raise InputError(f"{name}: text number {line} is {quote(text)}, not a string.")
        if text := text.strip():
            sentences.append(Sentence(text, (), (), has_words=False, line=line))
    if not sentences:
        raise InputError(f"{name} has no text.")
    return Corpus(tuple(sentences), name)


def _plain_texts(path: str, reading: Spec) -> Corpus | None:
    """The texts of records, of a table or of lines. None if the file can only be a corpus."""
    if os.path.isdir(path):
        return None
    text, _, guess = load_list(path, reading.encoding)
    source = Source(path, text)
    lines = [line for line in text[:100_000].split("\n") if line.strip()]
    texts: Texts
    if _most(lines, _TAGGED_ROW.search):
        return None
    if re.match(r'\s*(?:\[\s*)?[\[{]\s*"', text) or _most(lines, re.compile(r'\s*\{"').match):
        items = ((n, x) for n, y in json_values(source) for x in (y if type(y) is list else [y]))
        texts = [(n, x.get("text") if isinstance(x, dict) else x) for n, x in items]
        if not all(isinstance(x, str) for _, x in texts):
            return None
    elif delimiter := _delimiter(lines, path):
        texts = _column(source, delimiter)
    else:
        texts = source.lines()
    for message in (*filter(None, [guess]), *source.log.notices()):
        note(message, path)
    return corpus_of_texts(texts, path)


def _delimiter(lines: list[str], path: str) -> str | None:
    """The mark between a table's columns, or None if the lines are whole texts."""
    for mark in "\t;|,":
        heads = (line.split(mark) for line in lines[:5])
        if any(x[1:] and any(_TEXT_NAME.fullmatch(y.strip('"')) for y in x) for x in heads):
            return mark
    if lines and all("\t" in line.strip() for line in lines[:-1] or lines):
        return "\t"
    return "," if lines and path.lower().endswith(".csv") else None


def _column(source: Source, delimiter: str) -> Texts:
    """A table's column that is named for texts, or else its longest."""
    is_bare = delimiter == "\t" and not is_quoted_tsv(source.text, first_lines(source))
    quoting: Any = csv.QUOTE_NONE if is_bare else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(source.text), delimiter=delimiter, quoting=quoting, strict=True)
    try:
        rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise source.error(reader.line_num, f"{error}. Check the quotation marks") from None
    heads = [[n for n, x in enumerate(row) if _TEXT_NAME.fullmatch(x)] for _, row in rows[:5]]
    header = next((index for index, named in enumerate(heads) if named), None)
    width = len(rows[header or 0][1])
    rows = rows if header is None else rows[header + 1 :]
    for line, row in rows:
        if len(row) < width or any(row[width:]):
            raise source.error(line, f"the row has not {width} cells. Put its text in quotes")
    columns = range(width) if header is None else heads[header]
    at = max(columns, key=lambda n: sum(len(row[n]) for _, row in rows[:1000]))
    source.log.add("columns", f"only column {at + 1} was read, as the texts")
    return [(line, row[at]) for line, row in rows]


def _announced(corpus: Corpus) -> Corpus:
    note(f"read as {corpus.format}, for texts such as {quote(corpus[0].text)}", corpus.path)
    return tell_notices(corpus)


def _is_prose(token: str) -> bool:
    return " " in token or is_too_long(token, _LONGEST_WORD)


def _most(items: Sequence[Any], test: Callable[[Any], object]) -> bool:
    return 2 * sum(bool(test(item)) for item in items[:1000]) > len(items[:1000])
