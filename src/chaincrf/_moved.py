"""Opens the pickles of earlier releases, which name modules that have since moved or gone.

A module that has moved forwards to its new place. A pickled tagger held the tagger's private
objects: those are unpickled as plain records, and written out as a model folder of format 2.
"""

from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

# `import chaincrf` runs this file, so what only a migration needs is imported later.
if TYPE_CHECKING:
    from pathlib import Path

_MOVED = {
    "chaincrf.constraints": "chaincrf.torch.constraints",
    "chaincrf.distribution": "chaincrf.torch.distribution",
    "chaincrf.hf.splitters": "chaincrf.text.splitters",
    "chaincrf.kernels": "chaincrf.torch",
    "chaincrf.kernels.interface": "chaincrf.engine.interface",
    "chaincrf.layer": "chaincrf.torch.layer",
    "chaincrf.schemes": "chaincrf.tags.schemes",
    "chaincrf.splitters": "chaincrf.text.splitters",
}
_GONE = {
    f"chaincrf.tagger.{name}"
    for name in (
        "encoders", "encoders.base", "encoders.builtin", "encoders.embeddings", "encoders.features",
        "encoders.fixed_vectors", "encoders.networks", "encoders.pretrained", "encoders.recipe",
        "heads", "layout", "lexicon", "model", "native", "numbering", "on_torch", "passages",
        "recipe", "spacy", "vector_rows",
    )
}  # fmt: skip


class OldModules:
    """A finder and loader for `sys.meta_path`. It goes last, so it hides no real module."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in _MOVED and name not in _GONE:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            if module.__name__ in _GONE:
                return old_class(name)
            return getattr(import_module(_MOVED[module.__name__]), name)

        vars(module)["__getattr__"] = find


class _Record:
    """An object of a class that has gone: its attributes, or the arguments it was made with."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments


class _Template(NamedTuple):
    attribute: str
    offsets: tuple[int, ...]

    def __str__(self) -> str:
        return " ".join([self.attribute, *map(str, self.offsets)])


class _Encoding(NamedTuple):
    kind: str
    recipe: Any
    features: Any
    vector_tokens: list[str] | None
    are_pieces: bool = False


class _Component:
    """Turns into today's spaCy component as it is unpickled."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        tagger = object.__new__(import_module("chaincrf.tagger").Tagger)
        tagger.__setstate__(state)
        kind = import_module("chaincrf.spacy.component").Component
        fresh = kind("", "chaincrf", None, segment=False)
        self.__class__, self.__dict__ = kind, {**vars(fresh), "tagger": tagger}


def old_class(name: str) -> type:
    """The stand-in for one of the classes and functions that a pickled tagger named."""
    special = {"Template": _Template, "Encoding": _Encoding, "Component": _Component}
    return special.get(name) or type(name, (_Record,), {})


def write_old_tagger(model: Any, folder: "Path") -> str:
    """Write an old pickle's model into an empty folder, and return the device that it was on."""
    encoder = folder / "encoder-000000000000"
    encoder.mkdir()
    if type(model).__name__ == "NativePredictor":
        encoding, labels, words, passages, weights, *rest = model.arguments
        kind, unit, device = encoding.kind, encoding.recipe.unit, "cpu"
        calibration = rest[0] if rest else None
        _write_built_in(encoding, weights, encoder)
    else:
        if type(model).__name__ == "predictor_of":
            (model,) = model.arguments
        tensors = _state_dict(model)
        weights = {name: x.detach().float().cpu().numpy() for name, x in tensors.items()}
        labels = {task: head.labels for task, head in model._modules["heads"].items()}
        unit, words, device = model.unit, model.words, str(next(iter(tensors.values())).device)
        passages, calibration = vars(model).get("passages"), vars(model).get("calibration")
        kind = _write_torch_encoder(model._modules["encoder"], weights, encoder)
    heads = {task: {"labels": labels[task], "calibration": calibration} for task in labels}
    parts = {
        "encoder": encoder.name,
        "weights": _write_arrays(folder / "weights-000000000000.safetensors", weights),
        "words": _write_json(folder / "words-000000000000.json", sorted(words)),
    }
    manifest = {"format_version": 2, "unit": unit, "encoder": kind, "heads": heads}
    manifest |= {"passages": passages or {}, "parts": parts, "sha256": {}}
    _write_json(folder / "model.json", manifest)
    return device


def _state_dict(module: Any, prefix: str = "") -> dict[str, Any]:
    """What torch's method gives, for a module that may be a record."""
    own = {**module._parameters, **module._buffers}
    state = {
        prefix + name: tensor
        for name, tensor in own.items()
        if tensor is not None and name not in module._non_persistent_buffers_set
    }
    for name, child in module._modules.items():
        if child is not None:
            state |= _state_dict(child, f"{prefix}{name}.")
    return state


def _write_torch_encoder(encoder: Any, weights: dict[str, Any], folder: "Path") -> str:
    kind = type(encoder).__name__.removesuffix("Encoder").lower()
    if kind == "pretrained":
        _write_json(folder / "encoder.json", encoder._settings)
        encoder._splitter.save(folder)
        return kind
    tokens, are_pieces = None, False
    if vectors := encoder._modules.get("vectors"):
        if hasattr(vectors, "rows"):
            tokens, are_pieces = vectors.rows.tokens, vectors.rows.pieces
        else:  # the first release
            tokens = list(vectors._rows)
    encoding = _Encoding(kind, encoder.recipe, encoder.features, tokens, are_pieces)
    _write_built_in(encoding, weights, folder)
    return kind


def _write_built_in(encoding: _Encoding, weights: dict[str, Any], folder: "Path") -> None:
    _, recipe, features, tokens, are_pieces = encoding
    _write_json(folder / "encoder.json", {"recipe": recipe, "vectors": tokens is not None})
    values = {attribute: list(known) for attribute, known in features._values.items()}
    templates = list(map(str, features.templates))
    _write_json(folder / "features.json", {"templates": templates, "values": values})
    arrays: dict[str, Any] = {}
    for gram, table in features._tables.items():
        arrays |= {f"{gram}/keys": table.keys, f"{gram}/counts": table.counts}
    _write_arrays(folder / "features.safetensors", arrays)
    if lexicon := vars(features).get("lexicon"):
        units, keys = list(lexicon._units), lexicon.trie.keys
        _write_json(folder / "lexicon.json", {"units": units, "types": lexicon.types})
        _write_arrays(folder / "lexicon.safetensors", {"keys": keys, "kinds": lexicon.kinds})
    if tokens is not None:
        vectors = {"width": weights["encoder.vectors.weight"].shape[1], "pieces": are_pieces}
        _write_json(folder / "vectors.json", {**vectors, "tokens": tokens})


def _write_json(path: "Path", value: object) -> str:
    import json

    path.write_text(json.dumps(value, default=vars), encoding="ascii")
    return path.name


def _write_arrays(path: "Path", arrays: dict[str, Any]) -> str:
    from safetensors.numpy import save_file

    save_file({name: array.copy(order="C") for name, array in arrays.items()}, path)
    return path.name
