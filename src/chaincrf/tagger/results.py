"""A reading as the JSON object that `Tagger.tag` and `chaincrf tag` give."""

from __future__ import annotations

from typing import Any

from chaincrf.corpus import Entity, Sentence
from chaincrf.tagger.decoding import Prediction


def as_json(prediction: Prediction, *, alternatives: bool = False) -> dict[str, Any]:
    result = {"text": prediction.text, **_layers(prediction)}
    if alternatives:
        result["alternatives"] = [
            {"task": task, "score": score, **_layers(other)}
            for task, score, other in prediction.alternatives
        ]
    return result


def as_sentence(result: dict[str, Any], line: int) -> Sentence:
    """The way back, for the writers of other formats."""
    prediction = Prediction(result["text"])
    if "entities" in result:
        entities = result["entities"]
        prediction.entities = tuple(
            Entity(e["start"], e["end"], e["label"], e["score"]) for e in entities
        )
    if "tokens" in result:
        prediction.words = tuple((token["start"], token["end"]) for token in result["tokens"])
        prediction.pos = tuple(token["pos"] for token in result["tokens"] if "pos" in token) or None
    return prediction.sentence(line)


def _layers(prediction: Prediction) -> dict[str, Any]:
    text = prediction.text
    layers: dict[str, Any] = {}
    if prediction.entities is not None:
        layers["entities"] = [
            {"start": start, "end": end, "label": label, "text": text[start:end], "score": score}
            for start, end, label, score in prediction.entities
        ]
    if prediction.words is not None and prediction.pos is not None:
        layers["tokens"] = [
            {"start": start, "end": end, "text": text[start:end], "pos": pos}
            for (start, end), pos in zip(prediction.words, prediction.pos, strict=True)
        ]
    elif prediction.words is not None:
        layers["tokens"] = [
            {"start": start, "end": end, "text": text[start:end]} for start, end in prediction.words
        ]
    return layers
