"""The CRF for Keras 3, on TensorFlow, JAX and torch. Each needs only its own framework."""
# ruff: noqa: E402

from chaincrf.errors import require_extra

require_extra("keras", "chaincrf.keras, which is for Keras 3,", "keras", "keras.ops")

from chaincrf.keras import text
from chaincrf.keras.layer import CRF
from chaincrf.keras.model import ModelWithCRFLoss

__all__ = ["CRF", "ModelWithCRFLoss", "text"]
