"""Training on what is known: the tag ?, files of some types only, and a model's new types."""

import itertools
import math
from dataclasses import replace

import pytest
import torch

from chaincrf import Tagger
from chaincrf.corpus import Corpus, Sentence
from chaincrf.errors import InputError
from chaincrf.tagger.datasets import Dataset
from chaincrf.tagger.network.encoders import build_encoder
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.network.storage import load_model
from chaincrf.tagger.train.batches import TrainingSet
from chaincrf.tagger.train.examples import gather_examples
from chaincrf.tagger.train.plan import Plan
from tests.tagger import toy
from tests.tagger.test_saved import near


def loss_of(model, sentence, task, types=None):
    plan = Plan(model.unit, model.tasks, [Dataset(Corpus((sentence,)), (task,), types=types)], [])
    batch = TrainingSet(gather_examples(plan), model).collate([0], model.device)
    return model(*batch)[model.tasks.index(task)].item()


def untrained(unit, labels):
    torch.manual_seed(0)
    model = Model(build_encoder("linear", ["甲乙丙"], unit=unit, dropout=0), unit, labels)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return model


def labellings(start, stop):
    """Every set of entities of the types A and B."""
    if start == stop:
        yield []
        return
    yield from labellings(start + 1, stop)
    for end, label in itertools.product(range(start + 1, stop + 1), "AB"):
        yield from ([(start, end, label), *rest] for rest in labellings(end, stop))


@pytest.mark.parametrize("unit", ["char", "word"])
@pytest.mark.parametrize(
    ("spans", "types", "fits"),
    [
        ([(0, 1, "A")], ("A",), lambda x: [s for s in x if s[2] == "A"] == [(0, 1, "A")]),
        ([(1, 2, "?")], None, lambda x: all(s[:2] == (1, 2) for s in x)),
        ([(0, 1, "A"), (1, 2, "?")], None,
         lambda x: x and x[0][::2] == (0, "A") and x[-1][1] <= 2),
        ([(0, 1, "?"), (1, 2, "B"), (2, 3, "?")], None,
         lambda x: any(a <= 1 < b and label == "B" for a, b, label in x)),
    ],
    ids=range(4),
)  # fmt: skip
def test_the_loss_is_that_of_all_labellings_that_fit(unit, spans, types, fits):
    model = untrained(unit, {"ner": ["A", "B"]})
    whole = [Sentence.from_tokens("甲乙丙", x) for x in labellings(0, 3) if fits(x)]
    total = sum(math.exp(-loss_of(model, sentence, "ner")) for sentence in whole)
    found = loss_of(model, Sentence.from_tokens("甲乙丙", spans), "ner", types)
    assert found == pytest.approx(-math.log(total), abs=1e-4)


@pytest.mark.parametrize("unit", ["char", "word"])
def test_an_unknown_pos_tag_may_be_any(unit):
    model = untrained(unit, {"pos": ["N", "V"]} | ({"cws": []} if unit == "char" else {}))
    n, v, either = (
        loss_of(model, Sentence.from_tokens(["甲", "乙丙", "甲"], pos=["V", tag, "N"]), "pos")
        for tag in "NV?"
    )
    assert math.exp(-either) == pytest.approx(math.exp(-n) + math.exp(-v), rel=1e-4)


def test_unknown_word_boundaries_may_be_any():
    model = untrained("char", {"cws": []})
    cuts = (["甲", "乙", "丙"], ["甲", "乙丙"])
    total = sum(math.exp(-loss_of(model, Sentence.from_tokens(x), "cws")) for x in cuts)
    partial = replace(Sentence.from_tokens(cuts[0]), unknown=(("cws", 2, 3),))
    assert math.exp(-loss_of(model, partial, "cws")) == pytest.approx(total, rel=1e-4)


def only(label, sentences):
    kept = (tuple(e for e in s.entities if e.type == label) for s in sentences)
    return [replace(s, entities=x, pos=None) for s, x in zip(sentences, kept, strict=True)]


@pytest.fixture
def two_files(tmp_path):
    return [
        toy.write_entities(tmp_path / label, only(label, toy.sentences("en", 60, seed)))
        for seed, label in enumerate(["PER", "LOC"])
    ]


def test_files_of_different_types_do_not_deny_each_other(two_files, tmp_path, caplog):
    people, places = two_files
    files = [f"{people}:ner=PER", f"{places}:ner=LOC"]
    tagger = Tagger.train(files, tmp_path / "model", **{**toy.QUICK, "epochs": 5})
    assert tagger.evaluate(toy.sentences("en", 40, 5))["ner"]["f1"] > 0.97
    assert "unlike" not in caplog.text
    assert tagger.evaluate(files[0])["ner"]["f1"] > 0.97 > tagger.evaluate(people)["ner"]["f1"]


