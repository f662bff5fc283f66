"""Text with its entities marked in place: a line a text, or an XML element a text."""

import html
import re
from functools import cache
from xml.etree.ElementTree import Element

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.containers.xml_tree import parse_xml
from chaincrf.corpus.formats.parsed import Annotated, GivenSpan, Rows
from chaincrf.corpus.notices import quote
from chaincrf.corpus.spec import Spec
from chaincrf.errors import InputError, argument

LEFT_OVER = re.compile(r"[<[{]/\w+[>\]}]|\{\{|\}\}|<END>|\*\]|\|\|\|")
HTML_TAGS = re.compile(
    "[abipsu]|em|strong|span|div|li|t[dhr]|h[1-6]|font|su[bp]|title|doc|seg|text"
)
TYPE_ATTRIBUTES = ("type", "TYPE", "label", "LABEL")

_UNTYPED = "ENTITY"
_TYPE = r"[^\W\d][\w.-]{0,60}"
_CAPITALS = "[A-Z][A-Z_]+(?![a-z])"


@cache
def marks_of(template: str) -> re.Pattern[str]:
    """The opening or the closing mark of a template such as `[TYPE]TEXT[/TYPE]`.

    `...` stands for any other words inside a mark, such as an element's name or attributes.
    """
    opening, found, closing = template.partition("TEXT")
    if not (opening and found and closing):
        example = argument("spans", "[TYPE]TEXT[/TYPE]")
        raise InputError(f"for markup, {argument('spans')} shows a marked span, as in {example}")
    # A type with no punctuation after it is told from the text by its capitals.
    type_ = _CAPITALS if template.endswith("TYPE") or "TYPE TEXT" in template else _TYPE

    def pattern(mark: str, group: str) -> str:
        # In `TYPE="TYPE"` the first is the attribute's name.
        before, found, after = (_literal(part) for part in mark.rpartition("TYPE"))
        return f"{before}(?P<{group}>{type_}){after}" if found else f"{after}(?P<{group}>)"

    return re.compile(f"{pattern(closing, 'last')}|{pattern(opening, 'first')}")


def _literal(mark: str) -> str:
    return re.escape(mark).replace(re.escape("..."), r"[^<>\[\]{}]{0,200}?").replace(":", "[:：]")


def unmarked(line: str, template: str) -> tuple[str, list[GivenSpan]]:
    """The line without its marks, and the spans. A mark that has no partner stays as text."""
    plain = html.unescape if "</" in template else str
    if template[0] not in line:
        return plain(line), []
    opened: list[re.Match[str]] = []
    pairs = []
    for mark in marks_of(template).finditer(line):
        if mark["last"] is None:
            opened.append(mark)
            continue
        for index in reversed(range(max(0, len(opened) - 9), len(opened))):
            first, last = opened[index]["first"], mark["last"]
            if first == last or not (first and last):
                if template[0] != "<" or not HTML_TAGS.fullmatch(first):
                    pairs.append((opened[index], mark, first or last or _UNTYPED))
                del opened[index]
                break
    text, at, places = "", 0, {}
    for start, stop in sorted(mark.span() for pair in pairs for mark in pair[:2]):
        text += plain(line[at:start])
        places[start], at = len(text), stop
    spans = (GivenSpan(places[a.start()], places[b.start()], x) for a, b, x in reversed(pairs))
    return text + plain(line[at:]), [span for span in spans if span.start < span.stop]


def read_markup(source: Source, spec: Spec) -> Rows:
    texts = []
    for number, line in source.lines():
        if line.strip() and number > (spec.skip_lines or 0):
            text, spans = unmarked(line, spec.spans or "")
            if LEFT_OVER.search(text):
                source.log.add("markup", "lines with other or broken markup, kept as text", number)
            texts.append(Annotated(text, spans, number))
    return Rows(annotated=texts)


def read_xml(source: Source, spec: Spec) -> Rows:
    """A text for each element that `text` names. The elements inside it are its entities."""
    root, lines = parse_xml(source)
    names = spec.named("text")
    texts = []
    for record in (element for element in root.iter() if element.tag in names):
        spans: list[GivenSpan] = []
        try:
            text = _with_spans(record, "", spans).rstrip()
        except RecursionError:
            raise source.error(lines[record], "the element is nested too deeply") from None
        if text:
            clipped = ((x.start, min(x.stop, len(text)), x.type) for x in reversed(spans))
            filled = [GivenSpan(*span) for span in clipped if span[0] < span[1]]
            texts.append(Annotated(text, filled, lines[record], extra=record.attrib))
    if not texts:
        raise source.error(None, f"no element {quote(', '.join(names))} holds a text")
    return Rows(annotated=texts)


def _with_spans(element: Element, text: str, spans: list[GivenSpan]) -> str:
    """`text` with the element's own after it. The spans of its children are added to `spans`."""
    text = _joined(text, element.text)
    for child in element:
        start, text = len(text), _with_spans(child, text, spans)
        type_ = next(filter(None, map(child.get, TYPE_ATTRIBUTES)), child.tag)
        spans.append(GivenSpan(start, len(text), type_))
        text = _joined(text, child.tail)
    return text


def _joined(text: str, more: str | None) -> str:
    if not more:
        return text
    if "\n" in more:
        more = re.sub(r"\s*\n\s*", " ", more)
    return text + (more.lstrip() if not text or text[-1] == " " else more)
