"""`xp`: the adapter for TensorFlow or for JAX, whichever Keras runs on. Both have the same names.

Beside functions named as in NumPy or TensorFlow, an adapter has:

swap(x)
    x with its first two axes exchanged.
argmax(x), take(table, rows)
    Along axis 1, as int32; and along axis 0.
weigh(x, weights)
    Their product, but 0 for NaN of weight 0.
scan(step, state, *inputs, reverse=False)
    `state, outputs = step(state, *inputs[t])` for each t. Returns the last state and the stacked
    outputs.
compiled(layout, small=False)
    A decorator: the kernel is compiled, may use the dtype `precise`, and is hidden from autodiff.
    The layout names the axes of its arguments and results.
with_gradient(forward, backward)
    A function whose `forward(*arguments)` gives its result and what to keep, and whose
    `backward(kept, gradient)` gives a gradient or None for each argument.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import keras

_Kernel = Callable[..., tuple[Any, ...]]

xp: Any = import_module(f"chaincrf.keras.kernels.{keras.backend.backend()}_arrays")
compiled: Callable[..., Callable[[_Kernel], _Kernel]] = xp.compiled
