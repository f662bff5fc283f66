"""Words in, the encoder's pieces out: the same way in training and in the pipeline."""

from collections.abc import Sequence
from typing import Any

from chaincrf.errors import InputError
from chaincrf.hf import splitters


class Reader:
    """A tokenizer, with the special tokens and the length that its model takes.

    Attributes:
        room: how many pieces of text fit in one pass, beside the special tokens.
    """

    def __init__(self, model: Any, tokenizer: Any, max_length: int | None) -> None:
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

    def pieces(self, words: Sequence[str]) -> tuple[list[int], list[int]]:
        """The ids of the words' pieces, and the index of each word's first.

        Every word gets a piece of its own: a stand-in if the tokenizer dropped it, and a copy if
        it was merged with the word before.
        """
        [(found, of_words)] = self._splitter.split([words], " ")
        ids: list[int] = []
        firsts = []
        done = 0
        for own in of_words:
            start = max(own.start, done)
            ids += found[done:start]
            firsts.append(len(ids))
            ids += found[start : own.stop] or [found[own[-1]] if own else self._stand_in]
            done = max(done, own.stop)
        return ids, firsts

    def inputs(self, ids: list[int], firsts: Sequence[int]) -> dict[str, list[int]]:
        """One row of the model's inputs, with the special tokens."""
        row = (self._prefix + ids + self._suffix) or [self._stand_in]
        word_mask = [0] * len(row)
        for first in firsts:
            word_mask[len(self._prefix) + first] = 1
        return {"input_ids": row, "attention_mask": [1] * len(row), "word_mask": word_mask}


def as_words(words: Any) -> list[str]:
    found = words.tolist() if hasattr(words, "tolist") else words
    if not isinstance(found, list | tuple) or not all(isinstance(word, str) for word in found):
        raise InputError(
            f"expected the words of one sentence, as a list of strings, got {words!r:.80}"
        )
    return list(found)
