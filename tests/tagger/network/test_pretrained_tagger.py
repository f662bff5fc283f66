"""The Hugging Face encoder through the whole tagger."""

import itertools
import json
import pickle
import random
import shutil

import pytest
from safetensors.numpy import load_file

from chaincrf import Tagger
from chaincrf.corpus import Sentence
from chaincrf.errors import InputError

pytest.importorskip("transformers")

from tests.tagger.network.encoders.tiny import WINDOW, save_tiny

CLAUSES = [
    [who, when, verb, city, "。"]
    for who, when, verb, city in itertools.product(
        ["我", "他"], ["2008", "😀😀"], ["去了", "住在"], ["北京", "上海"]
    )
]


def sentence(clauses):
    cities = [(5 * index + 3, 5 * index + 4, "LOC") for index in range(len(clauses))]
    return Sentence.from_tokens([word for clause in clauses for word in clause], cities)


@pytest.mark.parametrize(
    ("kind", "precision"), [("bert", "float32"), ("sentencepiece", "bfloat16")]
)
def test_a_model_trains_loads_alone_and_tags_text_far_past_its_window(tmp_path, kind, precision):
    source = save_tiny(kind, tmp_path / "source")
    choose = random.Random(0).choices
    data = [sentence(choose(CLAUSES, k=1 + index % 8)) for index in range(64)]
    # The first perfect epoch is kept, so it must be perfect on text of many windows.
    dev = [sentence(choose(CLAUSES, k=32)) for _ in range(16)]
    options = {"epochs": 10, "batch_size": 8, "lr": 5e-3, "head_lr": 2e-2, "precision": precision}
    tasks = ["cws", "ner"]
    Tagger.train([data], tmp_path / "model", dev=[dev], tasks=tasks, encoder=str(source), **options)
    shutil.rmtree(source)
    tagger = Tagger.load((tmp_path / "model").rename(tmp_path / "moved"))

    gold = sentence(CLAUSES * 2)
    assert len(gold.text) > 10 * WINDOW
    result, blank = tagger.tag([gold.text, "   "])
    assert tuple(token["text"] for token in result["tokens"]) == gold.tokens
    found = [(entity["start"], entity["end"], entity["label"]) for entity in result["entities"]]
    assert found == [entity[:3] for entity in gold.entities]
    assert (blank["tokens"], blank["entities"]) == ([], [])


def test_a_tagger_pickles_after_its_tokenizer_s_files_are_gone(tmp_path):
    # PhoBERT's and BERTweet's tokenizers save themselves by copying the files that they read.
    source = save_tiny("no-offsets", tmp_path / "source")
    (source / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "PhobertTokenizer"})
    )
    (source / "vocab.txt").write_text("我 9\n他 8\n北 7\n京 6\n", encoding="utf-8")
    (source / "bpe.codes").write_text("北 京</w> 5\n", encoding="utf-8")
    data, out = [sentence([clause]) for clause in CLAUSES], tmp_path / "model"
    trained = Tagger.train(data, out, tasks=["cws", "ner"], encoder=str(source), epochs=1)
    taggers = trained, Tagger.load(out)
    expected = trained.tag(["我住在北京。"], top_k=2)
    shutil.rmtree(source)
    shutil.rmtree(out)
    for tagger in taggers:
        twice = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(tagger))))
        assert twice.tag(["我住在北京。"], top_k=2) == expected


def test_layers_keeps_the_first_ones_and_learns_from_a_teacher(tmp_path):
    source = save_tiny("bert", tmp_path / "source", num_hidden_layers=2)
    data = [sentence([clause]) for clause in CLAUSES]
    options = {"tasks": ["cws", "ner"], "encoder": str(source), "epochs": 1, "lr": 0}
    Tagger.train(data, tmp_path / "whole", **options)
    raw = ["我住在北京。", "他去了上海。"]
    Tagger.train(
        data, tmp_path / "cut", layers=1, teacher=tmp_path / "whole", unlabelled=raw, **options
    )
    whole, cut = (load_file(*(tmp_path / x).glob("weights-*")) for x in ("whole", "cut"))
    assert {name for name in whole if ".layer.1." not in name} == {*cut} != {*whole}
    assert all((cut[name] == whole[name]).all() for name in cut if ".layer.0." in name)
    assert Tagger.load(tmp_path / "cut").segment("我") == ["我"]

    with pytest.raises(InputError, match="has 2 layers, so it cannot keep 3"):
        Tagger.train(data, tmp_path / "more", layers=3, **options)
    with pytest.raises(InputError, match="is for a Hugging Face encoder"):
        Tagger.train(data, tmp_path / "built-in", layers=1)
