"""The transitions that a layer allows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from chaincrf.engine.checks import MASK_NAMES, constraint_masks
from chaincrf.keras.arguments import as_array
from chaincrf.keras.kernels import Tensor
from chaincrf.tags.schemes import TagSet


class Constraints:
    """The three masks, true where allowed, and the `TagSet` that they came from, if any."""

    def __init__(self, source: TagSet | Sequence[Any]) -> None:
        self.tag_set = source if isinstance(source, TagSet) else None
        self.masks = constraint_masks(source, as_array)
        self.num_tags = len(self.masks[0])
        numbered = [f"tag {tag}" for tag in range(self.num_tags)]
        self.labels = numbered if self.tag_set is None else list(self.tag_set.labels)

    def to_config(self) -> dict[str, Any]:
        if self.tag_set is not None:
            return {"labels": list(self.tag_set.labels), "scheme": self.tag_set.scheme}
        return {name: mask.tolist() for name, mask in zip(MASK_NAMES, self.masks, strict=True)}

    @staticmethod
    def source_in(config: Mapping[str, Any]) -> TagSet | Sequence[Any]:
        if "labels" in config:
            return TagSet(config["labels"], config["scheme"])
        return [config[name] for name in MASK_NAMES]

    def forbids(self, previous: Tensor, tags: Tensor) -> Tensor:
        """Whether each transition is forbidden. Tag `num_tags` is a row's start and end."""
        edge = self.num_tags
        allowed = np.ones((edge + 1, edge + 1), bool)
        allowed[:edge, :edge], allowed[edge, :edge], allowed[:edge, edge] = self.masks
        return ops.take(ops.convert_to_tensor(~allowed.ravel()), previous * (edge + 1) + tags)