def test_copies_that_were_labelled_for_different_types_are_one_sentence_unless_they_clash():
    def file(label, *spans):
        made = (Sentence.from_tokens(x, [(*at, label)]) for x, at in zip(texts, spans, strict=True))
        return Dataset(Corpus(tuple(made)), ("ner",), types=(label,))

    texts = ["甲乙丙", "甲乙丙", "丙乙甲"]
    files = [file("A", (2, 3), (2, 3), (0, 2)), file("B", (0, 1), (0, 1), (1, 3))]
    examples = gather_examples(Plan("char", ("ner",), files, []))
    assert [(e.types, e.sentence.spans()) for e in examples] == [
        *[(("A", "B"), [(0, 1, "B"), (2, 3, "A")])] * 2,
        (("A",), [(0, 2, "A")]),
        (("B",), [(1, 3, "B")]),
    ]


def test_files_that_differ_in_types_give_a_note(two_files, tmp_path, caplog):
    Tagger.train(two_files, tmp_path / "model", epochs=1, encoder="linear")
    assert f"it has no 'LOC', unlike {two_files[1]}" in caplog.text
    assert f"write {two_files[0]}:ner=PER" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        (":ner=per", "named for the type 'per', but the types are 'PER'"),
        (":ner=PER,LOC", "join types with a plus sign"),
        (":pos=NN", "only ner takes types"),
        (":ner=", "only ner takes types"),
    ],
)
def test_types_that_are_named_wrongly_are_refused(two_files, tmp_path, suffix, message):
    with pytest.raises(InputError, match=message):
        Tagger.train(f"{two_files[0]}{suffix}", tmp_path / "model")


def test_a_file_with_no_known_outside_token_is_refused(tmp_path):
    sentences = [Sentence.from_tokens([f"a{n}", "b"], [(0, 1, "A"), (1, 2, "?")]) for n in range(9)]
    with pytest.raises(InputError, match="nothing shows what is no entity"):
        Tagger.train(sentences, tmp_path)


def with_things(sentences):
    """Only a type that the toy models lack."""
    spans = ([(n, n + 1, "THING") for n, x in enumerate(s.pos) if x == "NOUN"] for s in sentences)
    return [Sentence.from_tokens(s.tokens, x) for s, x in zip(sentences, spans, strict=True)]


@pytest.mark.parametrize("language", ["zh", "en"])
def test_a_new_type_leaves_the_old_ones(tmp_path_factory, tmp_path, language, caplog):
    base, test = toy.model_folder(tmp_path_factory, language), toy.sentences(language, 40, 5)
    new = with_things(toy.sentences(language, 80, 2))
    tagger = Tagger.train(new, tmp_path, init_from=base, tasks="ner", epochs=5, batch_size=8)
    assert "no training file has 'LOC', 'PER'" in caplog.text
    old, new = (tagger.evaluate(x)["ner"]["types"] for x in (test, with_things(test)))
    assert old["PER"]["f1"] == old["LOC"]["f1"] == new["THING"]["f1"] == 1


@pytest.mark.parametrize("language", ["zh", "en"])
def test_growing_changes_no_score(tmp_path_factory, tmp_path, language):
    base = toy.model_folder(tmp_path_factory, language)
    new = [
        Sentence.from_tokens([*"鑫淼鑫淼", *s.tokens], [], ["NOUN"] * 4 + list(s.pos))
        for s in toy.sentences(language, 30, 7)
    ]
    new += toy.sentences(language, 4)
    still = {"lr": 0, "head_lr": 1e-12, "epochs": 1, "lexicon": ["北京", "Paris"]}
    Tagger.train(new, tmp_path, init_from=base, **still)
    models = load_model(base), load_model(tmp_path)
    assert "鑫" in {*models[1].encoder.features.values("lower")} - {
        *models[0].encoder.features.values("lower")
    }
    for model in models:
        model.calibration = None
    before, after = (Tagger(model).tag([s.text for s in new], top_k=1) for model in models)
    assert after == near(before)


def test_an_earlier_model_learns_new_words(tmp_path_factory, tmp_path):
    pairs = (("鑫淼", "PER"), ("焱垚", "LOC"))
    # Each name is in two different sentences, or the model would forget it.
    new = [Sentence.from_tokens([x, end], [(0, 1, label)]) for x, label in pairs for end in "去书"]
    base = toy.model_folder(tmp_path_factory, "zh")
    options = {"init_from": base, "tasks": "ner", "epochs": 3, "batch_size": 4}
    assert Tagger.train(new * 10, tmp_path, dev=new, **options).evaluate(new)["ner"]["f1"] == 1
