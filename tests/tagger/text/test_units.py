import pytest

from chaincrf.errors import InputError
from chaincrf.tagger.text.rules import PLAIN
from chaincrf.tagger.text.units import view_text


def test_widths_fold_both_ways():
    assert PLAIN.fold("ＡＢ１２，　ｶﾞ￥") == "AB12, カ\u3099¥"


def test_folding_keeps_the_length_of_any_text():
    everything = "".join(map(chr, range(0x10000)))
    assert len(PLAIN.fold(everything)) == len(everything)
    assert PLAIN.fold("ﬁ²①…") == "ﬁ²①…"


def test_words_are_folded_while_offsets_point_into_the_text_as_given():
    view = view_text(" Ｈｉ，  Ada", "word")
    assert view.units == ["Hi", ",", "Ada"]
    assert view.locate(0, 2) == (1, 4)


def test_a_list_of_words_is_folded_too():
    view = view_text(["Ｈｉ", "Ada"], "word")
    assert (view.text, view.units, view.offsets) == ("Ｈｉ Ada", ["Hi", "Ada"], ((0, 2), (3, 6)))


def test_pretokenized_words_are_taken_as_they_are():
    assert view_text("don't  stop.", "word", pretokenized=True).units == ["don't", "stop."]
    assert view_text(["New York", "!"], "word").units == ["New York", "!"]


def test_a_character_model_sees_pretokenized_text_as_it_would_be_written():
    view = view_text(" 我  爱 New York 。", "char", pretokenized=True)
    assert view.units == "我爱New York。"
    words = [view.text[slice(*view.locate(*word))] for word in view.words]
    assert words == ["我", "爱", "New", "York", "。"]


@pytest.mark.parametrize("text", [None, 3.5, b"bytes", ["a", ""], ["a", 1]])
def test_what_is_no_text_is_refused(text):
    with pytest.raises(InputError, match="a string or a list of words"):
        view_text(text, "word")
