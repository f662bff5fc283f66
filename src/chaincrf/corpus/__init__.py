"""Labelled text: reading it in the shapes that people have, writing it and scoring it.

The names below are public. The modules are not.
"""

from chaincrf.corpus.notices import Notice
from chaincrf.corpus.read import read
from chaincrf.corpus.sentence import Corpus, Entity, Sentence

__all__ = ["Corpus", "Entity", "Notice", "Sentence", "read"]
