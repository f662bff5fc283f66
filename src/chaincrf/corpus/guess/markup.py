"""The specs of text with its entities marked in place, and of XML."""

import re
from collections import Counter
from dataclasses import replace
from xml.etree.ElementTree import Element

from chaincrf.corpus.containers.xml_tree import parse_xml
from chaincrf.corpus.formats.markup import HTML_TAGS, TYPE_ATTRIBUTES, unmarked
from chaincrf.corpus.guess.sample import Sample
from chaincrf.corpus.spec import Spec

# A closing mark such as `[/PER]`, in any brackets.
_CLOSER = re.compile(r"([^\w\s/])/[^\W\d][\w.-]*([^\w\s/])")
TEMPLATES = (
    *(f'<... {name}="TYPE"...>TEXT</...>' for name in TYPE_ATTRIBUTES),  # MUC
    '<category="TYPE">TEXT</category>',  # NCBI
    "{{TYPE:TEXT}}",  # BosonNLP
    "<START:TYPE> TEXT <END>",  # OpenNLP
    "<START> TEXT <END>",
    "[@TEXT#TYPE*]",  # YEDDA
    "[$TEXT#TYPE*]",
    "[TEXT](TYPE)",  # Rasa
    "[TYPE : TEXT]",  # MASSIVE
    "[TEXT]TYPE",  # what `text` is written as
    "[TYPE TEXT]",
)

_XML_START = re.compile(r"\s*<(?:\?xml|!doctype|html)", re.IGNORECASE)
_ELEMENT = r"\s*<([\w.:-]+)(?: [^<>]*)?>"
_NOT_FIELDS = re.compile("(?i)text|id|offset|start|end|tokens?|w|annotations?|infon|head|body")


def guess_markup(sample: Sample) -> Spec | None:
    """The template that marks the most lines, if they are too many to be chance."""
    if "TEXT" in (sample.spec.spans or ""):
        return replace(sample.spec, format="markup")
    if not sample.spec.format and sample.shape.labelled:
        return None
    counts = Counter[str]()
    closers = Counter(match for line in sample.lines for match in _CLOSER.findall(line))
    pairs = [(a * size, b * size) for (a, b), _ in closers.most_common(3) for size in (2, 1)]
    for template in (*(f"{a}TYPE{b}TEXT{a}/TYPE{b}" for a, b in pairs), *TEMPLATES):
        for text, spans in (unmarked(x, template) for x in sample.lines if template[0] in x):
            # In `[中央/n 电台/n]NT` the brackets join tagged words.
            plain = [x for x in spans if template[1:5] != "TEXT" or "/" not in text[x[0] : x[1]]]
            counts[template] += bool(plain)
    common = (x for x, times in counts.most_common(1) if 20 * times > len(sample.lines))
    return next((replace(sample.spec, format="markup", spans=x) for x in common), None)


def guess_xml(sample: Sample) -> Spec | None:
    """The spec of XML whose records are texts, with an element around each entity or field."""
    if not sample.spec.format and not _looks_like_xml(sample.lines):
        return None
    if sample.spec.named("text"):
        return replace(sample.spec, format="xml")
    root = parse_xml(sample.source)[0]
    inmost_first = reversed(root.findall(".//*"))
    holders = Counter(x.tag for x in inmost_first if any(len(y) == 0 and y.text for y in x))
    name = max(holders, key=holders.__getitem__, default="sentence")
    records = [element for child in root for element in child.iter(name)]
    fields = [child for record in records for child in record]
    is_whole = sum(map(_size, records)) >= 0.8 * _size(root)
    if not fields or not is_whole or 20 * sum(map(_is_no_entity, fields)) > len(fields):
        raise sample.source.refusal(
            "this XML or HTML does not plainly hold texts with an element around each entity. "
            "Export CoNLL or JSON, or name the element of a text",
            columns=f"text={name}",
        )
    return replace(sample.spec, format="xml", columns=(("text", name),))


def _looks_like_xml(lines: list[str]) -> bool:
    """Whether the file is declared as XML, or one element wraps the file or each marked line."""
    opens = re.fullmatch(rf"{_ELEMENT}\s*", lines[0]) and "</" in "".join(lines)
    if opens or _XML_START.match(lines[0]):
        return True
    wrapped = [re.fullmatch(rf"{_ELEMENT}(.*)</\1>\s*", line) for line in lines]
    if len({match and match[1] for match in wrapped}) > 1:
        return False
    inner = [x[2] for x in wrapped if x and f"<{x[1]}>" not in x[2] and "</" in x[2]]
    return any(
        len(lines) > 1 or re.match(rf"{_ELEMENT}(?:\s*<|.*<.*</\1>$)", text) for text in inner
    )


def _is_no_entity(element: Element) -> bool:
    is_layout = element.tag != "title" and HTML_TAGS.fullmatch(element.tag)
    has_data = element.attrib and element.attrib.keys().isdisjoint(TYPE_ATTRIBUTES)
    return bool(is_layout or has_data or _NOT_FIELDS.fullmatch(element.tag) or not _size(element))


def _size(element: Element) -> int:
    return len("".join("".join(element.itertext()).split()))
