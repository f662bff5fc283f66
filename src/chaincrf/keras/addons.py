"""What to tell a caller who passes the arguments of tensorflow-addons' layer or wrapper."""

from collections.abc import Mapping, Sequence
from typing import Any

# `num_tags` is the torch layer's name for `units`.
_KEYWORDS = ("units", "num_tags", "chain_initializer", "boundary_initializer", "use_kernel")


def refuse_arguments(name: str, positional: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Just dropping `units` would run, with a tag for each feature, so the remedy is spelt out."""
    named = {key: value for key, value in keywords.items() if key in _KEYWORDS}
    given = [*map(repr, positional), *(f"{key}={value!r}" for key, value in named.items())]
    if not given:
        return
    counts = (*positional[:1], named.get("units"), named.get("num_tags"))
    units = next((count for count in counts if isinstance(count, int)), "units")
    raise TypeError(
        f"{name} does not take {', '.join(given):.80}. The CRF layer learns the number of tags "
        "from its input, and has no Dense layer inside. In place of "
        f"tfa.layers.CRF({units})(x), write CRF(use_boundary=True)(Dense({units})(x)), and give "
        "ModelWithCRFLoss a model that ends so. The layer's options are all keywords, and "
        "chain_initializer is now trans_initializer. See docs/keras-from-addons.md"
    )
