import json
import math
import os
import shutil
import subprocess
import sys

import pytest
import torch

from chaincrf.errors import InputError
from chaincrf.tagger import Tagger, model_folder
from chaincrf.tagger.network import storage
from tests.tagger import toy


@pytest.fixture
def folder(tmp_path_factory, tmp_path):
    return shutil.copytree(toy.model_folder(tmp_path_factory, "zh"), tmp_path / "model")


def edit_manifest(folder, **changes):
    manifest = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    (folder / "model.json").write_text(json.dumps(manifest | changes), encoding="utf-8")


def model_files(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if path.name not in ("training.json", "metrics.jsonl")]


def test_a_model_is_json_and_safetensors_with_ordinary_permissions(folder, tmp_path):
    (tmp_path / "plain").touch()
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".jsonl", ".safetensors"}
    assert {path.stat().st_mode for path in files} == {(tmp_path / "plain").stat().st_mode}


def test_any_file_missing_or_cut_short_is_named(folder):
    for path in model_files(folder):
        whole = path.read_bytes()
        for damage in (lambda p=path, w=whole: p.write_bytes(w[: len(w) // 2]), path.unlink):
            damage()
            with pytest.raises(InputError, match=path.name):
                Tagger.load(folder)
        path.write_bytes(whole)
    assert Tagger.load(folder).tasks == ("cws", "pos", "ner")


def test_one_flipped_bit_in_the_weights_is_found(folder):
    (path,) = folder.glob("weights-*")
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"damaged.*checksum"):
        Tagger.load(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    edit_manifest(folder, format_version=model_folder.FORMAT_VERSION + 1, heads="unknown to us")
    with pytest.raises(InputError, match=r"newer chaincrf.*Upgrade"):
        Tagger.load(folder)


@pytest.mark.parametrize(
    "changes",
    [
        {"format_version": "one"},
        {"format_version": True},
        {"encoder": "linear"},
        {"encoder": "cnn"},
        {"unit": "byte"},
        {"unit": "word"},
        {"heads": {}},
        {"heads": {"ner": {"labels": ["PER"]}}},
        {"heads": {"ner": {}}},
        {"passages": {"longest": "all"}},
        {"passages": {"longest": math.nan}},
        {"passages": {"size": 2.5}},
        {"passages": {"crossed": "x"}},
        {"parts": None},
        {"parts": {"weights": "../weights.safetensors"}},
        {"sha256": {"../elsewhere": "0"}},
    ],
)
def test_a_manifest_that_does_not_fit_is_damage(folder, changes):
    edit_manifest(folder, **changes)
    with pytest.raises(InputError, match="is damaged"):
        Tagger.load(folder)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("calibration", [1, x]) for x in (math.nan, math.inf, 1e308, 10**400, "1", None)),
        *(("calibration", [x, 0]) for x in (math.nan, math.inf, 1e308, 0, -1)),
        *(("calibration", x) for x in ([], [1], [1, 2, 3], "12", 0)),
        *(("labels", x) for x in ("AB", ["A", "A"], [1, 2], ["A", None], {"A": 0, "B": 1})),
    ],
    ids=lambda x: str(x)[:20],
)
def test_a_head_with_an_impossible_value_is_damage(folder, key, value):
    heads = json.loads((folder / "model.json").read_bytes())["heads"]
    heads["ner"][key] = value
    edit_manifest(folder, heads=heads)
    with pytest.raises(InputError, match=f"is damaged.*{key}"):
        Tagger.load(folder)


@pytest.mark.parametrize("backend", ["native", "portable"])
def test_a_loaded_tagger_outlives_the_overwriting_of_its_files(folder, backend, monkeypatch):
    monkeypatch.setenv("CHAINCRF_BACKEND", backend)
    code = """
import pathlib, sys, chaincrf
tagger = chaincrf.Tagger.load(sys.argv[1], device="cpu")
before = tagger.tag(["李华去北京。"])
for path in pathlib.Path(sys.argv[1]).rglob("*.*"):
    path.write_bytes(b"")
assert tagger.tag(["李华去北京。"]) == before
"""
    subprocess.run([sys.executable, "-c", code, folder], check=True)


def test_a_pickle_in_place_of_the_weights_is_not_unpickled(folder, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    torch.save(MakesAFolder(), next(folder.glob("weights-*")))
    edit_manifest(folder, sha256={})
    with pytest.raises(InputError, match="is damaged"):
        Tagger.load(folder)
    assert not (tmp_path / "unpickled").exists()


def test_what_is_no_model_says_so(tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        Tagger.load(tmp_path / "missing")
    with pytest.raises(InputError, match=r"it has no model\.json"):
        Tagger.load(tmp_path)


def test_loading_follows_a_model_that_is_replaced_meanwhile(folder, monkeypatch):
    newer, verify = storage.load_model(folder), model_folder._verify
    torch.nn.init.ones_(newer.head("cws").crf.transitions)

    def replace_first(*arguments):
        monkeypatch.setattr(model_folder, "_verify", verify)
        storage.save_model(newer, folder, {})
        verify(*arguments)

    monkeypatch.setattr(model_folder, "_verify", replace_first)
    assert storage.load_model(folder).head("cws").crf.transitions.eq(1).all()
    assert len(list(folder.glob("weights-*"))) == 1
