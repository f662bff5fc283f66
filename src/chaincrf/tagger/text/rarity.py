"""Counts the distinct sentences that hold something, so that a model can forget what is rare.

A model folder may be shared when its training text may not, so no table of it keeps a rare item.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain, count
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

LEAST_SENTENCES = 2
"""An item in fewer distinct sentences is rare. At 3, a small corpus loses over a point of F1."""
_MOST_DIGITS = 5

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_NOT_DIGITS = re.compile(r"\D+")
_Item = TypeVar("_Item", bound=Hashable)


def is_long_number(word: str) -> bool:
    """Whether the word could be a telephone or identity number, which is never kept.

    Zeros and ones alone do not count: attributes write 0 for any digit, and clusters are binary.
    """
    digits = _NOT_DIGITS.sub("", word)
    return len(digits) > _MOST_DIGITS and bool(digits.strip("01"))


def sentence_numbers(sentences: Sequence[Sequence[str]]) -> NDArray[np.int64]:
    """A number for each sentence. Copies share one, even in other case, spacing or punctuation."""
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    # Upper case first, since it merges letters that lower case keeps apart, such as i and ı.
    texts = (_NOT_ALPHANUMERIC.sub("", "".join(units).upper().casefold()) for units in sentences)
    return np.fromiter(map(numbers.__getitem__, texts), np.int64, len(sentences))


def common(
    sentences: Sequence[Sequence[str]], items: Iterable[Iterable[_Item]]
) -> dict[_Item, int]:
    """Those of the sentences' `items` that are not rare, each with its count of sentences."""
    held: defaultdict[int, set[_Item]] = defaultdict(set)
    for number, own in zip(sentence_numbers(sentences).tolist(), items, strict=True):
        held[number].update(own)
    counts = Counter(chain.from_iterable(held.values()))
    return {item: times for item, times in counts.items() if times >= LEAST_SENTENCES}


def common_keys(
    keys: NDArray[np.int64], numbers: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The keys that are not rare, and their counts. `numbers` has each key's sentence number."""
    different, which = np.unique(keys, return_inverse=True)
    pairs = np.sort(which << 32 | numbers)
    counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] >> 32)
    is_common = counts >= LEAST_SENTENCES
    return different[is_common], counts[is_common]
