"""A small tokeniser that keeps offsets, and the rules for text in unspaced scripts."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from sys import intern
from typing import Any

from chaincrf.text.graphemes import joints

Offsets = tuple[tuple[int, int], ...]

# Saved models depend on these character classes. They name Unicode blocks, because the script
# properties leave out signs that two scripts share, such as the long vowel of kana.
_UNSPACED = (
    r"\p{InThai}\p{InLao}\p{InTibetan}\p{InMyanmar}\p{InKhmer}"
    r"\p{InHiragana}\p{InKatakana}\p{InKatakanaPhoneticExtensions}\p{InBopomofo}\uff66-\uff9f"
    r"\p{InCJKUnifiedIdeographs}\p{InCJKExtA}\p{InCJKCompatibilityIdeographs}"
    r"\p{InCJKRadicalsSupplement}\p{InKangxiRadicals}\u3005-\u3007\U00020000-\U000323af"
)
_WORD_CHARACTER = r"[\p{L}\p{N}_]"
_LETTER = rf"[{_WORD_CHARACTER}--[{_UNSPACED}]]"
_WORD = rf"{_LETTER}[{_LETTER}\p{{M}}\u00ad\u200c\u200d]*"
_VISIBLE = r"[^\s\x1c-\x1f]"  # what `str.split` keeps
_SYMBOL = rf"{_VISIBLE}[\p{{M}}\p{{Emoji_Modifier}}\U000e0020-\U000e007f]*"
_ADDRESS = r"""(?i:https?://|ftp://|www\.)[!\#-;=?-~]*[A-Za-z0-9/=]
    | [A-Za-z0-9][A-Za-z0-9._+-]{0,63}@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"""
_TOKEN = rf"""(?={_VISIBLE})(?: [A-Za-z]++(?!{_VISIBLE})  # a fast path for most tokens
    | {_ADDRESS}
    | (?:[A-Za-z]\.){{2,}}(?!{_LETTER})
    | (?:Mrs?|Ms|Dr|Prof|St|Jr|Sr|vs)\.
    | \d+(?:[.,:/]\d+)+
    | (?P<word>(?:(?<!{_WORD_CHARACTER})[@\#])?{_WORD}(?:['’]{_WORD})*)
    | [:;]-?[()DP](?!{_WORD_CHARACTER})
    | [!?]+ | \.+ | -+ | \*+ | =+
    | \p{{Regional_Indicator}}{{2}}
    | {_SYMBOL}(?:\u200d{_SYMBOL})* )"""
_NAME_OR_TAG = rf"(?<!{_WORD_CHARACTER})[@\#]{_WORD}"
_UNSPACED_RUN = f"[{_UNSPACED}]+"
_SPACED_WORD = rf"[{_LETTER}--[\d_]]+"
_SPACED_CHARACTER = f"[{_LETTER}--_]"
_WIDE_PUNCTUATION = re.compile("[\u3001\u3002\u3008-\u3011\uff01-\uff5e]")
_NOT_SPACE = re.compile(r"\S+")
_CLITIC = re.compile(r"(?<=\w)(?:n['’]t|['’](?:s|m|d|re|ve|ll))$", re.IGNORECASE)
_HAN_RUN = r"[\u4e00-\u9fff]+"
_NOT_HAN = r"[^\s\u3001-\u3003\u3008-\u3011\u4e00-\u9fff\uff01-\uff0f\uff1a-\uff20]"
# Only between two such tokens can text in an unspaced script keep a space.
_TWO_FOREIGN = rf" (?<={_NOT_HAN} )(?={_NOT_HAN})"
_re_compiled = functools.cache(re.compile)


class _Stops(dict[int, tuple[int, int]]):
    """The offsets of the tokens that have one start, by their length."""

    def __init__(self, start: int) -> None:
        self.start = start

    def __missing__(self, length: int) -> tuple[int, int]:
        return self.setdefault(length, (self.start, self.start + length))


class _Starts(dict[int, _Stops]):
    def __missing__(self, start: int) -> _Stops:
        return self.setdefault(start, _Stops(start))


# Tokens at the same place in their texts share a tuple, or offsets would outweigh the rest of a
# corpus. Places far into a text seldom repeat.
_SHARED, _SHARED_BELOW = _Starts(), 4096


@functools.cache
def _compiled(pattern: str) -> Any:
    """Compile a pattern on first use. At import, it would slow a segmenter's start."""
    import regex

    return regex.compile(pattern, regex.VERBOSE | regex.V1)


def is_unspaced(text: str) -> bool:
    """Whether `text` is mainly in a script with no spaces between words, such as Chinese.

    It is if it has at least as many characters of such scripts as words of other scripts.
    """
    if text.isascii():
        return False
    if len(text) >= 2 * len(_re_compiled(_HAN_RUN).sub("", text)):  # a quick answer for Chinese
        return True
    count = count_unspaced(text)
    words = len(_compiled(_SPACED_WORD).findall(text))
    return count >= words if count else not words and bool(_WIDE_PUNCTUATION.search(text))


def count_unspaced(text: str) -> int:
    """How many characters of `text` belong to an unspaced script."""
    if text.isascii():
        return 0
    if _re_compiled(_HAN_RUN).fullmatch(text):  # a quick answer for a Chinese word
        return len(text)
    return len("".join(_compiled(_UNSPACED_RUN).findall(text)))


def tokenize(text: str) -> Offsets:
    """The half-open offsets of the tokens of `text`. Only white space lies in no token.

    Punctuation, hyphens and English clitics (`n't`, `'s`) are split off. Addresses, numbers,
    @names, #tags and graphemes stay whole. In unspaced scripts each grapheme is a token.
    """
    matches = _compiled(_TOKEN).finditer(text)
    has_clitics = "'" in text or "’" in text
    offsets = list(_without_clitics(matches)) if has_clitics else [x.span() for x in matches]
    if inside := set(joints(text)):
        starts = [start for start, _ in offsets if start not in inside]
        return tuple(zip(starts, [stop for _, stop in offsets if stop not in inside], strict=True))
    return tuple(offsets)


def _without_clitics(matches: Iterator[re.Match[str]]) -> Iterator[tuple[int, int]]:
    for match in matches:
        start, stop = match.span()
        if match.lastgroup == "word" and (clitic := _CLITIC.search(match[0])):
            yield start, (start := start + clitic.start())
        yield start, stop


def raw_tokens(text: str) -> list[str]:
    """The tokens of a corpus's raw text: by `tokenize`, or in an unspaced script its characters."""
    if is_unspaced(text):
        return list(map(intern, "".join(text.split())))
    tokens: list[str] = []
    for run in text.split():
        tokens += (intern(run),) if run.isascii() and run.isalpha() else _run_tokens(run)
    return tokens


def cuts_raw_token(text: str, at: int) -> bool:
    """Whether the offset `at` lies inside a token of `tokenize`, found without the other tokens."""
    if " " in text[at - 1 : at + 1] or not 0 < at < len(text):
        return False
    start, stop = text.rfind(" ", 0, at) + 1, text.find(" ", at)
    run = text[start : None if stop < 0 else stop]
    before = "".join(run[: at - start].split())
    return len(before) not in accumulate(map(len, _run_tokens(run)), initial=0)


@functools.lru_cache(maxsize=2**14)
def _run_tokens(run: str) -> tuple[str, ...]:
    return tuple([intern(run[start:stop]) for start, stop in tokenize(run)])


def addresses(text: str) -> Offsets:
    """The offsets of URLs and e-mail addresses and, in spaced text, of @names and #tags."""
    has_sign = "@" in text or "#" in text
    if not (has_sign or "://" in text or "www." in text.lower()):
        return ()
    pattern = f"{_ADDRESS} | {_NAME_OR_TAG}" if has_sign and not is_unspaced(text) else _ADDRESS
    return tuple(match.span() for match in _compiled(pattern).finditer(text))


def split_at_spaces(text: str) -> Offsets:
    """The offsets of the runs of `text` that hold no white space."""
    return tuple(match.span() for match in _NOT_SPACE.finditer(text))


def split_characters(text: str) -> Offsets:
    """The offsets of every character that is not white space."""
    return tuple((i, i + 1) for i, character in enumerate(text) if not character.isspace())


def joined_text(tokens: Sequence[str], *, unspaced: bool | None = None) -> str:
    """The tokens as a text.

    A space goes between tokens. In an unspaced script it goes only between two foreign words or
    numbers, as nothing else would show where the first one ends.
    """
    spaced = " ".join(tokens)
    if unspaced is False or (not unspaced and spaced.isascii()):
        return spaced
    if not _re_compiled(_TWO_FOREIGN).search(spaced):
        glued = "".join(tokens)
        return glued if unspaced or is_unspaced(glued) else spaced
    if not (unspaced or is_unspaced(spaced)):
        return spaced
    return "".join([" " + b if _both_foreign(a, b) else b for a, b in pairwise(["", *tokens])])


def join(tokens: Sequence[str], *, unspaced: bool | None = None) -> tuple[str, Offsets]:
    """The `joined_text` of the tokens, and their offsets in it."""
    text = joined_text(tokens, unspaced=unspaced)
    return text, locate(text, tokens, gap=int(text == " ".join(tokens)))


def locate(text: str, tokens: Sequence[str], gap: int = 0) -> Offsets:
    """The offsets of tokens that are known to make up `text`, at least `gap` characters apart."""
    offsets, at = [], 0
    for token in tokens:
        while token and text[at] != token[0] and text[at].isspace():
            at += 1
        place = _SHARED[at][len(token)] if at < _SHARED_BELOW else (at, at + len(token))
        offsets.append(place)
        at = place[1] + gap
    return tuple(offsets)


def align(text: str, tokens: Sequence[str]) -> Offsets | None:
    """The offsets of `tokens` in `text`, or None if the two differ by more than white space."""
    if text.strip() and "".join(text.split()) == "".join(tokens):
        found = locate(text, tokens)
        # A token that a space parts in the text leaves the last one short of the end.
        return found if found[-1][1] == len(text.rstrip()) else None
    offsets, at = [], 0
    for token in tokens:
        start = text.find(token, at)
        if start < 0 or text[at:start].strip():
            return None
        offsets.append((start, at := start + len(token)))
    return None if text[at:].strip() else tuple(offsets)


def _both_foreign(left: str, right: str) -> bool:
    # Two single letters are probably parts of one word, in a corpus of one character per token.
    if len(left) + len(right) <= 2 or not _compiled(_SPACED_CHARACTER).match(right):
        return False
    return bool(_compiled(_SPACED_CHARACTER).match(unicodedata.normalize("NFC", left)[-1:]))
