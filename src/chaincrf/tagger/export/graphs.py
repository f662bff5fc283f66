"""Turns a torch model with a pretrained encoder into ONNX graphs, and checks their numbers."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from chaincrf.errors import InputError
from chaincrf.tagger.export.rewriting import to_graph
from chaincrf.tagger.features.pieces import PLACES, SHORTEST_PASS, Settings
from chaincrf.tagger.network.encoders import hf_model
from chaincrf.tagger.network.encoders.base import Batch
from chaincrf.tagger.network.encoders.pretrained import PretrainedEncoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.predict.on_onnx import Exported, Graph
from chaincrf.tagger.predict.on_torch import TorchPredictor

_OPSET = 23  # the first with fused attention
_TOLERANCE = 1e-3  # as a share of the largest output

Inputs = dict[str, Tensor]


def export_graphs(predictor: TorchPredictor) -> Exported:
    """The model in float32."""
    model = predictor.model if predictor.device == "cpu" else deepcopy(predictor.model).cpu()
    encoder = cast(PretrainedEncoder, model.encoder)
    settings = encoder.reader.settings
    refusal = f"This {settings.config['model_type']} encoder cannot be exported"
    if encoder.reader.splitter.needs_transformers:
        raise InputError(f"{refusal}: its tokenizer is written in Python, and needs transformers.")
    longest = settings.window + len(settings.prefix) + len(settings.suffix)
    # torch traces the first shape. The others show whether the graph holds for every shape.
    shapes = [(2, min(13, longest)), (1, SHORTEST_PASS), (3, min(42, longest - 1)), (1, longest)]
    windows, units = zip(*(_random_inputs(settings, *shape) for shape in shapes), strict=True)
    try:
        with _quiet(), torch.no_grad():
            body = _export("float32", _Encoder(model), windows, ["pieces"])
            heads = _export("heads", _Heads(model), units, model.tasks)
    except Exception as error:  # torch, onnx and ONNX Runtime share no base class.
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300].rstrip(".:")
        raise InputError(f"{refusal}: {cause}. The model still tags on torch.") from error
    info = model.info._replace(kind="onnx")
    return Exported(info, encoder.reader, body, heads, predictor.weights)


class _Part(nn.Module):
    """A part of the model, as the module that torch's exporter wants."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.encoder = model, cast(PretrainedEncoder, model.encoder)


class _Encoder(_Part):
    def forward(self, ids: Tensor, mask: Tensor) -> list[Tensor]:
        return [hf_model.run(self.encoder.model, ids, mask)]


class _Heads(_Part):
    def forward(self, pieces: Tensor, ends: Tensor, details: Tensor) -> list[Tensor]:
        hidden = self.encoder.pool(pieces, ends, details)
        batch = Batch(torch.ones_like(ends[:, :, 0], dtype=torch.bool), {})
        return [self.model.head(task).projection(hidden, batch) for task in self.model.tasks]


def _random_inputs(settings: Settings, rows: int, length: int) -> tuple[Inputs, Inputs]:
    """Inputs of the encoder's graph, each row with more padding than the last, and the heads'."""
    generator = torch.Generator().manual_seed(0)
    below = partial(torch.randint, generator=generator)
    mask = torch.arange(length) < length - torch.arange(rows)[:, None]
    ids = below(settings.config.get("vocab_size", 100), (rows, length))
    windows = {"ids": ids.where(mask, settings.padding), "mask": mask.long()}
    return windows, {
        "pieces": torch.randn(rows, length, settings.width, generator=generator),
        "ends": below(length, (2 * rows - 1, length - 2, 2)).sort().values,
        "details": below(len(PLACES), (2 * rows - 1, length - 2, 3)),
    }


def _export(name: str, part: _Part, examples: Sequence[Inputs], outputs: Sequence[str]) -> Graph:
    """Export on the first example, with each input's first two dimensions free, and check all."""
    free = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    program = torch.onnx.export(
        part.eval(),
        tuple(examples[0].values()),
        input_names=list(examples[0]),
        output_names=outputs,
        dynamic_shapes=[free] * len(examples[0]),
        opset_version=_OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    graph = to_graph(name, program.model)
    session = graph.session()
    for inputs in examples:
        found = session.run(None, {key: tensor.numpy() for key, tensor in inputs.items()})
        for ours, theirs in zip(found, part(*inputs.values()), strict=True):
            if not np.abs(ours - theirs.numpy()).max() <= _TOLERANCE * theirs.abs().max():
                raise ValueError(f"its graph gives other numbers than torch, for {ours.shape}")
    return graph


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter's remarks. The graph's numbers are checked instead."""
    earlier = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(earlier)
