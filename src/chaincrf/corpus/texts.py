"""Reading texts with no labels: from a corpus, a table's column, or the lines of a file."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from chaincrf.corpus.containers import cells
from chaincrf.corpus.containers.json_values import looks_like_json
from chaincrf.corpus.containers.records import keyed_rows
from chaincrf.corpus.containers.source import Source, open_source
from chaincrf.corpus.formats.words import is_phrase
from chaincrf.corpus.guess.delimiters import is_quoted_tsv
from chaincrf.corpus.guess.sample import first_lines
from chaincrf.corpus.notices import note, quote
from chaincrf.corpus.read import read_source, read_with, tell_notices
from chaincrf.corpus.sentence import Corpus, Sentence
from chaincrf.corpus.spec import Spec
from chaincrf.errors import InputError

Texts = Iterable[tuple[int, Any]]  # each with its line

_TEXT_NAME = re.compile("(?i)texts?|text_a|sentences?|content|review|文本|句子|[内內]容|正文")
_TAGGED_ROW = re.compile(r"\s(?:O|[BIESLUM]-\S+)$|^\S{1,4}\s\d\d?$|^[!-~]+\s\d\d?$")
_MOST_TITLES = 5  # rows down to the header


def read_texts(path: str, reading: Spec) -> Corpus:
    """The texts of a file, with their words if it is a corpus.

    `reading` is meant for the labelled files, so it is tried only if a corpus fails without it.
    """
    if os.path.isdir(path):
        return _announced(read_with(path, Spec(encoding=reading.encoding)))
    source = open_source(path, reading.encoding)
    try:
        corpus = read_source(source.copy(), Spec())
    except InputError as error:
        if texts := _plain_texts(source):
            return texts
        with suppress(InputError):
            return _announced(read_with(path, reading))
        raise error from None
    if not _has_tokens(corpus) and (texts := _plain_texts(source)):
        return texts
    return _announced(corpus)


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


def _plain_texts(source: Source) -> Corpus | None:
    """The texts of records, of a table or of lines. None if the file can only be a corpus."""
    source.clean_text()
    lines = first_lines(source)
    if _most(lines, _TAGGED_ROW.search):
        return None
    texts: Texts = source.lines()
    if keyed := keyed_rows(source):
        rows = list(keyed)
        if not any(map(_TEXT_NAME.fullmatch, rows[0][1])):
            del rows[0]
            if not _most(rows, lambda row: any(is_phrase(x) and x[0] not in "[{" for x in row[1])):
                return None
        texts = _column(rows, source)
    elif _most(lines, looks_like_json):
        return None
    elif delimiter := _delimiter(lines, source):
        is_quoted = delimiter != cells.TAB or source.format or is_quoted_tsv(source.text, lines)
        bare = ((number, line.split(delimiter)) for number, line in source.lines())
        texts = _column(cells.csv_rows(source, delimiter) if is_quoted else bare, source)
    return tell_notices(replace(corpus_of_texts(texts, source.name), notices=source.log.notices()))


def _delimiter(lines: list[str], source: Source) -> str | None:
    """The mark between a table's columns, or None if the lines are whole texts."""
    for mark in (cells.TAB, *cells.CSV_DELIMITERS):
        heads = (line.split(mark) for line in lines[:_MOST_TITLES])
        if any(x[1:] and any(_TEXT_NAME.fullmatch(y.strip('"')) for y in x) for x in heads):
            return mark
    if source.format == "xlsx" or all(cells.TAB in line.strip() for line in lines):
        return cells.TAB if lines else None
    # A spreadsheet would have quoted a text with a comma in it.
    has_prose = any(re.fullmatch('[^",]*(?:, [^",]*)+', line) for line in lines)
    return "," if source.name.lower().endswith(".csv") and not has_prose else None


def _column(table: Iterable[tuple[int, list[str]]], source: Source) -> Texts:
    """A table's column that is named for texts, or else its longest."""
    rows = [(line, row) for line, row in table if "".join(row).strip()]
    columns: Sequence[int] = range(width := len(rows[0][1]) if rows else 1)
    for index, (_, names) in enumerate(rows[:_MOST_TITLES]):
        if named := [n for n, name in enumerate(names) if _TEXT_NAME.fullmatch(name.strip())]:
            rows, columns, width = rows[index + 1 :], named, len(names)
            break
    for line, row in rows:
        if len(row) < width or any(row[width:]):
            raise source.error(line, f"the row has not {width} cells. Put its text in quotes")
    at = max(columns, key=lambda n: sum(len(row[n]) for _, row in rows[:1000]))
    if width > 1:
        source.log.add("columns", f"only column {at + 1} was read, as the texts")
    return [(line, row[at]) for line, row in rows]


def _announced(corpus: Corpus) -> Corpus:
    note(f"read as {corpus.format}, for texts such as {quote(corpus[0].text)}", corpus.path)
    return tell_notices(corpus)


def _has_tokens(corpus: Corpus) -> bool:
    """Whether it is truly cut into tokens. Texts with a class each also pass for tagged tokens."""
    if len(corpus) == 1 or (corpus.format == "segmented" and not corpus.tasks):
        return False
    tokens = [token for sentence in corpus[:100] for token in sentence.tokens]
    return not _most(tokens, is_phrase) and _most(corpus, lambda sentence: sentence.tokens[1:])


def _most(items: Sequence[Any], test: Callable[[Any], object]) -> bool:
    return 2 * sum(bool(test(item)) for item in items[:1000]) > len(items[:1000])
