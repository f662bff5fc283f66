"""Models that an earlier release wrote keep loading, and tag as they did."""

import json
import shutil
from pathlib import Path

import pytest

from chaincrf import Tagger
from tests.tagger import toy

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("saved/*/model.json"))

every_model = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def near(value):
    if isinstance(value, dict):
        return {key: near(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [near(inner) for inner in value]
    return pytest.approx(value, rel=1e-3) if isinstance(value, float) else value


def test_none_has_gone():
    assert {"v1-bilstm-char", "v1-cnn-word"} <= {folder.name for folder in FOLDERS}


@every_model
def test_it_tags_as_it_did(folder):
    lines = (folder / "expected.jsonl").read_text(encoding="utf-8").splitlines()
    expected = [json.loads(line) for line in lines]
    found = Tagger.load(folder, device="cpu").tag([result["text"] for result in expected], top_k=1)
    assert found == near(expected)


@every_model
def test_it_can_be_trained_further(folder, tmp_path):
    before = Tagger.load(folder)
    sentences = toy.sentences("zh" if before.unit == "char" else "en", 8)
    assert Tagger.train(sentences, tmp_path, init_from=folder, epochs=1).tasks == before.tasks


@every_model
def test_it_survives_a_checkout_with_windows_line_ends(folder, tmp_path):
    for path in shutil.copytree(folder, tmp_path / "copy").rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert Tagger.load(tmp_path / "copy").tasks == Tagger.load(folder).tasks
