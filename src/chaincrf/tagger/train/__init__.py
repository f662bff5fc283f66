"""Training a tagger. `run.py` goes through the steps in order, so start there."""

# Before any file here imports torch: without torch, this says how to install it.
import chaincrf.tagger.network  # noqa: F401
