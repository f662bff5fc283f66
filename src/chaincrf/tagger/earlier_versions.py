"""Infers from a model's vocabulary what folders of versions 1 and 2 do not record."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from chaincrf.tagger.arrays import Array, read_arrays
from chaincrf.tagger.text.rules import TextRules, is_chinese
from chaincrf.text.sentences import sentence_ends

_INNER_SHARE = 0.02
"""Spans may cross an end mark if more text follows it in over this share of its uses."""
_KEY_BASE, _RESERVED = 2**20, 2  # how these versions pack two units' numbers into a bigram's key


def infer(kind: str, encoder: Path, *, has_entities: bool) -> tuple[TextRules, str]:
    """The rules for text, and the end marks that spans may cross, from the encoder's folder."""
    if kind == "pretrained":
        files = [*encoder.rglob("tokenizer.json"), *encoder.rglob("vocab.txt")]
        pieces = files[0].read_text(encoding="utf-8") if files else ""
        return TextRules(chinese=is_chinese(Counter(pieces))), ""
    values = json.loads((encoder / "features.json").read_bytes())["values"]
    units = [""] * _RESERVED + values["lower"]
    features = read_arrays(encoder / "features.safetensors")
    rules = TextRules.for_vocabulary({units[key]: n for key, n in _counts(features, "lower 0")})
    return rules, _inner_marks(units, _counts(features, "lower 0 1")) if has_entities else ""


def _counts(features: Mapping[str, Array], gram: str) -> Iterable[tuple[int, int]]:
    """Each key of a gram's table, with its count."""
    return zip(features[f"{gram}/keys"].tolist(), features[f"{gram}/counts"].tolist(), strict=True)


def _inner_marks(units: list[str], bigrams: Iterable[tuple[int, int]]) -> str:
    """The end marks that often stood inside a training text."""
    marks = {
        number: mark
        for number, unit in enumerate(units)
        if not unit[-1:].isalnum()
        for _, mark in sentence_ends(f"{unit.title()} A", 0, len(unit) + 2)
    }
    uses, inner = Counter[str](), Counter[str]()
    for key, count in bigrams:
        if mark := marks.get(key // _KEY_BASE):
            uses[mark] += count
            inner[mark] += count * units[key % _KEY_BASE][:1].isalnum()
    return "".join(sorted(mark for mark in uses if inner[mark] > _INNER_SHARE * uses[mark]))
