"""From a file's span tags to spans: spelling, scheme and illegal moves."""

from collections import Counter
from functools import partial
from itertools import groupby

from chaincrf.corpus.notices import quote
from chaincrf.corpus.readers.source import Rows, Source
from chaincrf.corpus.readers.tags import (
    NO_LABEL,
    PLACEHOLDERS,
    from_suffix_form,
    kind_of,
    other_outside,
    share,
    span_parts,
)
from chaincrf.tags.schemes import Span, TagSet, split_label


def read_spans(tags: list[str], role: str, rows: Rows, source: Source) -> list[list[Span] | None]:
    """The spans of each sentence, or None for one that holds only placeholders."""
    counts = Counter(tags)
    prefixed = kind_of(counts) == "span" or any(len(x) > 2 and span_parts(x) for x in counts)
    if role == "ner" and not prefixed:
        return _read_plain_types(tags, counts, rows, source)
    spelling = _spellings(counts, role, source)
    tags = [spelling[tag] for tag in tags]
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
        for position in tagset.illegal_moves(row_tags):
            line = rows.lines[start + min(position, len(row_tags) - 1)]
            source.log.add("illegal-move", f"illegal {tagset.scheme} moves ({policy})", line)
        spans.append(tagset.spans(row_tags, strict=strict))
    return spans


def _check_tags(tags: list[str], among: range, role: str, rows: Rows, source: Source) -> None:
    for row in among:
        if not split_label(tags[row]) or (role == "seg" and tags[row] == "O"):
            like = "B, M, E or S" if role == "seg" else "O, B-PER or I-PER"
            raise source.error(
                rows.lines[row],
                f"the tag {quote(tags[row])} of {quote(rows.tokens[row])} is no span tag such "
                f"as {like}. Mend it, or name the right column with --columns",
            )


def _spellings(counts: Counter[str], role: str, source: Source) -> dict[str, str]:
    """Each tag in the usual spelling, `B-PER`, so that `b_PER` is not a second label."""
    turned = share(counts, lambda x: split_label(from_suffix_form(x))) > share(counts, split_label)
    blank = "O" if role == "ner" and not counts.keys() & {"O", "o"} else NO_LABEL
    stand_ins = {*PLACEHOLDERS, other_outside(counts)} if role == "ner" else PLACEHOLDERS
    spelling = {}
    for tag in counts:
        part = split_label(from_suffix_form(tag) if turned else tag)
        spelling[tag] = "-".join(filter(None, part)) if part else tag
        if tag in stand_ins:
            spelling[tag] = blank
            if blank == "O":
                source.log.add("tags", f"the tag {tag!r} was read as O")
    return spelling


def _tagset(tags: list[str], role: str, rows: Rows, source: Source) -> TagSet:
    counts = Counter(tags)
    del counts[NO_LABEL]
    named = source.options.scheme if role == "ner" else None
    # Of schemes that fit equally well the first wins. Segmenters, which have no O, say BMES.
    schemes = (
        ("BIO", "BIOES", "BMES", "BILOU") if "O" in counts else ("BIO", "BMES", "BIOES", "BILOU")
    )
    scheme = named or max(schemes, key=lambda x: share(counts, partial(_fits, scheme=x)))
    if misfits := {tag for tag in counts if not _fits(tag, scheme)}:
        row = next(row for row, tag in enumerate(tags) if tag in misfits)
        raise source.error(
            rows.lines[row],
            f"the tag {quote(tags[row])} does not fit {scheme}, the scheme of the other tags. "
            "Mend it, or keep files of different schemes apart",
        )
    tagset = TagSet(list(counts), scheme)
    if scheme != "BIO" or named:
        return tagset
    # Only the sequences tell IOB1, where spans open with I, from BIO with a few mistakes.
    other = TagSet(list(counts), "IOB1")
    sentences = [tags[a:b] for a, b in rows.bounds() if tags[a] != NO_LABEL]
    faults = [sum(len(x.illegal_moves(row)) for row in sentences) for x in (tagset, other)]
    return other if faults[0] > 10 * faults[1] else tagset


def _fits(tag: str, scheme: str) -> bool:
    # But for IOB1's digit, a scheme's name is the list of its letters.
    return tag[0] in scheme + "O"


def _read_plain_types(
    tags: list[str], counts: Counter[str], rows: Rows, source: Source
) -> list[list[Span] | None]:
    """Tags with no prefix, as in `PERSON PERSON O`."""
    if not counts.keys() & {"O", "o"}:
        raise source.error(
            rows.lines[0],
            f"the entity tags, such as {quote(tags[0])}, have no prefix and none is O. Name the "
            "right column with --columns",
        )
    if numbers := [tag for tag in counts if tag.isdecimal()]:
        line = rows.lines[tags.index(numbers[0])]
        raise source.error(line, f"the tag {numbers[0]} is a number, unlike the others. Mend it")
    # The MSRA corpus gives each name as one word, so like neighbours there are two names.
    apart = rows.are_words and counts.keys() <= {"o", "nr", "ns", "nt"}
    unit = "word" if apart else "run of like tags"
    source.log.add("tags", f"the tags have no B- or I- prefix: each {unit} is one entity")
    source.found_scheme = "IO"
    spans: list[list[Span] | None] = []
    for start, stop in rows.bounds():
        found, at = [], 0
        for (tag, _), run in groupby((tags[i], i * apart) for i in range(start, stop)):
            length = len(list(run))
            if tag not in ("O", "o", *PLACEHOLDERS):
                found.append(Span(at, at + length, tag))
            at += length
        spans.append(None if set(tags[start:stop]) == {NO_LABEL} else found)
    return spans
