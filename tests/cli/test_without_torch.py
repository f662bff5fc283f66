"""What works in an install without torch, and what the rest says."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.tagger import toy

ADVICE = 'extra. Install it from the chaincrf folder with: pip install ".[torch]"\n'


def without_torch(code, *arguments):
    hiding = "import sys; sys.modules['torch'] = None\n"
    command = [sys.executable, "-c", hiding + code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, input="Grace sees Oslo.", encoding="utf-8")


def command(*arguments):
    return without_torch("from chaincrf.cli import main; main()", *arguments)


@pytest.fixture
def places(tmp_path_factory, tmp_path):
    gold = toy.write_entities(tmp_path / "gold.conll", toy.sentences("en", 8))
    return {"model": toy.model_folder(tmp_path_factory, "en"), "gold": gold, "tmp": tmp_path}


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("info", "not installed"),
        ("tag {model} --device cpu", '"label": "LOC"'),
        ("evaluate {model} {gold} --report {tmp}/report.html", "PER"),
        ("check {gold}", "can train"),
        ("convert {gold} --to html", "<mark"),
        ("score {gold} {gold}", "100.00"),
    ],
)
def test_tagging_and_the_corpus_commands_work(places, line, shown):
    done = command(*(word.format(**places) for word in line.split()))
    assert done.returncode == 0 and shown in done.stdout, done.stderr


@pytest.mark.parametrize(
    "line", ["train {gold} --out {tmp}/out", "demo", "tag {model} --device cuda"]
)
def test_a_command_that_needs_torch_says_how_to_get_it(places, line):
    done = command(*(word.format(**places) for word in line.split()))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ") and done.stderr.endswith(ADVICE)
    assert not (places["tmp"] / "out").exists()


def test_python_gets_the_same_advice(places):
    pretrained = shutil.copytree(places["model"], places["tmp"] / "pretrained")
    manifest = json.loads((pretrained / "model.json").read_bytes())
    (pretrained / "model.json").write_text(json.dumps(manifest | {"encoder": "pretrained"}))
    code = """
from chaincrf import Tagger
from chaincrf.errors import MissingExtraError
for call in (lambda: Tagger.train("a", "b"), lambda: Tagger.load(sys.argv[1])):
    try:
        call()
    except MissingExtraError as error:
        print(error)
"""
    done = without_torch(code, pretrained)
    assert done.stdout.count(ADVICE) == 2, done.stderr
