"""The CRF for Keras 3, on TensorFlow, JAX and torch. Each needs only its own framework."""

from importlib.util import find_spec

from chaincrf.errors import MissingExtraError

if find_spec("keras") is None or find_spec("keras.ops") is None:
    raise MissingExtraError("chaincrf.keras, which is for Keras 3,", "keras")

from chaincrf.keras import text
from chaincrf.keras.layer import CRF
from chaincrf.keras.model import ModelWithCRFLoss

__all__ = ["CRF", "ModelWithCRFLoss", "text"]
