"""Finds graphemes: runs of code points that show as one character, such as a flag or an emoji."""

import re

# Each code point in these ranges is a grapheme by itself, as in most Latin and Chinese text.
SIMPLE = "\0-\u02ff\u2010-\u2027\u3000-\u3029\u4e00-\u9fff\uff01-\uff5e"
_MAY_JOIN = re.compile(f"[^{SIMPLE}]")


def joints(text: str) -> list[int]:
    """The offsets that lie inside a grapheme, except those next to white space."""
    if not _MAY_JOIN.search(text):
        return []
    import regex  # Imported late, since that takes as long as loading a model.

    # \X alone takes quadratic time on a run of flags, which the first alternative avoids.
    graphemes = regex.findall(r"\p{RI}{2}(?=\p{RI})|\X", text)
    if len(graphemes) == len(text):
        return []
    found, start = [], 0
    for grapheme in graphemes:
        inside = range(start + 1, start := start + len(grapheme))
        found += [at for at in inside if not (text[at - 1].isspace() or text[at].isspace())]
    return found
