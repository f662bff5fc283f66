"""Makes up text from a built-in encoder's counts of units and of pairs of units."""

from collections import Counter, defaultdict
from itertools import accumulate
from random import Random

from chaincrf.tagger.features.attributes import describe
from chaincrf.tagger.features.templates import UNIT, Features, Template

_PAIR, _FORM = Template("lower", (0, 1)), Template("form")
_EDGE = ""
"""Stands before and after each sentence."""


class _Choice:
    """Draws strings in proportion to their counts."""

    def __init__(self, counts: Counter[str]) -> None:
        self._items, self._sums = list(counts), list(accumulate(counts.values()))
        self.total = counts.total()

    def draw(self, random: Random) -> str:
        return random.choices(self._items, cum_weights=self._sums)[0]


def sample_sentences(
    features: Features, count: int, longest: int, random: Random
) -> list[list[str]]:
    """Random walks over the pairs. Where a rare pair would follow, any unit may."""
    units = Counter({unit: times for (unit,), times in features.listed(UNIT) if unit != _EDGE})
    if not units:
        return []
    pairs: defaultdict[str, Counter[str]] = defaultdict(Counter)
    unpaired = units.copy()
    for (first, second), times in features.listed(_PAIR):
        if first or second:
            pairs[first][second] = times
            unpaired[second] -= times
    after = {first: _Choice(seconds) for first, seconds in pairs.items()}
    anywhere, forms = _Choice(+unpaired or units), _forms(features)

    def walk() -> list[str]:
        sentence, unit = list[str](), _EDGE
        while len(sentence) < longest:
            is_paired = unit in after and random.random() * units[unit] < after[unit].total
            unit = (after[unit] if is_paired else anywhere).draw(random)
            if unit == _EDGE:
                break
            sentence.append(forms[unit].draw(random) if unit in forms else unit)
        return sentence

    return [walk() for _ in range(count)]


def _forms(features: Features) -> dict[str, _Choice]:
    """For each word in lower case, the ways in which it was written."""
    forms: defaultdict[str, Counter[str]] = defaultdict(Counter)
    if _FORM in features.tables:
        for (form,), times in features.listed(_FORM):
            forms[describe([form])("lower")[0]][form] = times
    return {lower: _Choice(counts) for lower, counts in forms.items()}
