"""Labels as the kernels take them, and the search for a bad one.

Valid labels cost no check. The kernels give NaN or an infinite loss for a row with a bad label,
and only then is that row searched. The search is made of tensor operations with a result of fixed
size, so that a compiled step can run it and hand the result to Python.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras import ops

from chaincrf.engine import checks
from chaincrf.keras import arguments
from chaincrf.keras.constraints import Constraints
from chaincrf.keras.kernels import Tensor, backend

IGNORED = -100
_INT32_MAX = 2**31 - 1


class BadLabel(NamedTuple):
    """What `search` found. As a tensor it is a float32 vector. If `found` is 0, ignore it."""

    found: Any
    row: Any
    position: Any  # -1 if the row's loss is not finite, but no single label is to blame
    label: Any  # as it was given
    previous: Any  # the tag before it, or `num_tags` at the start of the row
    tag: Any  # `num_tags` at the end of the row, and -1 if the label is no tag
    num_tags: Any

    def message(self, constraints: Constraints | None) -> str:
        row, position, tag = int(self.row), int(self.position), int(self.tag)
        if position < 0:
            return f"the loss of row {row} is NaN or infinite: its labels are bad, or allow no path"
        if tag >= 0 and constraints is not None:
            before = [*constraints.labels, "start"][int(self.previous)]
            after = [*constraints.labels, "end"][tag]
            return checks.forbidden_transition(row, position, before, after)
        if not self.label.is_integer():
            return f"the tag at row {row}, position {position} is not a whole number"
        message = checks.tag_out_of_range(int(self.label), row, position, int(self.num_tags))
        if self.label == IGNORED:
            message += ". It cannot be ignored in a base with several CRF layers: mask it instead"
        return message


def as_tags(labels: Tensor) -> Tensor:
    """The labels in int32. One that int32 cannot hold stays out of range."""
    if "float" in arguments.dtype_of(labels):
        labels = ops.cast(labels, arguments.compute_dtype(labels))
        is_whole = (labels == ops.floor(labels)) & (ops.abs(labels) < _INT32_MAX)
        labels = ops.where(is_whole, labels, -1.0)
    elif arguments.dtype_of(labels) == "int64":
        labels = ops.clip(labels, -_INT32_MAX, _INT32_MAX)
    return arguments.cast(labels, "int32")


def search(
    suspects: Tensor, labels: Tensor, mask: Tensor, num_tags: int, constraints: Constraints | None
) -> Tensor:
    """The `BadLabel` of the first row that is true in `suspects` (B,)."""
    # The extra position stands for the end of the row. The extra row serves an empty batch.
    row = ops.argmax(ops.pad(ops.cast(suspects, "int32"), [[0, 1]]))
    labels, on = (
        ops.take(ops.pad(ops.cast(part, "float32"), [[0, 1], [0, 1]]), row, axis=0)
        for part in (labels, mask)
    )
    # With the positions that are on moved to the front, each tag is next to its predecessor.
    steps, count = ops.arange(ops.shape(on)[0], dtype="int32"), ops.sum(ops.cast(on, "int32"))
    positions = ops.argsort(ops.where(on > 0, steps, steps + ops.shape(on)[0]))
    labels = ops.take(labels, positions)
    tags = as_tags(labels)
    tags = ops.where(checks.out_of_range(tags, num_tags), -1, tags)
    tags = ops.where(steps < count, tags, num_tags)
    previous = ops.pad(tags[:-1], [[1, 0]], constant_values=num_tags)
    is_bad = tags < 0
    if constraints is not None:
        is_bad |= constraints.forbids(ops.maximum(previous, 0), ops.maximum(tags, 0))

    step = ops.argmax(ops.cast(is_bad, "int32"))
    position = ops.where(ops.any(is_bad), ops.take(positions, ops.minimum(step, count - 1)), -1)
    here = (ops.take(part, step) for part in (labels, previous, tags))
    fields = ops.any(suspects), row, position, *here, ops.convert_to_tensor(num_tags)
    return ops.stack([ops.cast(field, "float32") for field in fields])


def refuse(bad_label: Sequence[float], constraints: Constraints | None = None) -> None:
    """Raise `ValueError` if the values of a `BadLabel` say that one was found."""
    if bad_label[0]:
        raise ValueError(BadLabel(*bad_label).message(constraints)) from None


def assertion_data(bad_label: Tensor) -> list[Any]:
    """The message for an assertion in a graph. XLA accepts only text and int32 there."""
    bad = BadLabel(*ops.unstack(ops.cast(bad_label, "int32")))
    cause = "is out of range, is not a whole number, or breaks the constraints"
    return ["tag", bad.label, "at row", bad.row, "position", bad.position, cause]


def check_range(results: Tensor, labels: Tensor, mask: Tensor, num_tags: int) -> Tensor:
    """Raise if a label is no tag, and otherwise return a kernel's `results` (B,).

    In code that cannot raise, the row's result is NaN and has no gradient.
    """
    values = backend.to_list(results)
    if values is not None and all(map(math.isfinite, values)):
        return results
    suspects = ops.any(mask & checks.out_of_range(as_tags(labels), num_tags), axis=1)
    first = functools.partial(search, suspects, labels, mask, num_tags, None)
    if values is not None:
        refuse(backend.to_list(first()))
    else:
        backend.assert_in_graph(ops.any(suspects), lambda: assertion_data(first()))
    return ops.where(suspects, math.nan, results)
