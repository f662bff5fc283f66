"""Turns words into the model's inputs, in the same way for training and for the pipeline."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from chaincrf.errors import InputError
from chaincrf.hf.config import pooling_of
from chaincrf.hf.pooling import NO_WORD
from chaincrf.text import splitters, subwords


class Reader:
    """A tokenizer, with the special tokens and the length that its model takes.

    Attributes:
        room: how many pieces of text fit in one pass, beside the special tokens.
        pooling: the model's `pooling` setting.
    """

    pooling = "first"  # Older pickles lack this attribute.

    def __init__(self, model: Any, tokenizer: Any, max_length: int | None) -> None:
        self.pooling = pooling_of(model.config)
        self._splitter = splitters.splitter_for(tokenizer)
        self._prefix, self._suffix = splitters.special_frame(tokenizer)
        unknown = tokenizer.unk_token_id
        self._stand_in: int = (tokenizer.pad_token_id or 0) if unknown is None else unknown
        specials = len(self._prefix) + len(self._suffix)
        if max_length is None:
            max_length = splitters.window_size(model, tokenizer)
        elif (most := splitters.window_size(model, tokenizer, max_length)) < max_length:
            raise InputError(f"max_length is {max_length}, but this model reads at most {most}")
        if max_length <= specials:
            raise InputError(
                f"max_length is {max_length}, which leaves no room beside {specials} special tokens"
            )
        self.room = max_length - specials

    def pieces(self, words: Sequence[str]) -> tuple[list[int], list[range]]:
        """The ids of the words' pieces, and each word's indices into those."""
        return self._splitter.split_apart(words, self._stand_in)

    def windows(
        self, ids: list[int], words: Sequence[range], overlap: int | None = None
    ) -> list[dict[str, list[int]]]:
        """The model's inputs for each of the overlapping windows that cover a text.

        `word_mask` has each word in exactly one window. An empty text gets one window.
        """
        if len(ids) <= self.room:
            return [self._row(ids, range(len(ids)), words)]
        overlap = self.room // 4 if overlap is None else overlap
        # A word belongs to the window that keeps the piece whose vector it gets.
        anchors = [word[-1 if self.pooling == "last" else 0] for word in words]
        rows = []
        for seen, kept in subwords.windows(len(ids), self.room, overlap):
            own = words[bisect_left(anchors, kept.start) : bisect_left(anchors, kept.stop)]
            rows.append(self._row(ids, seen, own))
        return rows

    def _row(self, ids: list[int], seen: range, words: Sequence[range]) -> dict[str, list[int]]:
        """One row of the model's inputs: the pieces that are `seen`, with the special tokens."""
        row = (self._prefix + ids[seen.start : seen.stop] + self._suffix) or [self._stand_in]
        word_mask, word_of_piece = [0] * len(row), [NO_WORD] * len(row)
        shift = len(self._prefix) - seen.start
        for number, own in enumerate(words):
            start, stop = max(own.start, seen.start) + shift, min(own.stop, seen.stop) + shift
            word_mask[start] = 1
            word_of_piece[start:stop] = [number] * (stop - start)
        inputs = {"input_ids": row, "attention_mask": [1] * len(row), "word_mask": word_mask}
        return inputs if self.pooling == "first" else inputs | {"word_of_piece": word_of_piece}


def as_words(words: Any) -> list[str]:
    found = words.tolist() if hasattr(words, "tolist") else words
    if not isinstance(found, list | tuple) or not all(isinstance(word, str) for word in found):
        raise InputError(
            f"expected the words of one sentence, as a list of strings, got {words!r:.80}"
        )
    return list(found)
