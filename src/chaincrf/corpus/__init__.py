"""Labelled text: reading it in the shapes that people have, writing it and scoring it.

The names below are public. The modules are not.
"""

from typing import TYPE_CHECKING, Any

from chaincrf.corpus.notices import Notice
from chaincrf.corpus.sentence import Corpus, Entity, Sentence

if TYPE_CHECKING:
    from chaincrf.corpus.reading import read

__all__ = ["Corpus", "Entity", "Notice", "Sentence", "read"]


def __getattr__(name: str) -> Any:
    # Imported on first use: a tagger should not wait for every reader.
    if name != "read":
        raise AttributeError(f"module 'chaincrf.corpus' has no attribute {name!r}")
    from chaincrf.corpus.reading import read

    return read
