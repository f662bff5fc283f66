"""Which older encoding a file is in, once it has proved not to be UTF-8.

charset-normalizer judges prose, and on a short file that is mostly tags it often ties or errs. So
it is shown only the words with bytes past ASCII, and chooses among the readings that pass a plain
test: most of their characters are in everyday use. Where two remain, the user must choose.
"""

import re
from functools import cache
from itertools import islice

from chaincrf.corpus.notices import error_at, quote

_CHINESE = ("gb18030", "big5hkscs")
_SUPPORTED = (*_CHINESE, "cp1252", "latin-1")
# No byte of a longer character is ever a space or a line end, so words can be cut out undecoded.
_HIGH_WORD = re.compile(rb"(?<![^ \t\r\n])[^ \t\r\n\x80-\xff]*[\x80-\xff][^ \t\r\n]*")
_WESTERN = re.compile("[À-ÿŒœŠšŽžŸ¡¿«»°£€§©®´·ºª±²³µ½¼‘’“”„…–—•™\xa0\xad]+")
_SURELY_UTF8 = re.compile("[\u3000-\u9fff\uff00-\uffef]+|[A-Za-z]+[À-ÿ][A-Za-z]*|[À-ÿ][a-z]{2,}")


def guess_legacy_encoding(data: bytes, name: str, line: int) -> tuple[str, str]:
    """The encoding, and a notice that shows how it reads. `line` is the first that is not UTF-8."""
    words = [match[0] for match in islice(_HIGH_WORD.finditer(data), 4000)]
    if _is_damaged_utf8(data, words):
        raise error_at(name, line, _damaged("UTF-8"))
    sample = b" ".join(words)[:40000]
    readings, faults = {}, {}
    for encoding in _SUPPORTED:
        try:
            data.decode(encoding)
            readings[encoding] = sample.decode(encoding, "replace")
        except UnicodeDecodeError as error:
            faults[encoding] = error.start
    if "cp1252" in readings:
        del readings["latin-1"]  # the same, but for control codes in place of punctuation
    everyday = {encoding: _everyday_share(text, encoding) for encoding, text in readings.items()}
    floor = max(0.7, max(everyday.values()) - 0.1)
    likely = _least_chaotic(sample, [x for x, share in everyday.items() if share >= floor])
    if len(likely) == 1:
        return likely[0], (
            f"the encoding was guessed to be {likely[0]}, which gives "
            f"{quote(readings[likely[0]][:16])}; if that is wrong, pass --encoding"
        )
    for encoding in () if likely else (x for x in _CHINESE if x in faults):
        text = sample.decode(encoding, "replace")
        if len(text) > 20 * text.count("\ufffd") and _everyday_share(text, encoding) >= 0.85:
            raise error_at(name, 1 + data.count(b"\n", 0, faults[encoding]), _damaged(encoding))
    choices = ", ".join(f"{x} gives {quote(readings[x][:8])}" for x in likely or readings)
    raise error_at(
        name,
        line,
        f"not UTF-8, and the encoding cannot be told ({choices}). Pass --encoding with one of "
        "these or another, such as shift_jis, euc_kr or cp1251",
    )


def _damaged(encoding: str) -> str:
    return (
        f"the file is {encoding}, but this line is not: it is damaged, or was added from a file in "
        "another encoding. Mend it, or name the encoding with --encoding"
    )


def _least_chaotic(sample: bytes, encodings: list[str]) -> list[str]:
    from charset_normalizer import from_bytes

    chaos = {}
    for encoding in encodings:
        match = from_bytes(sample, cp_isolation=[encoding], threshold=1.0).best()
        if match is not None:
            chaos[encoding] = match.chaos
    return [x for x in chaos if chaos[x] <= min(chaos.values()) + 0.02] or encodings


def _is_damaged_utf8(data: bytes, words: list[bytes]) -> bool:
    text = data.decode("utf-8", "replace")
    bad = text.count("\ufffd")
    good = len(text) - len(text.encode("ascii", "ignore")) - bad
    # Two bytes of GBK are often valid UTF-8 by chance. Whole words in Chinese, or in Latin letters
    # with an accent, hardly ever are.
    whole = sum(bool(_SURELY_UTF8.fullmatch(word.decode("utf-8", "replace"))) for word in words)
    return (good > 3 * bad and good > 5) or 10 * whole > len(words)


@cache
def _everyday_characters() -> tuple[frozenset[str], frozenset[str]]:
    """Punctuation and the first, frequent level of GB 2312 and of Big5."""

    def block(encoding: str, *ranges: range) -> frozenset[str]:
        codes = (code.to_bytes(2, "big") for codes in ranges for code in codes)
        return frozenset(code.decode(encoding, "ignore") for code in codes)

    marks = block("gb2312", range(0xA1A1, 0xA1C0), range(0xA3A1, 0xA3FF)) | set("—·‧．∶℃○")
    return (
        marks | block("gb2312", range(0xB0A1, 0xD7FA)),
        marks | block("big5", range(0xA140, 0xA180), range(0xA440, 0xC67F)),
    )


def _everyday_share(text: str, encoding: str) -> float:
    runs = list(re.finditer(r"[^\0-\x7f]+", text))
    total = max(1, sum(len(run[0]) for run in runs))

    def by_letter(run: re.Match[str]) -> bool:
        around = text[run.start() - 1 : run.start()] + text[run.end() : run.end() + 1]
        return any(character.isalpha() for character in around)

    if encoding in ("cp1252", "latin-1"):
        # Accents come one or two at a time, among plain letters.
        fitting = (run for run in runs if len(run[0]) <= (3 if by_letter(run) else 1))
        return sum(len(run[0]) for run in fitting if _WESTERN.fullmatch(run[0])) / total
    # A lone Han character inside a Latin word is an accent that has swallowed the next letter.
    han = "".join(run[0] for run in runs if len(run[0]) > 1 or not by_letter(run))
    if _is_korean_or_japanese(han, encoding):
        return 0.0
    simplified, traditional = _everyday_characters()
    scripts = (simplified, traditional) if encoding == "gb18030" else (traditional,)
    return max(sum(character in script for character in han) for script in scripts) / total


def _is_korean_or_japanese(han: str, encoding: str) -> bool:
    """EUC-KR and EUC-JP read as everyday Han characters, but from only part of the code table.

    Hangul never has a first byte past C8, and neither has a second byte below A1. In real Chinese
    each is true of only six characters in ten.
    """
    codes = [character.encode(encoding, "ignore") for character in set(han)]
    if len(codes) < 14:
        return False
    if encoding == "gb18030":
        return 20 * sum(code >= b"\xc9" for code in codes) < len(codes)
    return all(code[1:] >= b"\xa1" for code in codes)
