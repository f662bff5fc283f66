from functools import partial

import pytest

from chaincrf import Tagger
from chaincrf.errors import InputError
from chaincrf.tagger.terms.dictionary import Dictionary
from chaincrf.tagger.terms.sources import Compiled, read_dictionary
from tests.tagger import toy
from tests.tagger.predict.test_documents import eager

CUTTER = eager("char", joins=False)


def dictionaries(tags=()):
    return Compiled(partial(Dictionary, known_tags=tags))


def found(words, text):
    """The words that a model which would cut everywhere keeps whole."""
    return [word for word in CUTTER.segment(text, dictionary=words) if len(word) > 1]


def test_the_leftmost_word_wins_and_then_the_longest():
    assert found(["南京", "南京市", "市长", "长江大桥"], "南京市长江大桥") == ["南京市", "长江大桥"]


def test_a_longer_word_does_not_reach_past_the_end():
    assert found(["北京", "北京大学"], "去北京") == ["北京"]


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


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("New York", ("New York", None, None)),
        ("new york", ("new york", None, None)),
        ("Edu Trust认证 2000", ("Edu Trust认证", 2000, None)),
        ("hong kong 10", ("hong kong", 10, None)),
        ("hong kong 10 ns", ("hong kong", 10, "ns")),
        ("Windows 10 Pro", ("Windows 10 Pro", None, None)),
        ("iPhone 6 3 nz", ("iPhone 6", 3, "nz")),
        ("2008 5", ("2008", 5, None)),
        ("攻城狮 nz 1024", ("攻城狮", 1024, "nz")),
        ("希望 v 386 n 960 vn 25", ("希望", 960, "n")),
        ("欧阳 nr1 0", ("欧阳", 0, "nr1")),
        ("台中 PROPN", ("台中", None, "PROPN")),
        ("台中 PROPN 3", ("台中", 3, "PROPN")),
        ("台中 3 NR", ("台中", 3, "NR")),
        ("new york\tNR\t3", ("new york", 3, "NR")),
    ],
)
def test_a_line_reads_as_in_jieba_or_hanlp(tmp_path, line, entry):
    (tmp_path / "words").write_text(line, "utf-8")
    assert read_dictionary(tmp_path / "words", ["PROPN"]) == [(*entry, 1)]


def test_a_csv_has_commas_between_its_fields(tmp_path):
    (tmp_path / "words.csv").write_text("New York,ns,3\n", encoding="utf-8")
    assert found(tmp_path / "words.csv", "去New York") == ["New York"]


def test_a_hanlp_line_may_have_the_users_own_tag(tmp_path):
    (tmp_path / "words").write_text("青禾大学 ORG 9\n蓝鸢 品牌 9\n周木野 userDefine 5\n", "utf-8")
    assert found(tmp_path / "words", "周木野在青禾大学用蓝鸢") == ["周木野", "青禾大学", "蓝鸢"]


@pytest.mark.parametrize("word", ["", " a", "a\nb", 3])
def test_what_is_no_word_is_refused(word):
    with pytest.raises(InputError, match="white space"):
        found([word], "")


def test_it_is_compiled_again_only_when_it_has_changed(tmp_path):
    kept, path, words = dictionaries(), tmp_path / "words", ["北京"]
    path.write_text("北京", encoding="utf-8")
    first = kept.get(path), kept.get(words)
    assert (kept.get(str(path)), kept.get(words)) == first
    path.write_text("北京\n上海", encoding="utf-8")
    words.append("上海")
    for source in (path, words):
        assert kept.get(source) not in first and found(source, "上海") == ["上海"]


def test_a_tag_becomes_the_pos_and_frequency_0_cuts_the_word(tmp_path, tmp_path_factory):
    tagger, path = Tagger.load(toy.model_folder(tmp_path_factory, "zh")), tmp_path / "words"
    path.write_text("朋友 VERB\n喜欢 5 v\n图书馆 0\n北京 n 0\n去 0\nNew York 2 PROPN\n", "utf-8")
    text = "朋友喜欢图书馆。李华去北京New York"
    before, after = (
        {token["text"]: token["pos"] for token in tagger.tag([text], dictionary=words)[0]["tokens"]}
        for words in (None, path)
    )
    assert (before["朋友"], after["朋友"], after["New York"]) == ("NOUN", "VERB", "PROPN")
    assert {"图书馆", "北京"} <= before.keys() - after.keys()
    assert {"喜欢", "去", "北", "京"} <= after.keys()


@pytest.mark.parametrize("mark", [",", ";"])
def test_a_csv_reads_as_a_spreadsheet_writes_it(tmp_path, mark):
    path = tmp_path / "words.csv"
    text = "hong kong,,\n台中,n,0.0\n,,\n北京,v,2E+1,n,3.0E+1\n"
    path.write_text(text.replace(",", mark), "utf-8")
    words = dictionaries(["n", "v"]).get(path)
    assert (words.banned, words.tags) == ({"台中"}, {"北京": "n"})
    assert found(path, "hong kong台中北京") == ["hong kong", "北京"]


@pytest.mark.parametrize("row", [",n,3", '"北\n京",n,3', '"' + "北" * 140_000], ids=range(3))
def test_a_csv_row_without_a_word_is_refused(tmp_path, row):
    (tmp_path / "words.csv").write_text(row, "utf-8")
    with pytest.raises(InputError, match=r"dictionary word|line 1"):
        found(tmp_path / "words.csv", "")


def test_an_empty_file_gives_a_note(tmp_path, caplog):
    (tmp_path / "words").touch()
    assert found(tmp_path / "words", "北京") == [] and "has no words" in caplog.text
