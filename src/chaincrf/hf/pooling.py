"""Pools the scores of a word's pieces into the scores of the word."""

import torch
from torch import Tensor

from chaincrf.errors import InputError

NO_WORD = -1


def pool(logits: Tensor, word_of_piece: Tensor | None, pooling: str) -> Tensor:
    """(B, L, T): at each piece, the scores of its word's last piece, or their mean over the word.

    The classifier is linear, so this equals pooling the encoder's vectors, and costs less.
    """
    if pooling == "first":
        return logits
    if word_of_piece is None or word_of_piece.shape != logits.shape[:2]:
        raise InputError(
            f"pooling={pooling!r} needs word_of_piece of shape {tuple(logits.shape[:2])}: each "
            f"sub-word's word, or {NO_WORD} for none. WordAligner and CRFCollator make them"
        )
    word_of_piece = word_of_piece.to(logits.device)
    # A word is a run of one id, so the ids may start again in a row's second sentence.
    opens = (word_of_piece != word_of_piece.roll(1, 1)) | (word_of_piece < 0)
    opens[:, 0] = False
    words = opens.cumsum(1)
    if pooling == "last":
        last = torch.searchsorted(words, words, right=True) - 1
        return logits.gather(1, last[..., None].expand_as(logits))
    precise = logits.to(torch.promote_types(logits.dtype, torch.float32))
    index = words[..., None].expand_as(logits)
    means = torch.zeros_like(precise).scatter_reduce(1, index, precise, "mean", include_self=False)
    return means.gather(1, index).to(logits.dtype)
