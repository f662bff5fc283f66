"""A fast, exact linear-chain CRF, and a tagger built on it."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from chaincrf._moved import OldModules

if TYPE_CHECKING:
    from chaincrf.tagger import Tagger
    from chaincrf.tags.schemes import TagSet
    from chaincrf.torch.distribution import LinearChain
    from chaincrf.torch.layer import CRF

__all__ = ["CRF", "LinearChain", "TagSet", "Tagger"]
__version__ = "0.2.0"

# Imported on first use: the corpus tools and `--help` should not wait for torch.
_HOMES = {
    "CRF": "torch.layer",
    "LinearChain": "torch.distribution",
    "TagSet": "tags.schemes",
    "Tagger": "tagger",
}

sys.meta_path.append(OldModules())


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'chaincrf' has no attribute {name!r}")
    return getattr(import_module(f"chaincrf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
