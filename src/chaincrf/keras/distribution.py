"""Runs a Keras model on a batch, and gives its scores to the NumPy `LinearChain`."""

from typing import Any

import keras
import numpy as np
from keras import ops

from chaincrf.keras import compat
from chaincrf.keras.kernels import Tensor
from chaincrf.keras.layer import crf_layers
from chaincrf.numpy import LinearChain


class Scores(keras.Model):  # type: ignore[misc]
    """Returns the base's potentials, transitions and mask. Being a model gets it compiled."""

    def __init__(self, base: keras.Model, run_eagerly: bool, jit_compile: bool) -> None:
        super().__init__(name="scores", autocast=False)
        self.base, self.run_eagerly, self.jit_compile = base, run_eagerly, jit_compile

    def call(self, inputs: Any) -> tuple[Tensor, ...]:
        tags, potentials, lengths, trans = keras.tree.flatten(self.base(inputs, training=False))
        # A row with no best path has only tags of -1. Take Keras's mask, or it would look empty.
        undecoded = (lengths > 0) & ops.all(tags < 0, axis=1)
        attached = compat.attached_mask(tags)
        on = undecoded[:, None] & ops.cast(True if attached is None else attached, "bool")
        return potentials, trans, (tags >= 0) | on

    def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
        """Return None: the mask is one of the results."""

    def distribution(self, x: Any) -> LinearChain:
        potentials, trans, mask = self.predict_on_batch(x)
        layers = crf_layers(self.base)
        missing = [c for crf in layers if (c := crf._constraints) and not crf.constrain_loss]
        if not missing:
            return LinearChain(potentials, trans, mask=mask)
        if len(layers) > 1:
            raise ValueError(
                "the base has several CRF layers, so `distribution` cannot tell whether those "
                "with constrain_loss=False constrain its results. Wrap a model that has only one"
            )
        steps, start, end = (np.where(m, 0, -np.inf).astype(np.float32) for m in missing[0].masks)
        return LinearChain(potentials, trans + steps, start, end, mask=mask)
