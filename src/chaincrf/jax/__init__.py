"""The linear-chain distribution on JAX's arrays. It needs neither Keras nor torch."""
# ruff: noqa: E402

from chaincrf.errors import require_extra

require_extra("jax", "chaincrf.jax", "jax")

from chaincrf.jax.distribution import LinearChain

__all__ = ["LinearChain"]
