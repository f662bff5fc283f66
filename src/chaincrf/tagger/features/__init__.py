"""The features that the built-in encoders read, and the recipe that chooses them."""

from chaincrf._moved import old_class


def __getattr__(name: str) -> type:
    """Old pickles name three classes of a module that had this package's name."""
    if name not in ("Features", "Template", "_Table"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return old_class(name)
