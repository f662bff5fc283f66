import pytest

from chaincrf.crfsuite import native


@pytest.fixture
def native_backend(native_backend):
    """The package keeps the first library that it loads, so each instruction set starts afresh."""
    native.functions.cache_clear()
    yield native_backend
    native.functions.cache_clear()
