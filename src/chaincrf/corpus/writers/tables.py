"""The formats with a token a row."""

import json
import re
from collections.abc import Sequence

from chaincrf.corpus.formats.tags import NO_LABEL
from chaincrf.corpus.formats.token_rows import DOCUMENT_MARK, FORMULA
from chaincrf.corpus.sentence import Sentence, layers
from chaincrf.corpus.spacing import spacing_cells
from chaincrf.corpus.writers.layout import Output
from chaincrf.errors import InputError

_BREAKS = re.compile("[\t\r\n]")


def conll(sentence: Sentence, out: Output) -> str:
    columns = out.columns(sentence)
    if DOCUMENT_MARK in columns["token"]:
        message = f"sentences with the token {DOCUMENT_MARK}, which readers will skip"
        out.log.add("token", message, sentence.line)
    rows = zip(*(_without_breaks(x, sentence, out) for x in columns.values()), strict=True)
    return "".join("\t".join(row) + "\n" for row in rows) + "\n"


def spreadsheet(delimiter: str, sentence: Sentence, out: Output) -> str:
    """Rows under a header. The record's other keys are the last columns, on its first row."""
    columns = [_without_breaks(x, sentence, out) for x in out.columns(sentence).values()]
    rows = [[str(out.number), *row] for row in zip(*columns, strict=True)]
    for key in out.layout.keys:
        for index, row in enumerate(rows):
            row.append("" if index else _as_text(sentence.extra.get(key, "")))
    if out.number == 1:
        rows.insert(0, ["sentence", *out.layout.roles, *(f"meta.{x}" for x in out.layout.keys)])
    return "".join(delimiter.join([_cell(x, delimiter) for x in row]) + "\n" for row in rows)


def conllu(sentence: Sentence, out: Output) -> str:
    sentence = out.fitted(sentence)
    count = 0 if sentence.entities is None else len(layers(sentence.entities))
    misc = [
        [f"NE{role.removeprefix('ner')}={tag}" for tag in tags]
        for role, tags in out.entity_tags(sentence, count).items()
    ]
    if any(re.search("[|\t\r\n]", "".join(cells)) for cells in misc):
        raise InputError("a type holds a | or a tab, which CoNLL-U cannot: choose another format")
    forms = _without_breaks(sentence.tokens, sentence, out)
    pos = _without_breaks(sentence.pos or [NO_LABEL] * len(forms), sentence, out)
    extra = dict(sentence.extra)
    text = _BREAKS.sub(" ", sentence.text)
    comments = {"sent_id": extra.pop("id", out.number), **extra, "text": text}
    lines = [_BREAKS.sub(" ", f"# {key} = {_as_text(value)}") for key, value in comments.items()]
    rows = zip(forms, pos, *misc, spacing_cells(sentence), strict=True)
    for number, (form, tag, *parts) in enumerate(rows, 1):
        last = "|".join(parts).removesuffix("|_")
        lines.append(f"{number}\t{form}\t_\t{tag}\t_\t_\t_\t_\t_\t{last}")
    return "\n".join(lines) + "\n\n"


def _without_breaks(cells: Sequence[str], sentence: Sentence, out: Output) -> Sequence[str]:
    if not _BREAKS.search("".join(cells)):
        return cells
    message = "sentences in which a tab or line end in a token or tag became a space"
    out.log.add("token", message, sentence.line)
    return [_BREAKS.sub(" ", cell) for cell in cells]


def _as_text(value: object) -> str:
    """A value on one line: a plain string as it is, and anything else as JSON."""
    if isinstance(value, str) and not _BREAKS.search(value):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)


def _cell(cell: str, delimiter: str) -> str:
    cell = "'" + cell if FORMULA.match(cell) else cell
    # The csv module would leave a space bare, and readers would take it for padding.
    plain = delimiter not in cell and '"' not in cell and cell == cell.strip(" ")
    return cell if plain else '"' + cell.replace('"', '""') + '"'
