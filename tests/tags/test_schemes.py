import copy
import pickle
from itertools import product

import numpy as np
import pytest

from chaincrf.tags.schemes import Span, TagSet

SCHEMES = ["BIO", "IOB1", "BIOES", "BILOU", "BMES"]


@pytest.mark.parametrize(
    ("labels", "scheme"),
    [
        ("I-PER O B-PER", "BIO"),
        ("B I", "BIO"),
        ("O", "BIO"),
        ("o b_loc i_loc", "BIO"),
        ("O B-creative-work I-creative-work", "BIO"),
        ("O I-PER I-LOC", "IOB1"),
        ("S-X E-X O I-X B-X", "BIOES"),
        ("O B-X E-X S-X", "BIOES"),
        ("U-X L-X I-X B-X O", "BILOU"),
        ("S E M B", "BMES"),
        ("b m e s", "BMES"),
        ("B E S", "BMES"),
        ("B-n M-n E-n S-n O", "BMES"),
        ("NN VBZ DT", "none"),
        ("b e m s n v", "none"),
        ("b e m s u o", "none"),
        ("m e", "none"),
        ("NN NN-TL I-HL VB AT", "none"),
    ],
)
def test_the_scheme_is_recognised_in_any_order(labels, scheme):
    for order in (labels.split(), labels.split()[::-1]):
        tagset = TagSet(order)
        assert (tagset.scheme, tagset.labels, len(tagset)) == (scheme, tuple(order), len(order))


@pytest.mark.parametrize(
    "labels",
    ["O B-X E-X U-X", "B-X I-X M-X", "B I M E", "O B-X I-X [PAD]", "O B-X I-X S-X", "O I-X E-X"],
)
def test_mixed_schemes_are_told_how_to_name_one(labels):
    with pytest.raises(ValueError, match=r"mix tagging schemes.*scheme="):
        TagSet(labels.split())
    assert TagSet(labels.split(), scheme="none").scheme == "none"


@pytest.mark.parametrize(
    ("labels", "scheme", "message"),
    [
        ([], "auto", "at least one"),
        ("BIO", "auto", "sequence of strings"),
        ({"B-X": 1, "O": 0}, "auto", "order of their indices, got a dict"),
        ({"B-X", "O"}, "auto", "order of their indices, got a set"),
        ([0, 1], "auto", "sequence of strings"),
        (["B-X", "b_X"], "auto", "same tag"),
        (["B-X", "E-X"], "BIO", "'E-X' does not fit"),
        (["O"], "IOE", "unknown scheme"),
    ],
)
def test_bad_labels_are_refused(labels, scheme, message):
    with pytest.raises(ValueError, match=message):
        TagSet(labels, scheme)


@pytest.mark.parametrize(
    ("scheme", "tags"),
    [
        ("BIO", "B-X I-X I-X B-X O B-Y"),
        ("IOB1", "I-X I-X I-X B-X O I-Y"),
        ("BIOES", "B-X I-X E-X S-X O S-Y"),
        ("BILOU", "B-X I-X L-X U-X O U-Y"),
        ("BMES", "B-X M-X E-X S-X O S-Y"),
    ],
)
def test_each_scheme_spells_the_same_spans(scheme, tags):
    tagset = TagSet.for_types("XY", scheme)
    spans = [(0, 3, "X"), (3, 4, "X"), (5, 6, "Y")]
    assert tagset.tags(reversed(spans), 6) == tags.split()
    assert tagset.spans(tags.split()) == spans
    assert tagset.spans(np.array([tagset.labels.index(tag) for tag in tags.split()])) == spans


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_allowed_paths_are_exactly_the_spellings_of_spans(scheme):
    tagset = TagSet.for_types("XY", scheme)
    moves, start, end = tagset.allowed_moves()
    for path in product(range(len(tagset)), repeat=3):
        allowed = (
            start[path[0]] and moves[path[0]][path[1]] and moves[path[1]][path[2]] and end[path[2]]
        )
        spans = tagset.spans(path)
        assert allowed == (tagset.tags(spans, 3) == [tagset.labels[tag] for tag in path])
        assert allowed == (not tagset.illegal_moves(path))
        assert allowed == (tagset.spans(path, strict=True) == spans)


@pytest.mark.parametrize("scheme", ["BIO", "BIOES", "BMES"])
def test_borders_say_which_neighbours_leave_a_span_whole(scheme):
    tagset = TagSet.for_types("XY", scheme)
    inner = tagset.tags([(0, 2, "X")], 2)
    before, after = tagset.borders(*inner)
    for (i, left), (j, right) in product(enumerate(tagset.labels), repeat=2):
        assert (before[i] and after[j]) == ((1, 3, "X") in tagset.spans([left, *inner, right]))


def test_labels_keep_their_spelling_and_types_their_hyphens():
    tagset = TagSet(["o", "b_work-of-art", "i_work-of-art"])
    assert tagset.spans([0, 1, 2]) == [Span(1, 3, "work-of-art")]
    assert tagset.tags([(1, 3, "work-of-art")], 3) == list(tagset.labels)


def test_tags_that_are_no_spans_stay_whole():
    tagset = TagSet(["VBZ", "NN"])
    assert tagset.spans(["VBZ", "VBZ"]) == [(0, 1, "VBZ"), (1, 2, "VBZ")]
    assert tagset.tags([(0, 1, "NN"), (1, 2, "VBZ")], 2) == ["NN", "VBZ"]
    assert tagset.allowed_moves() == (((True, True), (True, True)), (True, True), (True, True))


def test_positions_that_are_off_are_passed_over():
    assert TagSet(["O", "B-X", "I-X"]).spans([-100, 1, -1, 2, -1]) == [(1, 4, "X")]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([(0, 2, ""), (1, 3, "")], "overlaps"),
        ([(0, 4, "")], "outside"),
        ([(0, 2, "")], "position 2 lies in no span"),
        ([(0, 3, "X")], "no label for it"),
    ],
)
def test_spans_that_cannot_be_spelt_are_refused(spans, message):
    with pytest.raises(ValueError, match=message):
        TagSet(["B", "M", "E", "S"]).tags(spans, 3)


@pytest.mark.parametrize("tag", ["B-Y", 3, -2])
def test_an_unknown_tag_is_named(tag):
    with pytest.raises(ValueError, match="at position 1"):
        TagSet(["O", "B-X", "I-X"]).spans(["O", tag])


def test_copies_are_equal():
    tagset = TagSet(["O", "B-X", "I-X"], "iob1")
    assert pickle.loads(pickle.dumps(tagset)) == copy.deepcopy(tagset) == tagset
    assert tagset != TagSet(tagset.labels)


@pytest.mark.parametrize("filler", ["X", "[PAD]", "<pad>", "[CLS]", "PAD"])
def test_a_filler_label_is_told_to_become_minus_100(filler):
    with pytest.raises(ValueError, match="label those positions -100"):
        TagSet(["O", "B-PER", "I-PER", filler])
