"""Lists of terms: as evidence that a model weighs, and as entities that it must find."""

import pickle
import random
from itertools import cycle, pairwise

import numpy as np
import pytest
import torch

from chaincrf import Tagger
from chaincrf.corpus import Sentence
from chaincrf.errors import InputError
from chaincrf.tagger.encoders import Evidence, build_encoder
from chaincrf.tagger.lexicon import Lexicon
from chaincrf.tagger.model import Model
from chaincrf.tagger.on_torch import TorchPredictor, predictor_of
from chaincrf.tagger.units import view_text
from chaincrf.tagger.word_lists import read_terms
from tests.cli.running import run
from tests.tagger import toy


def strings(count, longest, seed, letters="abC"):
    rng = random.Random(seed)
    return ["".join(rng.choices(letters, k=rng.randint(1, longest))) for _ in range(count)]


def test_every_match_is_found_and_none_crosses_sentences():
    terms, texts = strings(40, 7, 0), strings(30, 12, 1, "abCd")
    lexicon = Lexicon.of([(term, None) for term in terms], "char", [])
    lengths = np.array([*map(len, texts)])
    matches = lexicon.matches(lexicon.numbers("".join(texts)), lengths)
    assert {(start, x.length) for x in matches for start in x.starts} == {
        (first + at, len(term))
        for text, first in zip(texts, lengths.cumsum() - lengths, strict=True)
        for at in range(len(text))
        for term in terms
        if text.startswith(term, at)
    }


@pytest.mark.parametrize("unit", ["char", "word"])
@pytest.mark.parametrize("kind", ["bilstm", "cnn", "linear"])
def test_the_native_tagger_marks_terms_and_reads_columns_as_torch_does(native_backend, kind, unit):
    gap, rng = " " * (unit == "word"), random.Random(0)
    terms = {gap.join(term): rng.choice(["A", "B", None]) for term in strings(60, 7, 0)}
    texts = [[(x, rng.choice("pq"), rng.random() < 0.5) for x in s] for s in strings(60, 30, 1)]
    views = [view_text(text, unit) for text in texts]
    evidence = Evidence([x.values for x in views[:40]], Lexicon.as_evidence(terms, unit, []))
    encoder = build_encoder(kind, [x.units for x in views[:40]], unit=unit, evidence=evidence)
    model = Model(encoder, unit, {"ner": ["A", "B"]}).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    other = Lexicon.as_evidence(dict(list(terms.items())[::2]), unit, [], evidence.lexicon)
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
        lexicon = Lexicon.of([(term, None) for term in terms], "char", [])
        marks = lexicon.marks(lexicon.numbers("abb"), np.array([3]), to_train=to_train)
        return (marks[0] > 0).tolist()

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
    assert tagger.tag(["北京"], top_k=2) != tagger.tag(["北京"], top_k=2, lexicon=["上海"])


TYPED = [("New York", "LOC"), ("北京", "LOC"), ("Apollo 11", "Ship")]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "New York\tLOC\n北京\tloc\n\nApollo 11\tShip\n", TYPED),
        ("a.txt", "term\ttype\r\nNew York \t LOC\r\n北京\tLOC\r\nApollo 11\tShip", TYPED),
        ("a.txt", "New York LOC\n北京  LOC\nApollo 11 Ship\n", TYPED),
        ("a.txt", "New York,LOC\n北京,LOC\nApollo 11,Ship\n", TYPED),
        ("a.csv", 'Name;Label\n"New York";LOC\n北京;LOC\n;\nApollo 11;Ship\n', TYPED),
        ("a.txt", "new york\nApollo 11\nReal FC\n",
         dict.fromkeys(["new york", "Apollo 11", "Real FC"])),
        ("a.txt", "Paris, Texas\nRome, Italy\n", dict.fromkeys(["Paris, Texas", "Rome, Italy"])),
        ("a.txt", "北京 34488 ns\nAT&T 3 nz\n台中 0\n云 5\n",
         {"北京": "ns", "AT&T": "nz", "云": None}),
        ("a.txt", "北京 地名\n云计算\n", {"北京": "地名", "云计算": None}),
    ],
    ids=range(9),
)  # fmt: skip
def test_a_list_reads_as_people_write_it(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text, "utf-8-sig", newline="")
    assert {x.word: x.tag for x in read_terms(tmp_path / name, ["LOC"])} == dict(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\n", "has no terms"),
        ('{"LOC": ["Paris"]}', "this is JSON"),
        ("LOC\tParis\nPER\tAda\n", "the types come first"),
        ("Paris\tLOC\nOslo\n", "'Oslo' has no type"),
        ("Paris\tLOC\nParis\tPER\n", "listed as 'LOC' and as 'PER'"),
        ("x" * 201 + "\tLOC", "over 200 characters"),
        ("".join(f"a{n}\tT{n}\n" for n in range(1001)), "1,001 different types"),
    ],
    ids=range(7),
)
def test_a_bad_list_of_entities_is_refused(tmp_path_factory, tmp_path, text, message):
    (tmp_path / "terms").write_text(text)
    tagger = Tagger.load(toy.model_folder(tmp_path_factory, "en"))
    with pytest.raises(InputError, match=message):
        tagger.tag([], entities=tmp_path / "terms")


def spans(result):
    return [(x["text"], x["label"]) for x in result["entities"]]


@pytest.mark.parametrize("top_k", [None, 3])
@pytest.mark.parametrize(
    ("language", "text", "terms", "expected"),
    [
        ("zh", "李华访问北京图书馆", {"北京图书馆": "ORG", "北京": "PER", "图书馆": "LOC"},
         [("李华", "PER"), ("北京图书馆", "ORG")]),
        ("zh", "RAID，ＡＩ，e\u0301，e", {"AI": "X", "e": "Y"}, [("ＡＩ", "X"), ("e", "Y")]),
        ("en", "Grace visits Yahoo! Paris, not yahoo! Oslo", {"Yahoo! Paris": "ORG", "Yahoo": "X"},
         [("Grace", "PER"), ("Yahoo! Paris", "ORG"), ("Oslo", "LOC")]),
        ("en", "book\nbook book", {"book book": "X"}, [("book book", "X")]),
    ],
    ids=range(4),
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


def test_a_document_is_not_cut_inside_a_listed_term(tmp_path_factory):
    tagger = Tagger.load(toy.model_folder(tmp_path_factory, "zh"))
    (result,) = tagger.tag(
        ["李华去上海。北京老师。" * 60], entities={"上海。北京": "X"}, min_score=1
    )
    assert [x for x in spans(result) if x[0] != "李华"] == [("上海。北京", "X")] * 60
    (result,) = tagger.tag(["李华去上海。北京老师。" * 60], entities={"上海。北京": "X"})
    assert not {"上海", "北京"} & {text for text, _ in spans(result)}
