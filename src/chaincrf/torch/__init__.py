"""The layer and the distribution for torch."""

from importlib.util import find_spec

from chaincrf.errors import MissingExtraError

if find_spec("torch") is None:
    raise MissingExtraError("The PyTorch layer", "torch")
