"""A fast, exact linear-chain CRF, and a tagger built on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chaincrf.distribution import LinearChain
    from chaincrf.layer import CRF
    from chaincrf.schemes import TagSet
    from chaincrf.tagger import Tagger

__all__ = ["CRF", "LinearChain", "TagSet", "Tagger"]
__version__ = "0.1.0"

# Imported on first use: the corpus tools and `--help` should not wait for torch.
_HOMES = {"CRF": "layer", "LinearChain": "distribution", "TagSet": "schemes", "Tagger": "tagger"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'chaincrf' has no attribute {name!r}")
    return getattr(import_module(f"chaincrf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
