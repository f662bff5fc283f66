import copy
import pickle
from itertools import product

import numpy as np
import pytest

from chaincrf.tags.labels import scheme_name, split_label
from chaincrf.tags.schemes import Span, TagSet, warn_if_unconstrained

SCHEMES = ["BIO", "IOB1", "BIOES", "BILOU", "BMES", "BMEWO", "BIOS", "IOE", "IOE1"]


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
        ("O B-X M-X E-X W-X", "BMEWO"),
        ("B M E W", "BMEWO"),
        ("X B-NAME B-EDU I-NAME I-EDU O S-NAME [START] [END]", "BIOS"),
        ("O I-X E-X", "IOE"),
        ("I O E", "IOE"),
        ("O PER-B PER-I", "BIO"),
        ("O E-MAIL_b E-MAIL_i PER_b", "BIO"),
        ("n_B n_M n_E n_S w_S b_S", "BMES"),
        ("<pad> O PER-B PER-I PER-L PER-U", "BILOU"),
        ("[PAD] O B-PER I-PER X [CLS] [SEP]", "BIO"),
        ("B I O <START> <STOP>", "BIO"),
        ("PAD B M E S", "BMES"),
        ("O X", "none"),
        ("S X <pad>", "none"),
        ("NN-S VB-S", "none"),
        ("NOUN VERB X", "none"),
        ("w", "none"),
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
    ["O B-X E-X U-X", "B-X I-X M-X", "B I M E", "O B-X I-X PER", "O B-X S-X", "O I-X S-X X"],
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
        (["O", "B-X", "X-I"], "BIO", "'X-I' does not fit"),
        (["O", "X-B", "X-E"], "BIO", "'X-E' does not fit"),
        (["O"], "BOE", "unknown scheme"),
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
        ("BMEWO", "B-X M-X E-X W-X O W-Y"),
        ("BIOS", "B-X I-X I-X S-X O S-Y"),
        ("IOE2", "I-X I-X E-X E-X O E-Y"),
        ("IOE1", "I-X I-X E-X I-X O I-Y"),
    ],
)
def test_each_scheme_spells_the_same_spans(scheme, tags):
    tagset = TagSet.for_types("XY", scheme)
    spans = [(0, 3, "X"), (3, 4, "X"), (5, 6, "Y")]
    assert tagset.tags(reversed(spans), 6) == tags.split()
    assert tagset.spans(tags.split()) == spans
    assert tagset.spans(np.array([tagset.labels.index(tag) for tag in tags.split()])) == spans


@pytest.mark.parametrize(
    "tagset",
    [
        *(TagSet.for_types("XY", scheme) for scheme in SCHEMES),
        TagSet(["O", "B-X", "I-X", "S-X", "B-Y", "I-Y"]),
        TagSet(["X-B", "X-I", "X-E", "X-S", "O"]),
    ],
    ids=lambda tagset: tagset.scheme,
)
def test_the_allowed_paths_are_exactly_the_spellings_of_spans(tagset):
    moves, start, end = tagset.allowed_moves()
    for path in product(range(len(tagset)), repeat=3):
        allowed = (
            start[path[0]] and moves[path[0]][path[1]] and moves[path[1]][path[2]] and end[path[2]]
        )
        spans = tagset.spans(path)
        assert allowed == (tagset.tags(spans, 3) == [tagset.labels[tag] for tag in path])
        assert allowed == (not tagset.illegal_moves(path))
        assert allowed == (tagset.spans(path, strict=True) == spans)


@pytest.mark.parametrize("scheme", ["BIO", "BIOES", "BMES", "BIOS", "IOE"])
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


@pytest.mark.parametrize(
    "filler", ["X", "[PAD]", "<pad>", "[CLS]", "[START]", "</s>", "PAD", "_pad_", "@@PADDING@@"]
)
@pytest.mark.parametrize("scheme", ["BIO", "BIOES", "IOE"])
def test_a_filler_is_in_no_path_and_changes_nothing_else(filler, scheme):
    plain = TagSet.for_types("XY", scheme)
    tagset = TagSet([filler, *plain.labels])
    moves, start, end = map(np.array, tagset.allowed_moves())
    assert not (moves[0].any() or moves[:, 0].any() or start[0] or end[0])
    np.testing.assert_equal((moves[1:, 1:], start[1:], end[1:]), plain.allowed_moves())
    first, last = plain.tags([(0, 2, "X")], 2)
    row = [filler, first, filler, last, filler]
    assert tagset.spans(row) == tagset.spans(row, strict=True) == [(1, 4, "X")]
    assert tagset.illegal_moves(row) == [0, 2, 4]


def test_among_tags_that_are_no_spans_x_is_a_tag():
    assert TagSet(["NOUN", "X"]).spans(["X"]) == [(0, 1, "X")]


@pytest.mark.parametrize(
    ("labels", "scheme", "message"),
    [
        ("O B-PER I-PER", "none", "look like span tags"),
        ("B M E S", "none", "look like span tags"),
        ("O B.PER I.PER", "auto", "look like span tags"),
        ("O PER:begin PER:inside", "auto", "look like span tags"),
        ("O PER-B PER-I LOC-B MISC", "auto", "look like span tags"),
        ("O I-PER I-LOC", "auto", "IOB1 allows"),
    ],
)
def test_constraints_that_forbid_nothing_say_so(labels, scheme, message):
    with pytest.warns(UserWarning, match=f"forbid nothing.*{message}"):
        warn_if_unconstrained(TagSet(labels.split(), scheme))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "labels", ["NOUN VERB X", "NN NN-TL I-HL VB AT", "b e m s n v", "O PER LOC", "O", "O B-X I-X"]
)
def test_other_constraints_say_nothing(labels):
    assert warn_if_unconstrained(TagSet(labels.split())) is None


def test_corpora_keep_to_their_own_schemes():
    assert split_label("w") is split_label("W-PER") is split_label("PER-B") is None
    with pytest.raises(ValueError, match="unknown scheme 'IOE2'"):
        scheme_name("IOE2")
