"""`Tagger.export` and `chaincrf export`: what is written, and what is refused."""

import json
import sys
from pathlib import Path

import onnx
import pytest
import torch
from safetensors.numpy import load_file
from transformers.models.bert.modeling_bert import BertEmbeddings

from chaincrf import Tagger
from chaincrf.corpus import Sentence
from chaincrf.errors import InputError, MissingExtraError
from chaincrf.tagger.export import rewriting
from tests.cli.running import run
from tests.tagger import toy
from tests.tagger.export.comparing import TEXTS, approximately
from tests.tagger.network.encoders.tiny import save_tiny


@pytest.mark.parametrize(
    ("kind", "language"), [("roberta", "en"), ("xlm-roberta", "zh"), ("distilbert", "en")]
)
def test_each_architecture_keeps_its_tags(trained, tmp_path, kind, language):
    original, dev = Tagger.load(trained(kind, language)), toy.sentences(language, 30, seed=1)
    original.export(tmp_path / "float32")
    exported = Tagger.load(tmp_path / "float32")
    texts = [*TEXTS, *(sentence.text for sentence in dev)]
    assert exported.tag(texts) == approximately(original.tag(texts))
    scores = exported.export(tmp_path / "int8", dev=dev, precision="int8")["dev"]
    assert scores["float32"]["f1"]["ner"] == original.evaluate(dev)["ner"]["f1"] > 0.5
    assert scores["int8"]["f1"] == pytest.approx(scores["float32"]["f1"], abs=0.03)


def test_nested_entities_are_kept(tmp_path):
    words = ["我", "在", "北京", "大学", "。"]
    data = [Sentence.from_tokens(words, [(2, 4, "ORG"), (2, 3, "LOC")])] * 32
    options = {"epochs": 4, "batch_size": 4, "lr": 5e-3, "head_lr": 2e-2}
    encoder = save_tiny("bert", tmp_path / "encoder")
    original = Tagger.train(data, tmp_path / "model", dev=data, encoder=encoder, **options)
    original.export(tmp_path / "out")
    found = Tagger.load(tmp_path / "out").tag(["我在北京大学。", *TEXTS])
    assert {entity["text"] for entity in found[0]["entities"]} == {"北京", "北京大学"}
    assert found == approximately(original.tag(["我在北京大学。", *TEXTS]))


def test_the_dev_set_keeps_int8_if_it_is_as_good(in_float32, tmp_path):
    dev = toy.sentences("zh", 30, seed=1)
    result = Tagger.load(in_float32).export(tmp_path, dev=dev)
    assert result["precision"] == "int8" and list(tmp_path.glob("encoder-*/int8.onnx"))
    assert result["megabytes"] == result["dev"]["int8"]["megabytes"]
    scores = Tagger.load(tmp_path).evaluate(dev)
    assert result["dev"]["int8"]["f1"] == {x: scores[x]["f1"] for x in ("cws", "pos", "ner")}


@pytest.mark.parametrize(("asked", "kept"), [(None, "float32"), ("int8", "int8")])
def test_int8_that_scores_worse_is_kept_only_if_asked(
    in_float32, tmp_path, monkeypatch, asked, kept
):
    monkeypatch.setattr(rewriting, "_TOP", 0.4)  # Every embedding then rounds to zero.
    dev = toy.sentences("zh", 30, seed=1)
    result = Tagger.load(in_float32).export(tmp_path, dev=dev, precision=asked)
    assert result["dev"]["int8"]["f1"]["ner"] < result["dev"]["float32"]["f1"]["ner"] - 0.003
    assert result["precision"] == kept
    assert Tagger.load(tmp_path).evaluate(dev)["ner"]["f1"] == result["dev"][kept]["f1"]["ner"]


def test_the_command_prints_each_precision_s_scores_time_and_size(in_float32, tmp_path, capsys):
    dev = toy.write_entities(tmp_path / "dev.conll", toy.sentences("zh", 10))
    printed = run(capsys, "export", in_float32, "--out", tmp_path / "a", "--dev", f"{dev}:ner").out
    header, _, first, second, last = printed.splitlines()
    assert header.split() == ["dev", "ner", "F1", "ms", "a", "text", "MB"]
    f1 = f"{100 * Tagger.load(in_float32).evaluate(dev)['ner']['f1']:.2f}"
    assert first.split()[:2] == ["float32", f1] and second.split()[:2] == ["int8", f1]
    assert last == f"exported in int8: {second.split()[-1]} MB"
    printed = run(capsys, "export", in_float32, "--out", tmp_path / "b", "--json").out
    assert json.loads(printed).keys() == {"precision", "megabytes", "dev"}


