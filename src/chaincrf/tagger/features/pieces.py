"""A pretrained encoder's input: windows of sub-word pieces, and each unit's place among them.

torch and ONNX Runtime both read their input from here.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chaincrf.tagger.text.units import Units
from chaincrf.text.batching import padded, sorted_batches
from chaincrf.text.splitters import Pieces, Splitter, load_splitter
from chaincrf.text.subwords import windows

Integers = NDArray[np.int64]

SHORTEST_PASS = 8
"""Models that pool along the text (CANINE, Funnel) fail on fewer positions."""
# A unit has pieces of its own; or it opens, closes or lies inside a piece that it shares; or the
# tokenizer did not know it, or dropped it.
OWN, _OPENS, _CLOSES, _INSIDE, _UNKNOWN, _DROPPED = PLACES = range(6)
SPELLINGS = 4096
_FILE = "encoder.json"


@dataclass(frozen=True)
class Settings:
    """What `encoder.json` holds: all but the tokenizer and the weights."""

    unit: str
    width: int
    window: int
    """Pieces of text in a window, not counting `prefix` and `suffix`."""
    prefix: list[int]
    suffix: list[int]
    padding: int
    unknown: int | None
    ignores_padding: bool
    unused: list[str]
    dropout: float
    config: dict[str, Any]
    pooling: str | None = None
    """For a model from `chaincrf.hf`, whose units share no piece: "first", "last" or "mean"."""


class Prepared(NamedTuple):
    windows: Integers
    """(N, S): the ids of each window, with its special tokens."""
    ends: Integers
    """(L, 2): each unit's first and last piece, as indices into the flattened windows."""
    details: Integers
    """(L, 3): what `_details` gives for each unit."""


class PieceReader(NamedTuple):
    """Reads a long text in overlapping windows, and takes each piece where it has most context."""

    settings: Settings
    splitter: Splitter

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self.settings)), encoding="utf-8")
        self.splitter.save(folder)

    @classmethod
    def load(cls, folder: Path) -> PieceReader:
        saved = json.loads((folder / _FILE).read_bytes())
        saved.pop("name", None)  # Versions 1 and 2 named the encoder's folder.
        settings = Settings(**saved)
        return cls(settings, load_splitter(folder, settings.unknown))

    def split(self, sentences: Sequence[Units]) -> list[Pieces]:
        settings = self.settings
        if settings.pooling:
            stand_in = settings.padding if settings.unknown is None else settings.unknown
            return [self.splitter.split_apart(units, stand_in) for units in sentences]
        return self.splitter.split(sentences, " " if settings.unit == "word" else "")

    def prepare(self, sentences: Sequence[Units]) -> list[Prepared]:
        return list(map(self._prepare, sentences, self.split(sentences)))

    def _prepare(self, units: Units, pieces: Pieces) -> Prepared:
        settings = self.settings
        # If the tokenizer dropped every unit, they all take the vector of one unknown piece.
        ids = pieces.ids or [settings.unknown or 0]
        rows: list[list[int]] = []
        indices: list[int] = []
        window_ends: list[int] = []
        for seen, kept in windows(len(ids), settings.window, settings.window // 4):
            row = settings.prefix + ids[seen.start : seen.stop] + settings.suffix
            shift = len(rows) * len(row) + len(settings.prefix) - seen.start
            indices += range(kept.start + shift, kept.stop + shift)
            window_ends += [seen[-1] + shift] * len(kept)
            rows.append(row)
        owned = [own or [max(own.start - 1, 0)] for own in pieces.of_units]
        ends = np.array([(indices[own[0]], indices[own[-1]]) for own in owned], np.int64)
        if settings.pooling is None:
            details = np.array(list(_details(units, pieces, settings.unknown)), np.int64)
            return Prepared(np.array(rows, np.int64), ends, details)
        if settings.pooling == "mean":  # over those of its pieces that the first one's window has
            ends[:, 1] = [min(indices[x[0]] + len(x) - 1, window_ends[x[0]]) for x in owned]
        else:
            ends = ends[:, [0, 0] if settings.pooling == "first" else [1, 1]]
        return Prepared(np.array(rows, np.int64), ends, np.full((len(ends), 3), OWN, np.int64))

    def collate(self, prepared: Sequence[Prepared]) -> dict[str, Integers]:
        """All windows' `ids` and `mask` (N, S), and the sentences' padded `ends` and `details`."""
        rows = [window for sentence in prepared for window in sentence.windows]
        ids = padded(rows, self.settings.padding, SHORTEST_PASS)
        first_rows = accumulate((len(sentence.windows) for sentence in prepared), initial=0)
        ends = []
        for sentence, first_row in zip(prepared, first_rows, strict=False):
            row, column = np.divmod(sentence.ends, sentence.windows.shape[1])
            ends.append((first_row + row) * ids.shape[1] + column)
        lengths = np.array([len(window) for window in rows])
        return {
            "ids": ids,
            "mask": (np.arange(ids.shape[1]) < lengths[:, None]).astype(np.int64),
            "ends": padded(ends),
            "details": padded([sentence.details for sentence in prepared]),
        }

    def passes(
        self, lengths: Sequence[int], budget: int, *, pad: bool = True
    ) -> Iterator[tuple[list[int], slice]]:
        """Index the windows of these lengths that run together: at most `budget` positions."""
        sizes = [max(length, SHORTEST_PASS) for length in lengths]
        # A model that padding leaks into only gets windows of one length together.
        least_share = 0.5 if pad and self.settings.ignores_padding else 1.0
        for rows in sorted_batches(sizes, budget, least_share=least_share):
            yield rows, slice(sizes[rows[0]])


def spelling(unit: str) -> int:
    return zlib.crc32(unit.encode(errors="surrogatepass")) % SPELLINGS


def _details(units: Units, pieces: Pieces, unknown: int | None) -> Iterator[tuple[int, int, int]]:
    """Each unit's place, its rank in a run of merged or dropped units, and its spelling's hash."""
    ranges = pieces.of_units
    rank = 0
    for index, (unit, own) in enumerate(zip(units, ranges, strict=True)):
        shares_left = index > 0 and ranges[index - 1].stop > own.start
        shares_right = any(
            after and after.start < own.stop for after in ranges[index + 1 : index + 2]
        )
        if not own:
            place = _DROPPED
        elif shares_left:
            place = _INSIDE if shares_right else _CLOSES
        elif shares_right:
            place = _OPENS
        else:
            place = _UNKNOWN if pieces.ids[own[-1]] == unknown else OWN
        rank = rank + 1 if place in (_INSIDE, _CLOSES, _DROPPED) else 0
        yield place, rank, spelling(unit)
