"""The traced loss keeps the promise on float32, whichever of its two recursions a batch takes."""

import jax
import numpy as np
import pytest
import torch

from chaincrf import numpy as on_numpy
from chaincrf.jax import LinearChain
from tests.engine.oracle import random_case
from tests.engine.test_accuracy import PROMISE, WORST, trained
from tests.jax.adapter import QUICK_XLA

WEIGHTS = np.array([1, -0.5], "float32")


def flat(length, tags):
    return np.zeros((1, length, tags), "float32"), np.zeros((tags, tags), "float32")


def comeback(length, tags):
    """Each path falls 100 nats behind once: the first in one sweep, the others in the other."""
    emissions, transitions = flat(length, tags)
    emissions[0, 2:6, 1:] = emissions[0, -6:-2, 0] = -25
    transitions[~np.eye(tags, dtype=bool)] = -np.inf
    return emissions, transitions


def small_terms(length, tags):
    emissions, transitions = flat(length, tags)
    emissions[:, :, 0] = 16.64
    return emissions, transitions


def drifting(length, tags):
    """Two paths that compete over the whole row, with scores that round the same way each step."""
    emissions, transitions = (part - 30 for part in flat(length, tags))
    emissions[:, :, :2], transitions[[0, 1], [0, 1]] = (-29.3, 0.4), (29.9, 0.2)
    emissions[:, 0, 0] = 0.4
    return emissions, transitions


def of_case(make):
    def scores(length, tags):
        case = make(length, tags // 4)
        return case.emissions.detach().numpy(), case.weights()[0].detach().numpy()

    return scores


ROWS = {
    "comeback": comeback,
    "small terms": small_terms,
    "drifting": drifting,
    "trained": of_case(trained),
    "random": of_case(lambda length, types: random_case(1, length, 4 * types + 1, scale=30)),
    **{name: of_case(make) for name, make in WORST.items()},
}


def answer(emissions, transitions, mask, tags):
    def log_prob(*scores):
        return LinearChain(*scores, mask=mask).log_prob(tags)

    values, back = jax.vjp(log_prob, emissions, transitions)
    return values, *back(WEIGHTS)


compiled = jax.jit(answer, compiler_options=QUICK_XLA)


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(("length", "size"), [(256, 73), (5000, 9)])
def test_the_loss_and_its_gradient_keep_the_promise(monkeypatch, rows, length, size):
    torch.manual_seed(0)
    emissions, transitions = ROWS[rows](length, size)
    emissions, mask = emissions.repeat(2, 0), np.ones((2, length), bool)
    mask[1, 10:-10:7] = False
    exact = on_numpy.LinearChain(emissions.astype(float), transitions.astype(float), mask=mask)
    tags = exact.viterbi().tags
    log_probs, marginals = exact.log_prob(tags), exact.marginals()

    monkeypatch.setenv("CHAINCRF_BACKEND", "portable")
    values, by_tag, by_transition = compiled(emissions, transitions, mask, tags)
    np.testing.assert_allclose(values, log_probs, rtol=1e-6, atol=1e-6 * length)
    expected = ((tags[:, :, None] == np.arange(size)) - marginals) * WEIGHTS[:, None, None]
    np.testing.assert_allclose(by_tag, expected, atol=PROMISE)
    entered = expected[:, 1:].sum((0, 1))
    np.testing.assert_allclose(by_transition.sum(0), entered, atol=PROMISE * length)


def test_a_mapped_loss_still_branches_and_no_product_is_in_low_precision():
    emissions, transitions = flat(4, 3)
    mapped = jax.jit(jax.vmap(answer, (0, None, None, None)))
    arguments = np.stack([emissions.repeat(2, 0)] * 3), transitions, None, np.zeros((2, 4), int)
    program = mapped.trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    assert "stablehlo.case" in program
