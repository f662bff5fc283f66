"""TorchScript runs `forward` and `decode`, and tracing is refused."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from chaincrf import CRF
from tests.torch.export.models import BIO, batch

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")


@pytest.mark.parametrize("constraints", [None, BIO, BIO.allowed_moves()])
@pytest.mark.parametrize("batch_first", [False, True])
def test_a_scripted_layer_is_the_layer(constraints, batch_first):
    crf = CRF(len(BIO), batch_first, constraints=constraints)
    scripted = torch.jit.script(crf)
    # Enough rounds for the profiling executor to optimise the graph.
    for size in [(2, 5), (2, 5), (2, 5), (4, 3)]:
        _, tags, mask = batch(*size)
        inputs = [torch.randn(*size, len(BIO)), tags, mask.byte()]
        emissions, tags, mask = (x if batch_first else x.transpose(0, 1) for x in inputs)
        leaves = [emissions.requires_grad_(), *crf.parameters()]
        assert scripted.decode(emissions, mask) == crf.decode(emissions, mask)
        assert scripted.decode(emissions) == crf.decode(emissions)
        assert_close(scripted(emissions, tags), crf(emissions, tags))
        for reduction in ("none", "sum", "mean", "token_mean"):
            results = [layer(emissions, tags, mask, reduction) for layer in (scripted, crf)]
            assert_close(*results)
            assert_close(*(torch.autograd.grad(x.pow(2).sum(), leaves) for x in results))


def test_a_scripted_layer_names_bad_input():
    scripted = torch.jit.script(CRF(np.int64(len(BIO)), constraints=BIO))
    with pytest.raises(RuntimeError, match="start -> I-X is not allowed"):
        scripted(torch.zeros(1, 1, len(BIO)), torch.tensor([[2]]))
    with pytest.raises(RuntimeError, match="last dimension of emissions is 5, got 4"):
        scripted.decode(torch.zeros(1, 1, 4))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.crf = CRF(len(BIO), True, constraints=BIO)

    def forward(self, emissions: torch.Tensor) -> list[list[int]]:
        return self.crf.decode(emissions)


def test_a_saved_model_keeps_its_constraints_in_another_process(tmp_path):
    torch.jit.script(Decoder()).save(tmp_path / "model.pt")
    code = (
        "import sys, torch; from chaincrf import CRF\n"
        "print(torch.jit.load(sys.argv[1])(torch.tensor([[[0., 2, 9, 0, 0]]])))"
    )
    command = [sys.executable, "-c", code, tmp_path / "model.pt"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[[1]]\n"


@pytest.mark.filterwarnings("ignore")
def test_tracing_is_refused():
    with pytest.raises(RuntimeError, match=r"torch\.jit\.trace cannot record"):
        torch.jit.trace(CRF(3), (torch.zeros(2, 1, 3), torch.zeros(2, 1).long()))
