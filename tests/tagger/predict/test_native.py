"""Tagging in the native library gives what torch does, in a process that has no torch."""

import json
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from chaincrf import Tagger
from chaincrf.engine import library
from chaincrf.errors import InputError
from chaincrf.tagger.features.recipe import recipe_for
from chaincrf.tagger.network import encoders
from chaincrf.tagger.network.encoders import build_encoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.predict import decoding, native
from chaincrf.tagger.predict.on_torch import TorchPredictor, predictor_of
from chaincrf.tagger.text.passages import Passages
from chaincrf.tagger.text.units import view_text
from tests.cli.running import run
from tests.tagger import toy
from tests.tagger.test_api import AWKWARD
from tests.tagger.test_saved import SAVED, near

TEXTS = {
    unit: [*(s.text for s in toy.sentences(language, 30)), *AWKWARD, "Ｑ龘 lyon Lyon www.a.org"]
    for unit, language in (("char", "zh"), ("word", "en"))
}


def random_model(kind, unit, types=2, vectors=None):
    torch.manual_seed(0)
    seen = [view_text(text, unit).units for text in TEXTS[unit][:20]]
    encoder = build_encoder(kind, seen, unit=unit, vectors=vectors)
    labels = {"pos": ["N", "V", "X"], "ner": [f"T{n}" for n in range(types)]}
    model = Model(encoder, unit, labels | {"cws": []} if unit == "char" else labels)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, std=0.1 if ".layers." in name else 0.3)
    return model.eval()


def has_a_tie(result, ratio=0.999):
    pairs = pairwise(result["alternatives"])
    return any(a["task"] == b["task"] and b["score"] >= ratio * a["score"] for a, b in pairs)


@pytest.mark.parametrize("unit", ["char", "word"])
@pytest.mark.parametrize("kind", ["bilstm", "cnn", "linear"])
@pytest.mark.parametrize(("width", "types"), [(128, 2), (6, 11), (200, 40)])
def test_it_agrees_with_torch(native_backend, monkeypatch, tmp_path, kind, unit, width, types):
    vectors = None
    if kind != "linear" and width != 128:
        monkeypatch.setattr(encoders, "recipe_for", lambda *x: replace(recipe_for(*x), width=width))
        monkeypatch.setattr(
            "chaincrf.tagger.predict.native_weights._MOST_FOLDED", 8192 if width == 6 else 0
        )
        vectors = tmp_path / "vectors"
        vectors.write_text("paris 1 2\nlyon 1 -2\n北 0 1\nQ 2 2\n", encoding="utf-8")
    model = random_model(kind, unit, types, vectors)
    ours, theirs = predictor_of(model), TorchPredictor(model)
    assert isinstance(ours, native.NativePredictor)
    views = [view for text in TEXTS[unit] if (view := view_text(text, unit)).units]
    on = np.arange(max(len(v.units) for v in views)) < np.array([[len(v.units)] for v in views])
    found, expected = (x.emissions(views, model.tasks) for x in (ours, theirs))
    for task in model.tasks:
        np.testing.assert_allclose(found[task][on], expected[task][on], rtol=1e-4, atol=1e-4)
    texts = [x["text"] for x in Tagger(theirs).tag(TEXTS[unit], top_k=2) if not has_a_tie(x)]
    assert len(texts) > 25
    assert Tagger(ours).tag(texts) == near(Tagger(theirs).tag(texts))


