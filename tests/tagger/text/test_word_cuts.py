"""A word model cuts raw text as its training file was cut."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaincrf import Tagger
from chaincrf.corpus import Sentence
from chaincrf.tagger.text.rules import PLAIN
from chaincrf.tagger.text.units import view_text
from tests.tagger import toy


def cut(text, *corpus):
    rules = PLAIN.with_cuts_of(Sentence.from_tokens(line.split("/")) for line in corpus)
    return "/".join(view_text(text, "word", rules).units)


def test_an_elided_article_is_a_word_if_the_corpus_says_so(tmp_path):
    places = ["Elbrane", "Ostrevie", "Ardenie", "Islonde"]
    made = [Sentence.from_tokens(["Il", "voit", "l'", x, "."], [(3, 4, "LOC")]) for x in places]
    Tagger.train(made * 8, tmp_path, dev=made, **toy.QUICK)
    (found,) = Tagger.load(tmp_path).tag(["Il voit l’Arvonie."])
    assert [x["text"] for x in found["tokens"]] == ["Il", "voit", "l’", "Arvonie", "."]
    assert [x["text"] for x in found["entities"]] == ["Arvonie"]


@pytest.mark.parametrize(
    ("corpus", "text", "words"),
    [
        (["I/don't/go", "we/can't/stay"], "He won't.", "He/won't/."),
        (["I/do/n't/go", "we/ca/n't/stay"], "He won't.", "He/wo/n't/."),
        (["a/well-known/man", "an/old-world/inn"], "so far-off, too", "so/far-off/,/too"),
        (["a/well/-/known/man", "an/old/-/world/inn"], "so far-off", "so/far/-/off"),
        (["approx./ten/men/.", "approx./six/cats/."], "Approx. two sheep.", "Approx./two/sheep/."),
        (["Hà Nội/đẹp", "ở/Hà Nội"], "đến Hà Nội nay", "đến/Hà Nội/nay"),
        (["x/:/y", "p/./q", "a/:/b", "c/./d"], "see http://a.org", "see/http://a.org"),
    ],
)
def test_the_corpus_decides(corpus, text, words):
    assert cut(text, *corpus) == words


def test_no_rule_holds_a_word_of_one_sentence():
    lines = ["Zyxwv./came/.", "Zyxwv./came/.", "we/left/.", "they/ate/.", "it/fell/."]
    rules = PLAIN.with_cuts_of(Sentence.from_tokens(line.split("/")) for line in lines)
    assert "zyxwv" not in json.dumps(rules.cuts).lower()


@given(st.text("ab1'-.@ \n\u0301中😀"))
def test_only_white_space_lies_in_no_word(text):
    corpus = ["l'/ab/a-b/1/./1/a.", "d'/ba/b-a/2/./2/a.", "a b/c", "a b/d"]
    assert "".join(cut(text, *corpus).replace("/", "").split()) == "".join(
        PLAIN.normal(text).split()
    )
