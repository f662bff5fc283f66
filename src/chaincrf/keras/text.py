"""The CRF functions of `tfa.text`, with their arguments and results, on every Keras back end.

Scores are (B, L, T), tags are (B, L), and `transition_params[i, j]` is the score of tag i followed
by tag j. The first `sequence_lengths` positions of each row are on. For left padding or holes, pass
`mask`, (B, L). The lengths may then be None. A tag of -100 turns its position off.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from chaincrf.keras import arguments, labels
from chaincrf.keras.compat import attached_mask
from chaincrf.keras.kernels import Tensor, backend

__all__ = [
    "crf_binary_score",
    "crf_constrained_decode",
    "crf_decode",
    "crf_log_likelihood",
    "crf_log_norm",
    "crf_marginals",
    "crf_multitag_sequence_score",
    "crf_sequence_score",
    "crf_unary_score",
    "viterbi_decode",
]


@backend.as_written
def crf_log_likelihood(
    inputs: Any,
    tag_indices: Any,
    sequence_lengths: Any,
    transition_params: Any = None,
    *,
    mask: Any = None,
) -> tuple[Tensor, Any]:
    """Each row's log-likelihood (B,), and `transition_params`, which is required, unchanged."""
    backend.warn_if_untracked(transition_params)
    chain = _chain(inputs, transition_params, sequence_lengths, mask)
    return _of_tags(backend.log_likelihood, tag_indices, *chain), transition_params


@backend.as_written
def crf_log_norm(
    inputs: Any, sequence_lengths: Any, transition_params: Any, *, mask: Any = None
) -> Tensor:
    """(B,): the log of the sum of exp(score) over all paths."""
    return backend.log_partition(*_chain(inputs, transition_params, sequence_lengths, mask))


@backend.as_written
def crf_marginals(
    inputs: Any, sequence_lengths: Any, transition_params: Any, *, mask: Any = None
) -> Tensor:
    """(B, L, T): the probability of each tag at each position, and 0 at those that are off."""
    return backend.marginals(*_chain(inputs, transition_params, sequence_lengths, mask))


@backend.as_written
def crf_sequence_score(
    inputs: Any,
    tag_indices: Any,
    sequence_lengths: Any,
    transition_params: Any,
    *,
    mask: Any = None,
) -> Tensor:
    """(B,): the unnormalised score of each row's tags."""
    chain = _chain(inputs, transition_params, sequence_lengths, mask)
    return _of_tags(backend.path_score, tag_indices, *chain)


@backend.as_written
def crf_unary_score(
    tag_indices: Any, sequence_lengths: Any, inputs: Any, *, mask: Any = None
) -> Tensor:
    """(B,): the part of `crf_sequence_score` that comes from `inputs`."""
    shape = tuple(arguments.as_tensor("inputs", inputs).shape)
    if len(shape) != 3 or not shape[2]:
        raise ValueError(f"inputs must have shape (batch, length, tags), got {shape}")
    transitions = ops.zeros((shape[2], shape[2]), "float32")
    return crf_sequence_score(inputs, tag_indices, sequence_lengths, transitions, mask=mask)


@backend.as_written
def crf_binary_score(
    tag_indices: Any, sequence_lengths: Any, transition_params: Any, *, mask: Any = None
) -> Tensor:
    """(B,): the part of `crf_sequence_score` that comes from the transitions."""
    tags = arguments.as_tensor("tag_indices", tag_indices)
    if len(tags.shape) != 2:
        raise ValueError(f"tag_indices must have shape (batch, length), got {tuple(tags.shape)}")
    transitions = arguments.as_transitions(transition_params)
    inputs = ops.zeros((*ops.shape(tags), transitions.shape[0]), "float32")
    return crf_sequence_score(inputs, tags, sequence_lengths, transitions, mask=mask)


@backend.as_written
def crf_multitag_sequence_score(
    inputs: Any,
    tag_bitmap: Any,
    sequence_lengths: Any,
    transition_params: Any,
    *,
    mask: Any = None,
) -> Tensor:
    """(B,): `crf_log_norm` over the paths that keep to `tag_bitmap`, (B, L, T) and boolean."""
    emissions, *rest = _chain(inputs, transition_params, sequence_lengths, mask)
    return backend.log_partition(_restrict(emissions, tag_bitmap), *rest)


