"""All of a built-in encoder but its weights: what torch and the native library both start from."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from chaincrf.tagger.features.recipe import Recipe
from chaincrf.tagger.features.templates import Features
from chaincrf.tagger.features.vector_rows import VectorRows


class EncoderSpec(NamedTuple):
    kind: str
    recipe: Recipe
    features: Features
    vector_rows: VectorRows | None = None
    vector_width: int = 0

    def save(self, folder: Path) -> None:
        rows = self.vector_rows
        settings = {"recipe": asdict(self.recipe), "vectors": rows is not None}
        (folder / "encoder.json").write_text(json.dumps(settings), encoding="ascii")
        self.features.save(folder)
        if rows is not None:
            vectors = {"width": self.vector_width, "tokens": rows.tokens, "pieces": rows.pieces}
            (folder / "vectors.json").write_text(json.dumps(vectors), encoding="ascii")

    @classmethod
    def load(cls, kind: str, folder: Path) -> EncoderSpec:
        settings = json.loads((folder / "encoder.json").read_bytes())
        recipe, features = Recipe.from_json(settings["recipe"]), Features.load(folder)
        if not settings["vectors"]:
            return cls(kind, recipe, features)
        vectors = json.loads((folder / "vectors.json").read_bytes())
        rows = VectorRows(vectors["tokens"], pieces=vectors.get("pieces", False))
        return cls(kind, recipe, features, rows, vectors["width"])