@pytest.mark.parametrize("unit", ["char", "word"])
@pytest.mark.parametrize("kept", ["", "\n"])
@pytest.mark.parametrize("lists", ["none", "dictionary", "forced", "entities", "pretokenized"])
def test_its_decoder_agrees_with_the_reference(native_backend, monkeypatch, unit, kept, lists):
    """Both get the library's emissions, so only the decoders differ."""
    model = random_model("bilstm", unit, types=3)
    model.passages = Passages(longest=1000, kept=kept)
    texts = [*TEXTS[unit], "\n".join(TEXTS[unit][:4]), " ".join(TEXTS[unit][:30])]
    listed = ["北京大", "喜欢北", "去", "Lyon", "朋友喜欢", "喜欢", "20", "15书", "w Y"]
    options = {
        "none": {},
        "dictionary": {"dictionary": listed} if unit == "char" else {},
        "forced": {"dictionary": listed, "force_dictionary": True} if unit == "char" else {},
        "entities": {"entities": {"北京": "T0", "朋友喜欢": "X", "New York": "T1", "sees": "X"}},
        "pretokenized": {"pretokenized": True},
    }[lists]
    tagger = Tagger(model)

    def results():
        held = {name: value for name, value in options.items() if "dictionary" in name}
        words = [tagger.segment(text, **held) for text in texts if unit == "char"]
        return words, tagger.tag(texts, **options)

    with monkeypatch.context() as patch:
        patch.delattr(decoding, "decode")
        words, tagged = results()
    for shortcut in ("best", "segment", "find"):
        monkeypatch.delattr(native.NativePredictor, shortcut)
    assert (words, near(tagged)) == results()
    assert sum(len(result["entities"]) for result in tagged) > 30


@pytest.mark.parametrize(
    ("unit", "lists"),
    [
        ("char", {}),
        ("word", {}),
        ("char", {"entities": {"北京": "T0", "喜欢": "X"}}),
        ("word", {"entities": {"New York": "T0", "sees": "X"}}),
        ("char", {"dictionary": ["北京大", "喜欢北", "去", "朋友喜欢", "喜欢", "15书", "n L"]}),
        ("nested", {}),
    ],
    ids=["char", "word", "char entities", "word entities", "dictionary", "nested"],
)
@pytest.mark.parametrize("options", [{"top_k": 12}, {"entropy": True}], ids=str)
def test_its_alternatives_and_entropy_agree_with_the_reference(
    native_backend, monkeypatch, unit, lists, options
):
    if unit == "nested":
        tagger, unit = Tagger.load(SAVED / "v3-nested-word"), "word"
    else:
        tagger = Tagger(random_model("bilstm", unit, types=3)).with_terms(**lists)
    with monkeypatch.context() as patch:
        patch.delattr(decoding, "decode")
        tagged = tagger.tag(TEXTS[unit], **options)
    monkeypatch.delattr(native.NativePredictor, "best")
    pairs = zip(tagged, tagger.tag(TEXTS[unit], **options), strict=True)
    untied = [(a, b) for a, b in pairs if "entropy" in a or not has_a_tie(a, 0.99999)]
    assert len(untied) > 25
    for ours, theirs in untied:
        entropy = pytest.approx(theirs.pop("entropy", {}), rel=1e-4, abs=1e-6)
        assert ours.pop("entropy", {}) == entropy and ours == near(theirs)


@pytest.mark.parametrize("kind", ["bilstm", "linear"])
@pytest.mark.parametrize("dictionary", [None, ["喜欢北", "n L"]])
def test_a_segmenter_gives_the_same_with_and_without_the_pipeline(kind, dictionary):
    # The model knows every unit. Unknown ones all score alike, so that paths would tie.
    seen = [view_text(text + end, "char").units for text in TEXTS["char"] for end in "。！"]
    torch.manual_seed(0)
    model = Model(build_encoder(kind, seen, unit="char"), "char", {"cws": []}).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    tagger = Tagger(model).with_terms(dictionary=dictionary)
    texts = [["北京", "去"], *TEXTS["char"], " 去 北京\u3000去 "]
    expected = tagger.tag(texts, tasks="cws")
    assert tagger.tag(texts) == [tagger.tag([text])[0] for text in texts] == expected


def test_saturated_gates_stay_finite(native_backend):
    model, views = random_model("bilstm", "char"), [view_text(TEXTS["char"][0], "char")]
    for parameter in model.encoder.inputs.parameters():
        parameter.data *= 1e4
    found, expected = (x(model).emissions(views, ("ner",)) for x in (predictor_of, TorchPredictor))
    np.testing.assert_allclose(found["ner"], expected["ner"], atol=0.02)


