"""Turning a file's tags into spans: unify their spelling, find the scheme, note illegal moves."""

from collections import Counter
from functools import partial
from itertools import chain, groupby

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.source import Rows, Source
from chaincrf.corpus.readers.tags import (
    NEARLY_ALL,
    NO_LABEL,
    PLACEHOLDERS,
    count_known,
    from_suffix_form,
    is_bare,
    is_known_pos,
    kind_of,
    other_outside,
    share,
    span_parts,
)
from chaincrf.corpus.sentence import QUESTION_MARKS, UNKNOWN
from chaincrf.errors import argument
from chaincrf.tags.labels import split_label
from chaincrf.tags.schemes import Span, TagSet


def read_spans(tags: list[str], role: str, rows: Rows, source: Source) -> list[list[Span] | None]:
    """The spans of each sentence, or None for one that holds only placeholders.

    A token whose tag is unknown lies in no span.
    """
    counts = count_known(tags)
    inside = Counter({x: n for x, n in counts.items() if x not in ("O", "o", *PLACEHOLDERS)})
    typed = share(inside, lambda tag: len(tag) > 2 and span_parts(tag))
    if role == "ner" and counts and typed < 1 - NEARLY_ALL and (typed or kind_of(counts) != "span"):
        return _read_plain_types(tags, counts, rows, source)
    spelling = _spellings(counts, role, _blanks_are_outside(tags, rows), source)
    tags = [spelling.get(tag, UNKNOWN) for tag in tags]
    _mend_exceptions(tags, role, rows, source)
    labelled = [(a, b) if set(tags[a:b]) != {NO_LABEL} else None for a, b in rows.bounds()]
    for start, stop in filter(None, labelled):
        _check_tags(tags, range(start, stop), role, rows, source)
    tagset = _tagset(tags, role, rows, source)
    source.found_scheme = tagset.scheme
    strict = source.options.strict and role == "ner"
    policy = "their spans were left out" if strict else "a tag that cannot go on a span opens one"
    spans: list[list[Span] | None] = []
    for bound, start in zip(labelled, rows.starts, strict=True):
        if bound is None:
            message = f"sentences that lack {role} tags, left out of that layer"
            source.log.add("unlabelled", message, rows.lines[start])
            spans.append(None)
            continue
        row_tags = tags[start : bound[1]]
        for position in _illegal_moves(row_tags, tagset):
            line = rows.lines[start + min(position, len(row_tags) - 1)]
            source.log.add("illegal-move", f"illegal {tagset.scheme} moves ({policy})", line)
        spans.append(_spans(row_tags, tagset, strict))
    return spans


def _as_outside(tags: list[str]) -> list[str]:
    return ["O" if tag == UNKNOWN else tag for tag in tags] if UNKNOWN in tags else tags


def _is_open(tags: list[str], edge: int) -> bool:
    return UNKNOWN in tags[max(0, edge - 1) : edge + 1]


def _illegal_moves(tags: list[str], tagset: TagSet) -> list[int]:
    """The positions of illegal moves. A move to or from an unknown tag is never illegal."""
    return [edge for edge in tagset.illegal_moves(_as_outside(tags)) if not _is_open(tags, edge)]


def _spans(tags: list[str], tagset: TagSet, strict: bool) -> list[Span]:
    closed = _as_outside(tags)
    spans = tagset.spans(closed, strict=strict)
    if not strict or UNKNOWN not in tags:
        return spans
    faults = set(_illegal_moves(tags, tagset))
    for span in set(tagset.spans(closed)).difference(spans):
        # Check the span alone, since an illegal move at its edge may be its neighbour's fault.
        own = {span.start + edge for edge in tagset.illegal_moves(tags[span.start : span.stop])}
        if (_is_open(tags, span.start) or _is_open(tags, span.stop)) and not own & faults:
            spans.append(span)
    return sorted(spans)


def _check_tags(tags: list[str], among: range, role: str, rows: Rows, source: Source) -> None:
    for row in among:
        is_tag = tags[row] == UNKNOWN or split_label(tags[row])
        if not is_tag or (role == "seg" and tags[row] == "O"):
            like = "B, M, E or S" if role == "seg" else "O, B-PER or I-PER"
            raise source.error(
                rows.lines[row],
                f"the tag {quote(tags[row])} of {quote(rows.tokens[row])} is no span tag such as "
                f"{like}. Mend it, or name the right column with {argument('columns')}",
            )


def _blanks_are_outside(tags: list[str], rows: Rows) -> bool:
    """Whether a placeholder stands for O, and not for a sentence that has no labels."""
    labelled = (row for a, b in rows.bounds() if not PLACEHOLDERS.issuperset(row := tags[a:b]))
    counts = Counter(chain.from_iterable(labelled))
    outside = counts["O"] + counts["o"]
    needs_outside = not outside and counts.keys().isdisjoint(QUESTION_MARKS)
    return needs_outside or sum(counts[x] for x in PLACEHOLDERS) > outside


