"""Lists of terms: as evidence that a model weighs, and as entities that it must find."""

import os
import pickle
import random
import subprocess
import sys
from itertools import cycle, pairwise

import numpy as np
import pytest
import torch

from chaincrf import Tagger
from chaincrf.corpus import Sentence
from chaincrf.errors import InputError
from chaincrf.tagger.network.encoders import build_encoder
from chaincrf.tagger.network.encoders.builtin import Evidence
from chaincrf.tagger.network.model import Model
from chaincrf.tagger.predict.on_torch import TorchPredictor, predictor_of
from chaincrf.tagger.terms.lexicon import Lexicon
from chaincrf.tagger.text.rules import PLAIN
from chaincrf.tagger.text.units import view_text
from tests.cli.running import run
from tests.tagger import toy
from tests.tagger.predict.test_native import TEXTS, random_model


def strings(count, longest, seed, letters="abC"):
    rng = random.Random(seed)
    return ["".join(rng.choices(letters, k=rng.randint(1, longest))) for _ in range(count)]


@pytest.mark.parametrize("unit", ["char", "word"])
@pytest.mark.parametrize("kind", ["bilstm", "cnn", "linear"])
def test_the_native_tagger_marks_terms_and_reads_columns_as_torch_does(native_backend, kind, unit):
    gap, rng = " " * (unit == "word"), random.Random(0)
    terms = {gap.join(term): rng.choice(["A", "B", None]) for term in strings(60, 7, 0)}
    texts = [[(x, rng.choice("pq"), rng.random() < 0.5) for x in s] for s in strings(60, 30, 1)]
    views = [view_text(text, unit) for text in texts]
    evidence = Evidence([x.values for x in views[:40]], Lexicon.read(terms, unit, PLAIN, []))
    encoder = build_encoder(kind, [x.units for x in views[:40]], unit=unit, evidence=evidence)
    model = Model(encoder, unit, {"ner": ["A", "B"]}).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    other = Lexicon.read(dict(list(terms.items())[::2]), unit, PLAIN, [], evidence.lexicon)
    on = np.arange(max(map(len, texts))) < np.array([[len(text)] for text in texts])
    ours, theirs = predictor_of(model), TorchPredictor(model)
    found = [
        x.emissions(views, ("ner",))["ner"][on]
        for x in (ours, theirs, ours.with_lexicon(other), theirs.with_lexicon(other), theirs)
    ]
    for first, second in ((0, 1), (2, 3), (1, 4)):
        np.testing.assert_allclose(found[first], found[second], rtol=1e-4, atol=1e-4)
    assert not np.allclose(found[0], found[2], atol=0.01)


def test_a_list_drawn_from_the_training_text_has_its_rare_terms_hidden():
    def marked(terms, to_train):
        lexicon = Lexicon.read([*terms], "char", PLAIN, [])
        starts, *_ = lexicon.attributes(lexicon.numbers("abb "), to_train=to_train)
        return (starts[:3] > 0).tolist()

    assert marked("ab", True) == [False, True, True]
    assert marked("ab", False) == marked(["a", "b", *strings(300, 9, 0, "xyz")], True) == [True] * 3


# Only the list can tell which of these strings are names.
NAMES = list(dict.fromkeys(f"{a}{b}" for a, b in pairwise(strings(2000, 3, 2, "kamoti"))))


def about(words, types):
    return [
        Sentence.from_tokens(["see", word, "now"], [(1, 2, types[word])] if word in types else [])
        for word in words
    ]


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    folder, types = tmp_path_factory.mktemp("listed"), dict(zip(NAMES[::2], cycle(["PER", "LOC"])))
    options = {**toy.QUICK, "lexicon": types, "dev": about(NAMES[150:200], types)}
    Tagger.train(about(NAMES[:150], types), folder, **options)
    return folder, types


