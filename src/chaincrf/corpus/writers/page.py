"""Self-contained HTML pages. Jinja escapes each value in a template, and `_escaped` any other."""

import zlib
from bisect import bisect_left, bisect_right
from functools import cache, lru_cache
from html import escape
from operator import itemgetter
from typing import Any

from chaincrf.corpus.notices import NoticeLog
from chaincrf.corpus.sentence import Entity, Sentence
from chaincrf.corpus.writers.layout import Output
from chaincrf.text.tokens import count_unspaced

_HUES = {"per": 210, "loc": 130, "org": 32, "misc": 285, "gpe": 165, "date": 55, "time": 55}
_CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}


@cache
def template(name: str) -> Any:
    import jinja2  # here, so that only those who write a page wait for it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chaincrf.corpus"),
        autoescape=True,
        finalize=_show_control_codes,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "commas": "{:,}".format,
        "percent": lambda share: f"{100 * share:.2f}",
        "hue": lambda type_: _HUES.get(type_.lower(), zlib.crc32(type_.encode()) % 360),
    }
    return environment.get_template(name)


def _show_control_codes(value: Any) -> Any:
    if type(value) is str and not value.isprintable():
        return value.translate(_CONTROL_PICTURES)
    return value


def frame() -> tuple[str, str]:
    """The HTML before and after the sentences of a page."""
    macros = template("page.html").module
    return str(macros.opening("Tagged text")), str(macros.closing())


def nested(sentence: Sentence, log: NoticeLog) -> list[Entity]:
    """The entities that brackets can mark: all but those that reach out of an earlier one."""
    kept: list[Entity] = []
    stops: list[int] = []
    for entity in sentence.entities or ():
        while stops and stops[-1] <= entity.start:
            stops.pop()
        if stops and stops[-1] < entity.stop:
            log.add("lost", "entities left out for crossing another's end", sentence.line)
        else:
            kept.append(entity)
            stops.append(entity.stop)
    return kept


def shows_words(sentence: Sentence) -> bool:
    """Whether the word boundaries tell a reader anything that the text does not."""
    return sentence.has_words and (sentence.entities is None or _hides_words(sentence))


def _hides_words(sentence: Sentence) -> bool:
    return count_unspaced(sentence.text) > 0 or " " in "".join(sentence.tokens)


def html(sentence: Sentence, out: Output) -> str:
    """A paragraph with the entities highlighted, and the words marked where that helps."""
    with_words = sentence.pos is not None or shows_words(sentence)
    tags = {len(sentence.text): ""}  # the markup at each offset
    for start, stop, type_, score in reversed(nested(sentence, out.log)):
        tags[start] = _mark(type_, score) + tags.get(start, "")
        tags[stop] = "</mark>" + tags.get(stop, "")
    pieces, at = list[str](), 0
    for edge in sorted(tags):
        text = _words_within(sentence, at, edge) if with_words else _escaped(sentence.text[at:edge])
        pieces += text, tags[at := edge]
    kind = "sentence" if with_words and _hides_words(sentence) else "sentence spaced"
    return f'<p class="{kind}" dir="auto">{"".join(pieces)}</p>\n'


@lru_cache(maxsize=1024)
def _mark(type_: str, score: float | None) -> str:
    return str(template("page.html").module.mark(type_, score))


def _escaped(text: str) -> str:
    return escape(_show_control_codes(text))


def _words_within(sentence: Sentence, at: int, end: int) -> str:
    """The text from `at` to `end`, with an element around each word."""
    text, offsets, pieces = sentence.text, sentence.offsets, []
    for index in range(bisect_right(offsets, at, key=itemgetter(1)), bisect_left(offsets, (end,))):
        start, stop = offsets[index]
        attributes = 'class="word cut"' if stop > end else 'class="word"'  # by an entity's edge
        if sentence.pos is not None and stop <= end:
            attributes += f' data-pos="{_escaped(sentence.pos[index])}"'
        word = _escaped(text[max(at, start) : min(stop, end)])
        pieces.append(f"{_escaped(text[at:start])}<span {attributes}>{word}</span>")
        at = stop
    return "".join(pieces) + _escaped(text[at:end])
