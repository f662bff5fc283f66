"""The recipes of docs/switching.md. Those for one matrix, against enumeration in each layout."""

from itertools import pairwise, product
from types import SimpleNamespace

import pytest
import torch

from chaincrf import TagSet
from tests import pages

LABELS = ["O", "<START>", "B-X", "<STOP>", "I-X"]


@pytest.fixture(scope="module")
def page():
    torch.manual_seed(0)
    return pages.run("docs/switching.md")


def flair(page, matrix):
    dictionary = SimpleNamespace(get_idx_for_item=LABELS.index)
    tagger = SimpleNamespace(label_dictionary=dictionary, crf=SimpleNamespace(transitions=matrix))
    return page["from_flair"](tagger), lambda old, new: matrix[new, old], 1, 3


def ncrfpp(page, matrix):
    return page["from_ncrfpp"]({"crf.transitions": matrix}), lambda old, new: matrix[old, new], 3, 4


def tutorial(page, matrix):
    model = SimpleNamespace(transitions=matrix, tag_to_ix={x: i for i, x in enumerate(LABELS)})
    return page["from_tutorial"](model), lambda old, new: matrix[new, old], 1, 3


@pytest.mark.parametrize("codebase", [flair, ncrfpp, tutorial])
@pytest.mark.parametrize("length", [1, 3])
def test_the_likelihood_and_the_best_path_are_theirs(page, codebase, length):
    torch.manual_seed(0)
    # No entry is -10000, so that a path through START or STOP counts too.
    crf, step, start, stop = codebase(page, torch.nn.Parameter(2 * torch.randn(5, 5)))
    emissions, paths = torch.randn(length, 5), list(product(range(5), repeat=length))
    scores = torch.stack(
        [
            emissions[range(length), path].sum()
            + sum(step(*pair) for pair in pairwise([start, *path, stop]))
            for path in paths
        ]
    )
    found = crf(emissions.expand(len(paths), -1, -1), torch.tensor(paths), reduction="none")
    torch.testing.assert_close(found, scores.log_softmax(0))
    assert crf.decode(emissions[None]) == [list(paths[scores.argmax()])]


def test_constraints_rule_out_the_two_extra_tags(page):
    crf = page["from_one_matrix"](torch.zeros(5, 5), 1, 3, constraints=TagSet(LABELS))
    assert crf.decode(torch.tensor([[[0.0, 9, 1, 9, 2]] * 2])) == [[2, 4]]


def test_a_checkpoint_of_allennlp_keeps_its_constraints(page):
    allowed = torch.ones(7, 7)
    allowed[5, 2] = 0  # no path may start with tag 2
    crf = page["from_allennlp"]({"transitions": torch.zeros(5, 5), "_constraint_mask": allowed})
    assert crf.decode(torch.tensor([[[0.0, 1, 9, 0, 0]]])) == [[1]]
