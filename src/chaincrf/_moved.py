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
    "chaincrf.tagger.encoders": "chaincrf.tagger.network.encoders",
    "chaincrf.tagger.encoders.base": "chaincrf.tagger.network.encoders.base",
    "chaincrf.tagger.encoders.builtin": "chaincrf.tagger.network.encoders.builtin",
    "chaincrf.tagger.encoders.embeddings": "chaincrf.tagger.network.encoders.embeddings",
    "chaincrf.tagger.encoders.features": "chaincrf.tagger.features.templates",
    "chaincrf.tagger.encoders.fixed_vectors": "chaincrf.tagger.network.encoders.fixed_vectors",
    "chaincrf.tagger.encoders.networks": "chaincrf.tagger.network.encoders.bilstm_cnn",
    "chaincrf.tagger.encoders.pretrained": "chaincrf.tagger.network.encoders.pretrained",
    "chaincrf.tagger.encoders.recipe": "chaincrf.tagger.features.recipe",
    "chaincrf.tagger.heads": "chaincrf.tagger.network.heads",
    "chaincrf.tagger.layout": "chaincrf.tagger.predict.native_weights",
    "chaincrf.tagger.lexicon": "chaincrf.tagger.terms.lexicon",
    "chaincrf.tagger.model": "chaincrf.tagger.network.model",
    "chaincrf.tagger.native": "chaincrf.tagger.predict.native",
    "chaincrf.tagger.numbering": "chaincrf.tagger.text.numbering",
    "chaincrf.tagger.on_torch": "chaincrf.tagger.predict.on_torch",
    "chaincrf.tagger.passages": "chaincrf.tagger.text.passages",
    "chaincrf.tagger.recipe": "chaincrf.tagger.features.recipe",
    "chaincrf.tagger.vector_rows": "chaincrf.tagger.features.vector_rows",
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
