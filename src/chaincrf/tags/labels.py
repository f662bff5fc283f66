"""Parses labels, and recognises the tagging scheme that a list of them follows."""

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
"""The schemes that corpora are read and written in."""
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
# Fillers are labels for padding, later sub-words, special tokens, and the two ends of a path.
_FILLER = re.compile(
    r"X|\[.+\]|<.+>|@@.+@@|(?i:[-_]*(pad|padding|unk|start|stop|end|cls|sep|bos|eos)[-_]*)"
)
_LIKE_A_SPAN_TAG = re.compile(
    r"(?i)([BIMELSUW]|begin|inside|end)[\W_](.+)|(.+)[\W_]([BIMELSUW]|begin|inside|end)"
)
_PAIRED_SHARE = 1 / 3  # In a set of span tags, more labels than this share their type.

Parts = tuple[str, str]
"""A label's letter, in upper case, and its type."""


def split_label(label: str) -> Parts | None:
    """Split `b_per` into ("B", "per"). None if the label belongs to none of `SCHEMES`."""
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
    """Each label's parts, or None for a filler. The letter must be first in all, or last in all."""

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
        # Sets such as `O X` and `NN-S VB-S` fit a scheme's letters only by chance.
        if any(type_ for _, type_ in parts):
            is_convincing = split is _letter_first or len(letters) > 1
        else:
            is_convincing = len(real) == len(labels) or len(letters - {"O"}) > 1
        if len(parts) == len(real) and is_convincing and (scheme := _scheme_of(parts)):
            return scheme
    if problem := _mixture(labels):
        raise InputError(
            f"the labels mix tagging schemes: {problem}. Mend the labels and name the scheme, as "
            f"in TagSet(labels, scheme='BIO'), one of {', '.join(LETTERS)}; or pass "
            "scheme='none' for tags that are no spans"
        )
    return "none"


def look_like_spans(labels: Sequence[str]) -> bool:
    """Whether the labels seem to be span tags in any spelling, such as `B.PER` and `I.PER`."""
    real = _without_fillers(labels)
    if all(len(label) == 1 for label in real):
        letters = {label.upper() for label in real} - {"O"}
        return "B" in letters and len(letters) > 1 and letters <= {*ROLES}
    types = [match[2] or match[3] for match in map(_LIKE_A_SPAN_TAG.fullmatch, labels) if match]
    return sum(types.count(type_) > 1 for type_ in types) > _PAIRED_SHARE * len(real)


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
        # B, E and S fit both BIOES and BMES. Word segmenters use BMES, and have no O.
        for scheme in (*(("BIOES", "BMES") if outside else ("BMES", "BIOES")), "BILOU", "BMEWO"):
            if letters <= {*LETTERS[scheme]}:
                return scheme
    return None


def _mixture(labels: Sequence[str]) -> str | None:
    """Why the labels fit no scheme, or None if they do not seem to be span tags at all."""
    parts = [part for label in labels if (part := split_label(label))]
    typed = sum(bool(type_) for _, type_ in parts)
    if len(parts) < len(labels):
        # A set of POS tags may hold a few that look like span tags, such as `b` or `S-TL`.
        if not typed or not (("O", "") in parts or 2 * typed >= len(labels)):
            return None
        if odd := [label for label in _without_fillers(labels) if not _letter_first(label)]:
            return f"{odd[0]!r} is no span tag, while others are"
    elif not typed and all(label.islower() for label in labels):
        return None
    letters = {label[0].upper() for label in _without_fillers(labels)} - {"O"}
    return f"no one scheme spells its spans with just the letters {', '.join(sorted(letters))}"
