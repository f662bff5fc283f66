"""The entities that the People's Daily corpus marks by brackets and POS tags."""

import re
from dataclasses import replace

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.sentence import UNKNOWN, Sentence, entities_at, settle_spans, unknown_pos
from chaincrf.tags.schemes import Span

_NAME_TAG = re.compile("(nr)[fgj12]?|(ns)f?|(nt)[a-z]{0,2}|(nz)")  # later editions have finer tags
_LOWER_POS = re.compile("[a-z]{1,2}")


def with_names(sentence: Sentence, compounds: list[Span], source: Source) -> Sentence:
    spans = []
    for start, stop, tag in reversed(compounds):
        # Idioms and numbers are bracketed too. A tag of another tag set is the user's own type.
        if _name_type(tag) or not _LOWER_POS.fullmatch(tag):
            spans.append(Span(start, stop, _name_type(tag) or tag))
        else:
            message = "compounds that are no names, such as idioms"
            source.log.add("compounds", message, sentence.line)
    covered = {index for span in spans for index in range(span.start, span.stop)}
    blanks = unknown_pos(sentence.tokens, sentence.pos or ())[1]
    spans += [Span(index, index + 1, UNKNOWN) for index in blanks]
    surname = None
    for index, tag in enumerate(sentence.pos or ()):
        type_ = None if index in covered else _name_type(tag)
        # 江/nr 泽民/nr is one person, and so is 欧阳/nrf 修/nrg.
        if surname and type_ == "nr" and (len(surname) == 1 or tag == "nrg"):
            spans[-1], surname = Span(index - 1, index + 1, "nr"), None
            continue
        if type_:
            spans.append(Span(index, index + 1, type_))
        surname = sentence.tokens[index] if type_ == "nr" else None
    places = entities_at(spans, sentence.offsets)
    entities, unknown = settle_spans(places, sentence.text)
    return replace(sentence, entities=entities, unknown=unknown)


def _name_type(tag: str) -> str | None:
    match = _NAME_TAG.fullmatch(tag)
    return match and "".join(filter(None, match.groups()))
