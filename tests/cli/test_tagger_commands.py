"""`train`, `evaluate` and `tag`, run in this process."""

import gzip
import io
import json
import re
from functools import partial

import pytest

from chaincrf.corpus import read
from chaincrf.corpus.notices import NoticeLog
from chaincrf.corpus.text_rows import Row, TextRows
from chaincrf.tagger import Tagger, stream
from chaincrf.tagger.stream import tag_stream
from tests.cli import running
from tests.tagger import toy


@pytest.fixture
def run(capsys):
    return partial(running.run, capsys)


@pytest.fixture
def model(tmp_path_factory):
    return toy.model_folder(tmp_path_factory, "zh")


def results(captured):
    return [json.loads(line) for line in captured.out.splitlines()]


def test_train_prints_what_feeds_what_and_a_dev_score_each_epoch(run, tmp_path):
    made = toy.sentences("zh", 24)
    ner = toy.write_entities(tmp_path / "[bold]ner.txt", made, by_character=True)
    pos = toy.write_pos(tmp_path / "pos.conllu", made)
    options = ["--task=ner", "--task=pos", "--epochs=2", "--encoder=cnn", "--loss-weight=ner=2"]
    captured = run("train", ner, pos, "--dev", ner, "--dev", pos, "--out", tmp_path / "m", *options)
    lines = captured.err.splitlines()
    assert f"train {ner} (24 sentences) -> ner" in lines
    assert f"train {pos} (24 sentences) -> cws, pos" in lines
    assert sum(line.startswith("epoch") and "joint" in line for line in lines) == 2
    assert captured.out == ""
    assert Tagger.load(tmp_path / "m").tasks == ("cws", "pos", "ner")


def test_the_corpus_options_reach_the_reader(run, tmp_path):
    path = tmp_path / "numbers.txt"
    path.write_text("1 Zoë\n0 sings\n\n0 hear\n1 Zoë\n", encoding="cp1252")
    reading = ["--format=conll", "--encoding=cp1252", "--columns=ner,token", "--labels=O,B-PER"]
    run("train", path, "--dev", path, "--out", tmp_path / "m", "--epochs", "1", *reading)
    scores = json.loads(run("evaluate", tmp_path / "m", path, "--json", *reading).out)
    assert scores["ner"]["types"]["PER"]["gold"] == 2


def test_evaluate_prints_json_or_a_table_and_writes_a_report(run, model, tmp_path):
    made = toy.sentences("zh", 10, seed=4)
    files = toy.write_entities(tmp_path / "a", made), toy.write_pos(tmp_path / "b", made)
    scores = json.loads(run("evaluate", model, *files, "--json").out)
    assert scores == Tagger.load(model).evaluate(files)
    assert scores["joint"] == pytest.approx(1.5)
    assert "PER" in run("evaluate", model, *files, "--report", tmp_path / "report.html").out
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "B-PER" in page and "PROPN" in page


def test_tag_keeps_order_and_empty_lines(run, model):
    lines = ["李华去上海。", "", "  ", "书\u2028书\x85", "王小明喜欢北京。"]
    tagged = results(run("tag", model, stdin="\r\n".join(lines).encode("utf-8-sig")))
    assert tagged == Tagger.load(model).tag(lines)
    assert tagged[1] == {"text": "", "entities": [], "tokens": []}


def test_tag_reads_a_compressed_file_in_another_encoding(run, model, tmp_path):
    path = tmp_path / "raw.gz"
    path.write_bytes(gzip.compress("李华去上海。\n".encode("gb18030")))
    (result,) = results(run("tag", model, path, "--encoding", "gb18030"))
    assert [entity["text"] for entity in result["entities"]] == ["李华", "上海"]


def test_tag_takes_a_dictionary_and_gives_alternatives(run, model, tmp_path):
    (tmp_path / "words").write_text("去上海\n", encoding="utf-8")
    options = ["--dictionary", tmp_path / "words", "--force-dictionary", "--top-k", 2]
    (result,) = results(run("tag", model, *options, stdin="李华去上海。".encode()))
    tasks = [other["task"] for other in result["alternatives"]]
    assert tasks == ["cws", "cws", "pos", "pos", "ner", "ner"]
    for other in (result, *result["alternatives"][:4]):
        assert "去上海" in [token["text"] for token in other["tokens"]]


