import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from chaincrf.text.tokens import align, cuts_raw_token, is_unspaced, join, raw_tokens, tokenize


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("I don't (yet).", "I do n't ( yet ) ."),
        ("O'Brien’s U.S.-based firm", "O'Brien ’s U.S. - based firm"),
        ("Dr. Li paid $1,200.50!!", "Dr. Li paid $ 1,200.50 !!"),
        (
            "@bob's #tag, a.b@c.org: https://x.org/a?b=1.",
            "@bob 's #tag , a.b@c.org : https://x.org/a?b=1 .",
        ),
        ("हिन्दी cafe\u0301 👩\u200d👧🇫🇷👍🏽", "हिन्दी cafe\u0301 👩\u200d👧 🇫🇷 👍🏽"),
        ("*\ufe0f\u20e3 **\u0301 1.5\u20e3 น้ำ", "*\ufe0f\u20e3 **\u0301 1.5\u20e3 น้ำ"),
        ("in北京2008", "in 北 京 2008"),
    ],
)
def test_tokens(text, tokens):
    assert [text[a:b] for a, b in tokenize(text)] == tokens.split()


@given(st.text() | st.text("a.'@#:-1 \u200d\u0301北😀w/"))
def test_only_white_space_is_in_no_token(text):
    assert "".join(text[a:b] for a, b in tokenize(text)) == "".join(text.split())


@given(st.text("a1.!'*-\u200d\u0301\ufe0f北😀🇫🇷นำ\u1100\u1161\u0600"))
def test_no_token_cuts_a_grapheme(text):
    ends = {0, *(grapheme.end() for grapheme in regex.finditer(r"\X", text))}
    assert {at for token in tokenize(text) for at in token} <= ends


@pytest.mark.parametrize(
    ("text", "unspaced"),
    [
        ("我用 iPhone 15", True),
        ("これはペン", True),
        ("ภาษาไทย", True),
        ("We saw 北京 today", False),
        ("서울에 간다", False),
        ("", False),
    ],
)
def test_which_scripts_are_unspaced(text, unspaced):
    assert is_unspaced(text) == unspaced


@given(st.text(" \tab1'.,@é\u0301", max_size=20))
def test_raw_text_is_cut_run_by_run_as_it_is_whole(text):
    offsets = tokenize(text)
    assert raw_tokens(text) == [text[start:stop] for start, stop in offsets]
    inside = {at for start, stop in offsets for at in range(start + 1, stop)}
    assert {at for at in range(len(text) + 1) if cuts_raw_token(text, at)} == inside


@given(st.lists(st.text("ab中文 ", min_size=1, max_size=4), max_size=6), st.sampled_from([1, 900]))
def test_joined_tokens_lie_at_their_offsets(tokens, copies):
    text, offsets = join(tokens * copies)
    assert [text[start:stop] for start, stop in offsets] == tokens * copies


@pytest.mark.parametrize(
    ("text", "tokens", "offsets"),
    [
        (" a,\tab ", ["a", ",", "ab"], ((1, 2), (2, 3), (4, 6))),
        ("New York!", ["New York", "!"], ((0, 8), (8, 9))),
        ("a aa", ["aa", "a"], None),
        ("a b c", ["a", "c"], None),
    ],
)
def test_tokens_are_aligned_only_across_white_space(text, tokens, offsets):
    assert align(text, tokens) == offsets
