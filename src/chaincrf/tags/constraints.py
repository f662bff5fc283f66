"""What the torch layer and the Keras layer both ask of `constraints`, and of tags under them."""

from collections.abc import Callable, Sequence
from typing import Any

from chaincrf.tags.schemes import TagSet

MASK_NAMES = ("transitions", "start", "end")


def allowed_masks(
    source: TagSet | Sequence[Any], as_array: Callable[[Any], Any], num_tags: int | None = None
) -> list[Any]:
    """The masks (T, T), (T,) and (T,), as `as_array` makes them. By default the first sets T."""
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
        if mask.shape != shape or str(mask.dtype) not in ("bool", "torch.bool"):
            raise ValueError(
                f"the {name} mask of constraints must be boolean with shape {shape}, true where "
                f"allowed, got {mask.dtype} with shape {tuple(mask.shape)}"
            )
    return masks


def forbidden_move(row: int | str, position: int | str, before: str, after: str) -> str:
    """The message for gold tags that make a forbidden move."""
    return (
        f"the tags break the layer's constraints at row {row}, position {position}: {before} -> "
        f"{after} is not allowed. Mend the tags, and mask out any that only fill a place, as on "
        "sub-words; or, for spans that were cut, pass constrain_loss=False"
    )
