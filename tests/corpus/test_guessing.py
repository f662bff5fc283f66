"""Files whose shape changes, or misleads, are read right or refused with a remedy that works."""

import json

import pytest

from chaincrf.errors import InputError
from tests.corpus.sample import as_keywords, kinds, lines_of, names, read_text, words

TAGS = {"tokens": ["Ada", "left"], "tags": ["B-PER", "O"]}
SPANS = {"text": "Bo ran", "entities": [[0, 2, "PER"]]}
ADA, BO = [("Ada", "PER")], [("Bo", "PER")]
RESULT = {"value": {"start": 0, "end": 2, "text": "Bo", "labels": ["PER"]}, "score": 0.5}


@pytest.mark.parametrize("above", [1, 3000])
@pytest.mark.parametrize(
    ("usual", "other", "found"),
    [
        (TAGS, SPANS, [ADA, BO, ADA]),
        (SPANS, TAGS, [BO, ADA, BO]),
        (SPANS, TAGS | {"entities": [[0, 3, "PER"]]}, [BO, ADA, BO]),
        (SPANS, {"text": "Ada left", "labels": ["S-PER", "O"]}, [BO, ADA, BO]),
        (TAGS, {"tokens": ["Bo"], "ner_tags": ["B-PER"]}, [ADA, BO, ADA]),
        (SPANS, {"text": "Ada left", "label": [[0, 3, "PER"]]}, [BO, ADA, BO]),
    ],
)
def test_one_record_may_have_its_labels_in_another_way(tmp_path, above, usual, other, found):
    text = lines_of([*[usual] * above, other, *[usual] * 77])
    corpus = read_text(tmp_path, text)
    assert names(corpus)[above - 1 : above + 2] == found
    assert read_text(tmp_path, text, **as_keywords(corpus.flags)).sentences == corpus.sentences


@pytest.mark.parametrize(
    "record",
    [
        {"tokens": "Bo ran", "tags": "B-PER O"},
        {"tokens": [{"text": "Bo", "label": "B-PER"}, {"text": "ran", "label": "O"}]},
        {"text": "Bo ran", "annotation": {"spans": [[0, 2, "PER"]]}},
    ],
)
def test_labels_are_found_in_a_string_or_one_level_down(tmp_path, record):
    assert names(read_text(tmp_path, lines_of([record] * 2))) == [BO, BO]


def test_predictions_are_the_labels_only_where_tasks_have_no_annotations(tmp_path):
    task = {"data": {"id": 4, "text": "Bo ran"}, "predictions": [{"result": [RESULT]}]}
    corpus = read_text(tmp_path, json.dumps([task]))
    assert (corpus[0].entities, corpus[0].extra) == (((0, 2, "PER", 0.5),), {"id": 4})
    assert "'predictions'" in kinds(corpus)["columns"].message
    corpus = read_text(tmp_path, json.dumps([{**task, "annotations": []}]))
    assert (corpus[0].entities, corpus[0].extra) == (None, {"id": 4})


def test_a_sentence_id_may_be_typed_in_full_width_digits(tmp_path):
    text = "１,Ada,B-PER\n1,left,O\n1,us,O\n2,Bo,B-PER\n２,ran,O\n2,off,O\n"
    assert words(read_text(tmp_path, text)) == [["Ada", "left", "us"], ["Bo", "ran", "off"]]


def test_a_space_token_may_follow_a_comma_and_a_space(tmp_path):
    corpus = read_text(tmp_path, "1, A, B-PER\n1,  , O\n1, b, O\n2, C, B-PER\n2,  , O\n2, d, O\n")
    assert [x.text for x in corpus] == ["A b", "C d"]


def test_texts_beside_lists_of_spans_need_no_header(tmp_path):
    text = 'Bo ran\t[[0, 2, "PER"]]\nAda left us\t[[0, 3, "PER"]]\n'
    with pytest.raises(InputError, match="columns='text=1'"):
        read_text(tmp_path, text)
    assert names(read_text(tmp_path, text, columns="text=1")) == [BO, ADA]


def test_cells_that_are_not_read_cannot_refuse_a_table_of_texts(tmp_path):
    row = 'Bo ran,"[[0, 2, ""PER""]]",'
    assert names(read_text(tmp_path, f"text,label,x\n{row}[1]\n{row}[2\n{row}[3],4\n")) == [BO] * 3
    with pytest.raises(InputError, match="line 3: the row has 3 cells"):
        read_text(tmp_path, "label,text\n[],Go\n[],Go, now\n")


def test_a_remedy_keeps_the_columns_that_were_named(tmp_path):
    text = lines_of([{"body": "Bo ran", "marks": ["x", "y"]}])
    with pytest.raises(InputError, match="columns='text=body,tag=marks'"):
        read_text(tmp_path, text, columns="text=body")


@pytest.mark.parametrize("mark", ":~^-@=\\／")
def test_a_known_tag_may_follow_a_rare_mark(tmp_path, mark):
    corpus = read_text(tmp_path, "北京/ns 很/d 大/a\n我/r 来/v\n".replace("/", mark))
    assert (corpus[1].tokens, corpus[1].pos) == (("我", "来"), ("r", "v"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("**Ada** left the town .\nwe met **Al**\n", "markup"),
        ("（PER 李明） 来 了\n我们 去 了 （LOC 北京）\n", "markup"),
        ("{李明|人名} 来 了\n我们 去 了 {北京|地名}\n", "markup"),
        ("[人名 李明] 来 了\n我们 去 了 [地名 北京]\n", "markup"),
        ("李明 nr 来 v 了 u\n我们 r 去 v\n他 r 很 d 好 a 啊 y\n", "holds tags"),
        ("docs/a.txt\t0\t4\tPER\ndocs/a.txt\t9\t14\tLOC\ndocs/b.txt\t2\t4\tPER\n", "paths"),
        ('{"text": "docs/a.txt", "label": [[0, 4, "PER"]]}', "path"),
        ("good film here\tPOS\nbad film\tNEG\nok film I say\tPOS\n", "whole sentences"),
        ("<r><s>We met <e n='1'>Bo</e></s><s><e n='2'>Rome</e> is</s></r>", "XML"),
    ],
)
def test_markup_paths_and_classes_are_not_taken_for_words_or_tags(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path, text)


def test_the_flags_can_name_a_key_with_a_comma(tmp_path):
    text = lines_of([{"text": "Bo ran", "names, checked": [[0, 2, "PER"]]}])
    assert names(read_text(tmp_path, text, **as_keywords(read_text(tmp_path, text).flags))) == [BO]


def test_a_task_that_only_one_record_far_down_has_is_read(tmp_path):
    pos = {"tokens": ["Ada", "left"], "pos": ["PROPN", "VERB"]}
    for usual in (TAGS, pos):
        text = lines_of([*[usual] * 3000, TAGS | pos, *[usual] * 77])
        corpus = read_text(tmp_path, text)
        assert (names(corpus)[3000], corpus[3000].pos) == (ADA, ("PROPN", "VERB"))


def test_emoticons_and_titles_in_brackets_are_words(tmp_path):
    lines = [["《红楼梦》", "很", "好", "[哈哈][赞]"], ["【转发】", "我们", "看"]]
    assert words(read_text(tmp_path, "\n".join(map(" ".join, lines)))) == lines
