"""How tags are spelt: span tags, POS tags and placeholders."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache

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
# The six-tag schemes of segmentation also number a word's second and third characters.
_NUMBERED = {"B1": "B", "B2": "M", "B3": "M", "M1": "M", "M2": "M", "M3": "M"}
_OTHER_OUTSIDE = re.compile("0|N|none|others?|out|outside", re.IGNORECASE)
_CAPITALS = re.compile(r"[A-Z][A-Z0-9$+|*:.-]{0,11}|[^\w\s]{1,3}")
BRACKETS = re.compile(r"(?:\([^\W\d][^()*]*)*\*?\)*")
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


def are_pos(counts: Counter[str]) -> bool:
    """Whether enough of the tags are those of a known set of POS tags."""
    return share(counts, is_known_pos) >= 0.7


def may_be_pos(tag: str) -> bool:
    return is_known_pos(tag) or bool(_CAPITALS.fullmatch(tag))


def is_typed(tag: str) -> bool:
    """Whether `tag` is like `B-PER` or `PER-B`."""
    return len(tag) > 2 and bool(span_parts(tag))


def is_typed_or_outside(tag: str) -> bool:
    """Whether `tag` is typed or `O`, which unlike a bare `I` is seldom a word."""
    return tag in ("O", "o") or is_typed(tag)


def from_suffix_form(tag: str) -> str:
    """`PER-B` as `B-PER`; any other tag as it is."""
    if len(tag) > 2 and tag[-2] in "-_" and tag[-1] in "BIMELSU":
        return f"{tag[-1]}-{tag[:-2]}"
    return tag


@lru_cache(maxsize=4096)
def span_parts(tag: str) -> tuple[str, str] | None:
    """The letter and the type of a span tag in either order, or None for any other string."""
    return split_label(_NUMBERED.get(tag, tag)) or split_label(from_suffix_form(tag))


def is_bare(tag: str) -> bool:
    """Whether `tag` is a span tag with no type."""
    return len(tag) <= 2 and bool(span_parts(tag))


def tag_list(cell: str) -> list[str]:
    """The items of a cell that holds a whole sentence, set apart by spaces or by U+0002."""
    return cell.split("\x02") if "\x02" in cell else cell.split(" ")


def other_outside(counts: Counter[str], *, words_only: bool = False) -> str | None:
    """What a column has in place of O, if that is a zero, an N or a word such as OTHER.

    With `words_only`, for tags with no prefix, it need only be the commonest tag.
    """
    rest = Counter({x: n for x, n in counts.items() if not span_parts(x) or x in ("O", "o")})
    for tag, count in rest.most_common(1):
        is_clear = len(tag) > 1 if words_only else count >= NEARLY_ALL * rest.total()
        if is_clear and _OTHER_OUTSIDE.fullmatch(tag):
            return tag
    return None


def respelt(counts: Counter[str]) -> dict[str, str]:
    """Each tag in the usual spelling, `B-PER`, so that `b_PER` is not a second label."""
    turned = share(counts, lambda x: split_label(from_suffix_form(x))) > share(counts, split_label)
    spelling = {}
    for tag in counts:
        usual = from_suffix_form(tag) if turned else tag
        part = span_parts(tag) if is_bare(tag) else split_label(usual)
        spelling[tag] = "-".join(x.strip() for x in part if x) if part else tag
    if "B1" in counts and "B" in counts:
        spelling["B1"] = "M"
    return spelling | dict.fromkeys(PLACEHOLDERS.intersection(counts), NO_LABEL)


def count_letters(counts: Counter[str], spelling: dict[str, str]) -> Counter[str]:
    """How often each letter occurs in the span tags, once they have this spelling."""
    letters = Counter[str]()
    for tag, usual in spelling.items():
        if split_label(usual):
            letters[usual[0]] += counts[tag]
    return letters


def best_scheme(counts: Counter[str], *, has_outside: bool = False) -> str:
    """The scheme whose letters fit most tags. Rare letters of another scheme do not count."""
    letters = count_letters(counts, respelt(counts))
    if has_outside and sum(letters[x] for x in "SUELM") < (1 - NEARLY_ALL) * letters["B"]:
        return "BIO"
    # Of schemes that fit equally well the first wins. Segmenters, which have no O, say BMES.
    schemes = ("BIO", *(("BIOES", "BMES") if letters["O"] else ("BMES", "BIOES")), "BILOU")
    return max(schemes, key=lambda scheme: sum(letters[x] for x in scheme.replace("O", "")))


def are_joint_tags(counts: Counter[str]) -> bool:
    """Whether the tags are like B-NN and E-NN, which both cut words and give their POS tags."""
    return share(count_known(counts), is_typed) > 0.5
