"""How labels are spelt, and which scheme a list of them follows."""

import re
from collections.abc import Callable, Sequence

from chaincrf.errors import InputError

# Each letter stands for a role: begin, inside, end or single.
LETTERS = {
    "BIO": "BI",
    "IOB1": "BI",
    "BIOES": "BIES",
    "BILOU": "BILU",
    "BMES": "BMES",
    "BMEWO": "BMEW",
    "BIOS": "BIS",
    "IOE": "IE",
    "IOE1": "IE",
}
ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S", "W": "S", "O": "O"}
SCHEMES = ("BIO", "IOB1", "BIOES", "BILOU", "BMES", "none")
"""Those that corpora are read and written in."""
ALL_SCHEMES = (*LETTERS, "none")

_ALIASES = {
    "IOB2": "BIO",
    "IOBES": "BIOES",
    "BILUO": "BILOU",
    "BIOUL": "BILOU",
    "BMEOS": "BMES",
    "BMESO": "BMES",
    "BMEOW": "BMEWO",
    "IOE2": "IOE",
}
# What taggers put on padding, sub-words and special tokens, and on the two ends of a path.
_FILLER = re.compile(
    r"X|\[.+\]|<.+>|@@.+@@|(?i:[-_]*(pad|padding|unk|start|stop|end|cls|sep|bos|eos)[-_]*)"
)
_LIKE_A_SPAN_TAG = re.compile(
    r"(?i)([BIMELSUW]|begin|inside|end)[\W_](.+)|(.+)[\W_]([BIMELSUW]|begin|inside|end)"
)

Parts = tuple[str, str]
"""A label's letter, in upper case, and its type."""


def split_label(label: str) -> Parts | None:
    """`b_work-of-art` gives ("B", "work-of-art"). None if none of `SCHEMES` could hold it."""
    return None if label[:1] in "Ww" else _letter_first(label)


def _letter_first(label: str) -> Parts | None:
    letter = label[:1].upper()
    if letter not in ROLES or not label[:1].isascii():
        return None
    if len(label) == 1:
        return letter, ""
    if letter != "O" and label[1] in "-_" and len(label) > 2:
        return letter, label[2:]
    return None


def _letter_last(label: str) -> Parts | None:
    return _letter_first(label[-1:] + label[-2:-1] + label[:-2])


def scheme_name(name: str, among: Sequence[str] = SCHEMES) -> str:
    """The usual spelling of a scheme's name, which may come in any case."""
    known = {scheme.upper(): scheme for scheme in among} | _ALIASES
    if known.get(name.upper()) not in among:
        raise InputError(f"unknown scheme {name!r}: choose from {', '.join(among)}")
    return known[name.upper()]


def parse(labels: Sequence[str], scheme: str) -> list[Parts | None]:
    """The parts of each label, or None for a filler. All have the letter first, or all last."""

    def misfits(split: Callable[[str], Parts | None]) -> list[str]:
        letters = {*LETTERS[scheme], "O"}
        return [x for x in _without_fillers(labels) if (split(x) or " ")[0] not in letters]

    split = min(_letter_first, _letter_last, key=lambda split: len(misfits(split)))
    if odd := misfits(split):
        raise InputError(
            f"the label {odd[0]!r} does not fit the scheme {scheme}, whose labels are O and "
            f"{', '.join(LETTERS[scheme])}, bare or with a type as in B-PER or PER-B"
        )
    return [None if _FILLER.fullmatch(label) else split(label) for label in labels]


def recognise(labels: Sequence[str]) -> str:
    """The scheme that fits every label but the fillers, or "none" for tags that are no spans."""
    real = _without_fillers(labels)
    for split in (_letter_first, _letter_last):
        parts = [part for label in real if (part := split(label))]
        letters = {letter for letter, _ in parts}
        # `O X` and `NN-S VB-S` fit the letters by chance.
        if any(type_ for _, type_ in parts):
            is_plain = split is _letter_first or len(letters) > 1
        else:
            is_plain = len(real) == len(labels) or len(letters - {"O"}) > 1
        if len(parts) == len(real) and is_plain and (scheme := _scheme_of(parts)):
            return scheme
    if problem := _mixture(labels):
        raise InputError(
            f"the labels mix tagging schemes: {problem}. Mend the labels and name the scheme, as "
            f"in TagSet(labels, scheme='BIO'), one of {', '.join(LETTERS)}; or pass "
            "scheme='none' for tags that are no spans"
        )
    return "none"


def look_like_spans(labels: Sequence[str]) -> bool:
    """Whether many labels pair up as a span's tags do, in any spelling: `B.PER` and `I.PER`."""
    found = filter(None, map(_LIKE_A_SPAN_TAG.fullmatch, labels))
    types = [match[2] or match[3] for match in found]
    real = _without_fillers(labels)
    bare = {*"".join(real).upper()} if all(len(label) == 1 for label in real) else set()
    paired = sum(types.count(type_) > 1 for type_ in types)
    return 3 * paired > len(real) or (len(bare - {"O"}) > 1 and "B" in bare <= {*ROLES})


def certain_fillers(labels: Sequence[str]) -> list[str]:
    """The fillers that no set of POS tags has."""
    return [label for label in labels if _FILLER.fullmatch(label) and not label.isalpha()]


def _without_fillers(labels: Sequence[str]) -> list[str]:
    return [label for label in labels if not _FILLER.fullmatch(label)]


def _scheme_of(parts: Sequence[Parts]) -> str | None:
    letters = {letter for letter, _ in parts} - {"O"}
    outside, typed = ("O", "") in parts, any(type_ for _, type_ in parts)
    if letters == {"I"}:
        return "IOB1"  # with no B at all, BIO could open no span
    if letters <= {*"BI"}:
        return "BIO"
    if letters == {*"BIS"}:
        return "BIOS"
    if letters <= {*"IE"} and (typed or (outside and "I" in letters)):
        return "IOE"
    roles = {ROLES[letter] for letter in letters} - {"S"}
    # Without B or E no span could be longer than one position.
    if roles >= {"B", "E"} or (not roles and (typed or letters != {"W"})):
        # Without I or M the same letters fit two schemes: segmenters have no O.
        for scheme in (*(("BIOES", "BMES") if outside else ("BMES", "BIOES")), "BILOU", "BMEWO"):
            if letters <= {*LETTERS[scheme]}:
                return scheme
    return None


def _mixture(labels: Sequence[str]) -> str | None:
    """What is wrong with labels that fit no scheme, if they were meant to."""
    parts = [part for label in labels if (part := split_label(label))]
    typed = sum(bool(type_) for _, type_ in parts)
    if len(parts) < len(labels):
        # Some POS sets have a tag or two such as `b` or `S-TL`: that makes no scheme of them.
        if not typed or not (("O", "") in parts or 2 * typed >= len(labels)):
            return None
        if odd := [label for label in _without_fillers(labels) if not _letter_first(label)]:
            return f"{odd[0]!r} is no span tag, while others are"
    elif not typed and all(label.islower() for label in labels):
        return None
    letters = {label[0].upper() for label in _without_fillers(labels)} - {"O"}
    return f"no one scheme spells its spans with just the letters {', '.join(sorted(letters))}"
