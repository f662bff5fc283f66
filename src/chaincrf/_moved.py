"""Modules that have moved still import by their old names, which users' pickles hold.

A class that is renamed keeps its old name as an alias in its module.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# An old package needs a line of its own, whose new name is a package too.
MOVED = {
    "chaincrf.constraints": "chaincrf.torch.constraints",
    "chaincrf.distribution": "chaincrf.torch.distribution",
    "chaincrf.kernels": "chaincrf.torch",
    "chaincrf.kernels.interface": "chaincrf.engine.interface",
    "chaincrf.layer": "chaincrf.torch.layer",
    "chaincrf.schemes": "chaincrf.tags.schemes",
    "chaincrf.splitters": "chaincrf.hf.splitters",
    "chaincrf.tagger.encoders.features": "chaincrf.tagger.features",
    "chaincrf.tagger.encoders.recipe": "chaincrf.tagger.recipe",
    "chaincrf.tagger.spacy": "chaincrf.spacy.component",
}


class OldNames:
    """A finder for `sys.meta_path`, and its own loader."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
