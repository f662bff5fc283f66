"""On torch the forward pass makes a gradient in advance, which must serve only if it is right."""

import numpy as np
import pytest
import torch

from chaincrf.keras import text
from tests.keras.frameworks import BACKEND, BATCH, LENGTH, MASK, NAN, TAGS, Y, normal, torch_layer

pytestmark = pytest.mark.skipif(BACKEND != "torch", reason="about torch")


@pytest.mark.parametrize("weights", [[-0.25] * 4, [3] * 4, [2, 0, 0.5, 1]])
def test_each_backward_pass_gives_the_torch_layers_gradient(weights):
    emissions = torch.tensor(normal(BATCH, LENGTH, TAGS), dtype=torch.float64, requires_grad=True)
    crf, weights = torch_layer(normal(TAGS, TAGS)), torch.tensor(weights, dtype=torch.float64)
    leaves = emissions, crf.transitions
    peer = -crf.loss(emissions, torch.tensor(Y), torch.tensor(MASK), reduction="none")
    expected = torch.autograd.grad(peer, leaves, weights)
    rows, _ = text.crf_log_likelihood(emissions, Y, None, crf.transitions, mask=MASK)
    for _ in range(2):
        ours = torch.autograd.grad(rows, leaves, weights, retain_graph=True)
        torch.testing.assert_close(ours, expected)


def test_rows_of_weight_0_have_no_gradient_even_with_nan():
    emissions = torch.full((BATCH, LENGTH, TAGS), NAN, requires_grad=True)
    rows, _ = text.crf_log_likelihood(emissions, Y, None, np.eye(TAGS, dtype="f"), mask=MASK)
    assert not torch.autograd.grad(rows, emissions, torch.zeros(BATCH))[0].any()


def test_vmap_gives_each_batchs_own_likelihood():
    batches, transitions = torch.tensor(normal(2, BATCH, LENGTH, TAGS)), torch.eye(TAGS)

    def likelihood(emissions):
        return text.crf_log_likelihood(emissions, Y, None, transitions, mask=MASK)[0]

    expected = torch.stack([likelihood(batch) for batch in batches])
    torch.testing.assert_close(torch.func.vmap(likelihood)(batches), expected)
