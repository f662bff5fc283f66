"""The predictor on torch: for a pretrained encoder, a GPU, or when there is no native library."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from chaincrf.errors import argument
from chaincrf.tagger.network.devices import memory_errors, without_tf32
from chaincrf.tagger.network.encoders.builtin import BuiltInEncoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.network.storage import write_tensors
from chaincrf.tagger.predict import native
from chaincrf.tagger.predict.predictor import Array, Predictor, Query
from chaincrf.tagger.terms.lexicon import Lexicon
from chaincrf.tagger.text.units import View, columns_of
from chaincrf.torch.distribution import LinearChain


def predictor_of(model: Model) -> Predictor:
    """The fastest predictor for a model's present weights. The model must be in `eval` mode."""
    encoder = model.encoder
    if not (isinstance(encoder, BuiltInEncoder) and model.device.type == "cpu" and native.runs()):
        return TorchPredictor(model)
    weights = {name: x.float().numpy() for name, x in model.state_dict().items()}
    return native.NativePredictor(model.info, encoder.spec, weights)


class TorchPredictor(Predictor):
    def __init__(self, model: Model) -> None:
        heads = model.heads.state_dict(prefix="heads.").items()
        crf_weights = {name: x.float().cpu().numpy() for name, x in heads if ".crf." in name}
        super().__init__(model.info, crf_weights)
        self.model, self.device, self.in_bfloat16 = model, str(model.device), False
        if isinstance(model.encoder, BuiltInEncoder):
            self.features = model.encoder.features
        if model.device.type == "cuda":
            self.budget *= 2

    def save_encoder(self, folder: Path) -> None:
        self.model.encoder.save(folder)

    def save_weights(self, path: Path) -> None:
        write_tensors(path, self.model.state_dict())

    def with_lexicon(self, lexicon: Lexicon) -> Predictor:
        # `to` puts an LSTM's copied weights back into the one block of memory that cuDNN needs.
        model = deepcopy(self.model).to(self.model.device)
        encoder = cast(BuiltInEncoder, model.encoder)
        encoder.features = encoder.features.with_lexicon(lexicon)
        return TorchPredictor(model)

    def emissions(self, views: Sequence[View], tasks: Sequence[str]) -> dict[str, Array]:
        model, encoder = self.model, self.model.encoder
        # Even when off, autocast refuses a device that it does not know: MPS, in older torch.
        kind = model.device.type if self.in_bfloat16 or model.device.type == "cuda" else "cpu"
        autocast = torch.autocast(kind, torch.bfloat16, self.in_bfloat16)
        with torch.inference_mode(), autocast, without_tf32(model.device):
            prepared = encoder.prepare([view.units for view in views], columns_of(views))
            batch = encoder.collate(prepared).to(model.device)
            hidden = encoder(batch)
            found = {task: model.head(task).projection(hidden, batch) for task in tasks}
            return {task: scores.float().cpu().numpy() for task, scores in found.items()}

    def chain(
        self, moves: Sequence[Array], emissions: Array, mask: Array, allowed: Array | None
    ) -> Any:
        on_cpu = os.environ.get("CHAINCRF_BACKEND") != "triton"
        device = torch.device("cpu") if on_cpu else self.model.device
        return _OnArrays(device, emissions, *moves, mask=mask, allowed=allowed)

    def memory_errors(self, longest: View, query: Query) -> AbstractContextManager[None]:
        remedy = f"Lower {argument('top_k')}" if query.top_k else "Split long texts into sentences"
        where = f"while tagging texts of up to {len(longest.units):,} units"
        return memory_errors(lambda: f"{where}. {remedy}")


class _OnArrays:
    """torch's `LinearChain` on NumPy's arrays. Unlike NumPy's own, it needs no native library."""

    def __init__(self, device: torch.device, *scores: Array, **masks: Array | None) -> None:
        self._device = device
        given = {name: self._tensor(mask) for name, mask in masks.items()}
        self._chain = LinearChain(*map(self._tensor, scores), **given)

    def __getattr__(self, name: str) -> Any:
        def query(*arguments: Any) -> Any:
            result = getattr(self._chain, name)(*map(self._tensor, arguments))
            if isinstance(result, tuple):
                return [part.cpu().numpy() for part in result]
            return result.cpu().numpy()

        return query

    def _tensor(self, value: Any) -> Any:
        return torch.from_numpy(value).to(self._device) if isinstance(value, np.ndarray) else value