@backend.as_written
def crf_decode(
    potentials: Any, transition_params: Any, sequence_length: Any, *, mask: Any = None
) -> tuple[Tensor, Tensor]:
    """The best path, int32 (B, L) and padded with 0, and its score (B,).

    A row with no possible path or with NaN has tags -1, and the score -inf or NaN.
    """
    return _decode(*_chain(potentials, transition_params, sequence_length, mask, "potentials"))


@backend.as_written
def crf_constrained_decode(
    potentials: Any,
    tag_bitmap: Any,
    transition_params: Any,
    sequence_length: Any,
    *,
    mask: Any = None,
) -> tuple[Tensor, Tensor]:
    """`crf_decode` over the paths that keep to `tag_bitmap`, (B, L, T) and boolean."""
    emissions, *rest = _chain(potentials, transition_params, sequence_length, mask, "potentials")
    return _decode(_restrict(emissions, tag_bitmap), *rest)


def viterbi_decode(score: Any, transition_params: Any) -> tuple[list[int], Any]:
    """The best path through one sequence (L, T), as a list, and its score.

    It runs in NumPy, so a loop over sentences does not compile for each new length. A sequence with
    NaN or no possible path is an error.
    """
    emissions, transitions = (
        ops.convert_to_numpy(x) if ops.is_tensor(x) or hasattr(x, "value") else np.asarray(x)
        for x in (score, transition_params)
    )
    if emissions.ndim != 2 or transitions.shape != emissions.shape[1:] * 2 or not transitions.size:
        raise ValueError(
            "score must have shape (length, T) and transition_params (T, T), "
            f"got {emissions.shape} and {transitions.shape}"
        )
    number = np.dtype(arguments.compute_dtype(emissions, transitions)).type
    emissions, transitions = emissions.astype("float64"), transitions.astype("float64")
    if not ((emissions < math.inf).all() and (transitions < math.inf).all()):
        raise ValueError("cannot decode: score or transition_params holds NaN or +inf")
    total, prior, best_before = 0.0, np.zeros(len(transitions)), []
    for step in emissions:
        if (prior + step).max() == -math.inf:
            raise ValueError("cannot decode: -inf scores rule out every path")
        delta = prior + (step - step.max())
        total += step.max() + delta.max()
        best_before.append(delta - delta.max())
        prior = (best_before[-1][:, None] + transitions).max(0)
    path: list[int] = []
    for delta in reversed(best_before):
        path.append(int(np.argmax(delta + transitions[:, path[-1]] if path else delta)))
    return path[::-1], number(total)


def _chain(
    inputs: Any, transition_params: Any, lengths: Any, mask: Any, name: str = "inputs"
) -> tuple[Tensor, Tensor, Tensor]:
    emissions, transitions = arguments.as_scores(inputs, transition_params, name)
    if mask is not None:
        return emissions, transitions, arguments.as_mask(mask, emissions)
    lengths = arguments.as_lengths(lengths, emissions)
    mask = ops.arange(ops.shape(emissions)[1], dtype="int32") < lengths
    # Lengths do not say where the padding is, so prefer Keras's mask where it agrees with them.
    if (attached := attached_mask(inputs)) is not None:
        attached = arguments.as_mask(attached, emissions)
        counts = ops.sum(ops.cast(attached, "int32"), axis=1, keepdims=True)
        mask = ops.where(counts == lengths, attached, mask)
    return emissions, transitions, mask


def _of_tags(
    kernel: Callable[..., Tensor], given: Any, emissions: Tensor, transitions: Tensor, mask: Tensor
) -> Tensor:
    """A kernel's result for the given tags, without the positions that are labelled -100."""
    given = arguments.as_shaped("tag_indices", given, mask, 2)
    tags = labels.as_tags(given)
    mask = mask & (tags != labels.IGNORED)
    rows = kernel(emissions, transitions, mask, tags)
    return labels.check_range(rows, given, mask, transitions.shape[0])


def _restrict(emissions: Tensor, tag_bitmap: Any) -> Tensor:
    """Add -inf to the tags that `tag_bitmap` forbids. Assigning it would hide a NaN."""
    allowed = ops.cast(arguments.as_shaped("tag_bitmap", tag_bitmap, emissions, 3), "bool")
    return emissions + ops.cast(ops.where(allowed, 0.0, -math.inf), arguments.dtype_of(emissions))


def _decode(emissions: Tensor, transitions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    tags, scores = backend.scored_viterbi(emissions, transitions, mask)
    return ops.where(mask, tags, 0), scores
