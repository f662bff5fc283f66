"""The layer against pytorch-crf, wherever that is right."""

import pickle
import sys

import pytest
import torch
import torchcrf

import chaincrf
from chaincrf import CRF


def pair(num_tags, batch_first):
    ours, theirs = CRF(num_tags, batch_first), torchcrf.CRF(num_tags, batch_first)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def batch(num_tags, batch_first):
    mask = torch.arange(12) < torch.tensor([12, 1, 7, 12, 3])[:, None]
    parts = torch.randn(5, 12, num_tags), torch.randint(num_tags, (5, 12)), mask
    emissions, tags, mask = (p if batch_first else p.transpose(0, 1).contiguous() for p in parts)
    return emissions.requires_grad_(), tags, mask


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.filterwarnings("ignore:where received a uint8")
@pytest.mark.interpreted(1)
def test_log_likelihood_and_gradients(backend, reduction, batch_first, masked):
    emissions, tags, mask = batch(7, batch_first)
    results = []
    for layer in pair(7, batch_first):
        value = layer(emissions, tags, mask if masked else None, reduction)
        results.append([value, torch.autograd.grad(-value.sum(), [emissions, *layer.parameters()])])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("num_tags", [1, 4, 17, 300])
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.interpreted(1)
def test_decode(backend, batch_first, num_tags, ties):
    emissions, _, mask = batch(num_tags, batch_first)
    ours, theirs = pair(num_tags, batch_first)
    if ties:
        for scores in (emissions, *ours.parameters(), *theirs.parameters()):
            scores.detach().round_()
    assert ours.decode(emissions, mask) == theirs.decode(emissions, mask)


def test_the_same_seed_gives_the_same_state_dict():
    states = []
    for kind in (CRF, torchcrf.CRF):
        torch.manual_seed(1)
        states.append(kind(5).state_dict())
    assert list(states[0]) == list(states[1])
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_repr_and_attributes():
    crf = CRF(5, True)
    assert (repr(crf), crf.num_tags, crf.batch_first) == ("CRF(num_tags=5)", 5, True)


E, TAGS = torch.zeros(3, 2, 4), torch.zeros(3, 2).long()
LATE = torch.tensor([[1, 0], [1, 1], [1, 1]]).bool()


@pytest.mark.parametrize(
    "call",
    [
        lambda kind: kind(0),
        lambda kind: kind(4)(E[0], TAGS),
        lambda kind: kind(5)(E, TAGS),
        lambda kind: kind(4)(E, TAGS.T),
        lambda kind: kind(4)(E, TAGS, LATE.T),
        lambda kind: kind(4)(E, TAGS, reduction="max"),
        lambda kind: kind(4)(E, TAGS, LATE),
        lambda kind: kind(4, True)(E, TAGS, ~LATE),
        lambda kind: kind(4).decode(E[0]),
        lambda kind: kind(4).decode(E, LATE),
    ],
)
def test_errors_begin_with_the_same_words(backend, call):
    with pytest.raises(ValueError) as theirs:
        call(torchcrf.CRF)
    with pytest.raises(ValueError) as ours:
        call(CRF)
    assert str(ours.value).startswith(str(theirs.value))


def test_a_late_start_points_to_the_methods_that_take_it(backend):
    with pytest.raises(ValueError, match=r"row 1; CRF\.loss and CRF\.distribution"):
        CRF(4)(E, TAGS, LATE)
    assert [len(path) for path in CRF(4, validate=False).decode(E, LATE)] == [3, 2]


def test_a_layer_pickled_by_pytorch_crf_loads_as_ours(monkeypatch):
    theirs, (emissions, tags, mask) = pair(4, True)[1], batch(4, True)
    pickled = pickle.dumps(theirs)
    monkeypatch.setitem(sys.modules, "torchcrf", chaincrf)
    ours = pickle.loads(pickled)
    assert type(ours) is CRF
    torch.testing.assert_close(ours(emissions, tags, mask), theirs(emissions, tags, mask))
    assert ours.decode(emissions, mask) == theirs.decode(emissions, mask)


def test_a_parametrization_of_the_transitions_is_used(backend):
    (ours, theirs), (emissions, tags, mask) = pair(4, True), batch(4, True)
    for layer in (ours, theirs):
        torch.nn.utils.parametrize.register_parametrization(layer, "transitions", torch.nn.Tanh())
    torch.testing.assert_close(ours(emissions, tags, mask), theirs(emissions, tags, mask))


def test_a_subclass_may_make_the_transitions_a_property():
    (ours, theirs), (emissions, tags, mask) = pair(4, True), batch(4, True)
    for layer in (ours, theirs):
        tripled = property(lambda self: 3 * self._parameters["transitions"])
        layer.__class__ = type("Tripled", (type(layer),), {"transitions": tripled})
    torch.testing.assert_close(ours(emissions, tags, mask), theirs(emissions, tags, mask))
