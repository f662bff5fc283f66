"""XML as a tree of elements that know their lines."""

import re
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from chaincrf.corpus.containers.source import Source

_PROLOG = re.compile(
    r"\s*(?:<\?xml[^>]*>)?\s*(?:<!DOCTYPE[^>[]*(?:\[[^]]*\])?\s*>)?", re.IGNORECASE
)


def parse_xml(source: Source) -> tuple[Element, dict[Element, int]]:
    """An element that holds the file's roots, of which there may be several, and their lines.

    The document type is left out, so no entity is ever expanded or fetched.
    """
    builder, parser = TreeBuilder(), expat.ParserCreate()
    lines: dict[Element, int] = {}

    def start(tag: str, attributes: dict[str, str]) -> None:
        lines[builder.start(tag, attributes)] = parser.CurrentLineNumber

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler = builder.data
    text = _PROLOG.sub(lambda match: "\n" * match[0].count("\n"), source.text, count=1)
    try:
        parser.Parse(f"<_>{text}</_>", True)
    except expat.ExpatError as error:
        fault = f"not valid XML: {expat.ErrorString(error.code)}. Mend it"
        raise source.error(error.lineno, fault) from None
    return builder.close(), lines
