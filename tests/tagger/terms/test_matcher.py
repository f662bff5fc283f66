from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from chaincrf.tagger.predict.on_torch import predictor_of
from chaincrf.tagger.terms.matcher import leftmost_longest, matcher_of
from chaincrf.tagger.text.rules import PLAIN
from tests.tagger.predict.test_native import random_model

PREDICTOR = predictor_of(random_model("linear", "char"))


@given(
    st.lists(st.text("甲乙丙", min_size=1, max_size=5), unique=True),
    st.lists(st.text("甲乙丙丁", max_size=12)),
    st.sampled_from(["char", "word"]),
    st.booleans(),
)
def test_every_match_is_found_and_none_crosses_sentences(terms, texts, unit, by_predictor):
    gap = " " if unit == "word" else ""
    matcher, _ = matcher_of("".join(f"{gap.join(term)}\n" for term in terms), unit, PLAIN)
    find = partial(PREDICTOR.find, matcher) if by_predictor else matcher.find
    found = find([list(text) if gap else text for text in texts])
    assert sorted((row, *match) for row, own in enumerate(found) for match in own) == sorted(
        (row, at, at + len(term), number)
        for row, text in enumerate(texts)
        for at in range(len(text))
        for number, term in enumerate(terms, 1)
        if text.startswith(term, at)
    )


def test_the_next_longest_match_takes_the_place_of_one_that_does_not_fit():
    text = "南京市长江"
    (matches,) = matcher_of("南京\n南京市\n市长\n长江\n", "char", PLAIN)[0].find([text])
    assert leftmost_longest(text, matches, lambda *_: True) == [(0, 3, 2), (3, 5, 4)]
    assert leftmost_longest(text, matches, lambda _, stop: stop != 3) == [(0, 2, 1), (2, 4, 3)]


def test_a_sentence_may_have_many_more_matches_than_units():
    matcher, _ = matcher_of("甲\n甲甲\n甲甲甲\n", "char", PLAIN)
    found = PREDICTOR.find(matcher, ["甲" * 500, "", "甲"])
    assert [*map(len, found)] == [1497, 0, 1] and found == matcher.find(["甲" * 500, "", "甲"])