def test_without_a_dev_set_it_stays_in_float32(in_float32, in_int8):
    (large,) = in_float32.glob("*/float32.safetensors")
    (small,) = in_int8.glob("*/int8.safetensors")
    assert small.stat().st_size < large.stat().st_size / 3


def test_int8_products_cannot_overflow_on_a_cpu_without_vnni(in_int8):
    (folder,) = in_int8.glob("encoder-*")
    weights = load_file(folder / "int8.safetensors")
    nodes = onnx.load(folder / "int8.onnx", load_external_data=False).graph.node
    factors = [weights[x.input[1]] for x in nodes if x.op_type == "MatMulIntegerToFloat"]
    assert len(factors) == 6 and all(2 * 255 * int(abs(x).max()) < 2**15 for x in factors)


def test_the_folder_holds_no_path(in_float32, in_int8):
    files = [x for folder in (in_float32, in_int8) for x in folder.rglob("*") if x.is_file()]
    for place in (in_float32.parent, Path(torch.__file__).parent.parent):
        assert not [x.name for x in files if str(place).encode() in x.read_bytes()]


def test_a_built_in_model_is_copied_without_its_training_files(tmp_path_factory, tmp_path):
    original = Tagger.load(toy.model_folder(tmp_path_factory, "zh"))
    with pytest.raises(InputError, match="A bilstm model has no int8"):
        original.export(tmp_path, precision="int8")
    assert original.export(tmp_path, dev=toy.sentences("zh", 5))["precision"] == "float32"
    assert Tagger.load(tmp_path).tag(TEXTS) == original.tag(TEXTS)
    assert not (tmp_path / "metrics.jsonl").exists()


@pytest.mark.parametrize("is_built_in", [True, False])
def test_an_export_keeps_its_term_lists(in_float32, tmp_path_factory, tmp_path, is_built_in):
    plain = Tagger.load(toy.model_folder(tmp_path_factory, "zh") if is_built_in else in_float32)
    holder = plain.with_terms(dictionary=["欢图"], force_dictionary=True, entities={"朋友": "KIN"})
    holder.export(tmp_path)
    texts = ["李华喜欢图书馆", "朋友"]
    assert Tagger.load(tmp_path).tag(texts) == holder.tag(texts) != plain.tag(texts)
    # The lists belong to that model, and go with it.
    Tagger.train(toy.sentences("zh", 9), tmp_path, overwrite=True, **toy.QUICK)
    assert not list(tmp_path.glob("terms*"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: torch.linalg.eigvalsh(x.mT @ x)[:, None] + x, "linalg"),
        (lambda x: x * 2 if torch.compiler.is_exporting() else x, "gives other numbers"),
        (lambda x: x if torch.compiler.is_exporting() or len(x[0]) < 20 else -x, "other numbers"),
    ],
    ids=["no such operator", "other numbers", "other numbers in a long window"],
)
def test_an_architecture_that_does_not_export_is_refused(
    trained, tmp_path, monkeypatch, capfd, change, cause
):
    original, forward = Tagger.load(trained()), BertEmbeddings.forward
    monkeypatch.setattr(BertEmbeddings, "forward", lambda *a, **k: change(forward(*a, **k)))
    with pytest.raises(InputError, match=f"^This bert encoder cannot be exported: .*{cause}.*$"):
        original.export(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert capfd.readouterr() == ("", "")


def test_a_tokenizer_that_needs_transformers_is_refused(trained, tmp_path):
    with pytest.raises(InputError, match="its tokenizer is written in Python"):
        Tagger.load(trained("no-offsets")).export(tmp_path)


def test_bad_requests_are_refused_and_change_nothing(in_float32, in_int8, tmp_path):
    tagger, manifest = Tagger.load(in_float32), (in_int8 / "model.json").read_bytes()
    for out in (in_int8, in_int8 / "model.json"):
        with pytest.raises(InputError, match="is in use"):
            tagger.export(out)
    with pytest.raises(InputError, match="must be float32 or int8"):
        tagger.export(tmp_path, precision="float16")
    with pytest.raises(InputError, match=r"absent\.conll"):
        tagger.export(tmp_path, dev=tmp_path / "absent.conll")
    with pytest.raises(InputError, match="in int8 already"):
        Tagger.load(in_int8).export(tmp_path)
    assert (in_int8 / "model.json").read_bytes() == manifest and not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="is an exported model"):
        Tagger.train(toy.sentences("zh", 20), tmp_path, init_from=in_float32)


def test_a_missing_extra_gives_the_install_command(trained, in_int8, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(MissingExtraError, match=r"\[onnx\]"):
        Tagger.load(trained()).export(tmp_path)
    with pytest.raises(MissingExtraError, match=r"\[serve\]"):
        Tagger.load(in_int8)
