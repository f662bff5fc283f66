"""Turning a column of tags into spans, in the scheme that the spec names."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import chain

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.parsed import Rows
from chaincrf.corpus.formats.tags import (
    BRACKETS,
    NEARLY_ALL,
    NO_LABEL,
    PLACEHOLDERS,
    count_known,
    count_letters,
    other_outside,
    respelt,
)
from chaincrf.corpus.notices import quote
from chaincrf.corpus.sentence import QUESTION_MARKS, UNKNOWN
from chaincrf.errors import InputError, argument
from chaincrf.tags.labels import split_label
from chaincrf.tags.schemes import Span, TagSet

Spans = Iterator[list[tuple[int, int, str]] | None]
"""For each sentence its spans of tokens, or None if it holds only placeholders."""

_LEFT_OUT, _REPAIRED = "their spans were left out", "a tag that cannot go on a span opens one"
_AS_BIO = dict(zip("SUELM", "BBIII", strict=True))


class TagColumn:
    """A column of entity tags or, with `role` "seg", of tags that join characters into words."""

    def __init__(
        self, tags: list[str], counts: Counter[str], role: str, rows: Rows, source: Source
    ) -> None:
        self.tags, self.counts, self.role = tags, count_known(counts), role
        self.rows, self.source = rows, source
        self.unknown_tags = {x for x in counts if x in QUESTION_MARKS}
        untyped = {tag for tag in counts if tag[2:] in QUESTION_MARKS and split_label(tag)}
        if untyped and role == "ner":
            source.log.add("tags", "tags of an unknown type, such as B-?, were read as ?")
            self.unknown_tags |= untyped

    def unknown_rows(self, start: int, stop: int) -> list[int]:
        """The tokens of a sentence whose tag is unknown, counted from its start."""
        if not self.unknown_tags:
            return []
        return [row for row, tag in enumerate(self.tags[start:stop]) if tag in self.unknown_tags]

    def spans(self, scheme: str, *, strict: bool = False) -> Spans:
        if scheme == "brackets":
            return self._bracketed()
        if scheme in ("IO", "single"):
            return self._plain(scheme)
        if scheme == "GROBID":
            return self._prefixed({x: _from_grobid(x) for x in self.counts}, "BIO", strict)
        spelling = respelt(self.counts)
        for tag in self._outside_tags():
            spelling[tag] = "O"
            self.source.log.add("tags", f"the tag {tag!r} was read as O")
        for tag, usual in spelling.items():
            if usual != "O" and tag[2:].strip() != tag[2:]:
                self.source.log.add("tags", f"the tag {quote(tag)} was read as {quote(usual)}")
        self._mend_strays(spelling, scheme)
        return self._prefixed(spelling, scheme, strict)

    def _outside_tags(self) -> list[str]:
        """The tags that this file has in place of O."""
        if self.role != "ner":
            return []
        counts = self.counts
        found = {other_outside(counts)} - {"O", "o"}
        if counts["B-O"] + counts["I-O"] > counts["O"]:
            found |= {f"{letter}-O" for letter in "BIMELSU"}
        if not PLACEHOLDERS.isdisjoint(counts):
            # A sentence of nothing but placeholders is unlabelled, and says nothing about them.
            rows = (self.tags[start:stop] for start, stop in self.rows.bounds())
            among = Counter(chain.from_iterable(x for x in rows if not PLACEHOLDERS.issuperset(x)))
            outside = among["O"] + among["o"]
            if sum(among[x] for x in PLACEHOLDERS) > outside or not (outside or self.unknown_tags):
                found |= PLACEHOLDERS
        return [tag for tag in counts if tag in found]

    def _mend_strays(self, spelling: dict[str, str], scheme: str) -> None:
        """Respell the tags of another scheme, if they are rare."""
        letters = count_letters(self.counts, spelling)
        strays = _AS_BIO if scheme in ("BIO", "IOB1") else {}
        if self.role == "seg":
            strays = {"O": "S" if letters["S"] else "B"}
        if 0 < sum(letters[x] for x in strays) < (1 - NEARLY_ALL) * letters["B"]:
            odd = {tag: x[0] for tag, x in spelling.items() if x[0] in strays and split_label(x)}
            spelling |= {tag: strays[letter] + spelling[tag][1:] for tag, letter in odd.items()}
            for line, tag in zip(self.rows.lines, self.tags, strict=True):
                if tag in odd:
                    message = f"stray tags with the letter {odd[tag]}, read as {strays[odd[tag]]}"
                    self.source.log.add("tags", message, line)

    def _coded(self, spelling: dict[str, str]) -> tuple[str, dict[str, str]]:
        """The column as a string with a character for each tag, and the tag of each character.

        A regular expression then finds the runs of tags, many times faster than a loop would.
        """
        spelling = spelling | dict.fromkeys(self.unknown_tags, UNKNOWN)
        codes = {tag: chr(0x100 + i) for i, tag in enumerate(dict.fromkeys(spelling.values()))}
        codes |= {tag: tag for tag in ("O", UNKNOWN, NO_LABEL)}
        by_tag = {tag: codes[usual] for tag, usual in spelling.items()}
        return "".join(map(by_tag.__getitem__, self.tags)), {b: a for a, b in codes.items()}

    def _prefixed(self, spelling: dict[str, str], scheme: str, strict: bool) -> Spans:
        coded, tags = self._coded(spelling)
        letters = scheme.rstrip("1").replace("O", "") + ("" if self.role == "seg" else "O")
        fitting = {code: x for code, x in tags.items() if split_label(x) and x[0] in letters}
        misfits = {code for code in tags.keys() - fitting.keys() - {UNKNOWN} if code in coded}
        tagset = TagSet(sorted({*fitting.values(), "O"}), scheme)
        opens, ends = ("".join(x for x in fitting if tags[x][0] in y) for y in ("B", "ESLU"))
        # What comes before or after such a run changes neither its spans nor its illegal moves.
        run = re.compile(f"[^O][^O{opens}]*" if scheme == "BIO" else f"[^O{ends}]*[{ends}_]|[^O]+")
        parse = cache(lambda codes: _parse([tags[code] for code in codes], tagset, strict))
        policy = _LEFT_OUT if strict else _REPAIRED
        for start, stop in self.rows.bounds():
            row = coded[start:stop]
            if misfits and not misfits.isdisjoint(row):
                if row.strip(NO_LABEL):
                    at = next(index for index, code in enumerate(row) if code in misfits)
                    raise self._misfit(start + at, tags[row[at]], scheme)
                message = f"sentences that lack {self.role} tags, left out of that layer"
                self.source.log.add("unlabelled", message, self.rows.lines[start])
                yield None
                continue
            found = []
            for match in run.finditer(row):
                at, (spans, faults) = match.start(), parse(match[0])
                for first, last, type_ in spans:
                    found.append((at + first, at + last, type_))
                for edge in faults:
                    line = self.rows.lines[min(start + at + edge, stop - 1)]
                    self.source.log.add("illegal-move", f"illegal {scheme} moves ({policy})", line)
            yield found

    def _misfit(self, row: int, tag: str, scheme: str) -> InputError:
        fault = f"does not fit {scheme}. Mend it, or keep files of different schemes apart"
        if not split_label(tag) or tag == "O":
            like = "B, M, E or S" if self.role == "seg" else "O, B-PER or I-PER"
            fault = (
                f"of {quote(self.rows.tokens[row])} is no span tag such as {like}. Mend it, or "
                f"name the right column with {argument('columns')}"
            )
        return self.source.error(self.rows.lines[row], f"the tag {quote(tag)} {fault}")

    def _plain(self, scheme: str) -> Spans:
        """Spans from tags with no prefix, such as `PERSON PERSON O`."""
        counts, lines, log = self.counts, self.rows.lines, self.source.log
        outside = {"O", "o", other_outside(counts, words_only=True), *PLACEHOLDERS} - {NO_LABEL}
        spelling = {x: x[2:] if split_label(x) and x[2:] in counts else x for x in counts}
        for tag in counts:
            if tag.isdecimal():
                fault = f"the tag {tag} is a number, unlike the others. Mend it"
                raise self.source.error(lines[self.tags.index(tag)], fault)
            if spelling[tag] != tag:
                message = "stray tags with a prefix, which was dropped"
                log.add("tags", message, lines[self.tags.index(tag)])
        unit = "word" if scheme == "single" else "run of like tags"
        log.add("tags", f"the tags have no B- or I- prefix: each {unit} is one entity")
        coded, types = self._coded(spelling | {tag: "O" for tag in counts if tag in outside})
        run = re.compile("[^O?_]" if scheme == "single" else r"([^O?_])\1*")
        for row in (coded[start:stop] for start, stop in self.rows.bounds()):
            found = [(x.start(), x.end(), types[x[0][0]]) for x in run.finditer(row)]
            yield found if row.strip(NO_LABEL) else None

    def _bracketed(self) -> Spans:
        """Spans from cells such as `(PERSON*`, `*)` and `(GPE)`, which may nest."""
        for start, stop in self.rows.bounds():
            found, opened = [], []
            for index, tag in enumerate(self.tags[start:stop]):
                if tag in PLACEHOLDERS or tag in self.unknown_tags:
                    continue
                opened += [(index, type_) for type_ in re.findall(r"\(([^()*]+)", tag)]
                if not BRACKETS.fullmatch(tag) or tag.count(")") > len(opened):
                    fault = f"{quote(tag)} is not like (PER* or *), or closes nothing. Mend it"
                    raise self.source.error(self.rows.lines[start + index], fault)
                for first, type_ in (opened.pop() for _ in range(tag.count(")"))):
                    found.append((first, index + 1, type_))
            if opened:
                fault = f"the bracket of {quote(opened[0][1])} never closes. Mend it"
                raise self.source.error(self.rows.lines[start + opened[0][0]], fault)
            yield found


def _from_grobid(tag: str) -> str:
    """A tag as BIO has it. In GROBID, `I-<day>` opens a span and `<day>` continues it."""
    type_ = tag.removeprefix("I-").strip("<>")
    if type_ in ("other", "O", *PLACEHOLDERS):
        return "O"
    return f"B-{type_}" if tag.startswith("I-") else f"I-{type_}"


def _parse(tags: list[str], tagset: TagSet, strict: bool) -> tuple[list[Span], list[int]]:
    """The spans and the illegal moves of some tags. A move to or from `?` is never illegal."""

    def is_open(edge: int) -> bool:
        return UNKNOWN in tags[max(0, edge - 1) : edge + 1]

    closed = ["O" if tag == UNKNOWN else tag for tag in tags]
    faults = [edge for edge in tagset.illegal_moves(closed) if not is_open(edge)]
    spans = tagset.spans(closed, strict=strict)
    for span in set(tagset.spans(closed)).difference(spans):
        # Check the span alone, since an illegal move at its edge may be its neighbour's fault.
        own = {span.start + edge for edge in tagset.illegal_moves(tags[span.start : span.stop])}
        if (is_open(span.start) or is_open(span.stop)) and own.isdisjoint(faults):
            spans.append(span)
    return sorted(spans), faults
