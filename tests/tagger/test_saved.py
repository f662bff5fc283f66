"""Models that an earlier release wrote keep loading, and tag as they did."""

import gzip
import json
import pickle
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from chaincrf import Tagger
from chaincrf.errors import InputError
from tests.tagger import toy

SAVED = Path(__file__).parent / "saved"
FOLDERS = sorted(path.parent for path in SAVED.glob("*/model.json"))
PICKLES = sorted(SAVED.rglob("*.pickle.gz"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request, tmp_path_factory):
    """A copy of a saved model, with any file that is kept gzipped as training wrote it."""
    if json.loads((request.param / "model.json").read_bytes())["encoder"] == "pretrained":
        pytest.importorskip("transformers")
    copy = shutil.copytree(request.param, tmp_path_factory.mktemp("saved") / "model")
    for packed in list(copy.glob("*.gz")):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    return copy


def near(value):
    if isinstance(value, dict):
        return {key: near(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [near(inner) for inner in value]
    return pytest.approx(value, rel=1e-3) if isinstance(value, float) else value


def test_none_has_gone():
    released = {"v1-bert-char", "v1-bilstm-char", "v1-cnn-word", "v1-linear-char"}
    released |= {"v2-columns-word", "v2-student-char", "v3-nested-word"}
    released |= {"v3-student-char", "v3-cuts-word", "v3-bilstm-char"}
    assert released <= {folder.name for folder in FOLDERS}
    assert len(PICKLES) >= 10


def assert_tags_as(tagger, folder):
    lines = (folder / "expected.jsonl").read_text(encoding="utf-8").splitlines()
    expected = [json.loads(line) for line in lines]
    texts = [result.pop("input", result["text"]) for result in expected]
    assert tagger.tag(texts, top_k=1) == near(expected)


def test_it_tags_as_it_did(folder):
    assert_tags_as(Tagger.load(folder, device="cpu"), folder)


def test_the_exported_folders_tag_as_the_model_that_they_came_from(tmp_path):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("tokenizers")
    shutil.unpack_archive(SAVED / "v3-exported.zip", tmp_path)
    exact, rounded = (Tagger.load(tmp_path / name, device="cpu") for name in ("float32", "int8"))
    assert_tags_as(exact, SAVED / "v1-bert-char")
    texts = [sentence.text for sentence in toy.sentences("zh", 5)]
    assert list(map(rounded.segment, texts)) == list(map(exact.segment, texts))


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: path.name)
def test_a_pickled_tagger_tags_as_it_did(path):
    name = path.name.partition(".")[0]
    if "bert" in name:
        pytest.importorskip("transformers")
    assert_tags_as(pickle.loads(gzip.decompress(path.read_bytes())), SAVED / name)


@pytest.mark.parametrize("backend", ["native", "portable"])
def test_a_pickle_outlives_the_folder_and_names_only_the_class(folder, backend, monkeypatch):
    monkeypatch.setenv("CHAINCRF_BACKEND", backend)
    pickled = pickle.dumps(Tagger.load(folder, device="cpu"), protocol=3)
    assert re.findall(rb"chaincrf\.\S+\n\w+", pickled) == [b"chaincrf.tagger.api\nTagger"]
    moved = folder.rename(folder.with_name("moved"))
    assert_tags_as(pickle.loads(pickled), moved)


def test_an_encoders_file_that_cannot_be_parsed_is_damage(folder):
    manifest = json.loads((folder / "model.json").read_bytes())
    (folder / "model.json").write_text(json.dumps(manifest | {"sha256": {}}))
    for path in folder.glob("encoder-*/*"):
        whole = path.read_bytes()
        path.write_text("{}")
        with pytest.raises(InputError, match="is damaged"):
            Tagger.load(folder)
        path.write_bytes(whole)


def test_it_can_be_trained_further(folder, tmp_path):
    before = Tagger.load(folder)
    sentences = toy.sentences("zh" if before.unit == "char" else "en", 8)
    if before._predictor.column_count:
        sentences = [replace(s, features=tuple(zip(s.pos, strict=True))) for s in sentences]
    if "pos" not in before.tasks:
        sentences = toy.without(sentences, "pos")
    assert Tagger.train(sentences, tmp_path, init_from=folder, epochs=1).tasks == before.tasks


def test_it_survives_a_checkout_with_windows_line_ends(folder, tmp_path):
    for path in shutil.copytree(folder, tmp_path / "copy").rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert Tagger.load(tmp_path / "copy").tasks == Tagger.load(folder).tasks
