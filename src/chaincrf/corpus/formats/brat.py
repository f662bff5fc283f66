"""brat's standoff format: a .txt with the text and an .ann with the spans."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

from chaincrf.corpus.containers.source import Source, open_source
from chaincrf.corpus.formats.counting import Locator
from chaincrf.corpus.formats.parsed import Annotated, GivenSpan
from chaincrf.corpus.notices import quote
from chaincrf.corpus.spec import Spec
from chaincrf.corpus.text_files import MAX_LINE, TOO_LONG, unify_line_ends

_RANGE = r"[0-9]{1,12}\s[0-9]{1,12}"
SPAN_LINE = re.compile(rf"T[A-Za-z]*[0-9]\S*\s+(\S+)\s({_RANGE}(?:;{_RANGE})*)(?:\s(.*))?")
_OTHER_LINE = re.compile(r"(?:[REAMN#][A-Za-z]*[0-9]\S*|\*)\s")


def read_brat(source: Source, spec: Spec) -> list[Annotated]:
    """Read a .txt with its .ann, from either of them, or every such pair below a folder."""
    if not Path(source.name).is_dir():
        return _read_pair(source, spec)
    if not (paths := sorted(Path(source.name).rglob("*.ann"))):
        raise source.error(None, "this is a folder with no brat .ann files in it. Name a file")
    texts, encodings = [], set()
    for path in paths:
        document = open_source(path, spec.encoding)
        texts += _read_pair(document, spec)
        source.log.absorb(document.log, str(path.relative_to(source.name).with_suffix("")))
        encodings.add(document.encoding)
    source.encoding = ", ".join(sorted(encodings))
    return texts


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
    spans = sorted(_read_spans(text, annotations), key=lambda span: span[:2])
    sentences = []
    line, counted, taken, start, reach = 1, 0, 0, None, 0
    for match in re.finditer(r"[^\r\n]+", text):
        start, stop = match.start() if start is None else start, match.end()
        upto = bisect_right(spans, (stop,))
        reach = max([reach, *(span.stop for span in spans[taken:upto])])
        if text[stop:reach].strip():
            continue
        line += len(re.findall(r"\r\n?|\n", text[counted:start]))
        if stop - start > MAX_LINE:
            raise source.error(line, TOO_LONG)
        # A line end at the edge of a span belongs to no sentence.
        inside = ((max(a, start), min(b, stop), type_) for a, b, type_, *_ in spans[taken:upto])
        held = [GivenSpan(a - start, b - start, x) for a, b, x in inside if text[a:b].strip()]
        if text[start:stop].strip():
            sentences.append(Annotated(text[start:stop], held, line))
        counted, taken, start = start, upto, None
    return sentences


def _read_spans(text: str, annotations: Source) -> Iterator[GivenSpan]:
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
        found: list[GivenSpan] = []
        at = 0
        for start, stop in (map(int, place.split()) for place in places.split(";")):
            piece = quoted[at : at + stop - start] if quoted and ";" in places else quoted
            at += stop - start + 1
            start, stop = locator.find(start, stop, piece, number)
            # brat stores a span that crosses a line end as two fragments.
            if found and found[-1].stop <= start and not text[found[-1].stop : start].strip():
                start = found.pop().start
            found.append(GivenSpan(start, stop, type_))
        if len(found) > 1:
            log.add("fragments", "spans with gaps in the .ann, read as one entity a piece", number)
        yield from found
