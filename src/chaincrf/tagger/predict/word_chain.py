"""The segmenter's chain with a dictionary's bonuses, which are for whole words.

Four tags cannot hold such a score, since the last character does not know where its word began. So
here each tag also counts the word's characters so far, up to the longest match. Each segmentation
is still one path, and the alternatives, probabilities and entropy are exact.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chaincrf.tagger.predict.predictor import Array
from chaincrf.tagger.terms.dictionary import BANNED, BONUS_A_UNIT, BONUS_A_WORD, IN_LEXICON
from chaincrf.tagger.text.allowed_tags import BEGIN, END, MIDDLE, SINGLE

PENALTY = 1000.0
"""What a forbidden tag or a banned word costs. It is finite, so that a listed word's bonus can
make up for a space inside it, and so that a banned word that cannot be cut stays."""

# A bonus shrinks by up to `_DOUBT` nats, as the model's cost of making the match one word grows.
_DOUBT, _MOST_COST = 3.0, 25.0
# The bonus a character, less one, of a match that the model has weighed already as a term of its
# lexicon, and of a match inside a longer one, since parts must not beat their whole.
_SMALL_BONUS = 0.2


class WordChain(NamedTuple):
    emissions: Array
    moves: list[Array]
    places: Array
    """For each of the chain's tags, its place in a word."""


def word_chain(
    emissions: Array, moves: Sequence[Array], mask: Array, allowed: Array, matches: Array
) -> WordChain:
    """Add the bonuses to a segmenter's scores. Each match is a row, a start, a stop and a kind."""
    scores = np.where(allowed, emissions, emissions - PENALTY)
    rows, starts, stops, kinds = matches.T
    sizes = stops - starts
    costs = _cost_of_joining(scores, moves, mask, matches)
    capped = np.minimum(costs, _MOST_COST)
    full = BONUS_A_WORD + BONUS_A_UNIT * sizes - _DOUBT * capped / (capped + _DOUBT)
    are_small = _are_inner(matches, mask) | (kinds >= IN_LEXICON)
    bonuses = costs + np.where(are_small, _SMALL_BONUS * (sizes - 1), full)
    longest = sizes.max()
    places = np.array([BEGIN, SINGLE, *[MIDDLE, END] * longest])
    before, ends_word = np.divmod(np.arange(len(places)), 2)  # `before` counts characters
    follows = before == np.where(ends_word, 0, np.minimum(before + 1, longest))[:, None]
    transitions = np.where(follows, moves[0][np.ix_(places, places)], np.float32(-np.inf))
    start = np.where(before == 0, moves[1][places], np.float32(-np.inf))
    scores = scores[:, :, places]
    scores[rows, stops - 1, 2 * sizes - 1] += np.where(kinds == BANNED, -PENALTY, bonuses)
    return WordChain(scores, [transitions, start, moves[2][places]], places)


def _are_inner(matches: Array, mask: Array) -> Array:
    """Whether each match lies inside a longer one that is not banned."""
    rows, starts, stops, kinds = matches.T
    reach = np.zeros((len(mask), 1 + mask.shape[1]), np.int64)  # of the matches that start before
    np.maximum.at(reach, (rows, starts + 1), np.where(kinds == BANNED, 0, stops))
    reach = np.maximum.accumulate(reach, axis=1)
    are_inner: Array = (reach[rows, starts] >= stops) | (reach[rows, starts + 1] > stops)
    return are_inner


def _cost_of_joining(scores: Array, moves: Sequence[Array], mask: Array, matches: Array) -> Array:
    """How much less each match scores as one word than when it is cut in the best way."""
    rows, starts, stops, _ = matches.T
    transitions, start, end = (x.astype(np.float64) for x in moves)
    # The most that the moves around a match gain if it starts, or ends, with a single character.
    outer = transitions[np.ix_([END, SINGLE], [BEGIN, SINGLE])]
    entering = np.where(starts == 0, start[SINGLE] - start[BEGIN], np.diff(outer, axis=1).max())
    is_last = stops == mask.sum(1)[rows]
    leaving = np.where(is_last, end[SINGLE] - end[END], np.diff(outer, axis=0).max())
    sizes, best = stops - starts, scores[rows, starts] + np.array([0, -np.inf, -np.inf, 0])
    whole = best[:, BEGIN].copy()
    best[:, SINGLE] += entering
    for step in range(1, sizes.max()):
        (longer,) = (sizes > step).nonzero()
        here = scores[rows[longer], starts[longer] + step]
        best[longer] = (best[longer, :, None] + transitions).max(1) + here
        place = np.where(sizes[longer] == step + 1, END, MIDDLE)
        move = transitions[BEGIN if step == 1 else MIDDLE, place]
        whole[longer] += move + here[np.arange(len(longer)), place]
    return np.where(sizes > 1, np.maximum(best[:, END], best[:, SINGLE] + leaving) - whole, 0)
