"""A reading as the JSON object that `Tagger.tag` and `chaincrf tag` give."""

from __future__ import annotations

from typing import Any

from chaincrf.corpus import Entity, Sentence
from chaincrf.tagger.decoding import Reading


def as_json(reading: Reading, *, alternatives: bool = False) -> dict[str, Any]:
    result = {"text": reading.text, **_layers(reading)}
    if alternatives:
        result["alternatives"] = [
            {"task": task, "score": score, **_layers(other)}
            for task, score, other in reading.alternatives
        ]
    return result


def as_sentence(result: dict[str, Any], line: int) -> Sentence:
    """The way back, for the writers of other formats."""
    reading = Reading(result["text"])
    if "entities" in result:
        entities = result["entities"]
        reading.entities = tuple(
            Entity(e["start"], e["end"], e["label"], e["score"]) for e in entities
        )
    if "tokens" in result:
        reading.words = tuple((token["start"], token["end"]) for token in result["tokens"])
        reading.pos = tuple(token["pos"] for token in result["tokens"] if "pos" in token) or None
    return reading.sentence(line)


def _layers(reading: Reading) -> dict[str, Any]:
    text = reading.text
    layers: dict[str, Any] = {}
    if reading.entities is not None:
        layers["entities"] = [
            {"start": start, "end": end, "label": label, "text": text[start:end], "score": score}
            for start, end, label, score in reading.entities
        ]
    if reading.words is not None and reading.pos is not None:
        layers["tokens"] = [
            {"start": start, "end": end, "text": text[start:end], "pos": pos}
            for (start, end), pos in zip(reading.words, reading.pos, strict=True)
        ]
    elif reading.words is not None:
        layers["tokens"] = [
            {"start": start, "end": end, "text": text[start:end]} for start, end in reading.words
        ]
    return layers
