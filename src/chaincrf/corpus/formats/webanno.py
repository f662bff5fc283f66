"""WebAnno TSV 3, which INCEpTION writes too."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.parsed import Annotated, GivenSpan, Rows
from chaincrf.corpus.notices import quote, quote_first
from chaincrf.corpus.spec import Spec
from chaincrf.text.tokens import Offsets, align, join

_ROW = re.compile(r"[0-9]+-[0-9]+(\.[0-9]+)?\t([0-9]{1,12})-([0-9]{1,12})\t([^\t]*)\t?(.*)")
# One of a cell's values, which `|` separates, and the id that links a span's rows.
_VALUE = re.compile(r"((?:\\.|[^\\|[])+)(\[[0-9]+\])?")
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "b": "\b"}


class _Row(NamedTuple):
    line: int
    is_part: bool  # of the token above, for a span that starts or ends inside it
    start: int  # in UTF-16 units of the whole document
    text: str
    cells: list[str]


def columns_of(source: Source) -> dict[str, str]:
    """The name of each span column, such as `NamedEntity.value`, and its layer's full name."""
    columns = {}
    for declared in re.findall("^#T_SP=(.*)", source.text, re.MULTILINE):
        layer, *features = declared.rstrip("\t |").split("|")
        for feature in features or [""]:
            columns[f"{layer.rpartition('.')[2]}.{feature}".rstrip(".")] = layer
    return columns


def read_webanno(source: Source, spec: Spec) -> Rows:
    names = list(columns_of(source))
    for name in spec.named("ner", "pos"):
        if name not in names:
            raise source.error(None, f"no layer is {name!r}; there are {quote_first(names, 12)}")
    ners = [names.index(name) for name in spec.named("ner")]
    pos = next(map(names.index, spec.named("pos")), None)
    texts = []
    for given, rows in blocks(source, len(names)):
        words = [row for row in rows if not row.is_part]
        tokens = [row.text for row in words]
        offsets = align(given, tokens)
        text, offsets = (given, offsets) if offsets else join(tokens)
        layers = (_spans(rows, text, offsets, i, names[i].partition(".")[0], source) for i in ners)
        spans = [span for layer in layers for span in layer] if ners else None
        tags = None if pos is None else tuple(first_value(row.cells[pos]) for row in words)
        if tags is not None and "_" in tags:
            source.log.add("unlabelled", "sentences that lack POS tags", rows[0].line)
            tags = None
        if pos is not None and any(len(_VALUE.findall(row.cells[pos])) > 1 for row in words):
            message = "sentences with stacked POS tags, of which the first was kept"
            source.log.add("overlap", message, rows[0].line)
        tags = tags and tuple(map(_unescaped, tags))
        texts.append(Annotated(text, spans, rows[0].line, offsets, tags))
    return Rows(annotated=texts)


def blocks(source: Source, width: int) -> Iterator[tuple[str, list[_Row]]]:
    texts: list[str] = []
    rows: list[_Row] = []
    for number, line in (*source.lines(), (0, "#Text=")):
        if line.startswith("#Text="):
            if rows:
                yield "\n".join(texts).rstrip(" "), rows
                texts, rows = [], []
            texts.append(_unescaped(line[6:].rstrip("\t")))
        elif line.strip() and line[0] != "#" and (rows or texts):
            match = _ROW.fullmatch(line)
            cells = [cell.strip(" ") for cell in match[5].split("\t")] if match else []
            if not match or len(cells) < width or not (rows if match[1] else match[4]):
                fault = f"{quote(line)} is not a token with the {width} columns of the header"
                raise source.error(number, f"{fault}. Export the document again")
            start, text = int(match[2]), match[4]
            # INCEpTION writes a token as it is, and older writers escape it: check its length.
            if len(text.encode("utf-16-le")) != 2 * (int(match[3]) - start):
                text = _unescaped(text)
            if text:
                rows.append(_Row(number, bool(match[1]), start, text, cells))
            else:
                source.log.add("blank-span", "spans of no length, which were left out", number)


def _spans(
    rows: list[_Row], text: str, offsets: Offsets, column: int, layer: str, source: Source
) -> list[GivenSpan]:
    places: dict[tuple[str, object], dict[int, tuple[int, int]]] = {}
    tokens = iter(offsets)
    for row in rows:
        if not row.is_part:
            token, (first, stop) = row, next(tokens)
        before = token.text.encode("utf-16-le")[: 2 * max(0, row.start - token.start)]
        start = min(first + len(before.decode("utf-16-le", "ignore")), stop - 1)
        for value, number in _VALUE.findall(row.cells[column]):
            if value != "_":
                # A part comes after its token, and so takes its place.
                place = start, min(stop, start + len(row.text))
                places.setdefault((value, number or row.line), {})[token.line] = place
    spans = []
    for (value, _), by_line in places.items():
        if value == "*":
            source.log.add("type", f"spans with no type, read as {layer}", min(by_line))
        type_ = layer if value == "*" else _unescaped(value)
        start, stop = min(by_line.values())[0], max(by_line.values())[1]
        spans.append(GivenSpan(start, stop, type_, text[start:stop]))
    return spans


def first_value(cell: str) -> str:
    """The first value in a cell that is not a placeholder."""
    return next((value for value, _ in _VALUE.findall(cell) if value not in ("_", "*")), "_")


def _unescaped(text: str) -> str:
    return re.sub(r"\\([][\\|_;*tnrfb\0-\x1f]|->)", lambda x: _ESCAPES.get(x[1], x[1]), text)
