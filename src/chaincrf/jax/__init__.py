"""The linear-chain distribution on JAX's arrays. It needs neither Keras nor torch."""

from importlib.util import find_spec

from chaincrf.errors import MissingExtraError

if find_spec("jax") is None:
    raise MissingExtraError("chaincrf.jax", "jax")

from chaincrf.jax.distribution import LinearChain

__all__ = ["LinearChain"]
