"""JSON and brat, and the policies for spans."""

import json
import re
from unicodedata import normalize

import pytest

from chaincrf.corpus import read
from chaincrf.errors import InputError
from tests.corpus.sample import ENGLISH, kinds, label_studio, lines_of, names, read_text, words


def record(tmp_path, **fields):
    return read_text(tmp_path, json.dumps(fields))


def test_overlapping_spans_are_kept_unless_flat_is_asked_for(tmp_path):
    spans = [[8, 13, "LOC"], [0, 13, "ORG"], [0, 13, "ORG"], [14, 18, "X"]]
    text = json.dumps({"text": "Bank of China fell", "label": spans})
    outer = [("Bank of China", "ORG"), ("fell", "X")]
    assert names(read_text(tmp_path, text)) == [[outer[0], ("China", "LOC"), outer[1]]]
    corpus = read_text(tmp_path, text, flat=True)
    assert (names(corpus), kinds(corpus)["overlap"].count) == ([outer], 1)


def test_a_span_that_cuts_a_token_splits_it(tmp_path):
    corpus = record(tmp_path, text="proEuropean vote", label=[[3, 11, "MISC"]])
    assert (words(corpus), names(corpus)) == (
        [["pro", "European", "vote"]],
        [[("European", "MISC")]],
    )
    assert kinds(corpus)["cut-token"].count == 1


def test_white_space_is_trimmed_from_a_span(tmp_path):
    corpus = record(tmp_path, text="to Rome now", label=[[2, 8, "LOC"], [2, 3, "X"]])
    assert names(corpus) == [[("Rome", "LOC")]]
    assert {"trimmed-span", "blank-span"} <= kinds(corpus).keys()


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        ("😀😀 Rome!", 5, 9),
        ("to Rome!", 3, 6),
        ("a\r\nb\r\nRome!", 4, 8),
        ("é é Rome!", 6, 10),
        ("e\u0301 Rome!", 2, 6),
    ],
    ids=["utf-16", "inclusive", "cr lf", "bytes", "composed"],
)
def test_a_span_that_quotes_its_text_is_found_however_it_was_counted(tmp_path, text, start, end):
    span = {"start": start, "end": end, "text": "Rome", "labels": ["LOC"]}
    corpus = record(tmp_path, text=text, label=[span])
    assert (names(corpus), kinds(corpus)["offsets"].count) == ([[("Rome", "LOC")]], 1)


def test_label_studio_tasks_that_nobody_did_have_no_entity_layer(tmp_path):
    tasks = label_studio(ENGLISH)
    tasks[1]["annotations"] = []
    tasks[2]["annotations"][0]["was_cancelled"] = True
    tasks[0]["annotations"].insert(0, {"result": []})
    tasks[0]["annotations"][1]["ground_truth"] = True
    corpus = read_text(tmp_path, json.dumps(tasks, indent=1))
    assert names(corpus) == [[("Zoë Müller", "PER"), ("Köln", "LOC")], None, None]
    assert (kinds(corpus)["unlabelled"].count, kinds(corpus)["annotators"].count) == (2, 1)


def test_integer_tags_take_labels_and_leave_numbered_pos_aside(tmp_path):
    text = lines_of([{"tokens": ["Ann", "left"], "pos_tags": [22, 38], "ner_tags": [1, 0]}])
    corpus = read_text(tmp_path, text, labels="O,B-PER")
    assert (names(corpus), corpus[0].pos) == ([[("Ann", "PER")]], None)


def test_tags_may_follow_the_characters_of_a_text(tmp_path):
    assert names(record(tmp_path, text="去北京", labels=["O", "B-LOC", "I-LOC"])) == [
        [("北京", "LOC")]
    ]


def test_other_keys_can_be_named(tmp_path):
    text = lines_of([{"toks": ["Ann"], "fine": ["B-PER"], "tags": ["B-X"]}])
    assert names(read_text(tmp_path, text, columns="token=toks,ner=fine")) == [[("Ann", "PER")]]


