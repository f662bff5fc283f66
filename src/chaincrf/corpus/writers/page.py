"""Self-contained HTML pages, from Jinja templates that escape every value."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

from chaincrf.corpus.notices import NoticeLog
from chaincrf.corpus.sentence import Entity, Sentence
from chaincrf.corpus.writers.layout import Output
from chaincrf.text.tokens import count_unspaced

_HUES = {"per": 210, "loc": 130, "org": 32, "misc": 285, "gpe": 165, "date": 55, "time": 55}
_CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}

# The text before a word, the word, whether it goes on in the next run, and its POS tag.
_Word = tuple[str, str, bool, str | None]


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


def _show_control_codes(value: object) -> object:
    if type(value) is str and not value.isprintable():
        return value.translate(_CONTROL_PICTURES)
    return value


def frame() -> tuple[str, str]:
    """The HTML before and after the sentences of a page."""
    macros = template("page.html").module
    return str(macros.opening("Tagged text")), str(macros.closing())


def runs(sentence: Sentence, log: NoticeLog) -> Iterator[tuple[list[Entity], str, list[Entity]]]:
    """The text cut at the entities' edges: each piece, between those that open and close there.

    Brackets cannot cross, so an entity that reaches out of an earlier one is left out.
    """
    waiting = list(reversed(sentence.entities or ()))
    edges = {0, len(sentence.text), *(edge for entity in waiting for edge in entity[:2])}
    inside: list[Entity] = []
    for start, stop in pairwise(sorted(edges)):
        opened, closed = [], []
        while waiting and waiting[-1].start == start:
            entity = waiting.pop()
            if inside and inside[-1].stop < entity.stop:
                log.add("lost", "entities left out for crossing another's end", sentence.line)
            else:
                inside.append(entity)
                opened.append(entity)
        while inside and inside[-1].stop == stop:
            closed.append(inside.pop())
        yield opened, sentence.text[start:stop], closed


def shows_words(sentence: Sentence) -> bool:
    """Whether the word boundaries tell a reader anything that the text does not."""
    return sentence.has_words and (sentence.entities is None or _hides_words(sentence))


def _hides_words(sentence: Sentence) -> bool:
    return count_unspaced(sentence.text) > 0 or any(" " in word for word in sentence.tokens)


def html(sentence: Sentence, out: Output) -> str:
    """A paragraph with the entities highlighted, and the words marked where that helps."""
    with_words = sentence.pos is not None or shows_words(sentence)
    pieces = []
    at = 0
    for opened, text, closed in runs(sentence, out.log):
        words, rest = _words_within(sentence, at, at + len(text)) if with_words else ([], text)
        pieces.append((opened, words, rest, closed))
        at += len(text)
    return str(template("page.html").module.sentence(pieces, not _hides_words(sentence)))


def _words_within(sentence: Sentence, at: int, end: int) -> tuple[list[_Word], str]:
    """The words of the text from `at` to `end`, and the text that is left after them."""
    words = []
    index = bisect_right(sentence.offsets, at, key=lambda offset: offset[1])
    while at < end and index < len(sentence.offsets) and sentence.offsets[index][0] < end:
        start, stop = sentence.offsets[index]
        is_cut = stop > end  # an entity may stop inside a word
        pos = None if sentence.pos is None or is_cut else sentence.pos[index]
        word = sentence.text[max(at, start) : min(stop, end)]
        words.append((sentence.text[at:start], word, is_cut, pos))
        at, index = min(stop, end), index + 1
    return words, sentence.text[at:end]
