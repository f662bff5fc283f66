"""Guessing what a column of strings holds from its values."""

import re
from collections import Counter
from collections.abc import Callable, Iterable

from chaincrf.corpus.sentence import QUESTION_MARKS
from chaincrf.tags.labels import split_label

NO_LABEL = "_"
NEARLY_ALL = 0.95
"""The share of values that must follow a convention for the whole file to be read by it."""
PLACEHOLDERS = frozenset({"", "_", "-", "--", "-X-", "*"})

UPOS = frozenset(
    re.split(
        " ", "ADJ ADP ADV AUX CCONJ CONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"
    )
)
_OTHER_POS = re.compile(
    # The Penn Treebank, the Chinese Treebank, and the Peking University family of tag sets.
    r"CC|CD|DT|EX|FW|IN|JJ[RS]?|LS|MD|NNP?S?|PDT|POS|PRP\$?|RB[RS]?|RP|TO|UH|VB[DGNPZ]?|WDT|WP\$?"
    r"|WRB|HYPH|-[LR]RB-|[.,:$#()\"]|``|''"
    r"|AD|AS|BA|CS|DE[CGRV]|ETC|IJ|LB|LC|M|MSP|N[RT]|OD|ON|P|PN|PU|S[BP]|V[ACEV]"
    r"|[a-z]|[A-Za-z]g|[av][dn]|n[rstzxhdilw]f?|nr[gt12]|w[pjdsntky][zy]?|u[djlzv]|eng"
)
_CHUNK_TYPES = re.compile("NP|VP|PP|ADJP|ADVP|SBAR|PRT|CONJP|INTJ|LST|UCP|[NVP]C")
# The six-tag schemes of segmentation also number a word's second and third characters.
_NUMBERED = {"B1": "B", "B2": "M", "B3": "M", "M1": "M", "M2": "M", "M3": "M"}
_OTHER_OUTSIDE = re.compile("0|N|none|others?|out|outside", re.IGNORECASE)
_CAPITALS = re.compile(r"[A-Z][A-Z0-9$+|*:.-]{0,11}|[^\w\s]{1,3}")
NUMBER = re.compile(r"-?[0-9]{1,18}(?:\.0+)?")


def share(counts: Counter[str], test: Callable[[str], object]) -> float:
    """The share of all occurrences whose value passes `test`."""
    return sum(count for value, count in counts.items() if test(value)) / max(1, counts.total())


def count_known(tags: Iterable[str]) -> Counter[str]:
    """Counts without the tag `?`, which says nothing about its column."""
    counts = Counter(tags)
    for mark in QUESTION_MARKS:
        del counts[mark]
    return counts


def is_known_pos(tag: str) -> bool:
    return tag in UPOS or bool(_OTHER_POS.fullmatch(tag))


def may_be_pos(tag: str) -> bool:
    return is_known_pos(tag) or bool(_CAPITALS.fullmatch(tag))


def is_typed_or_outside(tag: str) -> bool:
    """Whether `tag` is like `B-PER`, `PER-B` or `O`, which unlike a bare `I` is seldom a word."""
    part = span_parts(tag)
    return part is not None and (bool(part[1]) or part[0] == "O")


def is_plainly_tags(counts: Counter[str]) -> bool:
    return share(count_known(counts), lambda x: x in UPOS or is_typed_or_outside(x)) > 0.5


def is_mostly_marks(counts: Counter[str]) -> bool:
    """Whether a column is mostly `?`, which may be tokens or unknown tags."""
    return share(counts, QUESTION_MARKS.__contains__) >= 0.5 and not is_plainly_tags(counts)


def from_suffix_form(tag: str) -> str:
    """`PER-B` as `B-PER`; any other tag as it is."""
    if len(tag) > 2 and tag[-2] in "-_" and tag[-1] in "BIMELSU":
        return f"{tag[-1]}-{tag[:-2]}"
    return tag


def span_parts(tag: str) -> tuple[str, str] | None:
    """The letter and the type of a span tag in either order, or None for any other string."""
    return split_label(_NUMBERED.get(tag, tag)) or split_label(from_suffix_form(tag))


def is_bare(tag: str) -> bool:
    """Whether `tag` is a span tag with no type."""
    return (part := span_parts(tag)) is not None and not part[1]


def is_chunks(counts: Counter[str]) -> bool:
    """Whether a column of span tags marks phrases, as the third column of CoNLL-2003 does."""
    types = Counter[str]()
    for tag, count in counts.items():
        if (part := split_label(tag)) and part[1]:
            types[part[1]] += count
    return share(types, _CHUNK_TYPES.fullmatch) > 0.5


def other_outside(counts: Counter[str]) -> str | None:
    """What a column of span tags has in place of O, if that is a zero or a word such as OTHER."""
    rest = Counter({x: n for x, n in counts.items() if not span_parts(x) or x in ("O", "o")})
    for tag, count in rest.most_common(1):
        if count >= NEARLY_ALL * rest.total() and _OTHER_OUTSIDE.fullmatch(tag):
            return tag
    return None


def _has_a_whole_span(counts: Counter[str]) -> bool:
    return any(tag.startswith("B-") and "I" + tag[1:] in counts for tag in counts)


def kind_of(counts: Counter[str]) -> str:
    """One of: blank, unknown (only `?`), number, span, io (types with no prefix, and O), pos, text.

    A few odd values do not change the kind, so that they are later reported at their lines.
    """
    given = count_known(counts)
    filled = Counter({tag: n for tag, n in given.items() if tag not in PLACEHOLDERS})
    if not filled:
        return "blank" if len(given) == len(counts) else "unknown"
    typed = share(filled, lambda tag: len(tag) > 2 and span_parts(tag))
    if typed and len(filled) <= 500 and (other_outside(filled) or _has_a_whole_span(filled)):
        return "span"
    if share(filled, NUMBER.fullmatch) > 0.9:
        return "number"
    outside = share(filled, lambda tag: tag in ("O", "o"))
    bare = {tag for tag in filled if is_bare(tag)}
    if typed and typed + outside >= 0.5:
        return "span"
    if len(bare) == len(filled) and (bare & {*"BbOoS"} or bare == {"s"}):
        return "span"
    if share(filled, lambda tag: tag in bare and tag.isupper()) >= 0.8 and "B" in bare:
        return "span"
    if outside >= 0.3 and len(filled) <= 200:
        return "io"
    # Words too can be short or in capitals, but they have more distinct values.
    if len(filled) <= 500 and 2 * filled.total() >= given.total():
        known = share(filled, is_known_pos)
        if known >= 0.7 or (share(filled, may_be_pos) >= 0.9 and any(map(str.isalpha, filled))):
            return "pos"
    return "text"
