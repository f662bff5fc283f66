"""Lines of text with the offsets of their spans: PubTator, and the triple bars of CHIP."""

import re
from collections.abc import Sequence

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.counting import GivenSpan
from chaincrf.corpus.readers.source import Source
from chaincrf.corpus.readers.standoff import Annotated, sentences_from_spans
from chaincrf.corpus.sentence import Sentence

_BAR_SPAN = re.compile(r"\s*([0-9]{1,9})\s+([0-9]{1,9})\s+(\S.*)")
_PASSAGE = re.compile(r"([^|\s]+) ?\|([ta])\|(.*)")
_MENTION = re.compile(r"(\S+)\t([0-9]{1,9})\t([0-9]{1,9})\t([^\t]*)\t([^\t]+).*")


def looks_like_bars(text: str) -> bool:
    lines = [line for line in text.split("\n") if line.strip()]
    barred = [line.partition("|||")[2] for line in lines if "|||" in line]
    return 2 * len(barred) > len(lines) and any(map(_BAR_SPAN.match, barred))


def read_bars(source: Source) -> list[Sentence]:
    """Read lines like `text|||0 1 PER|||`, whose ends are inclusive."""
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
            if not (match := _BAR_SPAN.fullmatch(field)):
                raise source.error(number, f"{quote(field)} is not like '0 1 PER'. Mend it")
            if int(match[1]) <= int(match[2]) < len(text):
                spans.append(GivenSpan(int(match[1]), int(match[2]) + 1, match[3].strip()))
            else:
                source.log.add(
                    "offsets", "spans that are empty or outside the text, left out", number
                )
        texts.append(Annotated(text, spans, number))
    return sentences_from_spans(texts, source)


def looks_like_pubtator(lines: Sequence[str]) -> bool:
    return any((match := _PASSAGE.match(line)) and match[2] == "t" for line in lines[:5])


def read_pubtator(source: Source) -> list[Sentence]:
    """Read PubTator, joining each title and its abstract with a space."""
    texts: list[Annotated] = []
    spans: list[GivenSpan] = []
    document = None
    for number, line in source.lines():
        if passage := _PASSAGE.fullmatch(line):
            if passage[2] == "t" or passage[1] != document:
                texts.append(Annotated(passage[3], spans := [], number))
            else:
                texts[-1] = texts[-1]._replace(text=f"{texts[-1].text} {passage[3]}")
            document = passage[1]
        elif (mention := _MENTION.fullmatch(line)) and mention[1] == document:
            spans.append(GivenSpan(int(mention[2]), int(mention[3]), mention[5], mention[4]))
        elif re.match(rf"{re.escape(document or '')}\t[^\W\d]", line):
            source.log.add("relation", "relations, which were not read", number)
        elif line.strip() and not texts:
            source.note_title(number, line)
        elif line.strip():
            raise source.error(
                number,
                f"{quote(line)} is no mention in document {document}: an id, a start, an end, the "
                "text and a type, set apart by tabs. Mend or remove it",
            )
    return sentences_from_spans(texts, source)
