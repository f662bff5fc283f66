"""The shapes in which Chinese corpora come."""

import pytest

from chaincrf.errors import InputError
from tests.corpus.sample import kinds, names, read_text, words


def by_character(text, *layers, delimiter=" "):
    rows = zip(text, *(layer.split() for layer in layers), strict=True)
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "tags",
    ["B-PER I-PER I-PER O O O O O", "B-PER M-PER E-PER O O O O O", "B_PER I_PER I_PER O O O O O"],
)
def test_characters_with_entities_say_nothing_about_words(tmp_path, tags):
    corpus = read_text(tmp_path, by_character("王小明用iPad", tags))
    assert (corpus[0].text, names(corpus)) == ("王小明用iPad", [[("王小明", "PER")]])
    assert (corpus.tasks, corpus[0].has_words) == (("ner",), False)


def test_a_latin_sentence_among_characters_is_still_characters(tmp_path):
    text = by_character("北京好", "B-LOC I-LOC O") + "\n" + by_character("OK", "O O")
    assert [(x.text, x.has_words) for x in read_text(tmp_path, text)] == [
        ("北京好", False),
        ("OK", False),
    ]


@pytest.mark.parametrize(
    "tags",
    [
        "B E S B M E",
        "b e s b m e",
        "B I B B I I",
        "B E S B I E",
        "B-CWS E-CWS S-CWS B-CWS M-CWS E-CWS",
    ],
)
def test_bare_tags_join_characters_into_words(tmp_path, tags):
    corpus = read_text(tmp_path, by_character("我们爱天安门", tags))
    assert words(corpus) == [["我们", "爱", "天安门"]]
    assert (corpus.tasks, corpus.token_count) == (("cws",), 6)


def test_typed_tags_with_no_outside_are_words_and_their_pos(tmp_path):
    corpus = read_text(tmp_path, by_character("我们爱北京", "B-PN E-PN S-VV B-NR E-NR"))
    assert (words(corpus), corpus[0].pos) == ([["我们", "爱", "北京"]], ("PN", "VV", "NR"))
    assert corpus.tasks == ("cws", "pos")


def test_entities_that_fill_the_file_are_not_pos(tmp_path):
    corpus = read_text(tmp_path, by_character("浙江杭州", "B-prov I-prov B-city I-city"))
    assert names(corpus) == [[("浙江", "prov"), ("杭州", "city")]]


@pytest.mark.parametrize(
    "layers",
    [("B E S B E", "r r v ns ns"), ("B-r E-r S-v B-ns E-ns",)],
)
def test_characters_can_carry_all_three_layers(tmp_path, layers):
    corpus = read_text(
        tmp_path, by_character("我们爱北京", *layers, "O O O B-LOC I-LOC", delimiter="\t")
    )
    assert (words(corpus), corpus[0].pos) == ([["我们", "爱", "北京"]], ("r", "v", "ns"))
    assert (names(corpus), corpus.scheme) == ([[("北京", "LOC")]], "BIO")


def test_weibo_word_positions_are_cut_off(tmp_path):
    corpus = read_text(tmp_path, "男0\tB-PER.NOM\n生1\tI-PER.NOM\n20\tO\n01\tO\n岁0\tO\n")
    assert (corpus[0].text, names(corpus)) == ("男生20岁", [[("男生", "PER.NOM")]])
    assert corpus.tasks == ("ner",) and "positions" in kinds(corpus)


def test_msra_names_are_whole_words(tmp_path):
    corpus = read_text(tmp_path, "我们/o 去/o 北京/ns 上海/ns 看/o 王明/nr\n")
    assert names(corpus) == [[("北京", "ns"), ("上海", "ns"), ("王明", "nr")]]
    assert corpus[0].pos is None


def test_a_sentence_and_its_tags_on_one_row(tmp_path):
    corpus = read_text(tmp_path, "我爱北京\tO O B-LOC I-LOC\n你 好\tO O\n")
    assert names(corpus) == [[("北京", "LOC")], []]


@pytest.mark.parametrize("gap", [" ", "  ", "\u3000", "\t"])
def test_segmented_text(tmp_path, gap):
    lines = [["“", "我们", "爱", "New", "York", "”"], ["#", "１/２", "的", "人,"], ["好"]]
    corpus = read_text(tmp_path, "".join(gap.join(x) + gap + "\r\n" for x in lines))
    assert (words(corpus), corpus.format, corpus.tasks) == (lines, "segmented", ("cws",))
    assert corpus[0].text == "“我们爱New York”"


def test_lines_of_equal_length_are_still_segmented_text(tmp_path):
    assert read_text(tmp_path, "我们 爱 北京\n他们 去 上海\n大家 学 中文\n").format == "segmented"


def test_spaced_out_characters_never_train_a_segmenter(tmp_path):
    assert read_text(tmp_path, "我 们 爱 北 京\n他 们 去 上 海 了\n" * 3).tasks == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("今天的天气很好，我们去公园散步。\n他在北京大学学习。\n", "raw text"),
        ("你好吗\n我很好\n", "raw text"),
        ("我们/ 爱/ 北京/ 天安门\n他们/ 去/ 上海\n", "set apart by /"),
        ("我们 | 爱 | 北京\n他们 | 去 | 上海 | 了\n", "set apart by /"),
    ],
)
def test_text_that_is_not_segmented_by_spaces_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"{message}.*format='segmented'"):
        read_text(tmp_path, text)
    assert len(read_text(tmp_path, text, format="segmented")) == 2


