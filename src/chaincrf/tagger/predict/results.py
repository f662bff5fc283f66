"""A prediction as the JSON object that `Tagger.tag` and `chaincrf tag` give."""

from collections.abc import Iterable
from typing import Any

from chaincrf.tagger.predict.predictor import Prediction, rounded

Json = dict[str, Any]


def as_json(prediction: Prediction, *, alternatives: bool = False) -> Json:
    text, words = prediction.text, prediction.words
    tokens = None if words is None else _tokens(text, words)
    result = _with_layers({"text": text}, prediction, tokens)
    if prediction.entropy is not None:
        result["entropy"] = {task: float(f"{x:.6g}") for task, x in prediction.entropy.items()}
    if alternatives:
        made = _Tokens(text)
        result["alternatives"] = [
            _with_layers({"task": task, "score": rounded(log_prob)}, other, made.copies(other))
            for task, ranked in prediction.alternatives.items()
            for log_prob, other in ranked
        ]
    return result


def words_as_json(text: str, words: Iterable[str]) -> Json:
    """What `as_json` gives for a prediction of only these words, which make up the text."""
    end = 0
    tokens = [
        {"start": (start := text.find(word, end)), "end": (end := start + len(word)), "text": word}
        for word in words
    ]
    return {"text": text, "tokens": tokens}


class _Tokens(dict[tuple[int, int], Json]):
    """A text's tokens by their spans. Alternatives share most, and a copy is quicker to make."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __missing__(self, span: tuple[int, int]) -> Json:
        start, end = span
        token = self[span] = {"start": start, "end": end, "text": self.text[start:end]}
        return token

    def copies(self, prediction: Prediction) -> list[Json] | None:
        words = prediction.words
        return None if words is None else [*map(dict.copy, map(self.__getitem__, words))]


def _tokens(text: str, words: Iterable[tuple[int, int]]) -> list[Json]:
    return [{"start": start, "end": end, "text": text[start:end]} for start, end in words]


def _with_layers(result: Json, prediction: Prediction, tokens: list[Json] | None) -> Json:
    """Add the prediction's entities, and these tokens with its POS tags, to the result."""
    text = prediction.text
    if prediction.entities is not None:
        result["entities"] = [
            {"start": start, "end": end, "label": label, "text": text[start:end], "score": score}
            for start, end, label, score in prediction.entities
        ]
    if tokens is not None:
        if prediction.pos is not None:
            for token, pos in zip(tokens, prediction.pos, strict=True):
                token["pos"] = pos
        result["tokens"] = tokens
    return result
