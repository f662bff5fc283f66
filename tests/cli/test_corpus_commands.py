"""check, convert and score."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from chaincrf import __version__
from chaincrf.corpus import read
from chaincrf.corpus.writers import FORMATS
from tests import pages
from tests.cli.running import run
from tests.corpus.sample import CHINESE, ENGLISH, columns, expected_names, names


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def test_check_counts_what_the_file_holds(capsys):
    save("train", columns(ENGLISH, "{word} {pos} {ner}") + "Bo PROPN I-PER\n")
    found = json.loads(run(capsys, "check", "train", "--json").out)
    assert (found["format"], found["encoding"], found["scheme"]) == ("conll", "utf-8", "BIO")
    assert (found["sentences"], found["tokens"], found["illegal_moves"]) == (4, 18, 1)
    assert found["labels"]["ner"] == {"PER": 4, "LOC": 1, "ORG": 1}
    assert "PROPN" not in found["rare_labels"]["pos"] and "NUM" in found["rare_labels"]["pos"]
    assert found["lengths"] == {"min": 1, "median": 6, "p95": 6, "max": 6}
    text = run(capsys, "check", "train").out
    assert "PER 4, LOC 1, ORG 1" in text and "1 (line 21)" in text


def test_check_counts_characters_as_the_file_has_them(capsys):
    found = json.loads(run(capsys, "check", save("seg", "我 B\n们 E\n好 S\n"), "--json").out)
    assert (found["tokens"], found["words"], found["tasks"]) == (3, 2, ["cws"])


def test_check_shows_unknown_tags_and_features(capsys):
    save("f", "Ann NNP B-PER\nLee NNP ?\nleft VBD ?\n")
    command = "check", "f", "--columns", "token,feature,ner"
    found = json.loads(run(capsys, *command, "--json").out)
    assert (found["unknown"], found["labels"]) == ({"ner": 2}, {"ner": {"PER": 1}})
    assert found["features"] == [{"values": 2, "commonest": {"NNP": 2, "VBD": 1}}]
    text = run(capsys, *command).out
    assert "ner tag is unknown (?): 2" in text and "feature 1, 2 in all: 'NNP', 'VBD'" in text


def test_score_says_how_many_gold_tags_are_unknown(capsys):
    save("f", "Ann B-PER B-PER\nsaw O O\nNew ? B-ORG\nYork ? O\n")
    result = run(capsys, "score", "f", "--json")
    assert json.loads(result.out)["ner"]["f1"] == 1
    assert "where nothing is scored: 2" in result.err


def test_check_compares_files(capsys):
    files = save("train", columns(ENGLISH[:1])), save("dev", columns(ENGLISH[1::-1]))
    (found,) = json.loads(run(capsys, "check", *files, "--json").out)["comparisons"]
    assert (found["shared_sentences"], found["shared_lines"]) == (1, [8])
    assert (found["unseen_labels"], found["unseen_token_rate"]) == ({"ner": ["ORG"]}, 6 / 11)
    assert "dev against train" in run(capsys, "check", *files).out


def test_a_label_cannot_steer_the_terminal(capsys):
    save("f", "a\tB-[red]\x1b[2J\nb\tO\n")
    for text in (run(capsys, "check", "f").out, run(capsys, "score", "f", "f").out):
        assert "[red]\\x1b[2J" in text


def test_bad_input_gets_file_line_and_status_2_without_torch():
    save("bad", "a\tO\nb\tO\nc\n")
    code = "import sys; sys.modules['torch'] = None; from chaincrf.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", code, "check", "bad"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("error: bad, line 3: ") and result.stderr.count("\n") == 1


@pytest.mark.parametrize("format", sorted(set(FORMATS) - {"raw", "text", "html", "segmented"}))
def test_convert_keeps_the_entities(capsys, format):
    run(capsys, "convert", save("in", columns(CHINESE)), "out.txt", "--to", format)
    assert names(read("out.txt")) == expected_names(CHINESE)


def test_convert_between_schemes(capsys):
    save("in", "New I-LOC\nYork I-LOC\nOslo B-LOC\n")
    assert (
        run(capsys, "convert", "in", "--scheme", "bioes").out
        == "New\tB-LOC\nYork\tE-LOC\nOslo\tS-LOC\n\n"
    )
    assert run(capsys, "convert", "in").out == "New\tI-LOC\nYork\tI-LOC\nOslo\tB-LOC\n\n"


def test_convert_between_words_and_characters(capsys):
    run(capsys, "convert", save("in", "我们/r 好/a\n"), "out.bmes", "--task", "cws", "--characters")
    assert Path("out.bmes").read_text("utf-8") == "我\tB\n们\tE\n好\tS\n\n"
    assert run(capsys, "convert", "out.bmes", "--to", "segmented").out == "我们 好\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.txt", "--to", "conll"], "is the input"),
        (["in.ann"], "is the input"),
        (["out.xyz"], "Pass --to"),
        (["--to", "brat"], "two files"),
        (["--task", "pos"], "no labels for 'pos'"),
        (["--scheme", "xyz"], "unknown scheme"),
        (["absent/out.csv"], "folder that exists"),
        (["out", "--to", "tagged"], "holds a space"),
    ],
)
def test_a_failed_convert_leaves_everything_as_it_was(capsys, arguments, message):
    save("in.txt", "Ann\tB-first name\nleft\tO\n")
    assert message in run(capsys, "convert", "in.txt", *arguments, status=2).err
    assert {x.name: x.read_text() for x in Path().iterdir()} == {
        "in.txt": "Ann\tB-first name\nleft\tO\n"
    }


def scores(capsys, *arguments):
    return json.loads(run(capsys, "score", *arguments, "--json").out)


def test_score_takes_two_files_or_two_columns(capsys):
    rows = [("Ann", "B-PER", "I-PER"), ("in", "O", "O"), ("Rome", "B-LOC", "I-ORG")]
    save("gold", "".join(f"{x} {y}\n" for x, y, _ in rows))
    save("out", "".join(f"{x} {z}\n" for x, _, z in rows))
    save("both", "".join(f"{x} NN {y} {z}\n" for x, y, z in rows))
    for files in (["gold", "out"], ["both"], ["gold", "both", "--predicted-columns", "ner=4"]):
        lenient = scores(capsys, *files, "--task", "ner")["ner"]
        strict = scores(capsys, *files, "--strict")["ner"]
        assert (lenient["f1"], lenient["mode"]) == (0.5, "conlleval")
        assert (strict["predicted"], strict["mode"]) == (0, "strict")
    result = run(capsys, "score", "gold", "out")
    assert "50.00" in result.out and "conlleval" in result.out
    assert "out: illegal BIO moves" in result.err


def test_score_for_pos_and_segmentation_in_two_columns(capsys):
    assert (
        scores(capsys, save("pos", "It PRP PRP\nis VBZ VBP\n"), "--task", "pos")["pos"]["accuracy"]
        == 0.5
    )
    assert (
        scores(capsys, save("seg", "我 B S\n们 E S\n好 S S\n"), "--task", "cws")["cws"]["recall"]
        == 0.5
    )


def test_score_gives_out_of_vocabulary_recall(capsys):
    files = save("gold", "我们 爱 天安门\n"), save("out", "我们 爱 天安 门\n")
    found = scores(capsys, *files, "--train", save("words", "我们\n爱\n北京\n"))["cws"]
    assert (found["oov_recall"], found["iv_recall"]) == (0.0, 1.0)


def test_score_does_not_take_a_gold_file_alone(capsys):
    assert "two files" in run(capsys, "score", save("gold", columns(ENGLISH)), status=2).err
    save("gold", columns(ENGLISH, "{word} {pos} {ner}"))
    assert "two files" in run(capsys, "score", "gold", "--task", "ner", status=2).err


def test_every_command_takes_tasks_in_the_same_way(capsys):
    save("gold", columns(CHINESE, "{word} {pos} {ner}"))
    assert list(scores(capsys, "gold", "gold", "--task", "NER,cws")) == ["cws", "ner", "joint"]
    assert "VERB" not in run(capsys, "convert", "gold", "--task", "NER,cws").out
    for command in ("score", "convert"):
        assert "Unknown task" in run(capsys, command, "gold", "--task", "chunk", status=2).err


def test_convert_writes_through_a_link_and_never_over_a_brat_folder(capsys):
    Path("link.conll").symlink_to(save("real", ""))
    run(capsys, "convert", save("in", "Ann\tB-PER\n"), "link.conll")
    assert Path("real").read_text() == "Ann\tB-PER\n\n"
    run(capsys, "convert", "in", "doc.ann")
    assert "is the input" in run(capsys, "convert", ".", "doc.ann", status=2).err


def test_a_command_has_help_and_names_a_missing_argument(capsys):
    assert "--top-k" in run(capsys, "tag", "--help").out
    assert "Missing argument" in run(capsys, "tag", status=2).err


def test_help_and_version_import_neither_torch_nor_the_readers(capsys):
    blocked = "sys.modules.update(dict.fromkeys(['torch', 'numpy', 'chaincrf.corpus']))"
    code = f"import sys; {blocked}; from chaincrf.cli import main; main()"
    assert b"evaluate" in subprocess.check_output([sys.executable, "-c", code, "--help"])
    assert run(capsys, "--version").out == f"chaincrf {__version__}\n"


def test_the_manuals_python_example_runs(capsys):
    save("train.conll", columns(ENGLISH))
    pages.run("docs/corpora.md")
    assert "('Köln', 'LOC')" in capsys.readouterr().out


def test_score_reports_missed_entities_and_relaxed_scores(capsys, tmp_path):
    both, report = tmp_path / "both.conll", tmp_path / "report.html"
    both.write_text("<Ada> B-PER O\nleft O O\nNew B-LOC O\nYork I-LOC B-LOC\n")
    text = run(capsys, "score", str(both), "--relaxed", "--report", str(report)).out
    assert "100.00 50.00 66.67" in " ".join(text.partition("by overlap")[2].split())
    missed = report.read_text("utf-8").partition("Missed entities")[2]
    assert "&lt;Ada&gt;</mark>" in missed and "New York</mark>" in missed and "York/LOC" in missed
    assert "overwritten" in run(capsys, "score", str(both), "--report", str(both), status=2).err
