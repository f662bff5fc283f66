"""`chaincrf tag` on tables, its output file, and what it has written when it stops."""

import csv
import io
import json
import sys
from decimal import Decimal
from functools import partial
from unittest.mock import patch

import pyarrow as pa
import pytest
from pyarrow import parquet

from chaincrf import Tagger
from chaincrf.cli import main, tag
from chaincrf.corpus import text_rows
from chaincrf.errors import InputError
from tests.cli import running
from tests.tagger import toy

TEXTS = ['李华去上海。\n他说"好",了', None, "王小明喜欢北京。"]
ROWS = [{"id": f"00{n}", "body": text} for n, text in enumerate(TEXTS)]


@pytest.fixture
def model(tmp_path_factory):
    return toy.model_folder(tmp_path_factory, "zh")


@pytest.fixture
def run(capsys, model):
    return partial(running.run, capsys, "tag", model)


def save(path, rows):
    if path.suffix == ".parquet":
        parquet.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".arrow":
        table = pa.Table.from_pylist(rows)
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter="\t" if path.suffix == ".tsv" else ";")
            writer.writeheader()
            writer.writerows(rows)
    return path


def load(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".jsonl":
            return [json.loads(line) for line in file]
        rows = csv.DictReader(file)
        return [x | {key: json.loads(x[key]) for key in ("entities", "tokens")} for x in rows]


@pytest.mark.parametrize("source", ["parquet", "arrow", "csv", "tsv", "jsonl"])
@pytest.mark.parametrize("target", ["parquet", "csv", "jsonl"])
def test_rows_keep_their_columns_and_a_missing_text_gets_an_empty_result(
    run, model, tmp_path, monkeypatch, source, target
):
    monkeypatch.setattr(text_rows, "_ROWS_A_BLOCK", 2)
    out = tmp_path / f"out.{target}"
    captured = run(save(tmp_path / f"in.{source}", ROWS), "--text-key", "body", "--out", out)
    missing = "" if {source, target} & {"csv", "tsv"} else None
    expected = [
        {"id": row["id"], "body": result.pop("text") or missing, **result}
        for row, result in zip(ROWS, Tagger.load(model).tag([x or "" for x in TEXTS]), strict=True)
    ]
    assert load(out) == expected and expected[0]["entities"] and not expected[1]["tokens"]
    assert (captured.out, captured.err) == ("", "")


def test_parquet_keeps_its_types_and_json_gets_plain_values(run, tmp_path):
    columns = {
        "at": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns")),
        "price": pa.array([Decimal("1.10")]),
        "kind": pa.array(["a"]).dictionary_encode(),
        "ratio": pa.array([float("nan")], pa.float32()),
        "data": pa.array([{"text": "李华去上海。", "n": [1]}]),
    }
    parquet.write_table(table := pa.table(columns), path := tmp_path / "in.parquet")
    run(path, "--text-key=data.text", "--entropy", "--top-k=2", "--out", tmp_path / "out.parquet")
    found = parquet.read_table(tmp_path / "out.parquet")
    assert found.select(list(columns)).drop(["ratio"]) == table.drop(["ratio"])
    assert found["ratio"].type == pa.float32() and found["ratio"].null_count == 0
    row = json.loads(run(path, "--text-key=data.text", "--entropy", "--top-k=2").out)
    plain = ["2023-11-14 22:13:20.123456789", "1.10", "a", None]
    assert list(row.values())[:4] == plain and row["entities"][0]["text"] == "李华"
    assert [found[key][0].as_py() for key in ("entities", "entropy")] == [
        row["entities"],
        row["entropy"],
    ]
    assert [x["score"] for x in found["alternatives"][0].as_py()] == [
        x["score"] for x in row["alternatives"]
    ]


def test_an_empty_table_keeps_its_columns(run, tmp_path):
    run("--text-key=body", "--out", tmp_path / "out.parquet", stdin=b"id,body\n")
    names = parquet.read_schema(tmp_path / "out.parquet").names
    assert names == ["id", "body", "entities", "tokens"]
    written = run("--text-key=body", "--format=tsv", stdin=b"id,body\n").out
    assert written.split() == names


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        ('id\ttext\n1\t"好" 他说\n', [["1", '"好" 他说']]),
        ("Report\n\n,Text,\n0,好,\n\n1,,\n", [["0", "好"], ["1", ""]]),
        ('id, text\n1, "好, 书"\n  \n', [["1", "好, 书"]]),
        ("text\n好\n\n书\n", [["好"], [""], ["书"]]),
        ('{"id": 1}\n{"id": 2, "text": "好"}\n', [[1], [2, "好"]]),
        pytest.param(f"text\n{' ' * 200_000}好\n", [[" " * 200_000 + "好"]], id="long"),
    ],
)
def test_tables_as_people_save_them(run, data, rows):
    lines = run("--text-key=text", stdin=data.encode()).out.splitlines()
    assert [list(json.loads(line).values())[:-2] for line in lines] == rows


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("id,body\n1,a\n", "no 'text' among 'id', 'body'"),
        ('[\n{"text": "a"}\n]', "line 1: not a JSON record on one line"),
        ("text,text\na,b\n", "two columns are named 'text'"),
        ("id,text\n1,a\n2,b,c\n", "line 3: the row has 3 cells under 2 names"),
        ('id,text\n1,"a\n2,b\n', "line 2: the row cannot be read"),
        ('{"text": "a"}\n{"text": 5}\n', "line 2: the text is 5"),
        ('{"text": "a"}\n{"text": "b", "new": 1}\n', "the key 'new' first comes after"),
        ('{"text": "a", "n": 1}\n{"text": "b", "n": 1.5}\n', "other types than the first"),
        ('{"text": "", "n": {"a": 1}}\n{"text": "", "n": {"b": 1}}\n', "other types than"),
    ],
)
def test_a_failure_leaves_the_earlier_output_as_it_was(run, tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(text_rows, "_ROWS_A_BLOCK", 1)
    (out := tmp_path / "out.parquet").write_text("earlier")
    assert message in run("--text-key=text", "--out", out, stdin=data.encode(), status=2).err
    assert list(tmp_path.iterdir()) == [out] and out.read_text() == "earlier"


def test_a_table_needs_its_key_and_is_never_overwritten(run, tmp_path):
    path = save(tmp_path / "in.parquet", ROWS)
    assert "give its path and --text-key" in run(path, status=2).err
    assert "is the input" in run(path, "--text-key=body", "--out", path, status=2).err
    assert "with --out" in run(path, "--text-key=body", "--format=parquet", status=2).err


@pytest.mark.parametrize("format", ["jsonl", "csv", "conll", "label-studio", "html"])
@pytest.mark.parametrize(
    "bad", [b"{", b"\xff\xfe\xfd", pytest.param(b"x" * 10**6 + b"x", id="long")]
)
def test_all_lines_before_a_bad_one_are_written(run, format, bad):
    good = '{"text": "李华去上海。"}\n{"text": "王小明喜欢北京。"}\n'.encode()
    captured = run("--jsonl", "--format", format, stdin=good + bad + b"\n" + good, status=2)
    assert captured.out == run("--jsonl", "--format", format, stdin=good).out
    assert "line 3" in captured.err


def test_a_closed_standard_input_is_an_error(model, capsys):
    with patch("sys.stdin", None), pytest.raises(SystemExit, match="2"):
        main(["tag", str(model)])
    assert "standard input is closed" in capsys.readouterr().err


def test_the_least_sure_texts_go_to_a_labelling_tool(run, model, tmp_path, monkeypatch):
    monkeypatch.setattr(text_rows, "_ROWS_A_BLOCK", 2)
    texts = ["李华去上海。", "去华李海", "", "京北明小", "去华李海", "王小明喜欢北京。", "上李"]
    path = save(tmp_path / "in.csv", [{"id": n, "body": x} for n, x in enumerate(texts)])
    results = Tagger.load(model).tag(list(dict.fromkeys(texts)), entropy=True)
    results.sort(key=lambda x: -x["entropy"]["ner"] / (len(x["text"]) + 10))
    expected = [(str(texts.index(x["text"])), x["text"]) for x in results[:3]]
    options = path, "--text-key=body", "--least-sure=3", "--format"
    lines = map(json.loads, run(*options, "doccano").out.splitlines())
    assert [(x["id"], x["text"]) for x in lines] == expected
    tasks = json.loads(run(*options, "label-studio").out)
    assert [(x["data"]["id"], x["data"]["text"]) for x in tasks] == expected
    assert tasks[0]["data"]["entropy"] == pytest.approx(results[0]["entropy"], rel=1e-3)


@pytest.mark.parametrize("name", ["in.parquet", "in.csv"])
def test_long_work_shows_progress_at_a_terminal_only(run, tmp_path, monkeypatch, name):
    monkeypatch.setattr(tag, "_SECONDS_TO_PROGRESS", 0)
    arguments = save(tmp_path / name, ROWS), "--text-key=body", "--out", tmp_path / "out.jsonl"
    assert run(*arguments).err == ""
    with patch.object(sys, "stderr", screen := io.StringIO()):
        screen.isatty = lambda: True
        run(*arguments)
    assert screen.getvalue().startswith("tagged 3 texts (100%)\r")


def test_python_takes_a_column_and_refuses_a_table(model):
    tagger, table = Tagger.load(model), pa.Table.from_pylist([ROWS[0], ROWS[2]])
    expected = tagger.tag([TEXTS[0], TEXTS[2]])
    assert tagger.tag(table["body"]) == tagger.tag(table["body"].chunk(0)) == expected
    words = pa.array([["李华", "去"]])
    assert tagger.tag(words.to_numpy(zero_copy_only=False)) == tagger.tag([["李华", "去"]])
    for whole in (table, table.to_pydict(), table["body"].to_numpy()[:, None]):
        with pytest.raises(InputError, match=r"Give one column of texts, such as tagger\.tag\("):
            tagger.tag(whole)
    for column in (pa.array(TEXTS), ["书", float("nan")]):
        with pytest.raises(InputError, match=r"row 1 \(counting from 0\) is (None|nan)"):
            tagger.tag(column)


@pytest.mark.parametrize(("format", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_no_cell_is_a_formula_and_numbers_stay_numbers(run, format, delimiter):
    risky = ["=1+1", "+A1", "-1+A1", "@SUM(A1)", "\t=1", "\r=1", "'=1"]
    safe = ["-5", "+.5", "-1.5e-3", -2, "a=b", "'a"]
    data = "".join(json.dumps({"=name": x, "text": str(x)}) + "\n" for x in risky + safe)
    written = run("--jsonl", "--format", format, stdin=data.encode()).out.removeprefix("\ufeff")
    header, *rows = csv.reader(io.StringIO(written, newline=""), delimiter=delimiter)
    assert header[:2] == ["'=name", "text"]
    expected = [f"'{x}" for x in risky] + [str(x) for x in safe]
    assert [row[:2] for row in rows] == [[x, x] for x in expected]


def test_half_of_an_emoji_is_written_to_a_file_as_it_came(run, tmp_path):
    run("--jsonl", "--out", tmp_path / "out.jsonl", stdin=rb'{"text": "a\ud83d"}')
    assert load(tmp_path / "out.jsonl")[0]["text"] == "a\ud83d"
