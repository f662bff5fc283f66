"""Changes some training sentences in each epoch, so that a model copes with text as it is typed.

The changed sentences are not counted as features are, so they make no rare word seem common.
"""

from collections.abc import Callable, Sequence

import numpy as np

from chaincrf.tagger.text.units import Units
from chaincrf.tagger.train.examples import Example

_STOPS = ".!?。।۔؟"
_SHARE_WITHOUT_STOP = 0.15
_LONGEST_MINOR_WORD = 3


def _capitalised(word: str) -> str:
    return word[:1].upper() + word[1:]


def _as_in_a_headline(word: str) -> str:
    return _capitalised(word) if len(word) > _LONGEST_MINOR_WORD else word


_SHARES: dict[Callable[[str], str], float] = {
    str.lower: 0.1,
    str.upper: 0.05,
    _capitalised: 0.03,
    _as_in_a_headline: 0.03,
}


def varied(examples: Sequence[Example], random: np.random.Generator) -> list[Units]:
    """Each example's units: some in another letter case, and some without their final stop."""
    changes, shares = [*_SHARES, None], [*_SHARES.values(), 1 - sum(_SHARES.values())]
    choices = random.choice(len(changes), len(examples), p=shares).tolist()
    cuts = (random.random(len(examples)) < _SHARE_WITHOUT_STOP).tolist()
    sentences = []
    for example, choice, cut in zip(examples, choices, cuts, strict=True):
        units = example.view.units
        if change := changes[choice]:
            units = _recased(units, change)
        sentences.append(units[:-1] if cut and _ends_in_stop(example) else units)
    return sentences


def _recased(units: Units, change: Callable[[str], str]) -> Units:
    if not isinstance(units, str):
        return [*map(change, units)]
    # A character model's labels need the length to stay, and ß becomes SS.
    return " ".join(new if len(new := change(x)) == len(x) else x for x in units.split(" "))


def _ends_in_stop(example: Example) -> bool:
    """Whether the last unit is a stop that is a word of its own, and in no entity."""
    view, sentence = example.view, example.sentence
    if (size := len(view.units)) < 2 or view.units[-1].strip(_STOPS):
        return False
    start, stop = view.locate(size - 1, size)
    is_own_word = not sentence.has_words or sentence.offsets[-1] == (start, stop)
    is_known = all(end < start for _, _, end in sentence.unknown)
    return is_own_word and is_known and all(x.stop <= start for x in sentence.entities or ())
