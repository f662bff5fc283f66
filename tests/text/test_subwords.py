import subprocess
import sys
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaincrf.text.subwords import align, join, windows

seeded = settings(derandomize=True, deadline=None)


def test_join_gives_offsets_that_cut_the_units_back_out():
    assert join(["New", "York"], " ") == (" New York", [(1, 4), (5, 9)])
    assert join("北 京", "") == ("北 京", [(0, 1), (1, 2), (2, 3)])
    assert join([], " ") == ("", [])


def test_a_word_gets_all_its_pieces_and_no_special_token():
    pieces = [(0, 0), (0, 2), (2, 5), (6, 8), (0, 0)]
    assert align([(0, 5), (6, 8)], pieces) == [range(1, 3), range(3, 4)]


def test_merged_characters_share_a_piece_and_a_dropped_one_keeps_its_place():
    _, characters = join("20 年", "")
    ranges = align(characters, [(0, 2), (3, 4)])
    assert [(r.start, r.stop) for r in ranges] == [(0, 1), (0, 1), (1, 1), (1, 2)]


@seeded
@given(st.lists(st.text("ab", min_size=1, max_size=3), max_size=8), st.data())
def test_alignment_equals_the_definition_of_overlap(words, data):
    text, units = join(words, data.draw(st.sampled_from(["", " "])))
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))))
    pieces = [
        piece
        for piece in pairwise(cuts)
        for _ in range(data.draw(st.integers(0, 2)))  # Dropped, or split into bytes.
    ]
    expected = [
        [i for i, (a, b) in enumerate(pieces) if a < stop and start < b] for start, stop in units
    ]
    assert [list(own) for own in align(units, pieces)] == expected


@pytest.mark.parametrize("size", [1, 2, 5, 8])
def test_windows_keep_every_piece_once_with_context_on_both_sides(size):
    for overlap in range(size):
        for length in range(40):
            found = windows(length, size, overlap)
            assert [piece for window in found for piece in window.kept] == list(range(length))
            for seen, kept in found:
                assert len(seen) == min(size, length)
                assert 0 <= seen.start <= max(0, kept.start - overlap // 2)
                assert min(length, kept.stop + overlap // 2) <= seen.stop <= length
            if len(found) > 1:
                assert size + (len(found) - 2) * (size - overlap) < length


@pytest.mark.parametrize("overlap", [-1, 4])
def test_an_overlap_that_makes_no_progress_is_refused(overlap):
    with pytest.raises(ValueError, match="overlap"):
        windows(10, 4, overlap)


def test_no_framework_is_imported():
    code = "import sys, chaincrf.text.subwords; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
