import pickle
from dataclasses import replace

import numpy as np
import pytest

from chaincrf.corpus import Corpus, Entity, Sentence, read
from chaincrf.errors import InputError
from chaincrf.text.tokens import align, split_characters


def test_entities_map_to_other_units():
    entities = (Entity(0, 1, "A"), Entity(1, 2, "B"), Entity(3, 5, "C"))
    sentence = Sentence("北京 大学", ("北京", "大学"), ((0, 2), (3, 5)), entities)
    assert sentence.spans() == [(0, 1, "A"), (1, 2, "C")]
    assert sentence.spans(split_characters(sentence.text)) == [
        (0, 1, "A"),
        (1, 2, "B"),
        (2, 4, "C"),
    ]


def test_spans_may_come_in_any_order_and_as_any_integers():
    spans = [(np.int64(2), np.int64(3), "LOC"), [0, 1, "PER"]]
    sentence = Sentence.from_tokens(["Ann", "saw", "Rome"], spans)
    assert sentence.entities == (Entity(0, 3, "PER"), Entity(8, 12, "LOC"))


def test_a_sentence_keeps_every_span_once_and_flat_keeps_the_outer_ones():
    spans = [(2, 3, "LOC"), (0, 1, "X"), (0, 3, "ORG"), (0, 3, "FAC"), (2, 3, "LOC"), (2, 5, "Y")]
    sentence = Sentence.from_tokens(["a", "b", "c", "d", "e"], [*spans, (4, 5, "Z")])
    assert [entity.type for entity in sentence.entities] == ["ORG", "FAC", "X", "Y", "LOC", "Z"]
    assert sentence.flat().entities == (Entity(0, 5, "ORG"), Entity(8, 9, "Z"))
    assert sentence.spans() == [(0, 3, "ORG"), (4, 5, "Z")]


def test_other_keys_are_kept_but_not_compared():
    plain = Sentence.from_tokens(["a"])
    sentence = pickle.loads(pickle.dumps(replace(plain, extra={"id": 7})))
    assert (sentence, hash(sentence), sentence.extra) == (plain, hash(plain), {"id": 7})


@pytest.mark.parametrize(
    ("tokens", "layers", "message"),
    [
        (["a", ""], {}, "none empty"),
        (["a", 1], {}, "must be strings"),
        (["a", "b"], {"pos": [1, 2]}, "must be strings"),
        (["a", "b"], {"pos": ["X"]}, "2 tokens but 1 POS tags"),
        (["a", "b"], {"spans": ["B-X", "O"]}, "'B-X' is no span"),
        (["a", "b"], {"spans": [(1, 1, "X")]}, "is empty"),
        (["a", "b"], {"spans": [(-1, 1, "X")]}, "outside 0 to 2"),
    ],
)
def test_labels_that_do_not_fit_the_tokens_are_refused(tokens, layers, message):
    with pytest.raises(InputError, match=message):
        Sentence.from_tokens(tokens, **layers)


def test_unknown_tags_are_listed_apart_from_what_is_known():
    spans = [(0, 1, "PER"), (1, 2, "?"), (2, 3, "？")]
    sentence = Sentence.from_tokens(["Ann", "Lee", "left", "?"], spans, ["？", "N", "?", "?"])
    assert sentence.entities == (Entity(0, 3, "PER"),)
    assert sentence.pos == ("?", "N", "?", "?")
    assert sentence.unknown == (("ner", 4, 12), ("pos", 0, 3), ("pos", 8, 12))


def test_features_become_strings():
    rows = [["NNP", 1, True], ("VBD", np.float64(0.5), np.bool_(False))]
    expected = (("NNP", "1", "True"), ("VBD", "0.5", "False"))
    assert Sentence.from_tokens(["Ann", "left"], features=rows).features == expected
    for rows in (["NN", "7"], ["NN", 7], np.array([["NN"], ["7"]])):
        assert Sentence.from_tokens(["a", "b"], features=rows).features == (("NN",), ("7",))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("XY", "a list of values for each word"),
        ([["X"]], "2 tokens but features for 1"),
        ([["X"], ["Y", "Z"]], "'a' has 1 and 'b' has 2"),
        ([[], []], "'a' has no features"),
        ([["X"], [None]], "None is no feature"),
        ([{"pos": "X"}, {"pos": "Y"}], "is no feature"),
    ],
)
def test_features_that_do_not_fit_the_tokens_are_refused(features, message):
    with pytest.raises(InputError, match=message):
        Sentence.from_tokens(["a", "b"], features=features)


def test_a_sentence_pickled_by_the_first_release_loads_whole():
    saved = b"cchaincrf.corpus.sentence\nSentence\n)\x81"
    saved += b"(Va\n(Va\nt((I0\nI1\nttN(VX\ntI01\nI7\n(I7\ntlb."
    sentence = pickle.loads(saved)
    assert sentence == Sentence.from_tokens(["a"], pos=["X"])
    assert (sentence.line, sentence.unknown, sentence.features, sentence.extra) == (7, (), None, {})
    new = Sentence.from_tokens(["a"], [(0, 1, "?")], features=["X"])
    assert pickle.loads(pickle.dumps(new)) == new


def test_a_corpus_pickled_by_an_earlier_release_has_no_flags():
    saved = b"cchaincrf.corpus.sentence\nCorpus\n)\x81(Vsentences\n)Vpath\nVa.conll\ndb."
    assert pickle.loads(saved) == Corpus((), "a.conll", flags=())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("[Ann]PER didn't, I'd say.", ("Ann", "did", "n't", ",", "I", "'d", "say", ".")),
        ("我 用 Visual Studio 写 代码", ("我", "用", "Visual", "Studio", "写", "代码")),
    ],
)
def test_a_sentence_whose_tokens_nobody_has_asked_for_is_like_any_other(tmp_path, line, expected):
    (path := tmp_path / "corpus").write_text(line + "\n", encoding="utf-8")
    first = read(path)[0]
    offsets = align(first.text, expected)
    built = Sentence(first.text, expected, offsets, first.entities, has_words=first.has_words)
    assert read(path)[0] == built
    assert hash(read(path)[0]) == hash(built)
    assert pickle.loads(pickle.dumps(read(path)[0])) == built
    assert replace(read(path)[0], line=7) == built
    assert read(path).token_count == len(expected)
    assert not hasattr(first, "words")
