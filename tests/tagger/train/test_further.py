"""`init_from` keeps what the earlier model knew, and a handful of sentences decides nothing."""

import json
from dataclasses import replace

import pytest

from chaincrf.corpus import Sentence
from chaincrf.tagger import Tagger
from tests.tagger import toy

NAMES = ["Zorblat", "Quenza", "Fripple", "Mardox"]


def manifest(folder):
    return json.loads((folder / "model.json").read_text(encoding="utf-8"))


def log(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def named(label):
    """Names that the toy models lack, where those expect a person, and no other entity."""
    return [
        Sentence.from_tokens([name, verb, noun, "."], [(0, 1, label)])
        for name in NAMES
        for verb, noun in (("likes", "book"), ("sees", "friend"), ("visits", "library"))
    ]


def swapped(sentences):
    other = {"PER": "LOC", "LOC": "PER"}
    return [
        replace(s, entities=tuple(e._replace(type=other[e.type]) for e in s.entities))
        for s in sentences
    ]


@pytest.fixture
def base(tmp_path_factory):
    return toy.model_folder(tmp_path_factory, "en")


@pytest.mark.parametrize("label", ["product", "LOC"])
def test_new_names_are_learnt_and_all_else_is_kept(base, tmp_path, label):
    tagger = Tagger.train(named(label), tmp_path, init_from=base, batch_size=4, epochs=15)
    assert tagger.evaluate(named(label))["ner"]["f1"] == 1
    scores = tagger.evaluate(toy.sentences("en", 60, seed=5))
    assert scores["ner"]["f1"] == scores["pos"]["f1"] == 1


def test_heads_that_no_file_trains_are_kept(tmp_path_factory, tmp_path):
    new = [Sentence.from_tokens([*x, "鑫淼"], [(2, 3, "THING")]) for x in ("去书", "书去", "书书")]
    new = [replace(sentence, has_words=False) for sentence in new]
    base = toy.model_folder(tmp_path_factory, "zh")
    tagger = Tagger.train(new * 8, tmp_path, init_from=base, epochs=10)
    scores = tagger.evaluate(toy.sentences("zh", 40, seed=5))
    assert [scores[task]["f1"] for task in ("cws", "pos", "ner")] == [1, 1, 1]


def test_a_few_sentences_of_the_same_kind_move_the_model_less_than_others(base, tmp_path):
    def rate(sentences):
        Tagger.train(sentences, tmp_path, init_from=base, epochs=1, overwrite=True)
        return manifest(tmp_path)["training"]["settings"]["head_lr"]

    few, many = toy.sentences("en", 10, seed=5), toy.sentences("en", 120, seed=5)
    assert 5 * rate(few) < rate(many) < rate(swapped(few * 4))


def test_the_earlier_model_is_kept_if_no_epoch_does_as_well(base, tmp_path, caplog):
    dev, wrong = toy.sentences("en", 100, seed=6), swapped(toy.sentences("en", 100, seed=5))
    tagger = Tagger.train(wrong, tmp_path, init_from=base, dev=dev, epochs=2, batch_size=2)
    assert "no epoch did as well as the earlier model" in caplog.text
    assert manifest(tmp_path)["training"]["epoch"] == 0
    assert tagger.tag([s.text for s in dev]) == Tagger.load(base).tag([s.text for s in dev])


@pytest.mark.parametrize(("label", "count"), [("LOC", 10), ("product", 100)])
def test_a_dev_set_that_cannot_judge_chooses_and_calibrates_nothing(base, tmp_path, label, count):
    dev = swapped(toy.sentences("en", count, seed=6))
    Tagger.train(named(label), tmp_path, init_from=base, dev=dev, epochs=4, patience=1)
    assert [record["best"] for record in log(tmp_path)] == [True] * 4
    calibrations = [manifest(x)["heads"]["ner"]["calibration"] for x in (base, tmp_path)]
    assert calibrations[0] == calibrations[1]


@pytest.mark.parametrize(("count", "is_held_out"), [(1, False), (40, False), (400, True)])
def test_a_handful_is_not_held_out(tmp_path, count, is_held_out):
    words = ["Ada", "and", "Grace", "and", "Alan"]
    spans = [(at, at + 1, "PER") for at in (0, 2, 4)]
    sentences = [Sentence.from_tokens([*words, str(n)], spans) for n in range(count)]
    Tagger.train(sentences, tmp_path, encoder="linear", epochs=1)
    assert bool(log(tmp_path)[0]["dev"]) == is_held_out
    assert manifest(tmp_path)["training"]["sentences"] == (0.9 * count if is_held_out else count)


def test_a_pretrained_model_that_gains_a_label_is_first_scored_without_dropout(tmp_path, capsys):
    pytest.importorskip("transformers")
    from tests.tagger.network.encoders.tiny import save_tiny

    encoder, dev = save_tiny("bert", tmp_path / "encoder"), toy.sentences("en", 40)
    options = {"dev": dev, "epochs": 1, "device": "cpu"}
    first = Tagger.train(dev, tmp_path / "a", encoder=encoder, dropout=0.5, lr=0.01, **options)
    accuracy = first.evaluate(dev)["pos"]["accuracy"]
    new = named("product")
    Tagger.train(new, tmp_path / "b", init_from=tmp_path / "a", progress=True, **options)
    assert f"the earlier model on dev: pos accuracy {100 * accuracy:.2f}" in capsys.readouterr().err


def test_the_rules_for_documents_are_kept(tmp_path):
    text = ["Ada", "sees", "St", ".", "Paul", "!", "It", "rains", "."] * 10
    paragraphs = [Sentence.from_tokens([*text, str(n)], [(2, 5, "LOC")]) for n in range(4)]
    Tagger.train(paragraphs, tmp_path / "first", encoder="linear", epochs=1)
    Tagger.train(named("LOC"), tmp_path / "second", init_from=tmp_path / "first", epochs=1)
    first, second = (manifest(tmp_path / name)["passages"] for name in ("first", "second"))
    assert first["size"] > 0
    assert second == first
