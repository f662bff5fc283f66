"""The tagger: an encoder with a CRF head for each of NER, word segmentation and POS."""

from multiprocessing.reduction import ForkingPickler

from chaincrf.tagger.api import Tagger
from chaincrf.tagger.sending import reduce_for_worker

__all__ = ["Tagger"]

ForkingPickler.register(Tagger, reduce_for_worker)