def _spellings(counts: Counter[str], role: str, blanks: bool, source: Source) -> dict[str, str]:
    """Each tag in the usual spelling, `B-PER`, so that `b_PER` is not a second label."""
    turned = share(counts, lambda x: split_label(from_suffix_form(x))) > share(counts, split_label)
    outside: set[str | None] = {other_outside(counts), *(PLACEHOLDERS if blanks else ())}
    if counts["B-O"] + counts["I-O"] > counts["O"]:
        outside |= {f"{letter}-O" for letter in "BIMELSU"}
    spelling = {}
    for tag in counts:
        part = (
            span_parts(tag)
            if is_bare(tag)
            else split_label(from_suffix_form(tag) if turned else tag)
        )
        spelling[tag] = "-".join(x.strip() for x in part if x) if part else tag
        if tag == "B1" and "B" in counts:
            spelling[tag] = "M"
        elif role == "ner" and tag in outside:
            spelling[tag] = "O"
            source.log.add("tags", f"the tag {tag!r} was read as O")
        elif tag in PLACEHOLDERS:
            spelling[tag] = NO_LABEL
        elif part and part[1] != part[1].strip():
            source.log.add("tags", f"the tag {quote(tag)} was read as {quote(spelling[tag])}")
    return spelling


def _mend_exceptions(tags: list[str], role: str, rows: Rows, source: Source) -> None:
    """Rewrite rare tags of another scheme, so that they do not change the file's scheme."""
    letters = Counter(tag[0] for tag in tags if tag[1:2] in ("", "-"))
    strays = {"O": "S" if letters["S"] else "B"} if role == "seg" else {}
    if role == "ner" and source.options.scheme is None:
        strays = dict(zip("SUELM", "BBIII", strict=True))
    if 0 < sum(letters[x] for x in strays) < (1 - NEARLY_ALL) * letters["B"]:
        for row, tag in enumerate(tags):
            if tag[0] in strays and split_label(tag):
                tags[row] = strays[tag[0]] + tag[1:]
                message = f"stray tags with the letter {tag[0]}, read as {strays[tag[0]]}"
                source.log.add("tags", message, rows.lines[row])


def _tagset(tags: list[str], role: str, rows: Rows, source: Source) -> TagSet:
    counts = Counter(tags)
    del counts[NO_LABEL]
    partial_labels = counts.pop(UNKNOWN, 0) > 0
    has_outside = "O" in counts or (partial_labels and role == "ner")
    labels = list({**counts, "O": 0} if partial_labels else counts)
    named = source.options.scheme if role == "ner" else None
    # Of schemes that fit equally well the first wins. Segmenters, which have no O, say BMES.
    schemes = (
        ("BIO", "BIOES", "BMES", "BILOU") if has_outside else ("BIO", "BMES", "BIOES", "BILOU")
    )
    scheme = named or max(schemes, key=lambda x: share(counts, partial(_fits, scheme=x)))
    if misfits := {tag for tag in counts if not _fits(tag, scheme)}:
        row = next(row for row, tag in enumerate(tags) if tag in misfits)
        raise source.error(
            rows.lines[row],
            f"the tag {quote(tags[row])} does not fit {scheme}, the scheme of the other tags. "
            "Mend it, or keep files of different schemes apart",
        )
    tagset = TagSet(labels, scheme)
    if scheme != "BIO" or named:
        return tagset
    # Only the sequences tell IOB1, where spans open with I, from BIO with a few mistakes.
    other = TagSet(labels, "IOB1")
    sentences = [tags[a:b] for a, b in rows.bounds() if tags[a] != NO_LABEL]
    faults = [sum(len(_illegal_moves(row, x)) for row in sentences) for x in (tagset, other)]
    return other if faults[0] > 10 * faults[1] else tagset


def _fits(tag: str, scheme: str) -> bool:
    # Apart from IOB1's digit, a scheme's name is the list of its letters.
    return tag[0] in scheme + "O"


def _read_plain_types(
    tags: list[str], counts: Counter[str], rows: Rows, source: Source
) -> list[list[Span] | None]:
    """The spans of each sentence, from tags with no prefix such as `PERSON PERSON O`."""
    if not counts.keys() & {"O", "o"} and share(counts, is_known_pos) >= 0.7:
        raise source.error(
            rows.lines[0],
            f"the entity tags, such as {quote(tags[0])}, look like POS tags. Name the "
            f"right column with {argument('columns')}",
        )
    if numbers := [tag for tag in counts if tag.isdecimal()]:
        line = rows.lines[tags.index(numbers[0])]
        raise source.error(line, f"the tag {numbers[0]} is a number, unlike the others. Mend it")
    # The MSRA corpus gives each name as one word, so equal tags in a row are two names.
    apart = rows.are_words and share(counts, {"o", "nr", "ns", "nt"}.__contains__) > NEARLY_ALL
    unit = "word" if apart else "run of like tags"
    source.log.add("tags", f"the tags have no B- or I- prefix: each {unit} is one entity")
    source.found_scheme = "IO"
    types = {x: x[2:] if split_label(x) and x[2:] in counts else x for x in counts}
    types |= {mark: mark for mark in QUESTION_MARKS}
    for row in (row for row, tag in enumerate(tags) if types[tag] != tag):
        source.log.add("tags", "stray tags with a prefix, which was dropped", rows.lines[row])
    spans: list[list[Span] | None] = []
    for start, stop in rows.bounds():
        found, at = [], 0
        for (tag, _), run in groupby((types[tags[i]], i * apart) for i in range(start, stop)):
            length = len(list(run))
            if tag not in ("O", "o", *PLACEHOLDERS, *QUESTION_MARKS):
                found.append(Span(at, at + length, tag))
            at += length
        spans.append(None if set(tags[start:stop]) == {NO_LABEL} else found)
    return spans
