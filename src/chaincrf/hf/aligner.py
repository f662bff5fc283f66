"""Aligns one text's words and tags with the encoder's pieces."""

import operator
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from chaincrf.errors import InputError, warn
from chaincrf.hf.config import CRFConfig, tagset_of, unit_of
from chaincrf.hf.masks import IGNORED
from chaincrf.hf.reader import Reader, as_words


class WordAligner:
    """Turns one text's words and tags into the model's inputs.

    Args:
        model: a `CRFForTokenClassification`, or any token classifier with `config.id2label`.
        tokenizer: the encoder's tokenizer.
        max_length: truncate to this many pieces, special tokens included. By default nothing is
            cut off: a `CRFForTokenClassification` reads a long text in overlapping windows, and
            for any other model such a text is an error.
    """

    _truncates = True  # Older pickles lack this attribute.

    def __init__(self, model: Any, tokenizer: Any, *, max_length: int | None = None) -> None:
        self._reader = Reader(model, tokenizer, max_length)
        self._tagset = tagset_of(model.config)
        self._indices = {label: index for index, label in enumerate(self._tagset.labels)}
        self._by_character = unit_of(model.config) == "char"
        self._constrained = getattr(model.config, "constrain_loss", True)
        self._truncates = max_length is not None
        self._reads_windows = isinstance(model.config, CRFConfig)

    def __call__(
        self, words: Sequence[str], tags: Sequence[str] | Sequence[int] | None = None
    ) -> dict[str, list[int]]:
        """`input_ids`, `attention_mask` and `word_mask`, and `labels` if each word has a tag.

        Tags are labels or their indices. A model whose `pooling` is not "first" also gets
        `word_of_piece`. A long text gives its windows end to end, and `attention_mask` numbers
        them from 1. Truncation warns. It closes a span that it cuts, or drops the span if the
        labels have no tag to close it.
        """
        words = as_words(words)
        labels = None if tags is None else self._labels(words, tags)
        if self._by_character:
            words, labels = self._characters(words, labels)
        ids, places = self._reader.pieces(words)
        room = self._reader.room
        if self._truncates:
            kept = bisect_left(places, room, key=lambda own: own.start)
            if kept < len(words):
                warn(f"max_length has truncated a text to {room} pieces: its last words are lost")
                if labels is not None:
                    labels = self._cut(labels, kept)
                    kept = len(labels)
            ids, places = ids[:room], places[:kept]
        elif len(ids) > room and not self._reads_windows:
            raise InputError(
                f"the text {words!r:.80} has {len(ids)} pieces, and this model reads {room}. Split "
                "it, or pass max_length to truncate it. CRFForTokenClassification reads any length"
            )
        inputs, *further = self._reader.windows(ids, places)
        for number, window in enumerate(further, 2):
            window["attention_mask"] = [number] * len(window["input_ids"])
            for name, values in window.items():
                inputs[name] += values
        if labels is not None:
            indices = (self._indices[label] for label in labels)
            inputs["labels"] = [next(indices) if on else IGNORED for on in inputs["word_mask"]]
        return inputs

    def _labels(self, words: list[str], tags: Sequence[Any]) -> list[str]:
        if len(tags) != len(words):
            raise InputError(f"got {len(tags)} tags for the {len(words)} words {words!r:.80}")
        known = self._tagset.labels
        labels = []
        for word, tag in zip(words, tags, strict=True):
            index = self._indices.get(tag, -1) if isinstance(tag, str) else operator.index(tag)
            if not 0 <= index < len(known):
                raise InputError(f"the tag {tag!r} of the word {word!r} is not in {self._tagset!r}")
            labels.append(known[index])
        if self._constrained and (illegal := self._tagset.illegal_moves(labels)):
            before, after = ["the start", *labels, "the end"][illegal[0] : illegal[0] + 2]
            raise InputError(
                f"{self._tagset.scheme} has no transition from {before} to {after}, at word "
                f"{illegal[0]} of {words!r:.80}. Mend the tags; or give from_encoder their real "
                "scheme, as in TagSet(labels, 'IOB1'); or pass it constrain_loss=False"
            )
        return labels

    def _characters(
        self, words: list[str], labels: list[str] | None
    ) -> tuple[list[str], list[str] | None]:
        """The words' characters, and tags that give them the same spans."""
        edges = list(accumulate((len(word) or 1 for word in words), initial=0))
        if labels is not None and edges[-1] != len(words):
            spans = [(edges[a], edges[b], type_) for a, b, type_ in self._tagset.spans(labels)]
            labels = self._tagset.tags(spans, edges[-1])
        return [character for word in words for character in word or [""]], labels

    def _cut(self, labels: list[str], length: int) -> list[str]:
        """The first `length` labels, with the span that the cut falls in ending there."""
        for start, stop, type_ in self._tagset.spans(labels):
            if start < length <= stop and length in self._tagset.illegal_moves(labels[:length]):
                size = length - start
                try:
                    return labels[:start] + self._tagset.tags([(0, size, type_)], size)
                except InputError:  # The labels have no S- tag for this type.
                    return labels[:start]
        return labels[:length]
