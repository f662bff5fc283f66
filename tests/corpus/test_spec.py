"""What the options can state, and what is refused for lack of evidence."""

import ast
import json
import re

import pytest

from chaincrf.errors import InputError
from tests.corpus.sample import kinds, lines_of, names, read_text, words

FOUND = [("Ada Byrne", "PER"), ("Oslo", "LOC")]
TEXT = "Ada Byrne left Oslo"
TOKENS = TEXT.split()
FULL = {"format": "conll", "delimiter": "tab", "skip_lines": 0, "sentence_end": "blank"}


def test_columns_that_a_spec_does_not_name_cannot_refuse_the_file(tmp_path):
    text = 'Ada\tB-PER\t"\nByrne\tI-PER\nleft\tO\tB-X\t\t7\nOslo\tB-LOC\tB-LOC\n'
    corpus = read_text(tmp_path, text, **FULL, columns="token=1,ner=2", scheme="BIO")
    assert names(corpus) == [FOUND]


def test_a_named_scheme_is_followed(tmp_path):
    text = "Ada I-PER\nByrne PER\nleft O\nOslo I-LOC\nLima I-LOC\n"
    corpus = read_text(tmp_path, text, columns="token,ner", scheme="GROBID")
    assert names(corpus) == [[*FOUND, ("Lima", "LOC")]]


@pytest.mark.parametrize(
    ("text", "word", "first"),
    [("a O\nEOS\nb O\n", "EOS", ["a"]), ("a O\n. O\nb O\n", ".", ["a", "."])],
)
def test_a_word_ends_a_sentence_alone_or_as_its_last_token(tmp_path, text, word, first):
    assert words(read_text(tmp_path, text, sentence_end=word)) == [first, ["b"]]


@pytest.mark.parametrize(
    ("spans", "options"),
    [
        ([["PER", 9, 0], ["LOC", 19, 15]], {"spans": "type,end,start"}),
        ([[0, 8, "PER"], [15, 18, "LOC"]], {"offsets": "inclusive"}),
        ([[0, 2, "PER"], [3, 4, "LOC"]], {"offsets": "tokens"}),
        ([[0, 1, "PER"], [3, 3, "LOC"]], {"offsets": "tokens,inclusive"}),
        ([{"a": 0, "z": 9, "k": "PER"}, {"a": 15, "z": 19, "k": "LOC"}], {"spans": "a,z,k"}),
        ([{"a": 0, "z": 9, "k": "PER"}, {"a": 15, "z": 19, "k": "LOC"}], {}),
        ([[[0, 9], "PER"], [[15, 19], "LOC"]], {"spans": "start=1.1,end=1.2,type=2"}),
        ({"start": [0, 15], "end": [9, 19], "label": ["PER", "LOC"]}, {}),
    ],
)
def test_spans_in_any_shape_under_a_dotted_key(tmp_path, spans, options):
    record = json.dumps({"doc": {"body": TEXT, "marks": spans}, "id": 7})
    corpus = read_text(tmp_path, record, columns="text=doc.body,ner=doc.marks", **options)
    assert (names(corpus), corpus[0].extra) == ([FOUND], {"id": 7})


def test_a_list_of_positions_is_no_pair_of_start_and_end(tmp_path):
    text = json.dumps({"tokens": TOKENS, "ner": [{"index": [0, 1, 2], "type": "X"}]})
    with pytest.raises(InputError, match="is no span"):
        read_text(tmp_path, text)
    options = {"spans": "start=index.1,end=index.-1,type=type", "offsets": "tokens,inclusive"}
    assert names(read_text(tmp_path, text, **options)) == [[("Ada Byrne left", "X")]]


def test_an_element_around_each_line_is_no_entity(tmp_path):
    corpus = read_text(tmp_path, "<s><PER>Ada</PER> left</s>\n<s>It rained</s>\n")
    assert names(corpus) == [[("Ada", "PER")], []]


def test_markup_in_brackets_of_the_users_choice(tmp_path):
    text = "⟦PER|Ada Byrne⟧ left ⟦LOC|Oslo⟧\n"
    with pytest.raises(InputError, match="markup or data of an unknown kind"):
        read_text(tmp_path, text)
    assert names(read_text(tmp_path, text, spans="⟦TYPE|TEXT⟧")) == [FOUND]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        (lines_of([{"toks": TOKENS, "tags": ["B-PER", "I-PER", "O", "B-LOC"]}]), TOKENS),
        (lines_of([{"body": TEXT, "label": [[0, 9, "PER"]]}]), TOKENS),
        ("Ada B-PER B-PER\nleft O O\n", ["Ada", "left"]),
        ("<doc><s><w>Ada</w> left</s></doc>\n", ["Ada", "left"]),
    ],
)
def test_the_options_that_a_refusal_names_read_the_file(tmp_path, text, tokens):
    with pytest.raises(InputError) as refusal:
        read_text(tmp_path, text)
    named = re.findall(r"(\w+)=('[^']*')", str(refusal.value))
    corpus = read_text(tmp_path, text, **{name: ast.literal_eval(x) for name, x in named})
    assert (words(corpus), corpus.tasks) == ([tokens], ("ner",))


