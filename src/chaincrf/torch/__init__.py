"""The layer and the distribution for torch."""

from chaincrf.errors import require_extra

require_extra("torch", "The PyTorch layer", "torch")
