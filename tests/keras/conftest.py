"""One run tests one back end: KERAS_BACKEND=jax pytest --confcutdir tests/keras tests/keras"""

import os
import sys

import pytest

# Triton and TensorFlow each bring an LLVM, and can crash a process that loads both.
sys.modules["triton"] = None

# Otherwise most of the time goes to XLA's optimising compiler. XLA_FLAGS="" runs it all the same.
_PLAIN = "--xla_backend_optimization_level=0"
QUICK_XLA = {"tensorflow": _PLAIN, "jax": f"{_PLAIN} --xla_cpu_use_fusion_emitters=false"}
os.environ.setdefault("XLA_FLAGS", QUICK_XLA.get(os.environ.get("KERAS_BACKEND"), _PLAIN))
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


@pytest.fixture(autouse=True)
def seeded():
    import keras

    keras.utils.set_random_seed(0)


@pytest.fixture
def policy():
    """A function that sets the global dtype policy for the length of one test."""
    import keras

    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


def pytest_configure(config):
    # Keras calls `np.array` on variables and tensors whose `__array__` predates NumPy 2.
    ignored = "ignore:__array__ implementation doesn't accept a copy:DeprecationWarning:keras"
    config.addinivalue_line("filterwarnings", ignored)
    config.addinivalue_line("filterwarnings", "ignore:The `native_serialization`::keras")