@pytest.mark.parametrize("kind", ["bilstm", "cnn", "linear"])
@pytest.mark.parametrize("task", ["cws", "pos", "ner"])
def test_a_weight_that_is_nan_is_an_error(kind, task):
    model = random_model(kind, "char")
    table = model.head(task).projection.window if kind == "linear" else model.encoder.inputs[0]
    table.weight.data[:] = torch.nan
    with pytest.raises(InputError, match="not finite"):
        Tagger(model).segment("北京") if task == "cws" else Tagger(model).tag(["北京"], tasks=task)


@pytest.mark.parametrize("language", ["zh", "en"])
def test_one_tagger_serves_many_threads(tmp_path_factory, monkeypatch, language):
    folder = toy.model_folder(tmp_path_factory, language)
    # Each batch brings units that the tagger has yet to meet.
    batches = [
        [
            f"{s.text} {chr(0x5000 + 90 * n + i)}x{n}"
            for i, s in enumerate(toy.sentences(language, 90))
        ]
        for n in range(16)
    ]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    expected = list(map(Tagger.load(folder).tag, batches))
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(native, "_MOST_WORDS_KEPT", 100)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(Tagger.load(folder).tag, batches)) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_and_a_pickle_tag_alike(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    tagger, texts = Tagger.load(toy.model_folder(tmp_path_factory, "zh")), TEXTS["char"] * 4
    expected, context = tagger.tag(texts), multiprocessing.get_context("fork")
    results = context.Queue()
    worker = context.Process(target=lambda: results.put(tagger.tag(texts)))
    worker.start()
    assert results.get(timeout=60) == expected == pickle.loads(pickle.dumps(tagger)).tag(texts)
    worker.join()


def test_tagging_and_scoring_import_no_torch(tmp_path_factory, tmp_path):
    folder = toy.model_folder(tmp_path_factory, "zh")
    gold = toy.write_entities(tmp_path / "gold", toy.sentences("zh", 5))
    (tmp_path / "tagger").write_bytes(pickle.dumps(Tagger.load(folder)))
    script = f"""
import pickle, sys
sys.modules["torch"] = sys.modules["spacy"] = None
from chaincrf import Tagger
tagger = Tagger.load({str(folder)!r})
assert tagger.segment("去北京") == ["去", "北京"]
assert tagger.tag(["去北京"], top_k=2, dictionary=["北京"])[0]["alternatives"]
assert "chardet" not in sys.modules
assert tagger.evaluate({str(gold)!r}, report="page.html")["ner"]["f1"] == 1
assert pickle.load(open("tagger", "rb")).segment("去北京") == ["去", "北京"]
from chaincrf.cli import main
main(["tag", {str(folder)!r}])
"""
    options = {"input": "去北京".encode(), "capture_output": True, "cwd": tmp_path}
    done = subprocess.run([sys.executable, "-c", script], **options)
    assert done.returncode == 0, done.stderr.decode()
    assert [json.loads(done.stdout)] == near(Tagger.load(folder).tag(["去北京"]))


@pytest.mark.parametrize(("language", "count"), [("zh", 3), ("en", 2)])
def test_the_linear_encoder_learns_every_task(tmp_path, language, count):
    options = toy.QUICK | {"encoder": "linear"}
    Tagger.train(toy.sentences(language, 120), tmp_path, **options)
    tagger = Tagger.load(tmp_path)
    scores = tagger.evaluate(toy.sentences(language, 20, seed=9))
    assert [scores[task]["f1"] for task in tagger.tasks] == [1] * count
    assert "encoder='linear'" in repr(tagger)


def test_info_and_a_missing_library_without_torch(tmp_path_factory, monkeypatch, capsys):
    folder = toy.model_folder(tmp_path_factory, "zh")
    monkeypatch.delenv("CHAINCRF_BACKEND", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    shown = run(capsys, "info").out
    assert "not installed" in shown and "on the CPU:      native" in shown
    monkeypatch.setattr(library, "_open", library._open.__wrapped__)
    monkeypatch.setattr(library, "folders", list)
    with pytest.raises(library.NotBuiltError, match="install a C"):
        Tagger.load(folder)