def test_tag_writes_other_formats(run, model, tmp_path):
    raw = "李华去上海。\n".encode()
    (tmp_path / "out").write_text(run("tag", model, "--format", "conll", stdin=raw).out, "utf-8")
    (sentence,) = read(tmp_path / "out")
    assert sentence.tokens == ("李华", "去", "上海", "。")
    assert [entity[:3] for entity in sentence.entities] == [(0, 2, "PER"), (3, 5, "LOC")]
    assert "去/VERB" in run("tag", model, "--format", "text", stdin=raw).out
    page = run("tag", model, "--format", "html", stdin=raw + b"<marquee>").out
    assert "上海" in page and "&lt;" in page and "<marquee>" not in page


def test_tag_writes_what_doccano_imports(run, model):
    written = run("tag", model, "--format", "doccano", stdin="李华去上海。".encode()).out
    assert json.loads(written) == {"text": "李华去上海。", "label": [[0, 2, "PER"], [3, 5, "LOC"]]}


@pytest.mark.parametrize(
    "corpus",
    [
        '{"id": 1, "text": "李华去上海。"}\n',
        "李华 B-PER\n去 O\n上海 B-LOC\n。 O\n",
        "句子,词,标签\n1,李华,B-PER\n1,去,O\n1,上海,B-LOC\n1,。,O\n",
        "李华去上海。|||0 1 PER|||\n",
    ],
)
def test_convert_gives_tag_the_raw_text_of_a_corpus(run, model, tmp_path, corpus):
    (tmp_path / "corpus").write_text(corpus, encoding="utf-8")
    raw = run("convert", tmp_path / "corpus", "--to", "raw").out
    captured = run("tag", model, stdin=raw.encode())
    assert ([result["text"] for result in results(captured)], captured.err) == (
        ["李华去上海。"],
        "",
    )


RECORDS = [
    {"id": 7, "text": "李华去上海。\n王小明喜欢北京。", "meta": {"谁": [1.5, None]}},
    {"text": "", "entities": "mine"},
]
JSONL = "\n\n".join(map(json.dumps, RECORDS)).encode()


def test_records_keep_their_keys_and_their_line_breaks(run, model):
    captured = run("tag", model, "--jsonl", stdin=JSONL)
    tagged = Tagger.load(model).tag([record["text"] for record in RECORDS])
    assert results(captured) == [a | b for a, b in zip(RECORDS, tagged, strict=True)]
    assert "own 'entities' gave way to the output's: 1 (line 3)" in captured.err
    labels = [[0, 2, "PER"], [3, 5, "LOC"], [7, 10, "PER"], [12, 14, "LOC"]]
    captured = run("tag", model, "--jsonl", "--format", "doccano", stdin=JSONL)
    assert results(captured)[0] == RECORDS[0] | {"label": labels}
    assert "no place for the words" in captured.err and "no place for the POS" in captured.err
    assert "other keys" in run("tag", model, "--jsonl", "--format", "conll", stdin=JSONL).err


def test_label_studio_gets_predictions_and_no_annotations(run, model):
    task, empty = json.loads(run("tag", model, "--jsonl", "--format=label-studio", stdin=JSONL).out)
    entities = Tagger.load(model).tag([RECORDS[0]["text"]])[0]["entities"]
    (prediction,) = task.pop("predictions")
    assert task == {"data": RECORDS[0]} and empty["predictions"][0]["result"] == []
    assert [(x["value"]["text"], x["score"]) for x in prediction["result"]] == [
        (x["text"], x["score"]) for x in entities
    ]
    assert prediction["score"] == min(x["score"] for x in entities)


@pytest.mark.parametrize("format", ["conll", "conllu"])
def test_a_column_format_holds_the_words_and_entities_of_the_json(run, model, tmp_path, format):
    written = run("tag", model, "--jsonl", "--format", format, stdin=JSONL).out
    (tmp_path / "out").write_text(written, "utf-8")
    (sentence,), (result,) = read(tmp_path / "out"), Tagger.load(model).tag([RECORDS[0]["text"]])
    assert list(sentence.tokens) == [token["text"] for token in result["tokens"]]
    found = [(sentence.text[start:stop], label) for start, stop, label, _ in sentence.entities]
    assert found == [(entity["text"], entity["label"]) for entity in result["entities"]]


def test_a_long_document_is_written_in_pieces_as_one_line(run, model, monkeypatch):
    monkeypatch.setattr(stream, "_WORDS_AT_ONCE", 3)
    text = "李华去上海。" * 2
    options = ["--top-k", 2, "--task", "pos", "--task", "ner"]
    found = results(run("tag", model, *options, stdin=text.encode()))
    assert found == Tagger.load(model).tag([text], top_k=2)