def test_the_list_is_weighed_stored_and_replaced(listed, capsys, tmp_path):
    folder, types = listed
    tagger = pickle.loads(pickle.dumps(Tagger.load(folder)))
    assert tagger.evaluate(about(NAMES[200:400], types))["ner"]["f1"] > 0.95
    texts = [f"see {NAMES[200]} now", "see Motika now"]

    def labels(**options):
        return [[e["label"] for e in x["entities"]] for x in tagger.tag(texts, **options)]

    assert labels() == [["PER"], []]
    assert labels(lexicon={"motika": "loc"}) == [[], ["LOC"]]
    assert labels() == [["PER"], []]
    holder = pickle.loads(pickle.dumps(tagger.with_terms(lexicon={"motika": "loc"})))
    assert holder.tag(texts) == tagger.tag(texts, lexicon={"motika": "loc"})
    (tmp_path / "terms").write_text("Motika\tLOC\nx\tGPE\n")
    shown = run(capsys, "tag", folder, "--lexicon", tmp_path / "terms", stdin=b"see Motika now")
    assert '"LOC"' in shown.out and "has not learnt count as no type: 'GPE'" in shown.err


def test_a_model_can_gain_a_list_and_one_without_refuses_it(tmp_path_factory, tmp_path):
    base = toy.model_folder(tmp_path_factory, "zh")
    with pytest.raises(InputError, match="trained without `lexicon`"):
        Tagger.load(base).tag([], lexicon=["北京"])
    sentences = toy.sentences("zh", 16)
    Tagger.train(sentences, tmp_path, init_from=base, lexicon=["北京"], epochs=1)
    tagger = Tagger.load(tmp_path)
    assert tagger.segment("李华去北京") == ["李华", "去", "北京"]
    assert "去北京" not in tagger.segment("李华去北京", search=True)
    assert "去北京" in tagger.with_terms(lexicon=["去北京"]).segment("李华去北京", search=True)
    assert tagger.tag(["北京"], top_k=2) != tagger.tag(["北京"], top_k=2, lexicon=["上海"])


@pytest.mark.parametrize(
    ("terms", "told"),
    [
        (["Yahoo! Inc", "yahoo! inc", "new york", "Bern"],
         "3 terms, with no types; 2 of them occur"),
        ([("U.S. Steel", "X"), ("Bern", "X")],
         "2 terms, with the types 'X'; the list teaches nothing"),
        ([("Bern", "X"), ("Bern", "Y"), ("Ulm", "X")], "2 terms, with the types 'X', 'Y';"),
    ],
)  # fmt: skip
def test_training_tells_how_many_terms_it_meets(tmp_path, caplog, terms, told):
    texts = [["Yahoo!", "Inc", "in", "New", "York"], ["Yahoo", "!", "Inc"], ["New", "York"]]
    sentences = [Sentence.from_tokens(words, [(0, 2, "X")]) for words in texts]
    Tagger.train(sentences, tmp_path, dev=sentences, lexicon=terms, encoder="linear", epochs=1)
    assert f"read as {told}" in caplog.text


def spans(result):
    return [(x["text"], x["label"]) for x in result["entities"]]


@pytest.mark.parametrize("top_k", [None, 3])
@pytest.mark.parametrize(
    ("language", "text", "terms", "expected"),
    [
        ("zh", "李华访问北京图书馆", {"北京图书馆": "ORG", "北京": "PER", "图书馆": "LOC"},
         [("李华", "PER"), ("北京图书馆", "ORG")]),
        ("en", "Grace visits Yahoo! Paris, not yahoo! Oslo", {"Yahoo! Paris": "ORG", "Yahoo": "X"},
         [("Grace", "PER"), ("Yahoo! Paris", "ORG"), ("Oslo", "LOC")]),
        ("en", "book\nbook book", {"book book": "X"}, [("book book", "X")]),
    ],
    ids=range(3),
)  # fmt: skip
def test_listed_terms_are_entities(tmp_path_factory, language, text, terms, expected, top_k):
    tagger = Tagger.load(toy.model_folder(tmp_path_factory, language))
    (result,) = tagger.tag([text], entities=terms, top_k=top_k, tasks="ner")
    forced = [x for x in expected if x[1] not in ("PER", "LOC")]
    assert {*expected} <= {*spans(result)}
    for found in (result, *result.get("alternatives", ())):
        assert [x for x in spans(found) if x[1] not in ("PER", "LOC")] == forced
        edges = [at for x in found["entities"] for at in (x["start"], x["end"])]
        assert edges == sorted(edges)


