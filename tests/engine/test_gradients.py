"""Every float result of every query has the gradient that finite differences give."""

import inspect

import pytest
import torch
from torch.autograd import gradcheck

from chaincrf import LinearChain
from tests.engine.oracle import Case, random_case

MASK = torch.tensor([[1, 0, 1], [0, 1, 1]]).bool()
TAGS = torch.tensor([[0, 0, 1], [1, 1, 0]])
QUERIES = [name for name, _ in inspect.getmembers(LinearChain, callable) if name[0] != "_"]


def float_results(name, case):
    """A new query is asked too. If it has an argument with a new name, that needs a value here."""
    other = Case(*(part.sin() for part in case.scores), case.mask).chain()
    values = {"tags": TAGS, "spans": torch.tensor([[0, 0, 3]]), "k": 2, "n": 1, "other": other}
    _, *parameters = inspect.signature(getattr(LinearChain, name)).parameters.values()
    arguments = [values[p.name] for p in parameters if p.default is p.empty]
    results = getattr(case.chain(), name)(*arguments)
    results = results if isinstance(results, tuple) else [results]
    return [part[part.isfinite()] for part in results if part.is_floating_point()]


@pytest.mark.arrays
@pytest.mark.interpreted(0)
def test_every_float_result_has_the_right_gradient(backend):
    if backend == "numpy":
        pytest.skip("NumPy has no gradients")
    case = random_case(2, 3, 2, scale=2, dtype=torch.float64)
    for name in QUERIES:
        results = float_results(name, Case(*case.scores, MASK))
        assert results or name == "sample"
        # `gradcheck` passes over a result that is not in the graph.
        assert all(part.requires_grad for part in results), name
        if results:
            gradcheck(
                lambda *scores, name=name: float_results(name, Case(*scores, MASK)),
                case.scores,
                fast_mode=True,
                check_undefined_grad=False,
            )