def test_too_few_spans_of_tokens_do_not_show_how_they_end(tmp_path):
    with pytest.raises(InputError, match="offsets='tokens' or offsets='tokens,inclusive'"):
        read_text(tmp_path, json.dumps({"tokens": TOKENS, "ner": [[0, 2, "PER"]]}))


@pytest.mark.parametrize(
    "text",
    [
        "我们 去 ⟦LOC 北京⟧ 了\n⟦PER 李明⟧ 来 了\n",
        "我们 去 北京\nEOS\n他 来 了 吗\nEOS\n",
        "/data/a/one.txt\n/data/a/two.txt\n",
        "__label__a 我们 去\n__label__b 他 来 了\n",
        "It rained, and we left.\nNobody came, though it was warm.\n",
        "<?xml version='1.0'?>\n<a><p><text>Ada</text><offset>0</offset></p></a>\n",
    ],
)
def test_no_shape_is_the_fallback(tmp_path, text):
    with pytest.raises(InputError):
        read_text(tmp_path, text)


def test_signs_are_spacing_only_where_they_join_punctuation(tmp_path):
    corpus = read_text(tmp_path, "Ada + B-PER\nhas - O\nleft - O\nOslo + B-LOC\n")
    assert corpus[0].text == "Ada has left Oslo"


def test_one_short_row_between_tabs_moves_the_tags_to_the_last_column(tmp_path):
    rows = "Ada\tn\tx\ty\tB-PER\nleft\tv\tx\ty\tO\n\n" * 20
    assert names(read_text(tmp_path, f"{rows}42\tm\tx\tB-DAY\n"))[-1] == [("42", "DAY")]


def test_a_marker_word_is_found_beside_a_stray_blank_line(tmp_path):
    text = "Ada\tB-PER\nleft\tO\nEOS\n"
    assert words(read_text(tmp_path, f"{text}\n{text}")) == [["Ada", "left"]] * 2


def test_narrow_lines_of_markup_are_no_table(tmp_path):
    text = "<START:PER> Ada Byrne <END>\n<START:PER> Bo J. Li <END>\n<START:LOC> Oslo <END>\n"
    assert names(read_text(tmp_path, text)) == [FOUND[:1], [("Bo J. Li", "PER")], FOUND[1:]]


def test_other_keys_that_hold_lists_do_not_hide_a_token_a_row(tmp_path):
    corpus = read_text(tmp_path, "sentence,token,ner,meta.Comments\n1,Ada,B-PER,[]\n1,left,O,\n")
    assert (words(corpus), corpus[0].extra) == ([["Ada", "left"]], {"Comments": "[]"})


@pytest.mark.parametrize("classes", [("INITCAP", "NOCAPS", "DIGIT"), ("YES", "NO", "NO")])
def test_a_column_of_word_shapes_trains_no_head(tmp_path, classes):
    text = "Ada {0} B-PER\nleft {1} O\nOslo {0} B-LOC\n7 {2} O\n".format(*classes)
    assert read_text(tmp_path, text).tasks == ("ner",)


def test_a_few_rows_of_another_width_are_refused_far_below_the_sample(tmp_path):
    rows = "Ann NNP\nleft VBD\n\n" * 9000
    text = f"{rows}New York NNP\n{rows}"
    with pytest.raises(InputError, match=r"line 27001: .* has 3 columns"):
        read_text(tmp_path, text)
    assert kinds(read_text(tmp_path, text, columns="token=1,pos=-1"))["width"].lines == (27001,)


def test_a_layer_and_a_scheme_that_show_only_far_down_are_found(tmp_path):
    rows = "we\tO\tO\nleft\tO\tO\n\n" * 9000
    corpus = read_text(tmp_path, f"{rows}New\tB-ORG\tO\nYork\tE-ORG\tO\tS-LOC\n\n{rows}")
    assert (names(corpus)[9000], corpus.scheme) == ([("New York", "ORG"), ("York", "LOC")], "BIOES")
