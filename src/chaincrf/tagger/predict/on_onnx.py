"""The predictor for an exported model: its encoder runs in ONNX Runtime, and needs no torch."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
from safetensors.numpy import save

from chaincrf.engine.library import own_threads
from chaincrf.errors import InputError, argument
from chaincrf.tagger.arrays import read_arrays
from chaincrf.tagger.features.pieces import PieceReader
from chaincrf.tagger.model_folder import ModelInfo, Stored
from chaincrf.tagger.predict.predictor import Array, Predictor
from chaincrf.tagger.text.units import View

# Otherwise ONNX Runtime reports to Microsoft, from the moment that it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

# On a CPU, larger passes take more memory and are no faster.
_PIECES_A_PASS, _PIECES_A_PASS_ON_A_GPU = 1024, 8192
# By the name of the device: the provider, and its options.
_GPUS = {
    "cuda": ("CUDAExecutionProvider", {"use_tf32": 0}),
    "migraphx": ("MIGraphXExecutionProvider", {}),
    "dml": ("DmlExecutionProvider", {}),
}
_sessions: WeakSet[Any] = WeakSet()


def _never_close_sessions() -> None:
    """Closing a session waits for its threads. A forked process has none, and would never exit."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_close_sessions)


class Graph(NamedTuple):
    """An ONNX model in memory, since a process dies if a file that it has mapped is overwritten."""

    name: str
    nodes: bytes
    weights: Mapping[str, Array]

    @classmethod
    def read(cls, folder: Path, name: str) -> Graph:
        weights = read_arrays(folder / f"{name}.safetensors")
        return cls(name, (folder / f"{name}.onnx").read_bytes(), weights)

    def write(self, folder: Path) -> None:
        (folder / f"{self.name}.onnx").write_bytes(self.nodes)
        (folder / f"{self.name}.safetensors").write_bytes(save(dict(self.weights)))

    def session(self, device: str = "cpu") -> Any:
        """It may read the weights in place, so this graph must outlive it."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = own_threads()
        options.log_severity_level = 3  # errors only
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, self.weights.values()))
        options.add_external_initializers(list(self.weights), values)
        providers: list[Any] = ["CPUExecutionProvider"]
        if device != "cpu":
            kind, _, index = device.partition(":")
            provider, settings = _GPUS[kind]
            providers.insert(0, (provider, {"device_id": int(index or 0), **settings}))
        session = onnxruntime.InferenceSession(self.nodes, options, providers)
        _sessions.add(session)
        return session


class Exported(NamedTuple):
    """All of an exported model."""

    info: ModelInfo
    reader: PieceReader
    encoder: Graph
    """From windows of ids to the pieces' vectors. Its name is its precision: float32 or int8."""
    heads: Graph
    """From the pieces' vectors to each task's emissions."""
    crf_weights: Mapping[str, Array]

    @classmethod
    def read(cls, stored: Stored) -> Exported:
        folder = stored.encoder
        precision = "int8" if (folder / "int8.onnx").exists() else "float32"
        graphs = Graph.read(folder, precision), Graph.read(folder, "heads")
        return cls(stored.info, PieceReader.load(folder), *graphs, read_arrays(stored.weights))


class OnnxPredictor(Predictor):
    budget = 4096

    def __init__(self, model: Exported, device: object = None) -> None:
        super().__init__(model.info, model.crf_weights)
        self.model, self.device = model, _choose_device(device, model.encoder.name)
        self._encoder = model.encoder.session(self.device)
        self._heads = model.heads.session(self.device)
        # ONNX Runtime falls back to the CPU if a provider cannot start, and has said why.
        if self.device != "cpu" and len(self._encoder.get_providers()) == 1:
            if device is not None:
                raise InputError(f"ONNX Runtime cannot start on the device '{device}'.")
            self.device = "cpu"

    def save_encoder(self, folder: Path) -> None:
        self.model.reader.save(folder)
        self.model.encoder.write(folder)
        self.model.heads.write(folder)

    def emissions(self, views: Sequence[View], tasks: Sequence[str]) -> dict[str, Array]:
        reader = self.model.reader
        batch = reader.collate(reader.prepare([view.units for view in views]))
        ids, mask = batch.pop("ids"), batch.pop("mask")
        pieces = np.zeros((*ids.shape, reader.settings.width), np.float32)
        # Padding would change a window's last digits, and rounding to int8 magnifies such changes.
        may_pad = self.device != "cpu" and self.model.encoder.name != "int8"
        budget = _PIECES_A_PASS_ON_A_GPU if may_pad else _PIECES_A_PASS
        for part in reader.passes(mask.sum(1).tolist(), budget, pad=may_pad):
            (pieces[part],) = self._encoder.run(None, {"ids": ids[part], "mask": mask[part]})
        found = self._heads.run(list(tasks), {"pieces": pieces, **batch})
        return dict(zip(tasks, found, strict=True))


def _choose_device(asked: object, precision: str) -> str:
    providers = onnxruntime.get_available_providers()
    gpus = [name for name, (provider, _) in _GPUS.items() if provider in providers]
    if asked is None:
        # GPUs lack the int8 operators, so each layer would be copied to the CPU and back.
        return gpus[0] if gpus and precision == "float32" else "cpu"
    kind, _, index = str(asked).partition(":")
    if kind == "cpu":
        return kind
    if kind not in gpus or not (index or "0").isdecimal():
        raise InputError(
            f"Cannot use the device '{asked}': this build of ONNX Runtime has only "
            f"{', '.join(['cpu', *gpus])}. Try {argument('device', 'cpu')}, or for NVIDIA's GPUs "
            "install onnxruntime-gpu in place of onnxruntime."
        )
    return str(asked)
