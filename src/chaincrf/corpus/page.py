"""The parts of a self-contained HTML page. Every string from a user passes through `escape`."""

import html
import re
import zlib
from bisect import bisect_right
from collections.abc import Iterator

from chaincrf.corpus.sentence import Entity, Sentence
from chaincrf.text.tokens import count_unspaced

CLOSING = "</main>\n</body>\n</html>\n"

_HUES = {"per": 210, "loc": 130, "org": 32, "misc": 285, "gpe": 165, "date": 55, "time": 55}
_STYLE = """
:root { color-scheme: light dark; --ink: #1d2127; --soft: #5d6673; --rule: #d9dde3; --paper: #fff;
  --tint: 88%; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ed; --soft: #a4adba; --rule: #3a414b; --paper: #16191d; --tint: 26%; } }
body { margin: 0; background: var(--paper); color: var(--ink);
  font: 16px/1.5 system-ui, sans-serif; }
main { max-width: 68rem; margin: 0 auto; padding: 1rem 1.25rem 3rem; }
h1 { font-size: 1.4rem; overflow-wrap: anywhere; } h2 { margin-top: 2.5rem; font-size: 1.25rem; }
h3 { margin: 1.75rem 0 .25rem; font-size: 1rem; }
.note { margin: 0 0 .6rem; color: var(--soft); font-size: .875rem; }
.sentence { margin: 0; padding: .5rem 0; min-height: 1em; border-bottom: 1px solid var(--rule);
  line-height: 2.1; white-space: pre-wrap; overflow-wrap: anywhere; }
mark { padding: .15em .3em; border-radius: .3em; color: inherit; box-decoration-break: clone;
  -webkit-box-decoration-break: clone; background: hsl(var(--hue) 75% var(--tint)); }
mark::after { content: attr(data-label); margin-left: .4em; font-size: .72em; font-weight: 600;
  white-space: nowrap; unicode-bidi: isolate; }
mark[data-label=""]::after { margin: 0; }
mark.unsure { outline: 1px dashed var(--soft); }
.word { margin-right: .4em; border-bottom: 1px solid var(--soft); }
.word.cut { margin-right: 0; } .spaced .word { margin-right: 0; border: 0; }
.word[data-pos]::after { content: attr(data-pos); margin-left: .15em; color: var(--soft);
  font-size: .62em; vertical-align: sub; white-space: nowrap; }
.scroll { overflow: auto; } .scroll:has(.dense) { max-height: 90vh; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .7rem; text-align: right; }
th:first-child { text-align: left; } tbody th { font-weight: 400; }
.scores tr, .mistakes tr { border-bottom: 1px solid var(--rule); }
.total th, .total td { font-weight: 600; }
.grid { font-size: .78rem; } .grid td { min-width: 2rem; padding: .2rem; text-align: center;
  border: 1px solid var(--rule); }
.grid th { position: sticky; padding: .2rem .4rem; background: var(--paper); font-weight: 400;
  white-space: nowrap; }
.grid thead th { top: 0; text-align: center; vertical-align: bottom; } .grid tbody th { left: 0; }
.grid thead span { writing-mode: vertical-rl; }
.dense { font-size: .6rem; line-height: 1; } .dense td { min-width: .9rem; padding: 3px 1px; }
.dense th { padding: 1px; }
.forbidden {
  background: repeating-linear-gradient(45deg, var(--rule) 0 1px, transparent 1px 5px); }
.mistakes { width: 100%; }
.mistakes td, .mistakes th { text-align: left; vertical-align: baseline; }
.mistakes .sentence { padding: .25rem .7rem; border: 0; line-height: 1.8; }
"""


def escape(text: str) -> str:
    """Text that is safe in an element or a quoted attribute, with control codes made visible."""
    shown = re.sub("[\0-\x08\x0b\x0c\x0e-\x1f]", lambda x: chr(0x2400 + ord(x[0])), text)
    return html.escape(shown)


def opening(title: str) -> str:
    return (
        '<!DOCTYPE html>\n<html>\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<main>\n"
        f"<h1>{escape(title)}</h1>\n"
    )


def mark(inner_html: str, type_: str, score: float | None = None) -> str:
    """A highlighted span. Its label is drawn by the style sheet, so copied text stays clean."""
    hue = _HUES.get(type_.lower(), zlib.crc32(type_.encode()) % 360)
    # Rounding must not promise certainty.
    label = escape(type_ if score is None else f"{type_} {min(score, 0.99):.0%}")
    title = escape(type_ if score is None else f"{type_}, probability {score:.4f}")
    unsure = ' class="unsure"' if score is not None and score < 0.5 else ""
    attributes = f'style="--hue:{hue}" data-label="{label}" title="{title}"'
    return f"<mark{unsure} {attributes}>{inner_html}</mark>"


def runs(sentence: Sentence) -> Iterator[tuple[str, Entity | None]]:
    """All of the text, in pieces that are an entity or lie between two."""
    at = 0
    for entity in sentence.entities or ():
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
    with_words = sentence.pos is not None or shows_words(sentence)
    pieces = []
    at = 0
    for text, entity in runs(sentence):
        inner = _words_html(sentence, at, at + len(text)) if with_words else escape(text)
        pieces.append(mark(inner, entity.type, entity.score) if entity else inner)
        at += len(text)
    kind = "sentence" if _hides_words(sentence) else "sentence spaced"
    return f'<p class="{kind}" dir="auto">{"".join(pieces)}</p>'


def _words_html(sentence: Sentence, at: int, end: int) -> str:
    pieces = []
    index = bisect_right(sentence.offsets, at, key=lambda offset: offset[1])
    while at < end and index < len(sentence.offsets) and sentence.offsets[index][0] < end:
        start, stop = sentence.offsets[index]
        # An entity may stop inside a word, which then goes on in the next run.
        attributes = 'class="word cut"' if stop > end else 'class="word"'
        if sentence.pos is not None and stop <= end:
            attributes += f' data-pos="{escape(sentence.pos[index])}"'
        word = sentence.text[max(at, start) : min(stop, end)]
        pieces.append(f"{escape(sentence.text[at:start])}<span {attributes}>{escape(word)}</span>")
        at, index = min(stop, end), index + 1
    return "".join(pieces) + escape(sentence.text[at:end])
