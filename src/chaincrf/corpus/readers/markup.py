"""Text with its entities marked in place, such as `{{PER:Ada}}` or `<PER>Ada</PER>`."""

import html
import re
from collections.abc import Sequence

from chaincrf.corpus.readers.source import Source
from chaincrf.corpus.readers.standoff import sentence_from_spans
from chaincrf.corpus.sentence import Entity, Sentence

_TYPE = r"(?P<type>[^\W\d][\w.-]{0,60})"
_HTML = "(?!(?:[abipsu]|em|strong|span|div|li|t[dhr]|h[1-6]|font|su[bp]|title|doc|seg|text)>)"
_STYLES = tuple(
    re.compile(style.replace("TYPE", _TYPE).replace("TEXT", "(?P<text>.{1,2000}?)"))
    for style in (
        r"\{\{TYPE[:：]TEXT\}\}",  # BosonNLP
        rf"<{_HTML}TYPE>TEXT</(?P=type)>",
        r'<(?P<tag>\w+)(?: (?i:type|label))?="TYPE"[^<>]{0,200}>TEXT</(?P=tag)>',  # MUC, NCBI
        r"<START:TYPE> TEXT <END>",  # OpenNLP
        r"\[[@$]TEXT#TYPE\*\]",  # YEDDA
        r"\[(?P<text>[^][]+)\]\(TYPE\)",  # Rasa
        r"\[TYPE : (?P<text>[^][]+)\]",  # MASSIVE
        r"\[(?P<text>[^][/]+)\](?P<type>[A-Z][A-Z_]+)(?![a-z])",  # what `text` is written as
    )
)
LEFT_OVER = re.compile(r"</\w+>|\{\{|\}\}|<END>|\*\]|\|\|\|")


def style_of(lines: Sequence[str]) -> re.Pattern[str] | None:
    """The commonest style, if it is common enough not to be chance."""
    counts = {style: sum(bool(style.search(line)) for line in lines) for style in _STYLES}
    best = max(_STYLES, key=counts.__getitem__)
    return best if 20 * counts[best] > len(lines) else None


def read_markup(source: Source, style: re.Pattern[str]) -> list[Sentence]:
    sentences = []
    for number, line in source.lines():
        if line.strip():
            entities: list[Entity] = []
            text = _unmarked(line, style, 0, entities)
            if LEFT_OVER.search(text):
                source.log.add("markup", "lines with other or broken markup, kept as text", number)
            sentences.append(sentence_from_spans(text, entities, source, number))
    return sentences


def _unmarked(marked: str, style: re.Pattern[str], start: int, entities: list[Entity]) -> str:
    """The text without its marks. Its entities, counted from `start`, are added to `entities`."""
    plain = html.unescape if "</" in style.pattern else str
    text, at = "", 0
    for match in style.finditer(marked):
        text += plain(marked[at : match.start()])
        first = start + len(text)
        inner: list[Entity] = []
        text += _unmarked(match["text"], style, first, inner)
        if start + len(text) > first:
            entities += [Entity(first, start + len(text), match["type"]), *inner]
        at = match.end()
    return text + plain(marked[at:])
