"""Texts that differ only in how they are encoded get the same tags, at their own offsets."""

import pickle
import unicodedata
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaincrf import Tagger
from chaincrf.corpus import Sentence
from chaincrf.tagger.text.passages import Passages
from chaincrf.tagger.text.rules import PLAIN, TextRules
from chaincrf.tagger.text.units import view_text
from tests.tagger import toy

SAVED = Path(__file__).parents[1] / "saved"
composed, decomposed = (partial(unicodedata.normalize, form) for form in ("NFC", "NFD"))
CURLY = str.maketrans("'\"", "’”")
TRADITIONAL = str.maketrans("陈静欢访问师书图馆“”", "陳靜歡訪問師書圖館「」")
PLACES = ["Hà Nội", "서울", "ド", "Zürich"]


def tags(result):
    """A result with its offsets checked against its own text, and then left out."""
    spans = [*result.get("entities", ()), *result.get("tokens", ())]
    assert all(result["text"][x["start"] : x["end"]] == x["text"] for x in spans)
    normal = TextRules(chinese=True).normal
    return [(normal(x["text"]), x.get("label"), x.get("pos"), x.get("score")) for x in spans]


@pytest.fixture(scope="module", params=["word", "char"])
def of_decomposed_text(request, tmp_path_factory):
    made = []
    for place in PLACES:
        words = decomposed(place).split()
        for verb in ("đến", "về", "rời"):
            tokens = [decomposed("Tôi"), decomposed(verb), *words, "nay", "."]
            made.append(Sentence.from_tokens(tokens, [(2, 2 + len(words), "LOC")]))
    options = {"encoder": "linear", "epochs": 8, "unit": request.param, "tasks": ["ner"]}
    return Tagger.train(made * 2, tmp_path_factory.mktemp("model"), dev=made, **options)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("given_as", [str, str.split])
def test_composed_and_decomposed_text_get_the_same_tags(of_decomposed_text, place, given_as):
    texts = [form(f"Tôi đến {place} nay .") for form in (composed, decomposed)]
    one, other = of_decomposed_text.tag(map(given_as, texts), top_k=2)
    assert tags(one) == tags(other)
    assert [x["text"] for x in one["entities"]] == [place]
    assert [x["text"] for x in other["entities"]] == [decomposed(place)]
    assert other["alternatives"][0]["entities"] == other["entities"]


def test_decomposed_text_is_scored_at_its_own_offsets(of_decomposed_text):
    gold = Sentence.from_tokens(decomposed("Tôi đến Hà Nội nay .").split(), [(2, 4, "LOC")])
    assert of_decomposed_text.evaluate([gold])["ner"]["f1"] == 1


@pytest.mark.parametrize("of_list", [composed, decomposed])
def test_a_listed_term_matches_in_any_form(of_decomposed_text, of_list):
    text = decomposed("Tôi đến Côte d’Ivoire .")
    (found,) = of_decomposed_text.tag([text], entities={of_list("Côte d'Ivoire"): "LAND"})
    assert [x["text"] for x in found["entities"] if x["label"] == "LAND"] == [text[11:-2]]


def test_a_model_of_chinese_reads_both_scripts(tmp_path_factory):
    tagger = pickle.loads(pickle.dumps(Tagger.load(toy.model_folder(tmp_path_factory, "zh"))))
    simplified = "陈静喜欢“图书馆”老师访问北京。"
    traditional = simplified.translate(TRADITIONAL)
    assert tags(tagger.tag([traditional])[0]) == tags(tagger.tag([simplified])[0])
    for search in (False, True):
        words = tagger.segment(text := "José访问北京", search=search)
        assert tagger.segment(decomposed(text), search=search) == [*map(decomposed, words)]
    for words in (None, ["欢“图"], ["歡「圖"]):
        expected = [x.translate(TRADITIONAL) for x in tagger.segment(simplified, dictionary=words)]
        assert tagger.segment(traditional, dictionary=words) == expected


@pytest.mark.parametrize("name", ["v1-bilstm-char", "v1-cnn-word", "v2-student-char"])
def test_earlier_folders_give_equal_text_equal_tags(name):
    tagger = Tagger.load(SAVED / name)
    text = 'José didn\'t say "Zürich".' if tagger.unit == "word" else '陈静访问"图书馆"的José。'
    others = decomposed(text), text.translate(CURLY), text.translate(TRADITIONAL)
    first, *rest = map(tags, tagger.tag([text, *others]))
    assert rest == [first] * 3


def test_an_earlier_model_gets_the_spellings_that_it_knows():
    rules = TextRules.for_vocabulary(Counter("你說他們後後後後後后“”“"))
    assert rules.normal('你说他们后"') == "你說他們後“"
    assert TextRules.for_vocabulary(Counter(decomposed("việt"))).normal("ệ") == decomposed("ệ")
    assert TextRules.for_vocabulary(Counter("们們说說")).normal("们們") == "们們"


@pytest.mark.parametrize(
    ("text", "is_chinese"),
    [
        ("他们在东京", True),
        ("他們說你在東京", True),
        ("彼は東京に住む", False),
        ("東京都後楽園", False),
    ],
)
def test_only_chinese_is_simplified(text, is_chinese):
    rules = TextRules.of([Sentence.from_tokens(list(text))])
    assert rules.normal("東「") == ('东"' if is_chinese else "東「")


def test_folding_twice_changes_nothing_more():
    once = TextRules(chinese=True).fold("".join(map(chr, range(0x10000))))
    assert TextRules(chinese=True).fold(once) == once


def test_half_width_kana_are_composed():
    view = view_text("ｶﾞｽ", "char")
    assert (view.units, view.typed.span(0, 1)) == ("ガス", (0, 2))


@given(st.text("ae \n\u0301\u0323é한\u1112\u1161\u11abか\u3099\u0958\uf900"))
def test_each_word_maps_back_to_an_equal_one(text):
    view = view_text(text, "word")
    assert view.units == view_text(decomposed(text), "word").units
    spans = [view.typed.span(*span) if view.typed else span for span in view.offsets]
    assert "".join(PLAIN.normal(text[a:b]) for a, b in spans) == "".join(view.units)


def test_a_long_text_is_cut_alike_after_straight_and_curly_quotes():
    curly = "他说：“好。”她走了。“不。”" * 30
    texts = curly, curly.translate(str.maketrans("“”", '""'))
    one, other = ([x.units for x in Passages().cut(view_text(text, "char"))] for text in texts)
    assert one == other and one[0] == '他说:"好。"'
