"""Tags a passage again where an entity runs across the model's own words by chance.

Not every entity is made of whole words. A name may lie inside a word, as 华 does in 驻华, and the
segmenter may have misread it. So only an unsure entity yields, and only if it takes part of one
word and runs on into another, as 马上海 does in 马上/海边.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chaincrf.tagger.predict.predictor import Prediction, Predictor, Query
from chaincrf.tagger.predict.windows import decode_passages
from chaincrf.tagger.text.units import View

_SURE = 0.7
"""An entity's probability before calibration, after which it scores about a half."""


def undo_chance_entities(
    model: Predictor, passages: Sequence[View], found: list[Prediction], query: Query
) -> None:
    """Replace each prediction that has such an entity by one in which none cuts those words."""
    again = {}
    for index, (passage, prediction) in enumerate(zip(passages, found, strict=True)):
        if prediction.entities and (offsets := [*_inside_cut_words(prediction)]):
            again[index] = replace(passage, uncut=tuple(map(passage.unit_at, offsets)))
    if again:
        for index, new in zip(again, decode_passages(model, [*again.values()], query), strict=True):
            found[index] = new


def _inside_cut_words(prediction: Prediction) -> Iterator[int]:
    """The offsets inside each word that a chance entity cuts."""
    words = prediction.words or []
    for start, stop, _, score in prediction.entities or ():
        if (score or 0.0) >= _SURE:
            continue
        touched = words[bisect_left(words, (start + 1,)) - 1 : bisect_left(words, (stop,))]
        for first, after in touched:
            if len(touched) > 1 and (first < start or after > stop):
                yield from range(first + 1, after)
