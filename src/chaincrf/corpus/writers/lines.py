"""The formats with a sentence a line."""

import re
from collections.abc import Iterable, Iterator, Sequence

from chaincrf.corpus.formats.tags import NO_LABEL
from chaincrf.corpus.notices import NoticeLog
from chaincrf.corpus.sentence import Entity, Sentence, spans_at
from chaincrf.corpus.writers import page
from chaincrf.corpus.writers.layout import Output
from chaincrf.errors import InputError
from chaincrf.tags.schemes import Span
from chaincrf.terminal import printable

_SPACES = re.compile("[ \t\r\n\u3000]")
_LINE_ENDS = re.compile("[\r\n]")


def segmented(sentence: Sentence, out: Output) -> str:
    if not sentence.has_words:
        out.log.add("words", "sentences whose tokens are not known to be words", sentence.line)
    return " ".join(_words(sentence, out)) + "\n"


def tagged(sentence: Sentence, out: Output) -> str:
    """`word/TAG`, with the POS tags if the file has any, and else with the entities' tags."""
    if out.layout.pos:
        if sentence.entities:
            out.log.add("lost", "the format has no place for the entities, which were left out")
        tags = sentence.pos or (NO_LABEL,) * len(sentence.tokens)
    elif out.layout.ner:
        sentence = out.fitted(sentence.flat())
        tags = tuple(out.entity_tags(sentence, 1)[0])
    else:
        raise InputError("there are no tags to write as word/TAG: choose the format segmented")
    if re.search(r"[\s/]", "".join(tags)):
        raise InputError("a tag holds a space or a /, which word/TAG cannot: choose another format")
    return " ".join(map("/".join, zip(_words(sentence, out), tags, strict=True))) + "\n"


def text(sentence: Sentence, out: Output) -> str:
    """For people: `[Ada Lovelace]PER wrote`, with spaces and /POS where they were predicted."""
    if sentence.pos is not None or page.shows_words(sentence):
        sentence = out.fitted(sentence)
        cells, gap = _words(sentence, out), " "
        if sentence.pos is not None:
            cells = list(map("/".join, zip(cells, sentence.pos, strict=True)))
        nested = page.nested(sentence, out.log)
        spans: Sequence[Span | Entity] = [
            x for entity in nested for x in spans_at([entity], sentence.offsets)
        ]
    else:
        spans = page.nested(sentence, out.log)
        cells, gap = list(sentence.text) if spans else [sentence.text], ""
    for span in reversed(spans):
        cells[span.start] = "[" + cells[span.start]
        cells[span.stop - 1] += "]" + span.type
    if not (line := gap.join(cells)).isprintable():
        line = printable(_LINE_ENDS.sub(" ", line), keep="\t")
    return line + "\n"


def raw(sentence: Sentence, out: Output) -> str:
    """The text alone, as `chaincrf tag` takes it. Its offsets stay as they are."""
    line, changes = _LINE_ENDS.subn(" ", sentence.text)
    if changes:
        out.log.add("token", "sentences in which a line end became a space", sentence.line)
    return line + "\n"


def brat_annotations(sentences: Iterable[Sentence], log: NoticeLog) -> Iterator[str]:
    """The lines of the .ann beside the `raw` text. brat counts code points."""
    at = count = 0
    for sentence in sentences:
        for start, stop, type_, _ in sentence.entities or ():
            name = "_".join(type_.split()) or "Entity"
            if name != type_:
                log.add("type", f"the type {type_!r} was written as {name!r}")
            count += 1
            quoted = _LINE_ENDS.sub(" ", sentence.text[start:stop])
            yield f"T{count}\t{name} {at + start} {at + stop}\t{quoted}\n"
        at += len(sentence.text) + 1


def _words(sentence: Sentence, out: Output) -> list[str]:
    if not _SPACES.search("".join(sentence.tokens)):
        return list(sentence.tokens)
    message = "sentences in which a space in a token became a no-break space"
    out.log.add("token", message, sentence.line)
    return [_SPACES.sub("\xa0", token) for token in sentence.tokens]
