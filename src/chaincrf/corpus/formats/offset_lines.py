"""Lines of text with the offsets of their spans: PubTator, and the triple bars of CHIP."""

import re

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.parsed import Annotated, GivenSpan
from chaincrf.corpus.notices import quote
from chaincrf.corpus.spec import Spec

BAR_SPAN = re.compile(r"\s*([0-9]{1,9})\s+([0-9]{1,9})\s+(\S.*)")
PASSAGE = re.compile(r"([^|\s]+) ?\|([ta])\|(.*)")
_RELATION = re.compile(r"(\S*)\t[^\W\d]")
_MENTION = re.compile(r"(\S+)\t([0-9]{1,9})\t([0-9]{1,9})\t([^\t]*)\t([^\t]+).*")


def read_bars(source: Source, spec: Spec) -> list[Annotated]:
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
    return texts


def read_pubtator(source: Source, spec: Spec) -> list[Annotated]:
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
    return texts
