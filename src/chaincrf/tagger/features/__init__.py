"""The features that the built-in encoders read, and the recipe that chooses them."""

from typing import Any


def __getattr__(name: str) -> Any:
    """Earlier releases' pickles name three classes in this module."""
    if name not in ("Features", "Template", "_Table"):
        raise AttributeError(name)
    from chaincrf.tagger.features import templates

    return getattr(templates, name)
