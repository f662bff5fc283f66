"""Any Hugging Face encoder: one vector for each character or word, in a text of any length."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor, nn

from chaincrf.errors import InputError
from chaincrf.hf.encoder import architecture
from chaincrf.tagger.features.pieces import (
    OWN,
    PLACES,
    SPELLINGS,
    PieceReader,
    Prepared,
    Settings,
    spelling,
)
from chaincrf.tagger.features.recipe import TrainingDefaults
from chaincrf.tagger.network.encoders import hf_model
from chaincrf.tagger.network.encoders.base import Batch, Encoder
from chaincrf.tagger.text.rarity import common
from chaincrf.tagger.text.units import Columns, Units
from chaincrf.text.splitters import special_frame, splitter_for, window_size
from chaincrf.text.tokens import join

_PIECES_A_PASS = 8192
_DETAIL_WIDTH = 64


class _Details(nn.Module):
    """Tells apart the units that the tokenizer merged, dropped or did not know.

    Such a unit takes the vector of the piece that it lies in or next to. That vector is scaled and
    shifted according to the unit's place in the piece, its rank there, and its spelling. So a
    linear head can give each character of one piece a different tag.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.places = nn.Embedding(len(PLACES), _DETAIL_WIDTH)
        self.spellings = nn.Embedding(SPELLINGS, _DETAIL_WIDTH)
        self.output = nn.Linear(_DETAIL_WIDTH, 2 * width, bias=False)
        nn.init.normal_(self.spellings.weight, std=0.5)
        # These train at the encoder's low rate, so the shift starts large enough for the heads to
        # use. The scale starts small, or it would hide the piece's own vector.
        scale, shift = self.output.weight.detach().chunk(2)
        nn.init.normal_(scale, std=0.02)
        nn.init.normal_(shift, std=0.1)

    def forward(self, vectors: Tensor, details: Tensor) -> Tensor:
        place, rank, spelt = details.unbind(-1)
        angles = rank[..., None] * torch.logspace(0, -4, _DETAIL_WIDTH // 2, device=rank.device)
        features = self.places(place) + self.spellings(spelt)
        features = features + torch.cat([angles.sin(), angles.cos()], -1)
        scale, shift = self.output(features * (place != OWN)[..., None]).chunk(2, -1)
        adjusted: Tensor = vectors + vectors * scale + shift
        return adjusted


class PretrainedEncoder(Encoder):
    """A unit's vector is the mean of the vectors of its first and last piece."""

    kind = "pretrained"
    defaults = TrainingDefaults(
        epochs=5, batch_size=16, encoder_lr=5e-5, head_lr=1e-3, crf_lr_multiplier=10.0, patience=3
    )

    def __init__(self, model: Any, reader: PieceReader) -> None:
        super().__init__()
        self.reader, settings = reader, reader.settings
        self.width = settings.width
        self.model = model
        self.details = _Details(settings.width)
        self.dropout = nn.Dropout(settings.dropout)
        # DistributedDataParallel waits for a gradient from every parameter that asks for one.
        for key in settings.unused:
            model.get_parameter(key).requires_grad_(False)
        self.train()

    @classmethod
    def build(
        cls,
        name: str,
        *,
        unit: str,
        dropout: float | None = None,
        layers: int | None = None,
        pooling: str | None = None,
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
        settings = Settings(
            unit=unit,
            window=window,
            prefix=prefix,
            suffix=suffix,
            padding=padding,
            unknown=tokenizer.unk_token_id,
            dropout=0.1 if dropout is None else dropout,
            config=architecture(json.loads(config.to_json_string(use_diff=False))),
            pooling=pooling,
            **probed._asdict(),
        )
        built = cls(model, PieceReader(settings, splitter_for(tokenizer)))
        if layers:
            # Fewer layers stay stable at a higher rate, and have more to learn.
            rate = cls.defaults.encoder_lr * min(max(12 / layers, 1), 3)
            built.defaults = replace(cls.defaults, encoder_lr=rate)
        return built

    def save(self, folder: Path) -> None:
        self.reader.save(folder)

    @classmethod
    def load(cls, folder: Path) -> PretrainedEncoder:
        settings, splitter = PieceReader.load(folder)
        settings = replace(settings, config=architecture(settings.config))
        model = hf_model.rebuild(settings.config, settings.unused, folder)
        return cls(model, PieceReader(settings, splitter))

    def embedding_parameters(self) -> list[nn.Parameter]:
        try:
            return [self.model.get_input_embeddings().weight]
        except NotImplementedError:  # CANINE hashes characters into several tables.
            tables = (m for m in self.model.modules() if isinstance(m, nn.Embedding))
            return [weight for table in tables for weight in table.parameters()]

    def random_sentences(self, count: int, longest: int, random: Random) -> Sequence[Units]:
        texts = self.reader.splitter.random_texts(count, longest, random)
        sentences = (text.split() for text in texts if text.strip())
        return [x if self.reader.settings.unit == "word" else join(x)[0] for x in sentences]

    def freeze_rare(self, sentences: Sequence[Units]) -> None:
        """A row that differs from the pretrained one would show that its piece was in the text."""
        settings, split = self.reader.settings, self.reader.split(sentences)
        pieces = common(sentences, (settings.prefix + x.ids + settings.suffix for x in split))
        with suppress(NotImplementedError):  # CANINE has no row for each piece.
            _train_only(self.model.get_input_embeddings().weight, list(pieces))
        _train_only(self.details.spellings.weight, [*map(spelling, common(sentences, sentences))])

    def prepare(self, sentences: Sequence[Units], columns: Columns = None) -> list[Prepared]:
        return self.reader.prepare(sentences)

    def collate(self, prepared: Sequence[Prepared]) -> Batch:
        tensors = {name: torch.from_numpy(x) for name, x in self.reader.collate(prepared).items()}
        lengths = torch.tensor([len(sentence.ends) for sentence in prepared])
        return Batch(torch.arange(int(lengths.max())) < lengths[:, None], tensors)

    def forward(self, batch: Batch) -> Tensor:
        ids, mask = batch.tensors["ids"], batch.tensors["mask"]
        pieces = self.details.output.weight.new_zeros(*ids.shape, self.width)
        for part in self.reader.passes(mask.sum(1).tolist(), _PIECES_A_PASS):
            pieces[part] = hf_model.run(self.model, ids[part], mask[part]).to(pieces.dtype)
        return self.pool(pieces, batch.tensors["ends"], batch.tensors["details"])

    def pool(self, pieces: Tensor, ends: Tensor, details: Tensor) -> Tensor:
        """The units' vectors, from those of the windows' pieces (N, S, width)."""
        # Unlike indexing, `embedding` sums its gradient in a fixed order on any number of threads.
        first, last = (nn.functional.embedding(x, pieces.flatten(0, 1)) for x in ends.unbind(2))
        if self.reader.settings.pooling == "mean":
            sums = nn.functional.embedding(ends, pieces.cumsum(1).flatten(0, 1))
            counts = ends[:, :, 1:] - ends[:, :, :1] + 1
            vectors = (first + sums[:, :, 1] - sums[:, :, 0]) / counts
        else:
            vectors = (first + last) / 2
        output: Tensor = self.dropout(self.details(vectors, details))
        return output


def _train_only(table: Tensor, rows: list[int]) -> None:
    is_trained = torch.zeros(len(table), 1)
    is_trained[rows] = 1
    table.register_hook(lambda grad: grad * is_trained.to(grad))  # type: ignore[no-untyped-call]