def test_a_report_never_takes_the_place_of_the_gold_file(run, model, tmp_path):
    gold = toy.write_entities(tmp_path / "gold", toy.sentences("zh", 3))
    before = gold.read_bytes()
    assert "is the input" in run("evaluate", model, gold, "--report", gold, status=2).err
    assert gold.read_bytes() == before


@pytest.mark.parametrize("format", ["jsonl", "conll", "text", "html"])
def test_each_block_is_answered_before_the_next_is_read(model, format):
    raw = io.BytesIO()
    out = io.TextIOWrapper(raw, encoding="utf-8")

    def blocks():
        for word in ("北京", "上海", "杭州"):
            yield [Row(1, word, {"text": word})]
            assert word in raw.getvalue().decode()

    tag_stream(Tagger.load(model), TextRows(blocks()), out, NoticeLog(), format=format)
    assert "杭州" in raw.getvalue().decode()


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ("tag {model} --format xml", b"", "unknown format 'xml': choose from"),
        ("tag {model} --format text --top-k 2", b"", "no place for --top-k"),
        ("tag {model} --top-k 0", b"", "--top-k must be"),
        ("tag {model} --device abacus", b"", "Cannot use the device 'abacus'"),
        ("tag {model} {tmp}/missing.txt", b"", "missing.txt: No such file"),
        ("tag {model} 李华去上海", b"", "send a text to standard input"),
        ("tag {tmp}/texts.txt {model}", b"", "Give the model's folder and then a file"),
        ("tag {model}", b"ok\n\xb1\xb1\xbe\xa9\xff\n", "--encoding"),
        ("tag {model}", b"PK\x03\x04\x14\x00", "zip data is damaged"),
        ("tag {model} --jsonl", b'\n{"text": "a",\n', "line 2: not a JSON record"),
        ("tag {model} --jsonl", b'{"body": "a"}', "no 'text' among 'body'"),
        ("tag {model} --jsonl", b'{"text": "a", "text": "b"}', "comes twice"),
        ("tag {model} --task chunk", b"", "Unknown task 'chunk'"),
        ("train {tmp}/a --out {tmp}/m --encoder linear --lr 1", b"", "rate is --head-lr"),
        ("tag {tmp}", b"", "not a chaincrf model"),
        ("evaluate {model} {tmp}/missing.txt", b"", "missing.txt"),
        ("train {tmp}/missing.txt --out {model}/model.json", b"", "is a file"),
        ("train {tmp}/missing.txt --out {model}", b"", "already holds a model"),
        ("train {tmp}/missing.txt --out {tmp}/m --loss-weight ner", b"", "TASK=WEIGHT"),
        ("train {tmp}/missing.txt --out {tmp}/m --resume --overwrite", b"", "pick one"),
    ],
)
def test_bad_input_exits_with_status_2_and_its_cause(
    run, model, tmp_path, arguments, stdin, message
):
    arguments = [argument.format(model=model, tmp=tmp_path) for argument in arguments.split()]
    assert message in run(*arguments, stdin=stdin, status=2).err
    assert not (tmp_path / "m").exists()


def test_no_number_of_a_record_changes_in_silence(run, model):
    exact = b'{"text": "", "n": [-0.00012345678901234567, 1e300, 123456789012345678901234]}'
    captured = run("tag", model, "--jsonl", stdin=exact)
    assert results(captured)[0]["n"] == json.loads(exact)["n"] and not captured.err
    captured = run("tag", model, "--jsonl", stdin=b'{"text": "", "t": 1700000000.123456789}')
    assert "rounded to 17 digits: 1 (line 1)" in captured.err
    captured = run("tag", model, "--jsonl", stdin=b'{"text": "", "n": 1e400}', status=2)
    assert "'1e400' is too large" in captured.err


def test_text_and_html_show_the_words_that_spaces_do_not(run, model, tmp_path):
    (tmp_path / "words").write_text("a b\t1\nc\n朋友\n喜欢", "utf-8")
    options = "--task", "cws", "--task", "ner", "--dictionary", tmp_path / "words", "--format"
    lines = "a b c\nc c c c c 朋友喜欢".encode()
    captured = run("tag", model, *options, "text", stdin=lines)
    assert re.sub(r"\[|\][A-Z]+", "", captured.out) == "a\xa0b c\nc c c c c 朋友 喜欢\n"
    assert "became a no-break space" in captured.err
    page = run("tag", model, *options, "html", stdin=lines).out
    assert ">a b</span>" in page and ">朋友</span>" in page and 'sentence spaced"' not in page
