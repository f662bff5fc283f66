"""The words for a search index: the segmenter's own, and others inside and across them."""

from collections.abc import Sequence

from chaincrf.tagger.predict.predictor import Predictor
from chaincrf.tagger.terms.dictionary import BANNED, Dictionary
from chaincrf.tagger.terms.matcher import splits_run
from chaincrf.tagger.text.units import View, is_inside


def search_spans(
    model: Predictor, view: View, words: Sequence[tuple[int, int]], dictionary: Dictionary | None
) -> list[tuple[int, int]]:
    """The `words`, the known or listed words that join several of them, and those inside either.

    A match that takes part of one word and runs on into the next is there by chance.
    """
    units = view.units
    (matches,) = model.find(model.word_matcher, [units])
    if lexicon := model.features and model.features.lexicon:
        matches += model.find(lexicon.matcher, [[*map(str.lower, units)]])[0]
    banned = set()
    if dictionary:
        matches += model.find(dictionary.matcher, [units])[0]
        banned = {(start, stop) for start, stop, kind in matches if kind == BANNED}
    candidates = {
        view.locate(first, after)
        for first, after in {match[:2] for match in matches} - banned
        if after - first > 1 and not splits_run(units, first, after)
    }
    spans, reach = [], 0
    for start, stop in sorted(candidates.union(words), key=lambda span: (span[0], -span[1])):
        if stop <= reach or not (is_inside(words, start) or is_inside(words, stop)):
            spans.append((start, stop))
            reach = max(reach, stop)
    return sorted(spans)
