"""The linear-chain distribution on NumPy arrays. It needs the native library, and no torch."""

from chaincrf.numpy.distribution import LinearChain

__all__ = ["LinearChain"]
