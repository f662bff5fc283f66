"""The tagger: an encoder with a CRF head for each of NER, word segmentation and POS."""

from chaincrf.tagger.api import Tagger

__all__ = ["Tagger"]
