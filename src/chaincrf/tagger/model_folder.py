"""Reads a model folder and checks its files. They are JSON and safetensors, never pickles."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from chaincrf import __version__
from chaincrf.errors import BackendError, InputError
from chaincrf.tagger import earlier_versions
from chaincrf.tagger.calibration import Calibration
from chaincrf.tagger.text.nesting import FLAT, Nesting
from chaincrf.tagger.text.passages import Passages
from chaincrf.tagger.text.rules import TextRules

FORMAT_VERSION = 3
MANIFEST = "model.json"
PART = re.compile(r"(weights|words|terms|encoder)-[0-9a-f]{12}(\.safetensors|\.json)?")

_REMEDY = "Copy the folder again from its source, or train the model again."
_Built = TypeVar("_Built")


class ModelInfo(NamedTuple):
    """All of a model but its encoder and its weights."""

    kind: str
    """The encoder's: "bilstm", "cnn", "linear", "pretrained" or "onnx"."""
    unit: str
    labels: Mapping[str, Sequence[str]]
    """By task."""
    words: Mapping[str, int]
    """The words that the segmenter was trained on, and how many sentences held each."""
    passages: Passages
    calibration: Calibration | None
    rules: TextRules
    nesting: Nesting = FLAT


class Stored(NamedTuple):
    """A model on disk whose files have passed their checksums."""

    info: ModelInfo
    encoder: Path
    weights: Path
    terms: dict[str, Any]
    """The lists of `Tagger.with_terms`."""


def open_model(folder: Path, build: Callable[[Stored], _Built]) -> _Built:
    """Check the folder and call `build` on it. If `build` fails, report the model as damaged."""
    manifest = read_manifest(folder)
    while True:
        try:
            return _build(folder, manifest, build)
        except InputError:
            # A run that is still training may have just put a better model in this one's place.
            stale, manifest = manifest, read_manifest(folder)
            if manifest == stale:
                raise


def is_hf_model(folder: Path) -> bool:
    """Whether `chaincrf.hf` saved this folder, and it holds no tagger."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
        return config["model_type"] == "chaincrf" and not (folder / MANIFEST).exists()
    except (OSError, ValueError, LookupError, TypeError):
        return False


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        cause = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
        cause = "it is a file" if folder.is_file() else cause
        raise InputError(
            f"{folder} is not a chaincrf model: {cause}. Give the folder that training wrote; "
            "it holds a model from the end of the first epoch on."
        )
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise _damaged(folder, f"{MANIFEST} is not JSON ({error})") from None
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if type(version) is not int or version < 1:
        raise _damaged(folder, f"{MANIFEST} has no valid format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} holds a model in format version {version}, from a newer chaincrf; this one "
            f"({__version__}) reads up to version {FORMAT_VERSION}. Upgrade chaincrf."
        )
    return dict(manifest)


def _build(folder: Path, manifest: dict[str, Any], build: Callable[[Stored], _Built]) -> _Built:
    try:
        _verify(folder, manifest)
        parts = manifest["parts"]
        terms = json.loads((folder / parts["terms"]).read_bytes()) if "terms" in parts else {}
        info = _info(folder, manifest)
        return build(Stored(info, folder / parts["encoder"], folder / parts["weights"], terms))
    except (InputError, BackendError, ImportError, MemoryError, PermissionError):
        raise
    except KeyError as error:
        raise _damaged(folder, f"the entry {error} is missing") from error
    except Exception as error:
        # Parsers and constructors of several libraries read these files, each with its own errors.
        raise _damaged(folder, " ".join(str(error).split())[:300].rstrip(".")) from error


def _info(folder: Path, manifest: dict[str, Any]) -> ModelInfo:
    kind, heads, parts = manifest["encoder"], manifest["heads"], manifest["parts"]
    calibration, nesting = map(heads.get("ner", {}).get, ("calibration", "nesting"))
    words = json.loads((folder / parts["words"]).read_bytes()) if parts["words"] else {}
    rules, passages = TextRules(**manifest.get("text", {})), manifest.get("passages", {})
    if manifest["format_version"] < 3:
        encoder = folder / parts["encoder"]
        rules, marks = earlier_versions.infer(kind, encoder, has_entities="ner" in heads)
        passages = {"crossed_marks": marks, **passages}
    return ModelInfo(
        kind,
        manifest["unit"],
        {task: _labels(task, head["labels"]) for task, head in heads.items()},
        # Versions 1 and 2 list all words with no counts, so any of them may be rare.
        words if isinstance(words, dict) else dict.fromkeys(words, 1),
        Passages(**passages),
        None if calibration is None else Calibration.from_json(calibration),
        rules,
        FLAT if nesting is None else Nesting.from_json(nesting),
    )


def _labels(task: str, labels: object) -> list[str]:
    if not isinstance(labels, list) or len({x for x in labels if isinstance(x, str)}) < len(labels):
        raise ValueError(f"the labels of {task} are not a list of distinct strings")
    return labels


def _verify(folder: Path, manifest: dict[str, Any]) -> None:
    parts = [name for name in manifest["parts"].values() if name is not None]
    if not all(map(PART.fullmatch, parts)):
        raise _damaged(folder, f"{MANIFEST} names files that are not a model's")
    for name, expected in manifest["sha256"].items():
        steps = PurePosixPath(name).parts
        if not steps or steps[0] not in parts or ".." in steps:
            raise _damaged(folder, f"{MANIFEST} names {name!r}, which is not part of the model")
        if not (folder / name).is_file():
            raise _damaged(folder, f"{name} is missing")
        if checksum(folder / name) != expected:
            raise _damaged(folder, f"{name} was cut short or changed (its checksum differs)")


def _damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"The model in {folder} is damaged: {cause}. {_REMEDY}")
