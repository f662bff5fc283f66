"""Texts with the offsets of their spans beside them: brat, PubTator, and the bars of CHIP."""

import re
from collections.abc import Iterator
from io import StringIO
from operator import itemgetter
from pathlib import Path

from chaincrf.corpus.containers.source import Source, open_source
from chaincrf.corpus.formats.counting import Locator
from chaincrf.corpus.formats.parsed import Annotated, GivenSpan, Rows
from chaincrf.corpus.notices import quote
from chaincrf.corpus.spec import Spec
from chaincrf.corpus.text_files import MAX_LINE, TOO_LONG, unify_line_ends

_RANGE = r"[0-9]{1,12}\s[0-9]{1,12}"
SPAN_LINE = re.compile(rf"T[A-Za-z]*[0-9]\S*\s+(\S+)\s({_RANGE}(?:;{_RANGE})*)(?:\s(.*))?")
_OTHER_LINE = re.compile(r"(?:[REAMN#][A-Za-z]*[0-9]\S*|\*)\s")
BAR_SPAN = re.compile(r"\s*([0-9]{1,9})\s+([0-9]{1,9})\s+(\S.*)")
PASSAGE = re.compile(r"([^|\s]+) ?\|([ta])\|(.*)")
_RELATION = re.compile(r"(\S*)\t[^\W\d]")
_MENTION = re.compile(r"(\S+)\t([0-9]{1,9})\t([0-9]{1,9})\t([^\t]*)\t([^\t]+).*")


def read_brat(source: Source, spec: Spec) -> Rows:
    """Read a .txt with its .ann, from either of them, or every such pair below a folder."""
    if not Path(source.name).is_dir():
        return Rows(annotated=_read_pair(source, spec))
    if not (paths := sorted(Path(source.name).rglob("*.ann"))):
        raise source.error(None, "this is a folder with no brat .ann files in it. Name a file")
    rows, encodings = Rows(), set()
    for path in paths:
        document = open_source(path, spec.encoding)
        rows.documents.append(len(rows.annotated))
        rows.annotated += _read_pair(document, spec)
        source.log.absorb(document.log, str(path.relative_to(source.name).with_suffix("")))
        encodings.add(document.encoding)
    source.encoding = ", ".join(sorted(encodings))
    return rows


def _read_pair(source: Source, spec: Spec) -> list[Annotated]:
    is_annotations = re.search(r"\.ann(?:\.gz)?$", source.name.lower())
    given_text = not is_annotations and partner(source.name, ".ann")
    if not (path := given_text or partner(source.name, ".txt")):
        fault = "brat needs a .txt and an .ann of the same name. Put both in one folder"
        raise source.error(None, fault)
    other = open_source(path, spec.encoding)
    source.log.absorb(other.log, path)
    other.log = source.log
    text, annotations = (source, other) if given_text else (other, source)
    annotations.text = unify_line_ends(annotations.text)
    return _read_document(text, annotations)


def partner(path: str, suffix: str) -> str | None:
    """The file beside `path` that has the same stem and this suffix, gzipped or not."""
    plain = Path(path.removesuffix(".gz"))
    endings = (suffix, suffix.upper(), suffix + ".gz")
    found = (plain.parent / (plain.stem + ending) for ending in endings)
    return next((str(x) for x in found if x.is_file() and x != Path(path)), None)