def test_the_output_of_tag_reads_back(tmp_path):
    tagged = {
        "text": "去北京市",
        "entities": [{"start": 1, "end": 3, "label": "LOC", "text": "北京", "score": 0.75}],
        "tokens": [
            {"start": 0, "end": 1, "text": "去", "pos": "v"},
            {"start": 1, "end": 4, "text": "北京市", "pos": "ns"},
        ],
    }
    corpus = read_text(tmp_path, lines_of([tagged, {"text": "", "entities": [], "tokens": []}]))
    assert (words(corpus), corpus[0].pos) == ([["去", "北京市"]], ("v", "ns"))
    assert (corpus[0].entities, kinds(corpus)["empty"].lines) == (((1, 3, "LOC", 0.75),), (2,))


GOOD = '{"tokens": ["a"], "tags": ["O"]}\n'


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"tokens": ["a", "b"], "tags": ["O"]}', "2 tokens but 1 tags"),
        ('{"tokens": ["a"], "tags": ["O"]', "not valid JSON"),
        ('{"tokens": [null], "tags": ["O"]}', "the token None is not a string"),
        ('{"tokens": ["a"], "tags": ["O"], "tags": ["B-X"]}', "comes twice"),
        (
            '{"tokens": ["a"], "ner": [[0, 0, "X"]]}',
            "labels under 'ner', and the others under 'tags'",
        ),
        ('{"tokens": ["a"], "tags": []}', "1 tokens but 0 tags"),
        ('{"text": "Ann", "label": [[0, 4, "PER"]]}', "outside the text"),
        ('{"text": "Ann", "label": [[1, 1, "PER"]]}', "is empty"),
        ('{"text": "Ann", "label": [[0, 3, 2]]}', "labels"),
        ('{"text": "Ann", "label": [[0, "PER"]]}', "is no span"),
        ('{"text": "Ann Lee", "label": {"PER": {"Lee": [[0, 2]]}}}', "not 'Lee'"),
        ('{"text": "Fine film", "label": "positive"}', "for the whole text"),
        ('{"text": "很好看", "label": ["positive"]}', "is no span"),
        ('{"text": "\\ud83d", "label": []}', "surrogate"),
        ('{"body": "Ann"}', "no list of tokens and no text"),
        ("7", "is no record"),
        ('{"text": "a", "meta": ' + "[" * 100_000, "recursion depth"),
        ('{"text": "' + "a" * 1_000_001 + '"}', "limit of 1,000,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_record_is_named_at_its_line(tmp_path, line, message):
    good = GOOD if "tokens" in line else '{"text": "a", "label": [[0, 1, "X"]]}\n'
    if "Lee" in line:
        good = '{"text": "a", "label": {"X": {"a": [[0, 0]]}}}\n'
    with pytest.raises(InputError, match=f"corpus, line 2: .*{message}"):
        read_text(tmp_path, f"{good}{line}\n{good}")


def test_a_record_of_an_array_has_its_own_line(tmp_path):
    with pytest.raises(InputError, match="line 4: 1 tokens but 2 tags"):
        read_text(tmp_path, f'[\n{GOOD},\n{{"tokens": ["a"], "tags": ["O", "O"]}}]')


def test_labels_under_an_unknown_key_are_not_passed_over(tmp_path):
    assert names(record(tmp_path, text="Ann", marks=[[0, 3, "PER"]])) == [[("Ann", "PER")]]
    with pytest.raises(InputError, match=r"under 'marks'.*columns='tag=marks'"):
        record(tmp_path, text="Ann", marks=[[0, 3, "PER"]], links=[[0, 3, "Q1"]])


def test_a_json_document_may_be_one_very_long_line(tmp_path):
    padded = {"text": "Ann", "label": [], "meta": "x" * 900_000}
    assert len(read_text(tmp_path, json.dumps([padded] * 6))) == 6


def brat(folder, text, annotations, stem="doc"):
    (folder / f"{stem}.txt").write_bytes(text.encode())
    (folder / f"{stem}.ann").write_bytes(annotations.encode())
    return folder / f"{stem}.txt"


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_brat_reads_from_either_file_or_the_folder(tmp_path, end):
    annotations = "T2\tLOC 12 16\tRome\nT1\tPER 0 3\tAnn\nR1\tIn Arg1:T1 Arg2:T2\n"
    path = brat(tmp_path, "Ann ran\n\nto Rome\n".replace("\n", end), annotations.replace("\n", end))
    for given in (path, path.with_suffix(".ann"), tmp_path):
        corpus = read(given)
        assert names(corpus) == [[("Ann", "PER")], [("Rome", "LOC")]]
        assert (corpus.format, corpus.token_count, corpus[1].line) == ("brat", 4, 3)
        assert kinds(corpus)["relation"].count == 1


def test_brat_spans_across_lines_and_with_gaps(tmp_path):
    annotations = "T1\tLOC 3 6;7 11\tNew York\nT2\tLOC 12 17;26 31\tNorth Korea\n"
    corpus = read(brat(tmp_path, "in New\nYork\nNorth, South: Korea\n", annotations))
    assert names(corpus) == [[("New\nYork", "LOC")], [("North", "LOC"), ("Korea", "LOC")]]
    assert kinds(corpus)["fragments"].lines == (2,)


def test_brat_ids_may_have_more_than_a_letter_and_a_number(tmp_path):
    annotations = "T1_a\tPER 0 3\tAnn\nTL2\tLOC 11 15\tRome\nR1_a\tIn Arg1:T1_a Arg2:TL2\n"
    corpus = read(brat(tmp_path, "Ann ran to Rome\n", annotations))
    assert names(corpus) == [[("Ann", "PER"), ("Rome", "LOC")]]


def test_brat_faults(tmp_path):
    with pytest.raises(
        InputError, match=r"doc.ann, line 1: the span 0 to 3 holds 'Ann', not 'Bob'"
    ):
        read(brat(tmp_path, "Ann ran\n", "T1\tPER 0 3\tBob\n"))
    (tmp_path / "doc.txt").unlink()
    with pytest.raises(InputError, match=r"needs a \.txt and an \.ann"):
        read(tmp_path / "doc.ann")


def doccano(*texts, units=lambda text: len(text.encode("utf-16-le")) // 2):
    """An export of texts whose one entity stands in brackets."""
    records = []
    for text in texts:
        before, name, after = re.split(r"[][]", text)
        span = [units(before), units(before + name), "LOC"]
        records.append({"text": before + name + after, "label": [span], "Comments": []})
    return lines_of(records)


@pytest.mark.parametrize(
    "texts",
    [
        ["😀 to [Rome] now"],
        ["好😀去[上海]"],
        ["😀我在[北京]工作", "[北京]很大", "😀他去[南京]了"],
        ["👍🏽[杭州]，不错"],
    ],
)
def test_unquoted_spans_after_an_emoji_are_placed_by_the_whole_file(tmp_path, texts):
    wanted = [[(re.split(r"[][]", text)[1], "LOC")] for text in texts]
    from_browser = read_text(tmp_path, doccano(*texts))
    assert names(from_browser) == wanted
    assert "counted UTF-16 units" in kinds(from_browser)["offsets"].message
    assert names(read_text(tmp_path, doccano(*texts, units=len))) == wanted


def test_unquoted_spans_may_count_a_windows_line_end_as_one(tmp_path):
    export = doccano("Hi\r\nfrom [Rome] now", units=lambda text: len(text.replace("\r", "")))
    assert names(read_text(tmp_path, export)) == [[("Rome", "LOC")]]


@pytest.mark.parametrize("decomposed", ["before labelling", "after labelling"])
def test_unquoted_spans_are_placed_in_text_with_decomposed_accents(tmp_path, decomposed):
    texts = ["[Zoë Müller] left", "Zoë left [Köln] today", "at the [Café] now"]
    if decomposed == "before labelling":
        texts = [normalize("NFD", text) for text in texts]
    records = [json.loads(line) for line in doccano(*texts).splitlines()]
    export = lines_of(x | {"text": normalize("NFD", x["text"])} for x in records)
    wanted = [[(normalize("NFD", name), "LOC")] for name in ("Zoë Müller", "Köln", "Café")]
    corpus = read_text(tmp_path, export)
    assert names(corpus) == wanted
    assert list(kinds(corpus)) == ["offsets"] * (decomposed == "after labelling")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"text": None}, "'text' holds null, not a string"),
        ({"text": 2024}, "'text' holds 2024, not a string"),
        ({"tokens": 2}, "'tokens' holds 2, not a list"),
        ({"created_at": 1, "annotation_approver": 2, "source_url": 3, "body": "a"}, "'body'"),
    ],
)
def test_a_record_with_no_usable_text_says_why(tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        record(tmp_path, **fields, label=[[0, 1, "X"]])


def test_spans_that_nothing_can_place_are_reported(tmp_path):
    corpus = read_text(tmp_path, doccano("😀我在[北京]工作", units=len))
    assert names(corpus) == [[("北京", "LOC")]]
    assert "shifted if the tool counted UTF-16" in kinds(corpus)["offsets"].message
    assert read_text(tmp_path, doccano("😀我在[北京]工作", "[北京]", units=len)).notices == ()


def test_an_export_that_was_labelled_only_in_part_is_reported(tmp_path):
    done, bare = doccano("to [Rome]"), lines_of([{"text": "to Oslo", "label": []}])
    notice = kinds(read_text(tmp_path, (done + bare) * 5 + done + bare * 20))["unlabelled"]
    assert "20 records in a row, from line 12" in notice.message
    assert read_text(tmp_path, (done + bare * 20) * 2).notices == ()
    for export, line in [(bare * 20, 1), (bare * 20 + done, 1), (done + bare * 20 + done, 2)]:
        notice = kinds(read_text(tmp_path, export))["unlabelled"]
        assert f"20 records in a row, from line {line} " in notice.message


@pytest.mark.parametrize(
    "metadata",
    [
        {"tags": ["news", "travel"]},
        {"tags": []},
        {"labels": "news"},
        {"words": 2},
        {"tokens": 2.0},
        {"entities": []},
        {"entities": None, "tokens": None},
    ],
    ids=str,
)
def test_metadata_beside_the_spans_is_passed_over(tmp_path, metadata):
    export = [
        {"id": 1, "text": "to Rome", **metadata, "label": [[3, 7, "LOC"]], "Comments": ["ok"]},
        {"id": 2, "text": "to bed", **metadata, "label": [], "Comments": []},
    ]
    corpus = read_text(tmp_path, lines_of(export))
    assert (names(corpus), corpus.tasks) == ([[("Rome", "LOC")], []], ("ner",))


def test_an_empty_list_of_spans_does_not_hide_tags(tmp_path):
    corpus = record(tmp_path, text="to Rome", tags=["O", "B-LOC"], entities=[])
    assert names(corpus) == [[("Rome", "LOC")]]


@pytest.mark.parametrize("other", ["labels", "entities", "spans"])
def test_two_keys_with_different_spans_need_a_choice(tmp_path, other):
    fields = {"text": "Ada in Rome", other: [[0, 3, "PER"]], "label": [[7, 11, "LOC"]]}
    with pytest.raises(InputError, match=f"both '{other}' and 'label'.*ner=label"):
        record(tmp_path, **fields)
    chosen = read_text(tmp_path, json.dumps(fields), columns="ner=label")
    assert names(chosen) == names(record(tmp_path, **fields | {other: fields["label"]}))
    assert names(chosen) == [[("Rome", "LOC")]]


def test_a_classification_export_is_named(tmp_path):
    with pytest.raises(InputError, match=r"\['positive'\] may be classes of the whole text"):
        record(tmp_path, text="a fine film", label=["positive"])


def test_spans_that_are_labelled_as_tags_are_reported(tmp_path):
    corpus = record(tmp_path, text="New York", label=[[0, 3, "B-LOC"], [4, 8, "I-LOC"]])
    assert names(corpus) == [[("New", "B-LOC"), ("York", "I-LOC")]]
    assert "'B-LOC' and 'I-LOC'" in kinds(corpus)["look-alike"].message


@pytest.mark.parametrize(
    ("records", "ending"), [(1, ": 6 (line 1)"), (7, ": 42 (lines 1, 2, 3, 4, 5, ...)")]
)
def test_a_notice_names_five_different_lines(tmp_path, records, ending):
    export = lines_of([{"text": "Rome ", "label": [[0, 5, "LOC"]] * 6}] * records)
    assert str(kinds(read_text(tmp_path, export))["trimmed-span"]).endswith(ending)


def test_an_address_that_one_span_covers_up_to_an_inclusive_end_is_a_text(tmp_path):
    address = "http://example.org/a.html"
    corpus = read_text(tmp_path, f"{address}|||0 {len(address) - 1} URL|||\n")
    assert names(corpus) == [[(address, "URL")]]
