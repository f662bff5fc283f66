"""Whether a file's tokens are words, and so can train a segmenter."""

import re
from collections import Counter
from collections.abc import Sequence

from chaincrf.corpus.containers.source import Source
from chaincrf.corpus.formats.tags import share
from chaincrf.text.tokens import count_unspaced

_ENOUGH_TOKENS = 30
_LONGEST_WORD = 4  # in Chinese characters
_PAUSE = re.compile("[，。；！？、]")


def vocabulary_of(tokens: Sequence[str]) -> Counter[str]:
    """The counts of a few thousand tokens from all over a file."""
    return Counter(tokens[:: len(tokens) // 4000 | 1])


def are_characters(vocabulary: Counter[str], *, said_to_be_words: bool) -> bool:
    """Whether the tokens are single characters, a few stray ones and foreign words aside."""
    lengths = Counter[int]()
    for token, count in vocabulary.items():
        lengths[min(2, count_unspaced(token))] += count
    if said_to_be_words and vocabulary.total() < _ENOUGH_TOKENS:
        return False
    if not lengths[1] and not lengths[2]:
        is_clear = vocabulary.total() >= _ENOUGH_TOKENS or " " in vocabulary
        return is_clear and share(vocabulary, lambda x: x[1:]) < 0.01
    # Half of modern Chinese words are single characters, but nineteen in twenty of classical ones.
    return lengths[1] > (100 if said_to_be_words else 10) * lengths[2]


def are_clauses(vocabulary: Counter[str], source: Source) -> bool:
    """Whether over 5% of the tokens are whole clauses and not words. If so, give a note."""
    if found := share(vocabulary, _is_clause) > 0.05:
        source.log.add("words", "many tokens are whole clauses, so they cannot train a segmenter")
    return found


def is_too_long(token: str, longest: int) -> bool:
    # Thai and its neighbours spell a word with many more characters than Chinese does.
    longest *= 3 if "\u0e00" <= token[0] <= "\u17ff" else 1
    return len(token) > longest and count_unspaced(token) > longest


def is_phrase(text: str) -> bool:
    """Whether a text is more than one word, to judge by its spaces or its length."""
    return " " in text or (bool(text) and is_too_long(text, _LONGEST_WORD))


def _is_clause(token: str) -> bool:
    return is_too_long(token, 8) or bool(_PAUSE.search(token) and count_unspaced(token) > 1)
