"""The formats with a token a row."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache, partial
from itertools import chain, repeat

from chaincrf.corpus.containers.cells import in_quotes
from chaincrf.corpus.formats.tags import NO_LABEL
from chaincrf.corpus.formats.token_rows import DOCUMENT_MARK, FORMULA
from chaincrf.corpus.sentence import Sentence, layers
from chaincrf.corpus.spacing import spacing_cells
from chaincrf.corpus.writers.layout import Output
from chaincrf.errors import InputError

_Columns = Sequence[Sequence[str]]
_BREAKS = re.compile("[\t\r\n]")


def conll(sentence: Sentence, out: Output) -> str:
    columns = _without_breaks(out.columns(sentence), sentence, out)
    if DOCUMENT_MARK in columns[0]:
        message = f"sentences with the token {DOCUMENT_MARK}, which readers will skip"
        out.log.add("token", message, sentence.line)
    return "\n".join([*map("\t".join, zip(*columns, strict=True)), "\n"])


def spreadsheet(delimiter: str, sentence: Sentence, out: Output) -> str:
    """Rows under a header. The record's other keys are the last columns, on its first row."""
    keys, cell = out.layout.keys, _cell_writer(delimiter)
    columns = [map(cell, x) for x in _without_breaks(out.columns(sentence), sentence, out)]
    others = (chain([cell(_as_text(sentence.extra.get(key, "")))], repeat("")) for key in keys)
    rows: list[Iterable[str]] = [*zip(repeat(str(out.number)), *columns, *others)]
    if out.number == 1:
        rows.insert(0, map(cell, ["sentence", *out.layout.roles, *(f"meta.{x}" for x in keys)]))
    return "\n".join([*map(delimiter.join, rows), ""])


def conllu(sentence: Sentence, out: Output) -> str:
    sentence = out.fitted(sentence)
    count = 0 if sentence.entities is None else len(layers(sentence.entities))
    misc = spacing_cells(sentence)
    for index, tags in reversed(list(enumerate(out.entity_tags(sentence, count)))):
        if re.search("[|\t\r\n]", "".join(tags)):
            raise InputError(
                "a type holds a | or a tab, which CoNLL-U cannot: choose another format"
            )
        key = f"NE{index + 1}=" if index else "NE="
        misc = [
            key + x if rest == "_" else f"{key}{x}|{rest}"
            for x, rest in zip(tags, misc, strict=True)
        ]
    columns = [sentence.tokens, sentence.pos or [NO_LABEL] * len(misc)]
    extra = dict(sentence.extra)
    text = _BREAKS.sub(" ", sentence.text)
    comments = {"sent_id": extra.pop("id", str(out.number)), **extra, "text": text}
    lines = [_BREAKS.sub(" ", f"# {key} = {_as_text(value)}") for key, value in comments.items()]
    rows = enumerate(zip(*_without_breaks(columns, sentence, out), misc, strict=True), 1)
    lines += [f"{i}\t{form}\t_\t{tag}\t_\t_\t_\t_\t_\t{last}" for i, (form, tag, last) in rows]
    return "\n".join(lines) + "\n\n"


def guarded(cell: str) -> str:
    """The cell, after an apostrophe if a spreadsheet would run it as a formula."""
    return "'" + cell if FORMULA.match(cell) else cell


def _without_breaks(columns: _Columns, sentence: Sentence, out: Output) -> _Columns:
    cells = "".join(map("".join, columns))
    if cells.isprintable() or not _BREAKS.search(cells):
        return columns
    message = "sentences in which a tab or line end in a token or tag became a space"
    out.log.add("token", message, sentence.line)
    return [[_BREAKS.sub(" ", cell) for cell in column] for column in columns]


def _as_text(value: object) -> str:
    """A value on one line: a plain string as it is, and anything else as JSON."""
    if isinstance(value, str) and not _BREAKS.search(value):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


@cache
def _cell_writer(delimiter: str) -> Callable[[str], str]:
    return lru_cache(maxsize=2**15)(partial(_cell, delimiter))


def _cell(delimiter: str, cell: str) -> str:
    cell = guarded(cell)
    # The csv module would leave a space bare, and readers would take it for padding.
    plain = delimiter not in cell and '"' not in cell and cell == cell.strip(" ")
    return cell if plain else in_quotes(cell)
