"""What a column of strings holds, to judge by its values."""

import re
from collections import Counter
from collections.abc import Sequence

from chaincrf.corpus.formats import tags
from chaincrf.corpus.formats.tags import NEARLY_ALL, count_known, is_bare, other_outside, share
from chaincrf.corpus.sentence import QUESTION_MARKS

TAG_KINDS = ("span", "io", "pos", "brackets")
GROBID_TAG = re.compile(r"(?:I-)?<[^<>]+>")
PATH = re.compile(r"\S*[/\\]\S+\.(?:txt|html?|json|csv|pdf|xml|docx?)(?:\?\S*)?")

_MOST_TAGS = 500


def kind_of(counts: Counter[str]) -> str:
    """blank, unknown (only `?`), number, brackets, span, io (plain types and O), pos or text.

    A few odd values do not change the kind, so that they are later reported at their lines.
    """
    given = count_known(counts)
    filled = Counter({tag: n for tag, n in given.items() if tag not in tags.PLACEHOLDERS})
    if not filled:
        return "blank" if len(given) == len(counts) else "unknown"
    if len(filled) > 100:
        filled = Counter(dict(filled.most_common(_MOST_TAGS + 1)))
    is_few = len(filled) <= _MOST_TAGS
    typed = share(filled, tags.is_typed)
    has_whole_span = any(tag.startswith("B-") and "I" + tag[1:] in filled for tag in filled)
    if typed and is_few and (has_whole_span or other_outside(filled)):
        return "span"
    if share(filled, tags.NUMBER.fullmatch) > 0.9:
        return "number"
    opens = any(tag[0] == "(" and tag[1:] for tag in filled)
    if opens and share(filled, tags.BRACKETS.fullmatch) > NEARLY_ALL:
        return "brackets"
    outside = share(filled, lambda tag: tag in ("O", "o"))
    if typed and (typed + outside >= 0.5 or share(filled, GROBID_TAG.fullmatch) > NEARLY_ALL):
        return "span"
    bare = {tag for tag in filled if is_bare(tag)}
    if len(bare) == len(filled) and (bare & {*"BbOoS"} or bare == {"s"}):
        return "span"
    if "B" in bare and share(filled, lambda tag: tag in bare and tag.isupper()) >= 0.8:
        return "span"
    outside += filled[other_outside(filled, words_only=True) or ""] / filled.total()
    if outside >= 0.3 and len(filled) <= 200:
        return "io"
    # Words too can be short or in capitals, but they have more distinct values.
    if is_few and 2 * filled.total() >= given.total():
        is_capitals = share(filled, tags.may_be_pos) >= 0.9 and any(map(str.isalpha, filled))
        if is_capitals or tags.are_pos(filled):
            return "pos"
    return "text"


def is_plainly_tags(counts: Counter[str]) -> bool:
    return share(count_known(counts), lambda x: x in tags.UPOS or tags.is_typed_or_outside(x)) > 0.5


def is_mostly_marks(counts: Counter[str]) -> bool:
    """Whether a column is mostly `?`, which may be tokens or unknown tags."""
    return share(counts, QUESTION_MARKS.__contains__) >= 0.5 and not is_plainly_tags(counts)


def kind_of_lists(cells: Sequence[str]) -> str | None:
    """span or unknown if each cell is a whole sentence's tags, and else None."""
    counts = Counter(tag for cell in cells[:200] for tag in tags.tag_list(cell))
    if counts.total() < 1.5 * len(cells[:200]) or len(counts) > _MOST_TAGS:
        return None
    kind = kind_of(counts)
    is_spelt = share(count_known(counts), tags.span_parts) > 0.9
    return kind if kind == "unknown" or (kind == "span" and is_spelt) else None


def kind_of_lines(lines: Sequence[str]) -> str | None:
    return kind_of_lists([" ".join(line.split()) for line in lines if line.strip()])
