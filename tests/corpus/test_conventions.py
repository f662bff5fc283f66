"""A few odd lines do not change how the rest of a file is read."""

import pytest

from chaincrf.errors import InputError
from tests.corpus.sample import kinds, lines_of, names, read_text, words

ENGLISH = "Ada B-PER\nByrne I-PER\nleft O\nOslo B-LOC\n\n"
FOUND = [("Ada Byrne", "PER"), ("Oslo", "LOC")]
CHARACTERS = "李 B-PER\n明 I-PER\n在 O\n杭 B-LOC\n州 I-LOC\n\n"
BMES = "我 B\n们 E\n的 S\n图 B\n书 M\n馆 E\n\n"


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (ENGLISH, "Bo S-PER\n"),
        (ENGLISH, "Bo B-PER\nLi E-PER\n"),
        (ENGLISH, "B\0o B-PER\n"),
        (ENGLISH.replace(" O", " 0"), "so O\n"),
        (ENGLISH.replace(" O", " _"), "so O\n"),
        (ENGLISH.replace(" O", " B-O"), "so O\n"),
        (ENGLISH.replace("B-", "").replace("I-", ""), "Bo B-PER\n"),
        (ENGLISH.replace("\n", "\n\n"), "Bo B-PER\nleft O\n\n"),
        ("".join(f"en:{x}\n" if x else "\n" for x in ENGLISH.splitlines()), "Bo B-PER\n"),
        ("李0 B-PER\n明1 I-PER\n在0 O\n\n", "杭0 B-LOC\n州 I-LOC\n"),
        (CHARACTERS, "杭州 B-LOC\n"),
        (CHARACTERS, "hello O\nworld O\n"),
        (BMES, "了 O\n"),
        (BMES, "了 S-X\n"),
        ("Ada/NNP\nleft/VBD\n\n", "so/RB be/VB\n"),
        ("李明/nr 王芳/nr 在/o 杭州/ns\n", "了/u"),
    ],
)
def test_an_exception_changes_nothing_else(tmp_path, usual, odd):
    clean = read_text(tmp_path, usual * 200)
    found = read_text(tmp_path, f"{usual * 100}{odd}\n{usual * 100}")
    assert (found.tasks, found.scheme) == (clean.tasks, clean.scheme)
    assert (*found[:100], *found[-100:]) == clean.sentences
    assert len(found) == 201


def test_a_stray_tag_is_told_with_its_line(tmp_path):
    corpus = read_text(tmp_path, ENGLISH * 50 + "Bo S-PER\n")
    assert (names(corpus)[-1], kinds(corpus)["tags"].lines) == ([("Bo", "PER")], (251,))


def test_a_type_named_o_stays_beside_the_outside_tag(tmp_path):
    assert names(read_text(tmp_path, "IBM B-O\nis O\nbig O\n")) == [[("IBM", "O")]]


def test_a_space_after_the_prefix_is_no_column(tmp_path):
    assert names(read_text(tmp_path, ENGLISH * 3 + ENGLISH.replace("B-L", "B- L"))) == [FOUND] * 4


@pytest.mark.parametrize("tags", ["B B2 B3 M E S", "B B1 B2 M E S", "B1 B2 B3 M E S"])
def test_six_tags_give_words(tmp_path, tags):
    rows = "".join(f"{x}\t{tag}\n" for x, tag in zip("国家图书馆的", tags.split(), strict=True))
    assert words(read_text(tmp_path, rows)) == [["国家图书馆", "的"]]


@pytest.mark.parametrize("number", ["{}\t", "{}. ", "{} "])
@pytest.mark.parametrize("tag", ["", "/n"])
def test_line_numbers_are_no_words(tmp_path, number, tag):
    sentences = [["我们", "喜欢", "书"], ["他", "工作"], ["今天", "没有", "下", "雨"]]
    lines = [" ".join(word + tag for word in x) for x in sentences]
    text = "".join(f"{number.format(n)}{line}\n" for n, line in enumerate(lines, 1))
    assert words(read_text(tmp_path, text)) == sentences


def test_characters_from_an_annotation_tool_train_no_segmenter(tmp_path):
    record = {"text": "李明在杭州", "tokens": [{"text": x} for x in "李明在杭州"], "spans": []}
    assert read_text(tmp_path, lines_of([record] * 9)).tasks == ("ner",)


def test_classical_chinese_with_pos_tags_has_words(tmp_path):
    text = "".join(f"{x} VERB\n" for x in "學而時習之不亦說乎有朋自遠方來") + "君子 NOUN\n\n"
    assert read_text(tmp_path, text * 9).tasks == ("cws", "pos")


@pytest.mark.parametrize(
    "line",
    [
        "B E S B M E S",
        "O O B-PER O",
        "<p> 我们 喜欢 <b> 书 </b> </p>",
        "{{ 李明 }} 在 杭州",
        "我们 喜欢 ||| 书",
        "('Ada left', {'entities': [(0, 3, 'PER')]}),",
        "Ada left Oslo [[0, 3, PER]]",
    ],
)
def test_tags_and_markup_are_not_segmented_text(tmp_path, line):
    with pytest.raises(InputError):
        read_text(tmp_path, f"{line}\n{line} {line}\n" * 3)


ADDRESS = "12 Number\nMain Street\nRoad Street\nNew City\nYork City\n\n"


def test_fields_with_no_outside_tag_are_entities_on_request(tmp_path):
    corpus = read_text(tmp_path, ADDRESS * 4)
    assert corpus.tasks == ("pos",) and "run over several tokens" in kinds(corpus)["tags"].message
    fields = [("12", "Number"), ("Main Road", "Street"), ("New York", "City")]
    assert names(read_text(tmp_path, ADDRESS * 4, columns="ner=-1")) == [fields] * 4
