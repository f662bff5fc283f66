"""Labelled text: reading it in the shapes that people have, writing it and scoring it."""

from chaincrf.corpus.reading import read
from chaincrf.corpus.sentence import Corpus, Entity, Notice, Sentence

__all__ = ["Corpus", "Entity", "Notice", "Sentence", "read"]
