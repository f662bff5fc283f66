"""Any Hugging Face encoder: one vector for each character or word, in a text of any length."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from chaincrf.errors import InputError
from chaincrf.hf.encoder import architecture
from chaincrf.hf.splitters import (
    Pieces,
    Splitter,
    load_splitter,
    special_frame,
    splitter_for,
    window_size,
)
from chaincrf.tagger.features.recipe import TrainingDefaults
from chaincrf.tagger.network.encoders import hf_model
from chaincrf.tagger.network.encoders.base import Batch, Encoder
from chaincrf.tagger.text.rarity import common
from chaincrf.tagger.text.units import Columns, Units
from chaincrf.text.batching import sorted_batches
from chaincrf.text.subwords import windows

_FILE = "encoder.json"
_PIECES_A_PASS = 8192

# A unit has pieces of its own; or it opens, closes or lies inside a piece that it shares; or the
# tokenizer did not know it, or dropped it.
_OWN, _OPENS, _CLOSES, _INSIDE, _UNKNOWN, _DROPPED = _PLACES = range(6)
_SPELLINGS = 4096
_DETAIL_WIDTH = 64


@dataclass(frozen=True)
class _Settings:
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


class _Prepared(NamedTuple):
    windows: list[Tensor]
    """The ids of each window, with its special tokens."""
    ends: Tensor
    """(L, 2): each unit's first and last piece, as indices into the concatenated windows."""
    details: Tensor
    """(L, 3): what `_details` gives for each unit."""


