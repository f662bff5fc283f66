"""What a reader sees as one character, such as a flag or a joined emoji."""

import re

# Nothing in these ranges joins a neighbour, so most Latin and Chinese text needs no closer look.
SIMPLE = "\0-\u02ff\u2010-\u2027\u3000-\u3029\u4e00-\u9fff\uff01-\uff5e"
_MAY_JOIN = re.compile(f"[^{SIMPLE}]")


def joints(text: str) -> list[int]:
    """The offsets that lie inside a grapheme. White space joins nothing."""
    if not _MAY_JOIN.search(text):
        return []
    import regex  # only now: it takes as long as loading a model

    # At each flag, \X alone would count all the flags before it.
    graphemes = regex.findall(r"\p{RI}{2}(?=\p{RI})|\X", text)
    if len(graphemes) == len(text):
        return []
    found, start = [], 0
    for grapheme in graphemes:
        inside = range(start + 1, start := start + len(grapheme))
        found += [at for at in inside if not (text[at - 1].isspace() or text[at].isspace())]
    return found
