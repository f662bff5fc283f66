"""A prediction as the JSON object that `Tagger.tag` and `chaincrf tag` give."""

from typing import Any

from chaincrf.tagger.predict.predictor import Prediction, rounded
from chaincrf.text.tokens import locate


def as_json(prediction: Prediction, *, alternatives: bool = False) -> dict[str, Any]:
    result = {"text": prediction.text, **_layers(prediction)}
    if prediction.entropy is not None:
        result["entropy"] = {task: float(f"{x:.6g}") for task, x in prediction.entropy.items()}
    if alternatives:
        result["alternatives"] = [
            {"task": task, "score": rounded(log_prob), **_layers(other)}
            for task, ranked in prediction.alternatives.items()
            for log_prob, other in ranked
        ]
    return result


def all_as_json(
    predictions: list[Prediction], *, alternatives: bool = False
) -> list[dict[str, Any]]:
    """Empty the list into `as_json`. Freeing as it goes keeps the garbage collector idle."""
    predictions.reverse()
    return [as_json(predictions.pop(), alternatives=alternatives) for _ in range(len(predictions))]


def words_as_json(text: str, words: list[str]) -> dict[str, Any]:
    """What `as_json` gives for a prediction of only these words, which make up the text."""
    end = 0
    tokens = [{"start": end, "end": (end := end + len(word)), "text": word} for word in words]
    if end < len(text):  # There is white space between them.
        return as_json(Prediction(text, [*locate(text, words)]))
    return {"text": text, "tokens": tokens}


def _layers(prediction: Prediction) -> dict[str, Any]:
    text = prediction.text
    layers: dict[str, Any] = {}
    if prediction.entities is not None:
        layers["entities"] = [
            {"start": start, "end": end, "label": label, "text": text[start:end], "score": score}
            for start, end, label, score in prediction.entities
        ]
    if prediction.words is not None:
        tokens = [{"start": a, "end": b, "text": text[a:b]} for a, b in prediction.words]
        if prediction.pos is not None:
            for token, pos in zip(tokens, prediction.pos, strict=True):
                token["pos"] = pos
        layers["tokens"] = tokens
    return layers
