"""From a file's span tags to spans: spelling, scheme and illegal moves."""

from collections import Counter
from itertools import groupby

from chaincrf.corpus.source import Rows, Source, quote
from chaincrf.corpus.tags import (
    NO_LABEL,
    PLACEHOLDERS,
    from_suffix_form,
    kind_of,
    share,
    span_parts,
)
from chaincrf.errors import InputError
from chaincrf.schemes import Span, TagSet, split_label


def read_spans(tags: list[str], role: str, rows: Rows, source: Source) -> list[list[Span] | None]:
    """The spans of each sentence, or None for one that holds only placeholders."""
    counts = Counter(tags)
    if (
        role == "ner"
        and kind_of(counts) != "span"
        and not any(len(x) > 2 and span_parts(x) for x in counts)
    ):
        return _read_plain_types(tags, counts, rows, source)
    spelling = _spellings(counts, role, source)
    tags = [spelling[tag] for tag in tags]
    labelled = [(a, b) if set(tags[a:b]) != {NO_LABEL} else None for a, b in rows.bounds()]
    for start, stop in filter(None, labelled):
        for row in range(start, stop):
            if not split_label(tags[row]) or (role == "seg" and tags[row] == "O"):
                like = "B, M, E or S" if role == "seg" else "O, B-PER or I-PER"
                raise source.error(
                    rows.lines[row],
                    f"the tag {quote(tags[row])} of {quote(rows.tokens[row])} is no span tag such "
                    f"as {like}. Mend it, or name the right column with --columns",
                )
    tagset = _tagset(tags, role, rows, source)
    source.found_scheme = tagset.scheme
    strict = source.strict and role == "ner"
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


def _spellings(counts: Counter[str], role: str, source: Source) -> dict[str, str]:
    """Each tag in the usual spelling, `B-PER`, so that `b_PER` is not a second label."""
    turned = share(counts, lambda x: split_label(from_suffix_form(x))) > share(counts, split_label)
    blank = "O" if role == "ner" and not counts.keys() & {"O", "o"} else NO_LABEL
    spelling = {}
    for tag in counts:
        part = split_label(from_suffix_form(tag) if turned else tag)
        spelling[tag] = "-".join(filter(None, part)) if part else tag
        if tag in PLACEHOLDERS:
            spelling[tag] = blank
            if blank == "O":
                source.log.add("tags", f"the tag {tag!r} was read as O")
    return spelling


def _tagset(tags: list[str], role: str, rows: Rows, source: Source) -> TagSet:
    counts = Counter(tags)
    del counts[NO_LABEL]
    named = source.scheme if role == "ner" else None
    try:
        tagset = TagSet(counts, named or "auto")
    except InputError:
        tagset = None
    if tagset is None or tagset.scheme == "none":
        letters = Counter(tag[0] for tag in counts.elements())
        fits = {
            x: {y[0] for y in TagSet.for_types([""], x).labels}
            for x in ("BIO", "IOB1", "BIOES", "BMES", "BILOU")
        }
        scheme = named or max(fits, key=lambda x: share(letters, fits[x].__contains__))
        row = next((i for i, x in enumerate(tags) if x[0] not in fits[scheme] | {NO_LABEL}), None)
        if row is None:
            return TagSet(counts, scheme)
        raise source.error(
            rows.lines[row],
            f"the tag {quote(tags[row])} does not fit {scheme}, the scheme of the other tags. "
            "Mend it, or keep files of different schemes apart",
        )
    if tagset.scheme != "BIO" or named:
        return tagset
    # Only the sequences tell IOB1, where spans open with I, from BIO with a few mistakes.
    other = TagSet(counts, "IOB1")
    sentences = [tags[a:b] for a, b in rows.bounds() if tags[a] != NO_LABEL]
    faults = [sum(len(x.illegal_moves(row)) for row in sentences) for x in (tagset, other)]
    return other if faults[0] > 10 * faults[1] else tagset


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
