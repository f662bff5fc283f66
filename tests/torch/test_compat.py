"""Each private name of torch that we use is still there, and still does its job."""

import re
from pathlib import Path

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from chaincrf.torch import compat


def test_is_traced_sees_transforms_and_captures():
    seen = []

    def look(x):
        seen.append((compat.is_traced(x), compat.is_capturing_fx()))
        return x.sum()

    for run in (look, torch.func.grad(look), make_fx(look)):
        run(torch.ones(2))
    assert seen == [(False, False), (True, False), (True, True)]


def test_the_others():
    x, y = torch.ones(2, requires_grad=True), torch.ones(2)
    with compat.below_autograd():
        assert not (x * 2).requires_grad
    compat.multiply_each([y], torch.tensor(3.0))
    assert y.tolist() == [3, 3]
    assert not compat.is_jit_tracing() and not compat.is_in_forward_mode()
    with torch.autograd.forward_ad.dual_level():
        assert compat.is_in_forward_mode()
    assert bool(compat.parallel_for()) == (torch.__version__ >= "2.10")


def test_scan_is_there_or_says_what_to_install():
    if torch.__version__ >= "2.8":
        assert callable(compat.scan())
    else:
        with pytest.raises(RuntimeError, match="needs a newer torch"):
            compat.scan()


def test_no_other_file_touches_private_names():
    private = re.compile(r"\btorch\._[A-Za-z]|\bkeras\.src\b|\bos\.environ\._")
    package = Path(compat.__file__).parent.parent
    found = [p for p in package.rglob("*.py") if private.search(p.read_text("utf-8"))]
    assert sorted(found) == [package / "keras/compat.py", package / "torch/compat.py"]