PEOPLES_DAILY = (
    "19980101-01-001-001/m  [中央/n  人民/n  电台/n]nt  的{de5}/u  王/nr  小明/nr  "
    "到/v  北京/ns\n\n"
    "19980101-01-001-002/m  [/w  １/m  //w  ２/m  ]/w  [香港/ns  特区/n]/ns  1/2/m\n"
)


def test_peoples_daily(tmp_path):
    corpus = read_text(tmp_path, PEOPLES_DAILY.encode("gb18030"))
    assert words(corpus) == [
        ["中央", "人民", "电台", "的", "王", "小明", "到", "北京"],
        ["[", "１", "/", "２", "]", "香港", "特区", "1/2"],
    ]
    assert corpus[1].pos == ("w", "m", "w", "m", "w", "ns", "n", "m")
    assert names(corpus) == [
        [("中央人民电台", "nt"), ("王小明", "nr"), ("北京", "ns")],
        [("香港特区", "ns")],
    ]
    assert (kinds(corpus)["line-id"].count, corpus.token_count, corpus[1].line) == (2, 16, 3)


def test_later_editions_give_the_same_four_types_and_idioms_are_no_names(tmp_path):
    line = "欧阳/nrf 修/nrg 见/v 奥巴马/nrf 王明/nr [一/m 个/q]/mq [北京/ns 大学/n]/ntu 纽约/nsf\n"
    corpus = read_text(tmp_path, line)
    people = [(name, "nr") for name in ("欧阳修", "奥巴马", "王明")]
    assert names(corpus) == [[*people, ("北京大学", "nt"), ("纽约", "ns")]]
    assert any("no names" in notice.message for notice in corpus.notices)


@pytest.mark.parametrize(
    "text", ["我们 爱 北京\r\n", "我们/r 爱/v 北京/ns", "我们 r\n爱 v\n北京 ns\n"]
)
def test_the_ctrl_z_of_files_joined_on_windows_is_no_word(tmp_path, text):
    corpus = read_text(tmp_path, text + "\x1a")
    assert (words(corpus), "mark" in kinds(corpus)) == ([["我们", "爱", "北京"]], True)


def test_nested_compounds_are_all_kept(tmp_path):
    corpus = read_text(tmp_path, "[[北京/ns 市/n]ns 政府/n]nt 说/v\n")
    assert (words(corpus), names(corpus)) == (
        [["北京", "市", "政府", "说"]],
        [[("北京市政府", "nt"), ("北京市", "ns")]],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("我/r 爱/v 你/r\n他/r 来 了/u\n", "line 2: '来' has no tag"),
        ("我/r 电台/n]nt\n", "line 1: .*no \\[ opened"),
    ],
)
def test_faults_in_tagged_text(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


def test_pos_tags_that_look_like_bmes_stay_pos(tmp_path):
    corpus = read_text(tmp_path, "三/m 大型/b 国内/s 啊/e 书/n 读/v 砰/o\n")
    assert corpus[0].pos == tuple("mbsenvo")


def test_characters_tagged_inline(tmp_path):
    assert words(read_text(tmp_path, "我/B 们/E 好/S\n")) == [["我们", "好"]]
    assert names(read_text(tmp_path, "北_B_LOC 京_I_LOC 好_O\n")) == [[("北京", "LOC")]]


def test_no_break_spaces_part_words_only_on_a_line_with_no_other(tmp_path):
    corpus = read_text(tmp_path, "我们\xa0爱\xa0北京\n他 \xa0 去 New\xa0York\n")
    assert words(corpus) == [["我们", "爱", "北京"], ["他", "\xa0", "去", "New\xa0York"]]


@pytest.mark.parametrize("outside", ["0", "N", "OTHER"])
def test_another_name_for_outside_is_read_as_o(tmp_path, outside):
    corpus = read_text(tmp_path, by_character("他明天要去北京", f"{outside} " * 5 + "B-LOC I-LOC"))
    assert (names(corpus), corpus.tasks) == ([[("北京", "LOC")]], ("ner",))
    assert f"{outside!r} was read as O" in kinds(corpus)["tags"].message


@pytest.mark.parametrize("item", ["{}#{}", "{}({})"])
def test_the_output_of_other_taggers(tmp_path, item):
    corpus = read_text(tmp_path, f"{item.format('我們', 'Nh')} {item.format('(', 'PU')}\n")
    assert (words(corpus), corpus[0].pos) == ([["我們", "("]], ("Nh", "PU"))


@pytest.mark.parametrize("header", [[], ["文本", "标签"]])
@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_a_long_sentence_beside_its_tags_is_read(tmp_path, delimiter, header):
    row = ["王小明昨天下午坐火车去了北京。", "B-PER I-PER I-PER" + " O" * 9 + " B-LOC I-LOC O"]
    content = "".join(delimiter.join(x) + "\r\n" for x in (header, row, row, row) if x)
    assert names(read_text(tmp_path, content)) == [[("王小明", "PER"), ("北京", "LOC")]] * 3
    with pytest.raises(InputError, match="15 tags for 14 characters"):
        read_text(tmp_path, content.replace("。", "", 1))
