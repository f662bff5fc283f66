import pytest

from chaincrf.errors import InputError
from chaincrf.tagger.dictionary import Dictionary


def found(words, text):
    return [text[start:stop] for start, stop in Dictionary.of(words).find(text)]


def test_the_leftmost_word_wins_and_then_the_longest():
    assert found(["南京", "南京市", "市长", "长江大桥"], "南京市长江大桥") == ["南京市", "长江大桥"]


def test_a_longer_word_does_not_reach_past_the_end():
    assert list(Dictionary(["北京", "北京大学"]).find("去北京")) == [(1, 3)]


def test_no_word_is_found_inside_a_latin_word_or_a_number():
    assert found(["AI", "5G"], "RAID和AI的25G与5G") == ["AI", "5G"]


def test_words_are_folded_as_the_text_is():
    assert found(["ＡＩ芯片"], "AI芯片") == ["AI芯片"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_may_give_frequencies_and_tags(tmp_path, encoding):
    path = tmp_path / "words.txt"
    path.write_text("云计算 5\r\n\r\n创新办 3 i\n凯特琳 nz\n台中\tPROPN\n自然", encoding=encoding)
    text = "云计算创新办凯特琳台中自然"
    assert found(path, text) == ["云计算", "创新办", "凯特琳", "台中", "自然"]


def test_a_line_of_several_words_is_refused_with_its_number(tmp_path):
    path = tmp_path / "words.txt"
    path.write_text("北京\nNew York\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"words.txt, line 2: 'New York' is more than one word"):
        Dictionary.of(path)
    with pytest.raises(InputError, match="white space"):
        Dictionary.of(["New York"])
