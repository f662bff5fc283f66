"""The transitions that a layer allows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import NDArray

from chaincrf.engine.checks import MASK_NAMES, constraint_masks, forbidden_transition
from chaincrf.keras.arguments import refuse
from chaincrf.keras.kernels import Tensor
from chaincrf.tags.schemes import TagSet


class Constraints:
    """The three masks, true where allowed, and the `TagSet` that they came from, if any."""

    def __init__(self, source: TagSet | Sequence[Any]) -> None:
        self.tag_set = source if isinstance(source, TagSet) else None
        self.masks: list[NDArray[Any]] = constraint_masks(source, _copy_in_numpy)
        self.num_tags = len(self.masks[0])

    def to_config(self) -> dict[str, Any]:
        if self.tag_set is not None:
            return {"labels": list(self.tag_set.labels), "scheme": self.tag_set.scheme}
        return {name: mask.tolist() for name, mask in zip(MASK_NAMES, self.masks, strict=True)}

    @staticmethod
    def source_in(config: Mapping[str, Any]) -> TagSet | Sequence[Any]:
        if "labels" in config:
            return TagSet(config["labels"], config["scheme"])
        return [config[name] for name in MASK_NAMES]

    def check(self, tags: Tensor, mask: Tensor) -> None:
        """Raise if `tags` make a forbidden transition, and name one."""
        edge = self.num_tags  # one more tag, which stands before the start and after the end
        allowed = np.zeros((edge + 1, edge + 1), bool)
        allowed[:edge, :edge], allowed[edge, :edge], allowed[:edge, edge] = self.masks
        forbidden = ops.convert_to_tensor(~allowed.ravel())
        labels = self.tag_set.labels if self.tag_set else [f"tag {i}" for i in range(edge)]

        # With the positions that are on moved to the front, a tag's predecessor is next to it.
        ranks = ops.cumsum(ops.cast(mask, "int32"), axis=1)
        positions = ops.cumsum(ops.ones_like(ranks), axis=1)
        order = ops.argsort(ops.where(mask, positions, positions + ops.shape(mask)[1]), axis=1)
        tags = ops.clip(tags, 0, edge - 1)
        packed = ops.pad(ops.take_along_axis(tags, order, 1), ((0, 0), (1, 0)), "constant", edge)
        previous = ops.take_along_axis(packed, ops.maximum(ranks - 1, 0), 1)

        def check_step(flags: Tensor, before: str, after: str, **values: Tensor) -> None:
            refuse(
                flags, forbidden_transition("{row}", "{position}", before, after), labels, **values
            )

        entering = mask & ops.take(forbidden, previous * (edge + 1) + tags)
        check_step(entering & (ranks == 1), "start", "{tag}", tag=tags)
        check_step(entering, "{previous}", "{tag}", previous=previous, tag=tags)
        ending = mask & (ranks == ranks[:, -1:]) & ops.take(forbidden, tags * (edge + 1) + edge)
        check_step(ending, "{tag}", "end", tag=tags)


def _copy_in_numpy(mask: Any) -> NDArray[Any]:
    return np.array(ops.convert_to_numpy(mask) if ops.is_tensor(mask) else mask)
