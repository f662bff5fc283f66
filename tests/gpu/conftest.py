import pytest
import torch

from tests.gpu.running import ON_GPU, use_triton


@pytest.fixture(autouse=True)
def triton_on_the_device(monkeypatch):
    """These tests put their own tensors on the device."""
    pytest.importorskip("triton")
    use_triton(monkeypatch, shipping=False)
    torch.manual_seed(0)


@pytest.fixture
def watcher(monkeypatch):
    """Fails a test in the interpreter on a race, or on an access out of bounds. None on a GPU."""
    if ON_GPU:
        return None
    from tests.gpu.watching import Watcher

    return Watcher(monkeypatch)
