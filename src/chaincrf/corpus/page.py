"""Self-contained HTML pages, from the Jinja templates in `templates/`, which escape every value."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from typing import Any

from chaincrf.corpus.sentence import Entity, Sentence
from chaincrf.text.tokens import count_unspaced

_HUES = {"per": 210, "loc": 130, "org": 32, "misc": 285, "gpe": 165, "date": 55, "time": 55}
_CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"}

# The text before a word, the word, whether it goes on in the next run, and its POS tag.
_Word = tuple[str, str, bool, str | None]


@cache
def template(name: str) -> Any:
    import jinja2  # here, so that only those who write a page wait for it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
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


def frame(title: str) -> tuple[str, str]:
    """The HTML before and after the content of a page."""
    macros = template("page.html").module
    return str(macros.opening(title)), str(macros.closing())


def runs(sentence: Sentence) -> Iterator[tuple[str, Entity | None]]:
    """All of the text, in pieces that are an outer entity or lie between two."""
    at = 0
    for entity in sentence.flat().entities or ():
        yield sentence.text[at : entity.start], None
        yield sentence.text[entity.start : entity.stop], entity
        at = entity.stop
    yield sentence.text[at:], None


def shows_words(sentence: Sentence) -> bool:
    """Whether the word boundaries tell a reader anything that the text does not."""
    return sentence.has_words and (sentence.entities is None or _hides_words(sentence))


def _hides_words(sentence: Sentence) -> bool:
    return count_unspaced(sentence.text) > 0 or any(" " in word for word in sentence.tokens)


def sentence_html(sentence: Sentence) -> str:
    """A paragraph with the entities highlighted, and the words marked where that helps."""
    with_words = sentence.pos is not None or shows_words(sentence)
    pieces = []
    at = 0
    for text, entity in runs(sentence):
        words, rest = _words_within(sentence, at, at + len(text)) if with_words else ([], text)
        pieces.append((entity, words, rest))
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
