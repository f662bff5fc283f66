"""What differs between the back ends, and the small models that the tests share."""

import contextlib

import keras
import numpy as np
import pytest
from keras import layers, ops

from chaincrf import TagSet
from chaincrf.keras import CRF, ModelWithCRFLoss

BACKEND = keras.backend.backend()
INF, NAN = float("inf"), float("nan")

# Each new shape costs a compilation, so nearly all tests keep to this one.
BATCH, LENGTH, TAGS = 4, 5, 3
BIO = TagSet(["O", "B-X", "I-X"])
# Full; padded on the right; padded on the left, with a hole; empty.
X = np.array([[1, 2, 3, 4, 5], [3, 1, 2, 0, 0], [0, 2, 0, 3, 5], [0, 0, 0, 0, 0]], "int32")
Y = np.array([[0, 1, 2, 0, 1], [1, 0, 1, 0, 0], [-100, 1, 9, 2, 0], [0, 0, 0, 0, 0]], "int32")
MASK = X != 0

if BACKEND == "tensorflow":
    import tensorflow as tf

    from chaincrf.keras.kernels import tensorflow_engine
elif BACKEND == "jax":
    import jax
else:
    import torch


@pytest.fixture(autouse=True, params=["default", "sweeps"][: 1 + (BACKEND == "tensorflow")])
def route(request, monkeypatch):
    """On TensorFlow, a module that imports this runs each test with the engine and without."""
    if request.param == "sweeps":
        monkeypatch.setattr(tensorflow_engine, "engine", lambda: None)


def numpy(value):
    return keras.tree.map_structure(ops.convert_to_numpy, value)


def tensor(array):
    array = np.asarray(array)
    return ops.convert_to_tensor(array, array.dtype.name)


def precision(dtype):
    """A context in which tensors may have this dtype."""
    wide = BACKEND == "jax" and dtype == "float64"
    return jax.enable_x64(True) if wide else contextlib.nullcontext()


def gradient(function):
    """The function that gives the gradients of a scalar one. It can be differentiated again."""

    def differentiated(*values):
        values = [x if ops.is_tensor(x) else tensor(x) for x in values]
        if BACKEND == "jax":
            return jax.grad(function, tuple(range(len(values))))(*values)
        if BACKEND == "tensorflow":
            with tf.GradientTape() as tape:
                tape.watch(values)
                result = function(*values)
            return tape.gradient(result, values)
        values = [x if x.requires_grad else x.clone().requires_grad_() for x in values]
        return torch.autograd.grad(function(*values), values, create_graph=True)

    return differentiated


def in_a_graph(function, *arrays, xla=False):
    """The result of a traced call. On TensorFlow no size is known but the count of tags."""
    if BACKEND == "jax":
        return numpy(jax.jit(function)(*arrays))
    shapes = [[size if size == TAGS else None for size in x.shape] for x in arrays]
    specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, arrays, strict=True)]
    return numpy(tf.function(function, specs, jit_compile=xla)(*arrays))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def make_model(wrapper=ModelWithCRFLoss, optimizer="sgd", regularizer=None, eager=True, **options):
    """Each token's scores are its embedding. Run eagerly, it needs no compilation of its own."""
    inputs = keras.Input((None,), dtype="int32")
    x = layers.Embedding(6, TAGS, "normal", regularizer, mask_zero=True, name="embedding")(inputs)
    model = wrapper(keras.Model(inputs, CRF(name="crf", **options)(x)))
    model.set_weights([normal(*w.shape, seed=i) for i, w in enumerate(model.get_weights())])
    model.compile(optimizer=optimizer, run_eagerly=eager)
    return model


def torch_layer(transitions, start=None, end=None, **options):
    """The torch layer with these weights, in float64."""
    import torch

    from chaincrf.torch.layer import CRF

    crf = CRF(len(transitions), batch_first=True, dtype=torch.float64, **options)
    zeros = np.zeros(len(transitions))
    given = {"transitions": transitions, "start_transitions": start, "end_transitions": end}
    crf.load_state_dict({k: torch.tensor(zeros if v is None else v) for k, v in given.items()})
    return crf
