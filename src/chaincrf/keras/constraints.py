"""The moves that a layer allows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops
from numpy.typing import NDArray

from chaincrf.keras.arguments import refuse
from chaincrf.keras.kernels import Tensor
from chaincrf.schemes import TagSet

_PARTS = ("transitions", "start", "end")


class Constraints:
    """The three masks, true where allowed, and the `TagSet` that they came from, if any."""

    def __init__(self, source: TagSet | Sequence[Any]) -> None:
        self.tag_set = source if isinstance(source, TagSet) else None
        masks = source.allowed_moves() if isinstance(source, TagSet) else source
        if not isinstance(masks, Sequence) or len(masks) != 3 or isinstance(masks[0], str):
            raise ValueError(
                "constraints must be a TagSet, such as TagSet(labels), or three boolean masks "
                f"(transitions, start, end), got {source!r:.80}"
            )
        self.masks: list[NDArray[Any]] = [
            np.array(ops.convert_to_numpy(mask) if ops.is_tensor(mask) else mask) for mask in masks
        ]
        self.num_tags = len(np.atleast_1d(self.masks[0]))
        for name, mask, rank in zip(_PARTS, self.masks, (2, 1, 1), strict=True):
            if mask.shape != (self.num_tags,) * rank or mask.dtype != bool:
                raise ValueError(
                    f"the {name} mask of constraints must be boolean with shape "
                    f"{(self.num_tags,) * rank}, true where allowed, got {mask.dtype} with shape "
                    f"{mask.shape}"
                )

    def to_config(self) -> dict[str, Any]:
        if self.tag_set is not None:
            return {"labels": list(self.tag_set.labels), "scheme": self.tag_set.scheme}
        return {name: mask.tolist() for name, mask in zip(_PARTS, self.masks, strict=True)}

    @staticmethod
    def source_in(config: Mapping[str, Any]) -> TagSet | Sequence[Any]:
        if "labels" in config:
            return TagSet(config["labels"], config["scheme"])
        return [config[name] for name in _PARTS]

    def check(self, tags: Tensor, mask: Tensor) -> None:
        """Name the first move of `tags` that is forbidden."""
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

        message = (
            "the tags break the layer's constraints at row {row}, position {position}: %s is not "
            "allowed; mend the tags, or pass constrain_loss=False to constrain decoding only"
        )
        entering = mask & ops.take(forbidden, previous * (edge + 1) + tags)
        refuse(entering & (ranks == 1), message % "start -> {tag}", labels, tag=tags)
        refuse(entering, message % "{previous} -> {tag}", labels, previous=previous, tag=tags)
        ending = mask & (ranks == ranks[:, -1:]) & ops.take(forbidden, tags * (edge + 1) + edge)
        refuse(ending, message % "{tag} -> end", labels, tag=tags)