def _read_document(source: Source, annotations: Source) -> list[Annotated]:
    """A sentence for each line of text. A span that crosses a line end keeps the lines together."""
    text = source.text
    waiting = sorted(_read_spans(text, annotations), key=itemgetter(0, 1))[::-1]
    sentences: list[Annotated] = []
    at, reach, is_open = 0, 0, False
    for number, line in enumerate(StringIO(text, newline=""), 1):
        if not is_open:
            first, start, held = number, at, []
        stop, at = at + len(line.rstrip("\r\n")), at + len(line)
        if stop == start:
            continue
        while waiting and waiting[-1][0] < stop:
            span = waiting.pop()
            if not text[span[0] : span[1]].isspace():
                held.append(span)
                reach = max(reach, span[1])
        if stop - start > MAX_LINE:
            raise source.error(first, TOO_LONG)
        is_open = reach > stop and not text[stop:reach].isspace()
        if not is_open and (own := text[start:stop]).strip():
            # A line end at the edge of a span belongs to no sentence.
            spans = [GivenSpan(max(0, a - start), min(b, stop) - start, x) for a, b, x in held]
            sentences.append(Annotated(own, spans, first))
    return sentences


def _read_spans(text: str, annotations: Source) -> Iterator[tuple[int, int, str]]:
    locator, log = Locator(text, annotations), annotations.log
    for number, line in annotations.lines():
        if not (match := SPAN_LINE.fullmatch(line.strip())):
            if _OTHER_LINE.match(line):
                log.add("relation", "relations, events and notes in the .ann, not read", number)
            elif line.strip():
                fault = f"{quote(line)} is not like 'T1<tab>PER 0 4<tab>John'. Mend or remove it"
                raise annotations.error(number, fault)
            continue
        type_, places, quoted = match.groups()
        found: list[tuple[int, int, str]] = []
        at = 0
        for place in places.split(";"):
            start, stop = map(int, place.split())
            piece = quoted[at : at + stop - start] if quoted and ";" in places else quoted
            at += stop - start + 1
            start, stop = locator.find(start, stop, piece, number)
            # brat stores a span that crosses a line end as two fragments.
            if found and (last := found[-1][1]) <= start and not text[last:start].strip():
                start = found.pop()[0]
            found.append((start, stop, type_))
        if len(found) > 1:
            log.add("fragments", "spans with gaps in the .ann, read as one entity a piece", number)
        yield from found


def read_bars(source: Source, spec: Spec) -> Rows:
    """Read lines like `text|||0 1 PER|||`."""
    texts: list[Annotated] = []
    for number, line in source.lines():
        if not line.strip():
            continue
        text, *fields = line.split("|||")
        if not fields and not texts:
            source.note_title(number, line)
            continue
        spans = []
        for field in filter(str.strip, fields):
            if not (match := BAR_SPAN.fullmatch(field)):
                raise source.error(number, f"{quote(field)} is not like '0 1 PER'. Mend it")
            start, last = int(match[1]), int(match[2])
            if start <= last < len(text):
                spans.append(GivenSpan(start, last, match[3].strip()))
            else:
                message = "spans that are empty or outside the text, left out"
                source.log.add("offsets", message, number)
        texts.append(Annotated(text, spans, number))
    return Rows(annotated=texts)


def read_pubtator(source: Source, spec: Spec) -> Rows:
    """Read PubTator, joining each title and its abstract with a space."""
    texts: list[Annotated] = []
    spans: list[GivenSpan] = []
    document = None
    for number, line in source.lines():
        if "|" in line and (passage := PASSAGE.fullmatch(line)):
            if passage[2] == "t" or passage[1] != document:
                texts.append(Annotated(passage[3], spans := [], number))
            else:
                texts[-1] = texts[-1]._replace(text=f"{texts[-1].text} {passage[3]}")
            document = passage[1]
        elif (mention := _MENTION.fullmatch(line)) and mention[1] == document:
            spans.append(GivenSpan(int(mention[2]), int(mention[3]), mention[5], mention[4]))
        elif not line.strip():
            continue
        elif (relation := _RELATION.match(line)) and relation[1] == (document or ""):
            source.log.add("relation", "relations, which were not read", number)
        elif not texts:
            source.note_title(number, line)
        else:
            raise source.error(
                number,
                f"{quote(line)} is no mention in document {document}: an id, a start, an end, the "
                "text and a type, set apart by tabs. Mend or remove it",
            )
    return Rows(annotated=texts)
