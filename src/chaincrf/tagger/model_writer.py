"""Writes a model folder, as docs/model-format.md describes it."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any

from chaincrf import __version__
from chaincrf.atomic import draft_in, publish, remove
from chaincrf.tagger.model_folder import FORMAT_VERSION, MANIFEST, PART, ModelInfo, checksum


def write_model(
    folder: Path,
    info: ModelInfo,
    save_encoder: Callable[[Path], object],
    save_weights: Callable[[Path], object],
    training: dict[str, Any] | None = None,
    terms: dict[str, Any] | None = None,
) -> None:
    """Write a model into an empty folder. `training` tells people where the model came from."""
    paths = {"weights": folder / "weights.safetensors", "encoder": folder / "encoder"}
    save_weights(paths["weights"])
    paths["encoder"].mkdir()
    save_encoder(paths["encoder"])
    if info.words:
        paths["words"] = folder / "words.json"
        words = json.dumps(info.words, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
        paths["words"].write_bytes(words.encode())
    if terms:
        paths["terms"] = folder / "terms.json"
        paths["terms"].write_text(json.dumps(terms), encoding="ascii")

    # Each part is named after its contents, so a new model's parts never overwrite an old one's.
    names, parts = {}, {}
    for role, path in paths.items():
        contents = _checksums(path)
        digest = hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:12]
        names[role] = name = f"{role}-{digest}{path.suffix}"
        parts[name] = contents
        path.rename(folder / name)

    heads: dict[str, dict[str, Any]] = {task: {"labels": x} for task, x in info.labels.items()}
    if info.calibration:
        heads["ner"]["calibration"] = info.calibration
    if info.nesting.layers > 1:
        heads["ner"]["nesting"] = {
            "layers": info.nesting.layers,
            "pairs": sorted(info.nesting.pairs),
        }
    manifest = {
        "format": "chaincrf-tagger",
        "format_version": FORMAT_VERSION,
        "written_by": f"chaincrf {__version__}",
        "unit": info.unit,
        "encoder": info.kind,
        "heads": heads,
        "text": asdict(info.rules),
        "passages": asdict(info.passages),
        "parts": {**names, "words": names.get("words")},
        "sha256": {
            str(PurePosixPath(name, file)): value
            for name, contents in parts.items()
            for file, value in contents.items()
        },
        "training": training or {},
    }
    text = json.dumps(manifest, ensure_ascii=False, indent=2)
    (folder / MANIFEST).write_bytes(f"{text}\n".encode())


def replace_model(folder: Path, write: Callable[[Path], object]) -> None:
    """Put the model that `write` writes in place of the folder's.

    The manifest is replaced last, so the folder always holds one whole model, the old or the new.
    """
    with draft_in(folder) as draft:
        draft.mkdir()
        write(draft)
        parts = sorted(path.name for path in draft.iterdir() if path.name != MANIFEST)
        for name in parts:
            kept = _checksums(folder / name)
            if not kept or kept != _checksums(draft / name):
                remove(folder / name)
                publish(draft / name, folder / name)
        publish(draft / MANIFEST, folder / MANIFEST)
    for path in folder.iterdir():
        if PART.fullmatch(path.name) and path.name not in parts:
            # Windows cannot delete a file that is being read. The next save tries again.
            with suppress(OSError):
                remove(path, wait=False)


def _checksums(part: Path) -> dict[str, str]:
    files = sorted(path for path in (part, *part.rglob("*")) if path.is_file())
    return {path.relative_to(part).as_posix(): checksum(path) for path in files}
