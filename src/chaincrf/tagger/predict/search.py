"""The words for a search index: the segmenter's own, and others inside and across them."""

from bisect import bisect
from collections.abc import Sequence

from chaincrf.tagger.predict.predictor import Predictor
from chaincrf.tagger.terms.dictionary import BANNED, Dictionary
from chaincrf.tagger.terms.matcher import splits_run
from chaincrf.tagger.text.units import View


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
        matches += (listed := model.find(dictionary.matcher, [units])[0])
        banned = {(start, stop) for start, stop, kind in listed if kind == BANNED}
    candidates = {(start, stop) for start, stop, _ in matches if stop - start > 1} - banned
    if view.offsets is not None:
        candidates = {view.locate(*span) for span in candidates}
    starts, stops = {start for start, _ in words}, {stop for _, stop in words}
    spans, reach = [*words], 0
    for start, stop in sorted(candidates.difference(words), key=lambda span: (span[0], -span[1])):
        is_whole = start in starts and stop in stops
        if not (is_whole or stop <= reach or stop <= words[bisect(words, (start + 1,)) - 1][1]):
            continue
        if not splits_run(units, view.unit_at(start), view.unit_at(stop)):
            spans.append((start, stop))
            reach = max(reach, stop)
    return sorted(spans)
