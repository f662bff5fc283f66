"""Checks on shapes and values, for the arrays of any framework.

The checks on values are slow, and run only after a kernel has reported something suspect.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from chaincrf.engine.interface import Array, Scores, Spans
from chaincrf.tags.schemes import TagSet, warn_if_unconstrained

MASK_NAMES = ("transitions", "start", "end")
NO_HIGHER_DERIVATIVE = (
    "chaincrf differentiates the log-likelihood and the log-partition twice, and the other "
    "queries once; a higher derivative was asked for"
)


def transitions_are_square(shape: Sequence[int]) -> None:
    if len(shape) not in (2, 4) or shape[-2] != shape[-1] or not shape[-1]:
        raise ValueError(
            f"transitions must have shape (T, T) with T > 0, got {tuple(shape)}; "
            "those that vary are (B or 1, L or 1, T, T)"
        )


def varying_transitions_fit(name: str, transitions: Array, emissions: Array) -> None:
    if "bool" in str(transitions.dtype):
        raise ValueError(f"{name} must be scores, got booleans: to forbid a step, give it -inf")
    shape, (batch, length, num_tags) = transitions.shape, emissions.shape
    is_square = len(shape) == 4 and shape[2] == shape[3] == num_tags
    if is_square and (shape[0] == batch or shape[0] == 1) and (shape[1] == length or shape[1] == 1):
        return
    hint = ""
    if is_square and shape[1] == length - 1:
        hint = ": [b, t] scores the step into position t, so put one unused matrix in front"
    raise ValueError(
        f"{name} must have shape ({batch} or 1, {length} or 1, {num_tags}, {num_tags}), "
        f"got {tuple(shape)}{hint}"
    )


def emissions_fit(shape: Sequence[int], num_tags: int) -> None:
    if len(shape) != 3:
        raise ValueError(f"emissions must have dimension of 3, got {len(shape)}")
    if shape[2] != num_tags:
        raise ValueError(f"expected last dimension of emissions is {num_tags}, got {shape[2]}")


def has_shape(name: str, values: Array, shape: Sequence[int]) -> None:
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(values.shape)}")


def is_per_position(name: str, values: Array, emissions: Array) -> None:
    if values.shape != emissions.shape[:2]:
        raise ValueError(
            f"the first two dimensions of emissions and {name} must match, "
            f"got {tuple(emissions.shape[:2])} and {tuple(values.shape)}"
        )


def spans_are_triples(spans: Array) -> None:
    if spans.ndim != 2 or spans.shape[1] != 3:
        raise ValueError(f"spans must have shape (N, 3), got {tuple(spans.shape)}")


def scores_fit(xp: Any, emissions: Any, transitions: Any, start: Any, end: Any) -> Scores:
    """Check the scores and convert them with `xp`, which is `numpy` or `jax.numpy`.

    A missing `start` or `end` becomes zeros.
    """
    emissions, transitions = xp.asarray(emissions), xp.asarray(transitions)
    transitions_are_square(transitions.shape)
    emissions_fit(emissions.shape, transitions.shape[-1])
    if transitions.ndim == 4:
        varying_transitions_fit("transitions", transitions, emissions)
    zeros = xp.zeros(transitions.shape[-1], xp.float32)
    start, end = (zeros if part is None else xp.asarray(part) for part in (start, end))
    has_shape("start", start, zeros.shape)
    has_shape("end", end, zeros.shape)
    return Scores(emissions, transitions, start, end)


def flags(xp: Any, name: str, values: Any, shape: Sequence[int]) -> Array:
    values = xp.asarray(values)
    has_shape(name, values, shape)
    is_boolean(name, values.dtype)
    return values


def spans_fit(xp: Any, indices: Callable[..., Array], emissions: Array, given: Spans) -> Spans:
    """Check and convert the arguments of `span_log_probs`. `indices` converts the integers."""
    tags = indices("tags", given.tags)
    is_per_position("tags", tags, emissions)
    is_empty = xp.asarray(given.bounds).shape == (0,)
    bounds = indices("spans", xp.zeros((0, 3), int) if is_empty else given.bounds)
    spans_are_triples(bounds)
    before, after = (
        None if side is None else flags(xp, name, side, (len(bounds), emissions.shape[2]))
        for name, side in (("before", given.before), ("after", given.after))
    )
    return Spans(tags, bounds, before, after)


def holds_integers(name: str, dtype: object) -> None:
    if "int" not in str(dtype) and "bool" not in str(dtype):
        raise ValueError(f"{name} must hold integers, got {dtype}")


def is_boolean(name: str, dtype: object) -> None:
    """Refuse other dtypes: in a mask of 0 and -inf, non-zero would mean "forbidden"."""
    if "bool" not in str(dtype):
        raise ValueError(f"{name} must be boolean, true where allowed, got {dtype}")


def needs_float64(*dtypes: object) -> bool:
    """Whether any of the scores is float64. If none is, they are computed in float32."""
    names = [str(dtype) for dtype in dtypes]
    if any("complex" in name for name in names):
        raise ValueError("scores must be real numbers, got a complex tensor")
    return any("float64" in name for name in names)


def count(name: str, value: int, least: int) -> int:
    value = operator.index(value)
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return value


def is_a_chain(other: object, kind: type) -> None:
    if not isinstance(other, kind):
        raise TypeError(f"other must be a LinearChain, got {type(other).__name__}")


def masks_agree(differs: Array) -> None:
    if differs.any():
        raise ValueError("kl needs two chains with the same mask, but the masks differ")


def constraint_masks(
    source: TagSet | Sequence[Any], as_array: Any, num_tags: int | None = None
) -> list[Array]:
    """Check the constraints, and return their masks (T, T), (T,) and (T,) as `as_array` makes them.

    Without `num_tags`, the first mask sets T.
    """
    if isinstance(source, TagSet):
        warn_if_unconstrained(source)
    given = source.allowed_moves() if isinstance(source, TagSet) else source
    is_three = isinstance(given, Sequence) and len(given) == 3
    if not is_three or any(part is None or isinstance(part, str) for part in given):
        raise ValueError(
            "constraints must be a TagSet, such as TagSet(labels), or three boolean masks "
            f"(transitions, start, end), got {source!r:.80}"
        )
    masks = [as_array(part) for part in given]
    if num_tags is None:
        num_tags = len(masks[0]) if masks[0].ndim else 1
    for name, mask, rank in zip(MASK_NAMES, masks, (2, 1, 1), strict=True):
        shape = (num_tags,) * rank
        if mask.shape != shape or "bool" not in str(mask.dtype):
            raise ValueError(
                f"the {name} mask of constraints must be boolean with shape {shape}, true where "
                f"allowed, got {mask.dtype} with shape {tuple(mask.shape)}"
            )
    return masks


def first_position_is_on(mask: Array | None) -> None:
    if mask is not None and (place := _first(~mask[:, :1])):
        raise ValueError(
            f"mask of the first timestep must all be on, but it is off in row {place[0]}; "
            "CRF.loss and CRF.distribution take any mask"
        )


def out_of_range(tags: Array, num_tags: int) -> Array:
    return (tags < 0) | (tags >= num_tags)


def missing_paths(tags: Array, on: Array) -> Array:
    """(B,) or (B, n): whether each path is all -1, which is how `top_k` marks a missing one."""
    return ((tags == -1) | ~on).all(-1) & on.any(-1)


def tag_out_of_range(tag: object, row: object, position: object, num_tags: int) -> str:
    return (
        f"tag {tag} at row {row}, position {position} is out of range: "
        f"expected 0 to {num_tags - 1} wherever the mask is on"
    )


def tags_in_range(tags: Array, on: Array, num_tags: int) -> None:
    """Raise for the first tag out of range. `tags` is (B, L) or (B, n, L), and `on` broadcasts."""
    if place := _first(on & out_of_range(tags, num_tags)):
        tag = int(tags[place])
        remedy = "; CRF.loss cuts such positions out by default" if tag == -100 else ""
        raise ValueError(tag_out_of_range(tag, place[0], place[-1], num_tags) + remedy)


def forbidden_transition(row: object, position: object, before: str, after: str) -> str:
    return (
        f"the tags break the layer's constraints at row {row}, position {position}: {before} -> "
        f"{after} is not allowed. Mend the tags, and mask out any that only fill a place, as on "
        "sub-words; or, for spans that were cut, pass constrain_loss=False"
    )


def path_is_allowed(tags: Array, on: Array, constraints: Array, labels: list[str] | None) -> None:
    """Raise for the first forbidden transition in `tags`. The tags must be in range."""
    *allowed, may_end = constraints.tolist()
    names = [*(labels or (f"tag {tag}" for tag in range(len(may_end)))), "start"]
    for row, (path, mask) in enumerate(zip(tags.tolist(), on.tolist(), strict=True)):
        previous = len(may_end)  # row T of the constraints is the start
        steps = [position for position, is_on in enumerate(mask) if is_on]
        for position in steps:
            tag = path[position]
            if not allowed[previous][tag]:
                raise ValueError(forbidden_transition(row, position, names[previous], names[tag]))
            previous = tag
        if steps and not may_end[previous]:
            raise ValueError(forbidden_transition(row, steps[-1], names[previous], "end"))


def every_row_has_a_path(best_scores: Array) -> None:
    if place := _first(~(best_scores > -math.inf)):
        if math.isnan(best_scores[place]):
            cause = "its emissions or the transitions hold NaN or +inf"
        else:
            cause = "-inf scores or the constraints rule out every path"
        raise ValueError(f"cannot decode row {place[0]}: {cause}")


def spans_in_range(spans: Spans, on: Array, num_tags: int) -> None:
    batch, length = on.shape
    covered = on & False
    for index, (row, start, stop) in enumerate(spans.bounds.tolist()):
        if not (0 <= row < batch and 0 <= start <= stop <= length):
            raise ValueError(
                f"span {index} is {(row, start, stop)}: expected (row, start, stop) with "
                f"0 <= row < {batch} and 0 <= start <= stop <= {length}"
            )
        covered[row, start:stop] = True
    tags_in_range(spans.tags, covered & on, num_tags)


def cost_is_a_margin(cost: Array, bad: Array) -> None:
    if place := _first(bad):
        raise ValueError(
            "cost must be finite and non-negative with a zero diagonal, "
            f"got {cost[place].item()} at {list(place)}"
        )


def _first(found: Array) -> tuple[int, ...]:
    """The index of the first true entry, or () if there is none."""
    if not found.any():
        return ()
    flat, place = found.reshape(-1).tolist().index(True), []
    for size in reversed(found.shape):
        flat, index = divmod(flat, size)
        place.append(index)
    return tuple(reversed(place))
