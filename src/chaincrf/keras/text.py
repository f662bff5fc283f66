"""The CRF functions of `tfa.text`, with their arguments and results, on every Keras back end.

Scores are (B, L, T), tags are (B, L), and `transition_params[i, j]` is the score of tag i followed
by tag j. The first `sequence_lengths` positions of each row are on. For left padding or holes, pass
`mask`, (B, L). The lengths may then be None. A tag of -100 turns its position off.
"""

import math
from collections.abc import Callable
from typing import Any

from keras import ops

from chaincrf.engine import checks
from chaincrf.errors import BackendError
from chaincrf.keras import arguments, labels
from chaincrf.keras.compat import attached_mask
from chaincrf.keras.kernels import Tensor, backend
from chaincrf.numpy import LinearChain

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


def crf_log_norm(
    inputs: Any, sequence_lengths: Any, transition_params: Any, *, mask: Any = None
) -> Tensor:
    """(B,): the log of the sum of exp(score) over all paths."""
    return backend.log_partition(*_chain(inputs, transition_params, sequence_lengths, mask))


def crf_marginals(
    inputs: Any, sequence_lengths: Any, transition_params: Any, *, mask: Any = None
) -> Tensor:
    """(B, L, T): the probability of each tag at each position, and 0 at those that are off."""
    return backend.marginals(*_chain(inputs, transition_params, sequence_lengths, mask))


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


def crf_unary_score(
    tag_indices: Any, sequence_lengths: Any, inputs: Any, *, mask: Any = None
) -> Tensor:
    """(B,): the part of `crf_sequence_score` that comes from `inputs`."""
    shape = tuple(arguments.as_tensor("inputs", inputs).shape)
    if len(shape) != 3 or not shape[2]:
        raise ValueError(f"inputs must have shape (batch, length, tags), got {shape}")
    transitions = ops.zeros((shape[2], shape[2]), "float32")
    return crf_sequence_score(inputs, tag_indices, sequence_lengths, transitions, mask=mask)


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


def crf_decode(
    potentials: Any, transition_params: Any, sequence_length: Any, *, mask: Any = None
) -> tuple[Tensor, Tensor]:
    """The best path, int32 (B, L) and padded with 0, and its score (B,).

    A row with no possible path or with NaN has tags -1, and the score -inf or NaN.
    """
    return _decode(*_chain(potentials, transition_params, sequence_length, mask, "potentials"))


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

    It calls the native back end directly, so a loop over sentences does not compile for each new
    length. A sequence with NaN or no possible path is an error.
    """
    emissions, transitions = map(arguments.as_array, (score, transition_params))
    if emissions.ndim != 2 or transitions.shape != emissions.shape[1:] * 2 or not transitions.size:
        raise ValueError(
            "score must have shape (length, T) and transition_params (T, T), "
            f"got {emissions.shape} and {transitions.shape}"
        )
    try:
        tags, best = LinearChain(emissions[None], transitions).viterbi()
    except BackendError:  # it was not built, or another is forced
        found = crf_decode(emissions[None], transitions, [len(emissions)])
        tags, best = map(arguments.as_array, found)
    checks.every_row_has_a_path(best)
    return tags[0].tolist(), best[0]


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
