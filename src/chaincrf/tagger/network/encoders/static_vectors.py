"""Static vectors from a Hugging Face encoder: the mean of each piece's hidden states in real text.

See Bommasani, Davis and Cardie (2020). Most pieces are rare in the text or absent from it, so each
mean is shrunk towards the state that the piece has when it is read alone.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from chaincrf.tagger.features.pieces import SHORTEST_PASS
from chaincrf.tagger.features.vector_rows import CONTINUATION
from chaincrf.tagger.network.encoders import hf_model
from chaincrf.tagger.text.rarity import common
from chaincrf.tagger.text.rules import PLAIN
from chaincrf.tagger.text.units import Units
from chaincrf.text.batching import padded, sorted_batches
from chaincrf.text.splitters import special_frame, splitter_for, window_size

_WIDTH = 96
_MOST_UNITS, _MOST_PIECES, _PIECES_A_PASS = 1_000_000, 50_000, 4096
_PRIOR = 6.0
"""After this many occurrences, a piece's mean in text weighs as much as its state alone."""


def make_vectors(
    name: str, sentences: Sequence[Units], unit: str, device: torch.device, in_bfloat16: bool
) -> tuple[list[str], Tensor]:
    """The tokens and their vectors. A word model's tokens are sub-word pieces."""
    # The upper layers say more about the context than about the piece, so only the lower half run.
    (model, _, _), tokenizer = hf_model.fetch(name, None, lower_half=True)
    splitter, model = splitter_for(tokenizer), model.to(device).eval()
    sample = sentences[:: 1 + sum(map(len, sentences)) // _MOST_UNITS]
    texts = [pieces.ids for pieces in splitter.split(sample, " " if unit == "word" else "")]
    met = set(common(sample, texts))
    pieces = {token: [piece] for token, piece in _pieces(tokenizer, met)}
    if unit == "char":
        known = {c for token in pieces if len(c := token.removeprefix(CONTINUATION)) == 1}
        characters = sorted(known.union(common(sentences, sentences)))
        spelt = zip(characters, splitter.split(characters, ""), strict=True)
        pieces = {c: x.ids for c, x in spelt if x.ids and splitter.unknown not in x.ids}
    used = sorted({*chain(*pieces.values())})
    if not used or not any(texts):
        return [], torch.zeros(0, _WIDTH)
    with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, in_bfloat16):
        alone, _ = _read(model, tokenizer, [[piece] for piece in used], used)
        sums, counts = _read(model, tokenizer, texts, used)
    # A rare piece's mean would show that the text had it.
    counts *= torch.tensor([piece in met for piece in used])
    table = dict(zip(used, _estimate(alone, sums, counts), strict=True))
    means = [torch.stack([table[piece] for piece in ids]).mean(0) for ids in pieces.values()]
    return list(pieces), _reduce(torch.stack(means))


def _read(
    model: Any, tokenizer: Any, texts: Sequence[list[int]], used: list[int]
) -> tuple[Tensor, Tensor]:
    """For each of the `used` pieces, the sum of its hidden states and how often it was met."""
    prefix, suffix = special_frame(tokenizer)
    room = window_size(model, tokenizer) - len(prefix) - len(suffix)
    windows = [prefix + x[at : at + room] + suffix for x in texts for at in range(0, len(x), room)]
    least = SHORTEST_PASS if model.config.model_type in ("canine", "funnel") else 0
    sums, counts, wanted = torch.zeros(0), torch.zeros(len(used)), torch.tensor(used)
    for indices in sorted_batches([len(window) for window in windows], _PIECES_A_PASS):
        ids = torch.from_numpy(padded([np.array(windows[n]) for n in indices], -1, least))
        given = ids.clamp(min=0).to(model.device), (ids >= 0).long().to(model.device)
        on = torch.isin(ids, wanted)
        hidden = hf_model.run(model, *given).float().cpu()[on]
        sums = sums if len(sums) else torch.zeros(len(used), hidden.size(1))
        rows = torch.searchsorted(wanted, ids[on])
        # A few positions of some models have states a hundred times the others' size.
        sums.index_add_(0, rows, torch.nn.functional.normalize(hidden))
        counts += torch.bincount(rows, minlength=len(used))
    return sums, counts


def _pieces(tokenizer: Any, met: set[int]) -> Iterator[tuple[str, int]]:
    """Each piece's text and id. Of a large vocabulary, those in `met` are kept first."""
    special = set(tokenizer.all_special_ids)
    vocabulary = [(x, n) for x, n in tokenizer.get_vocab().items() if n not in special]
    vocabulary.sort(key=lambda pair: (pair[1] not in met, pair[1]))
    word = tokenizer.tokenize("a")[-1]
    # In reverse, so that of two pieces with the same text the first overwrites the second.
    for token, piece in reversed(vocabulary[:_MOST_PIECES]):
        # Decode it after another word: every tokenizer's word-start marker then becomes a space.
        text = tokenizer.convert_tokens_to_string([word, token]).lstrip()[1:]
        if (bare := text.strip()) and "\ufffd" not in bare:
            mark = CONTINUATION if text == bare and bare[0].isalnum() else ""
            yield mark + PLAIN.fold(bare), piece


def _estimate(alone: Tensor, sums: Tensor, counts: Tensor) -> Tensor:
    """Blend each piece's state alone with its mean in text, after standardising both kinds."""
    if not counts.any():
        return alone
    trust, means = (counts / (counts + _PRIOR))[:, None], sums / counts.clamp(min=1)[:, None]
    return torch.lerp(_standard(alone, trust), _standard(means, trust), trust)


def _standard(vectors: Tensor, weights: Tensor) -> Tensor:
    centred = vectors - (weights * vectors).sum(0) / weights.sum()
    return centred / ((weights * centred.square()).mean() / weights.mean()).sqrt().clamp(min=1e-9)


def _reduce(vectors: Tensor) -> Tensor:
    """Project on the principal components, half whitened so that the first do not dominate."""
    centred = vectors - vectors.mean(0)
    variances, axes = torch.linalg.eigh(centred.T @ centred)
    scales = variances[-_WIDTH:].clamp(min=1e-6 * float(variances[-1]) + 1e-12) ** -0.25
    reduced: Tensor = centred @ axes[:, -_WIDTH:] * scales
    return reduced
