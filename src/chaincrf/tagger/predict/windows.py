"""Decodes passages of any length. The encoder reads a long one in windows that overlap.

One CRF then runs across the windows, so spans, scores and alternatives need no stitching.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from chaincrf.tagger.predict.predictor import Array, Prediction, Predictor, Query
from chaincrf.tagger.text.units import View
from chaincrf.text.graphemes import joints
from chaincrf.text.subwords import windows

_LEAST_WINDOW, _LEAST_OVERLAP = 64, 16  # in units


def decode_passages(model: Predictor, passages: Sequence[View], query: Query) -> list[Prediction]:
    """The prediction for each passage, in order."""
    is_long = [len(x.units) > _LEAST_WINDOW and _is_long(model, x) for x in passages]
    # An encoder that sees only the nearest units gives the same scores without windows.
    needs_windows = any(is_long) and model.kind not in ("linear", "cnn")
    if not needs_windows and (best := model.best(passages, query)) is not None:
        return best
    short = [x for x, skipped in zip(passages, is_long, strict=True) if not skipped]
    long = [x for x, chosen in zip(passages, is_long, strict=True) if chosen]
    found = model.best(short, query) if short and needs_windows else None
    from chaincrf.tagger.predict.decoding import decode

    of_short = iter(decode(model, short, query) if found is None else found)
    of_long = iter(decode(model, long, query, _emissions(model, long, query)))
    return [next(of_long if chosen else of_short) for chosen in is_long]


def split_between_spans(model: Predictor, passage: View, query: Query, size: int) -> Iterator[View]:
    """A long passage in parts of about `size` units or one window, cut where no span crosses."""
    if (length := len(passage.units)) <= size or not _is_long(model, passage):
        yield passage
        return
    reach = _window(model, passage) // 2
    size = max(size, 2 * reach)
    start, stop = passage.locate(0, length)
    for middle in range(size, length - reach, size):
        if (cut := _free_offset(model, passage, query, middle, reach)) is not None:
            yield from model.passages.part(passage, start, cut)
            start = cut
    yield from model.passages.part(passage, start, stop)


def _free_offset(
    model: Predictor, passage: View, query: Query, middle: int, reach: int
) -> int | None:
    """The offset nearest to the unit `middle` that is inside no word, entity or grapheme.

    It tags the `reach` units on each side, and looks only at the inner half of them.
    """
    start, stop = passage.locate(middle - reach, middle + reach)
    around = list(model.passages.part(replace(passage, listed=()), start, stop))
    inside: set[int] = set()
    for found in decode_passages(model, around, query._replace(top_k=None, entropy=False)):
        for span in (*(found.words or ()), *(found.entities or ())):
            inside.update(range(span[0] + 1, span[1]))
    near = range(middle - reach // 2, middle + reach // 2)
    for at in sorted(near, key=lambda at: abs(at - middle)):
        offset, _ = passage.locate(at, at + 1)
        is_free = offset not in inside and passage.can_cut_at(offset)
        if is_free and not joints(passage.text[offset - 1 : offset + 1]):
            return offset
    return None


def _is_long(model: Predictor, passage: View) -> bool:
    start, stop = passage.locate(0, len(passage.units))
    return stop - start > model.passages.longest


def _window(model: Predictor, passage: View) -> int:
    """How many of the passage's units are about as long as a training text."""
    start, stop = passage.locate(0, len(passage.units))
    characters = model.passages.size or model.passages.longest // 2
    return max(_LEAST_WINDOW, len(passage.units) * characters // (stop - start))


def _emissions(model: Predictor, passages: Sequence[View], query: Query) -> list[dict[str, Array]]:
    """Each passage's emissions. A unit's come from the window that gives it the most context."""
    views, kept_parts = [], []
    for index, passage in enumerate(passages):
        size = _window(model, passage)
        for seen, kept in windows(len(passage.units), size, max(_LEAST_OVERLAP, size // 8)):
            part = slice(seen.start, seen.stop)
            values = passage.values and passage.values[part]
            views.append(View(passage.text, passage.units[part], values=values))
            kept_parts.append((index, kept, seen.start))
    emissions: list[dict[str, Array]] = [{} for _ in passages]
    for number, found in model.emissions_of_each(views, query):
        index, kept, first = kept_parts[number]
        own = emissions[index]
        for task, row in found.items():
            if task not in own:
                own[task] = np.empty((len(passages[index].units), row.shape[1]), np.float32)
            own[task][kept.start : kept.stop] = row[kept.start - first : kept.stop - first]
    return emissions
