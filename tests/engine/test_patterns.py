"""Enough tags for the native kernels to leave out forbidden transitions, in masks of any shape."""

from dataclasses import replace

import pytest
import torch

from chaincrf import TagSet
from tests.engine.oracle import (
    INF,
    Case,
    assert_matches,
    assert_same_gradients,
    random_case,
    textbook_log_partition,
)


def scheme(name, types):
    tagset = TagSet.for_types([f"T{i}" for i in range(types)], name)
    return torch.tensor(tagset.allowed_moves()[0])


def shuffled(mask):
    order = torch.randperm(len(mask))
    return mask[order][:, order]


def scattered(tags, share):
    return (torch.rand(tags, tags) < share) | torch.eye(tags).bool()


MASKS = {
    "BIOES": lambda: scheme("BIOES", 18),
    "BIOES, just enough tags": lambda: scheme("BIOES", 9),
    "BIOES in any order": lambda: shuffled(scheme("BIOES", 33)),
    "BIO": lambda: scheme("BIO", 40),
    "BIO in any order": lambda: shuffled(scheme("BIO", 31)),
    "BIOES with holes": lambda: scheme("BIOES", 18) & scattered(73, 0.9),
    "BIOES with extras": lambda: scheme("BIOES", 18) | scattered(73, 0.01),
    "left to right": lambda: torch.ones(70, 70).triu().tril(2).bool(),
    "one hub": lambda: torch.eye(65).index_fill(0, torch.tensor(7), 1).bool(),
    "sparse": lambda: scattered(80, 0.02),
    "half": lambda: scattered(50, 0.5),
}


def masked_case(name, form, **options):
    """The case, and the same in float64 with a low score for what it forbids."""
    mask = MASKS[name]()
    case = random_case(11, 7, len(mask), holes=0.2, **options)
    case.mask[:, 0] = True
    floored = replace(case, transitions=case.transitions.where(mask, -1e4)).to(torch.float64)
    if form == "-inf":
        return replace(case, transitions=case.transitions.where(mask, -INF)).to(
            case.start.dtype
        ), floored
    everywhere = torch.ones(len(mask)) > 0
    return replace(case, constraints=(mask, everywhere, everywhere)), floored


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize(("form", "dtype"), [("mask", torch.float32), ("-inf", torch.float64)])
def test_sums_agree_with_the_textbook(native_backend, name, form, dtype):
    case, exact = masked_case(name, form, scale=3, dtype=dtype)
    chain, expected = case.chain(), textbook_log_partition(exact)
    assert_matches(chain.log_partition(), expected, case)
    assert_same_gradients(case, chain.log_partition(), exact, expected)
    gradients = torch.autograd.grad(expected.sum(), exact.scores, create_graph=True)
    assert_matches(chain.marginals(), gradients[0], case)
    assert_same_gradients(case, chain.marginals(), exact, gradients[0])
    mean_score = sum((g * part).sum() for g, part in zip(gradients, exact.scores, strict=True))
    assert_same_gradients(case, chain.entropy().sum(), exact, expected.sum() - mean_score, slack=10)

    paths = chain.sample(1)[:, 0]
    log_probs = exact.chain().log_prob(paths)
    assert (log_probs > -1000).all()
    assert_same_gradients(case, chain.log_prob(paths), exact, log_probs)
    whole = torch.tensor([(row, 0, 7) for row in range(len(paths))])
    assert_matches(chain.span_log_probs(paths, whole), log_probs, case)


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("form", ["mask", "-inf"])
def test_ties_go_to_the_lowest_last_tag_and_then_the_lowest_predecessor(native_backend, name, form):
    case, exact = masked_case(name, form, scale=1.4)
    case = Case(*(part.round() for part in case.scores), case.mask, case.constraints)
    emissions, transitions, start, end = (part.detach().round() for part in exact.scores)
    expected = []
    for row, on in zip(emissions, case.mask, strict=True):
        deltas = [start + row[0]]
        for step in row[on][1:]:
            deltas.append((deltas[-1][:, None] + transitions).amax(0) + step)
        path = [int((deltas.pop() + end).argmax())]
        while deltas:
            path.insert(0, int((deltas.pop() + transitions[:, path[0]]).argmax()))
        expected.append(path)
    assert case.layer().decode(case.emissions, case.mask) == expected


@pytest.mark.parametrize("types", [1, 18])
def test_a_forbidden_transition_on_the_gold_path_gets_no_gradient(backend, types):
    mask = scheme("BIOES", types)
    case, everywhere = random_case(1, 2, len(mask)), torch.ones(len(mask)) > 0
    case = replace(case, constraints=(mask, everywhere, everywhere))
    loss = case.layer(validate=False).loss(case.emissions, (~mask).nonzero()[:1])
    gradient = torch.autograd.grad(loss, case.transitions)[0]
    assert loss == INF
    assert gradient[mask].sum().item() == pytest.approx(1)
    assert not gradient[~mask].any()