class _Details(nn.Module):
    """Tells apart the units that the tokenizer merged, dropped or did not know.

    Such a unit takes the vector of the piece that it lies in or next to. That vector is scaled and
    shifted according to the unit's place in the piece, its rank there, and its spelling. So a
    linear head can give each character of one piece a different tag.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.places = nn.Embedding(len(_PLACES), _DETAIL_WIDTH)
        self.spellings = nn.Embedding(_SPELLINGS, _DETAIL_WIDTH)
        self.output = nn.Linear(_DETAIL_WIDTH, 2 * width, bias=False)
        nn.init.normal_(self.spellings.weight, std=0.5)
        # These train at the encoder's low rate, so the shift starts large enough for the heads to
        # use. The scale starts small, or it would hide the piece's own vector.
        scale, shift = self.output.weight.detach().chunk(2)
        nn.init.normal_(scale, std=0.02)
        nn.init.normal_(shift, std=0.1)

    def forward(self, vectors: Tensor, details: Tensor) -> Tensor:
        place, rank, spelling = details.unbind(-1)
        angles = rank[..., None] * torch.logspace(0, -4, _DETAIL_WIDTH // 2, device=rank.device)
        features = self.places(place) + self.spellings(spelling)
        features = features + torch.cat([angles.sin(), angles.cos()], -1)
        scale, shift = self.output(features * (place != _OWN)[..., None]).chunk(2, -1)
        adjusted: Tensor = vectors + vectors * scale + shift
        return adjusted


class PretrainedEncoder(Encoder):
    """A unit's vector is the mean of the vectors of its first and last piece.

    Long texts are read in overlapping windows. A piece's vector comes from the window that gives
    it the most context.
    """

    kind = "pretrained"
    defaults = TrainingDefaults(
        epochs=5, batch_size=16, encoder_lr=5e-5, head_lr=1e-3, crf_lr_multiplier=10.0, patience=3
    )

    def __init__(self, model: Any, splitter: Splitter, settings: _Settings) -> None:
        super().__init__()
        self.width = settings.width
        self.model = model
        self.details = _Details(settings.width)
        self.dropout = nn.Dropout(settings.dropout)
        self._splitter = splitter
        self._settings = settings
        # DistributedDataParallel waits for a gradient from every parameter that asks for one.
        for key in settings.unused:
            model.get_parameter(key).requires_grad_(False)
        self.train()

    @classmethod
    def build(
        cls, name: str, *, unit: str, dropout: float | None = None, layers: int | None = None
    ) -> PretrainedEncoder:
        """Load pretrained weights from a folder or the hub. `unit` is "char" or "word"."""
        (model, config, missing), tokenizer = hf_model.fetch(name, dropout, layers)
        padding = tokenizer.pad_token_id or 0
        try:
            prefix, suffix = special_frame(tokenizer)
            window = window_size(model, tokenizer) - len(prefix) - len(suffix)
            text = tokenizer.encode("a 1 b 2 c 3 d 4", add_special_tokens=False)[: window - 4]
            probed = hf_model.probe(model, prefix + text + suffix, padding)
        except Exception as error:  # A model for images or speech fails in its own way.
            raise InputError(f"{name} cannot serve as a text encoder: {error}") from error
        lacking = [
            k for k, w in model.named_parameters() if w in missing and k not in probed.unused
        ]
        if lacking:
            raise InputError(
                f"{name} lacks {len(lacking)} of the weights that its config describes, such as "
                f"{lacking[0]}. They would be random. Save the model again, with save_pretrained."
            )
        settings = _Settings(
            unit=unit,
            window=window,
            prefix=prefix,
            suffix=suffix,
            padding=padding,
            unknown=tokenizer.unk_token_id,
            dropout=0.1 if dropout is None else dropout,
            config=architecture(json.loads(config.to_json_string(use_diff=False))),
            **probed._asdict(),
        )
        built = cls(model, splitter_for(tokenizer), settings)
        if layers:
            # Fewer layers stay stable at a higher rate, and have more to learn.
            rate = cls.defaults.encoder_lr * min(max(12 / layers, 1), 3)
            built.defaults = replace(cls.defaults, encoder_lr=rate)
        return built

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self._settings)), encoding="utf-8")
        self._splitter.save(folder)

    @classmethod
    def load(cls, folder: Path) -> PretrainedEncoder:
        saved = json.loads((folder / _FILE).read_bytes())
        # Versions 1 and 2 named the encoder's folder.
        saved.pop("name", None)
        settings = _Settings(**saved | {"config": architecture(saved["config"])})
        model = hf_model.rebuild(settings.config, settings.unused, folder)
        return cls(model, load_splitter(folder, settings.unknown), settings)

    def embedding_parameters(self) -> list[nn.Parameter]:
        try:
            return [self.model.get_input_embeddings().weight]
        except NotImplementedError:  # CANINE hashes characters into several tables.
            tables = (m for m in self.model.modules() if isinstance(m, nn.Embedding))
            return [weight for table in tables for weight in table.parameters()]

    def freeze_rare(self, sentences: Sequence[Units]) -> None:
        """A row that differs from the pretrained one would show that its piece was in the text."""
        settings = self._settings
        split = self._splitter.split(sentences, " " if settings.unit == "word" else "")
        pieces = common(sentences, (settings.prefix + x.ids + settings.suffix for x in split))
        with suppress(NotImplementedError):  # CANINE has no row for each piece.
            _train_only(self.model.get_input_embeddings().weight, list(pieces))
        _train_only(self.details.spellings.weight, [*map(_spelling, common(sentences, sentences))])

    def prepare(self, sentences: Sequence[Units], columns: Columns = None) -> list[_Prepared]:
        split = self._splitter.split(sentences, " " if self._settings.unit == "word" else "")
        return [self._prepare(*pair) for pair in zip(sentences, split, strict=True)]

    def _prepare(self, units: Units, pieces: Pieces) -> _Prepared:
        settings = self._settings
        # If the tokenizer dropped every unit, they all take the vector of one unknown piece.
        ids = pieces.ids or [settings.unknown or 0]
        rows = []
        indices: list[int] = []
        offset = 0
        for seen, kept in windows(len(ids), settings.window, settings.window // 4):
            row = settings.prefix + ids[seen.start : seen.stop] + settings.suffix
            shift = offset + len(settings.prefix) - seen.start
            indices.extend(piece + shift for piece in kept)
            rows.append(torch.tensor(row))
            offset += len(row)
        anchors = (own or [max(own.start - 1, 0)] for own in pieces.of_units)
        ends = [(indices[own[0]], indices[own[-1]]) for own in anchors]
        details = list(_details(units, pieces, settings.unknown))
        return _Prepared(rows, torch.tensor(ends), torch.tensor(details))

    def collate(self, prepared: Sequence[_Prepared]) -> Batch:
        rows = [window for sentence in prepared for window in sentence.windows]
        ids = pad_sequence(rows, batch_first=True, padding_value=self._settings.padding)
        shortfall = max(0, hf_model.SHORTEST_PASS - ids.shape[1])
        ids = nn.functional.pad(ids, (0, shortfall), value=self._settings.padding)
        # A sentence's windows all have one length, so an index splits into a row and a column.
        first_rows = accumulate((len(sentence.windows) for sentence in prepared), initial=0)
        ends = []
        for sentence, first_row in zip(prepared, first_rows, strict=False):
            length = len(sentence.windows[0])
            ends.append(
                (first_row + sentence.ends // length) * ids.shape[1] + sentence.ends % length
            )
        tensors = {
            "ids": ids,
            "lengths": torch.tensor([len(window) for window in rows]),
            "ends": pad_sequence(ends, batch_first=True),
            "details": pad_sequence([sentence.details for sentence in prepared], batch_first=True),
        }
        lengths = torch.tensor([len(sentence.ends) for sentence in prepared])
        return Batch(torch.arange(int(lengths.max())) < lengths[:, None], tensors)

    def forward(self, batch: Batch) -> Tensor:
        ids, lengths = batch.tensors["ids"], batch.tensors["lengths"]
        mask = (torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]).long()
        pieces = self.details.output.weight.new_zeros(*ids.shape, self.width)
        sizes = lengths.clamp(min=hf_model.SHORTEST_PASS).tolist()
        # A model that padding leaks into only gets windows of one length together.
        least_share = 0.5 if self._settings.ignores_padding else 1.0
        for rows in sorted_batches(sizes, _PIECES_A_PASS, least_share=least_share):
            length = sizes[rows[0]]
            hidden = hf_model.run(self.model, ids[rows, :length], mask[rows, :length])
            pieces[rows, :length] = hidden.to(pieces.dtype)
        # Unlike indexing, `embedding` sums its gradient in a fixed order on any number of threads.
        vectors = nn.functional.embedding(batch.tensors["ends"], pieces.flatten(0, 1)).mean(2)
        output: Tensor = self.dropout(self.details(vectors, batch.tensors["details"]))
        return output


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
            place = _UNKNOWN if pieces.ids[own[-1]] == unknown else _OWN
        rank = rank + 1 if place in (_INSIDE, _CLOSES, _DROPPED) else 0
        yield place, rank, _spelling(unit)


def _spelling(unit: str) -> int:
    return zlib.crc32(unit.encode(errors="surrogatepass")) % _SPELLINGS


def _train_only(table: Tensor, rows: list[int]) -> None:
    is_trained = torch.zeros(len(table), 1)
    is_trained[rows] = 1
    table.register_hook(lambda grad: grad * is_trained.to(grad))  # type: ignore[no-untyped-call]
