from hypothesis import given
from hypothesis import strategies as st

from chaincrf.tagger.terms.matcher import leftmost_longest, matcher_of


@given(
    st.lists(st.text("甲乙丙", min_size=1, max_size=5), unique=True),
    st.lists(st.text("甲乙丙丁", max_size=12)),
    st.sampled_from(["char", "word"]),
    st.sampled_from([0, 500]),
)
def test_every_match_is_found_and_none_crosses_sentences(monkeypatch, terms, texts, unit, few):
    monkeypatch.setattr("chaincrf.tagger.terms.matcher._FEW_KEYS", few)
    gap = " " if unit == "word" else ""
    matcher = matcher_of([gap.join(term) for term in terms], unit)
    found = matcher.find([list(text) if gap else text for text in texts])
    assert sorted((row, *match) for row in found for match in found[row]) == sorted(
        (row, at, at + len(term), number)
        for row, text in enumerate(texts)
        for at in range(len(text))
        for number, term in enumerate(terms, 1)
        if text.startswith(term, at)
    )


def test_the_next_longest_match_takes_the_place_of_one_that_does_not_fit():
    text = "南京市长江"
    (matches,) = matcher_of(["南京", "南京市", "市长", "长江"], "char").find([text]).values()
    assert leftmost_longest(text, matches, lambda *_: True) == [(0, 3, 2), (3, 5, 4)]
    assert leftmost_longest(text, matches, lambda _, stop: stop != 3) == [(0, 2, 1), (2, 4, 3)]
