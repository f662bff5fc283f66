"""A model reads the columns that have the role `feature`."""

import json
import random
import re
from pathlib import Path

import pytest

from chaincrf import Tagger
from chaincrf.errors import InputError
from tests.cli.running import run
from tests.tagger import toy

COLUMNS = "token,feature,ner"


def write(path, tokens, count, seed):
    """Only the middle column tells which tokens are chunks."""
    rng = random.Random(seed)
    rows = [f"{token} {rest}\n" for token in tokens for rest in ("NN B-NP", "VB O")]
    path.write_text("\n".join("".join(rng.choices(rows, k=5)) for _ in range(count)), "utf-8")
    return path


@pytest.fixture(
    scope="module", params=[["can", "fish"], ["会", "花"], ["学习", "花"]], ids=range(3)
)
def chunker(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chunker")
    train, dev = (write(folder / f"{n}.txt", request.param, 60 // n, n) for n in (1, 3))
    options = {**toy.QUICK, "epochs": 8}
    Tagger.train(train, folder / "model", dev=dev, columns=COLUMNS, tasks="ner", **options)
    return folder, request.param


def test_the_column_decides_in_a_file_in_python_and_in_a_long_text(chunker, capsys):
    folder, (first, second) = chunker
    tagger = Tagger.load(folder / "model")
    assert tagger.evaluate(folder / "3.txt", columns=COLUMNS)["ner"]["f1"] == 1
    nested, flat = [(first, ["NN"]), (second, ["VB"])], [[first, "VB"], [second, "NN"]]
    results = tagger.tag([nested, flat, [], nested * 1200])
    found = [[entity["text"] for entity in result["entities"]] for result in results]
    assert found == [[first], [second], [], [first] * 1200]
    (folder / "new.txt").write_text(f"{first} VB\n{second} NN\n", "utf-8")
    shown = run(capsys, "tag", folder / "model", folder / "new.txt", "--columns", "token,feature")
    assert json.loads(shown.out)["entities"] == results[1]["entities"]


def test_other_columns_than_in_training_are_refused(chunker, tmp_path_factory, tmp_path):
    folder, (first, _) = chunker
    tagger = Tagger.load(folder / "model")
    for text, given in ((first, "none"), ([(first, "NN", 1)], "2")):
        with pytest.raises(InputError, match=f"reads 1 feature column .* comes with {given}"):
            tagger.tag([text])
    with pytest.raises(InputError, match="reads no feature columns"):
        Tagger.load(toy.model_folder(tmp_path_factory, "en")).tag([[("a", "NN")]])
    with pytest.raises(InputError, match="same feature columns"):
        Tagger.train(folder / "1.txt", tmp_path, init_from=folder / "model", columns="token,_,ner")


def test_the_manuals_python_examples_run(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[3] / "docs/little-data.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "train.txt", ["can", "fish"], 24, 0)
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
    chunks = capsys.readouterr().out
    assert "'fish'" in chunks and "'can'" not in chunks


def test_an_earlier_model_gains_a_column_and_keeps_its_types(tmp_path_factory, tmp_path):
    base = toy.model_folder(tmp_path_factory, "en")
    path = write(tmp_path / "a", ["can", "fish"], 60, 0)
    options = {"init_from": base, "columns": COLUMNS, "tasks": "ner", "epochs": 4}
    tagger = Tagger.train(f"{path}:ner=NP+LOC+PER", tmp_path / "model", **options)
    results = tagger.tag([[("can", "NN"), ("can", "VB")], [("Grace", "VB"), ("visits", "VB")]])
    assert [e["start"] for e in results[0]["entities"] if e["label"] == "NP"] == [0]
    assert [e["label"] for e in results[1]["entities"]] == ["PER"]