@pytest.mark.parametrize("options", [{}, {"tasks": "ner"}, {"top_k": 4, "entropy": True}], ids=str)
def test_a_term_splits_no_word_and_no_longer_entity_that_is_sure(tmp_path_factory, options):
    tagger = Tagger.load(toy.model_folder(tmp_path_factory, "zh"))
    terms = {"书": "ITEM", "欢图": "X", "南京": "CITY", "陈静": "STAR"}
    texts = ["陈静喜欢图书馆。", "朋友喜欢书。", "李华访问南京大桥。"]
    results = tagger.tag(texts, entities=terms, **options)
    assert [*map(spans, results)] == [
        [("陈静", "STAR")],
        [("书", "ITEM")],
        [("李华", "PER"), ("南京大桥", "LOC")],
    ]
    assert all(("tokens" in result) == ("tasks" not in options) for result in results)


@pytest.mark.parametrize("unit", ["char", "word"])
def test_the_result_is_the_first_alternative_and_no_entities_overlap(unit):
    tagger = Tagger(random_model("linear", unit, types=3))
    terms = dict.fromkeys(["北京", "朋友", "喜欢", "去", "书", "New York", "sees", "book"], "X")
    plain, ranked = (tagger.tag(TEXTS[unit], entities=terms, top_k=k) for k in (None, 3))
    assert sum(x[1] == "X" for result in plain for x in spans(result)) > 5
    for result, other in zip(plain, ranked, strict=True):
        options = [x["entities"] for x in other["alternatives"] if x["task"] == "ner"]
        assert options[:1] in ([other["entities"]], [])
        for entities in (result["entities"], *options):
            assert all(a["end"] <= b["start"] for a, b in pairwise(entities))


def test_without_words_a_term_still_splits_no_latin_run_and_no_grapheme():
    tagger = Tagger(Model(build_encoder("linear", ["北京"], unit="char"), "char", {"ner": ["A"]}))
    (result,) = tagger.tag(["RAID，ＡＩ，x\u0301，x"], entities={"AI": "X", "x": "Y"}, min_score=1)
    assert [x for x in spans(result) if x[1] != "A"] == [("ＡＩ", "X"), ("x", "Y")]


def test_a_document_is_not_cut_inside_a_listed_term(tmp_path_factory):
    tagger = Tagger.load(toy.model_folder(tmp_path_factory, "zh"))
    (result,) = tagger.tag(
        ["李华去上海。北京老师。" * 60], entities={"上海。北京": "X"}, min_score=1
    )
    assert [x for x in spans(result) if x[0] != "李华"] == [("上海。北京", "X")] * 60
    (result,) = tagger.tag(["李华去上海。北京老师。" * 60], entities={"上海。北京": "X"})
    assert not {"上海", "北京"} & {text for text, _ in spans(result)}


def test_a_lexicon_is_the_same_in_every_process():
    """`--resume` compares fingerprints, and sets are ordered by a hash that differs each run."""
    code = (
        "from chaincrf.tagger.terms.lexicon import Lexicon\n"
        "from chaincrf.tagger.text.rules import PLAIN\n"
        "print(Lexicon.read(['Yahoo! X', 'a, b', 'c; d'], 'word', PLAIN, []).fingerprint())"
    )
    environments = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=x) for x in environments
    )
    assert first == second
