"""An unsure entity yields to the words that it runs across."""

from dataclasses import replace

import pytest

from chaincrf import Tagger
from chaincrf.tagger.text.passages import Passages
from tests.tagger import toy
from tests.test_zh_model import FOLDER


def names(result):
    return [entity["text"] for entity in result.get("entities", ())]


@pytest.mark.parametrize("options", [{}, {"tasks": "ner"}, {"top_k": 3, "entropy": True}], ids=str)
def test_no_name_runs_across_words_by_chance_but_one_may_lie_inside_a_word(options):
    texts, tagger = ["马上海边见", "好的。\n马上海边见", "他是美国驻华大使"], Tagger.load(FOLDER)
    *across, inside = tagger.tag(texts, **options)
    for result in across:
        assert names(result) == []
        assert not any("马上海" in names(other) for other in result.get("alternatives", ()))
    assert names(inside) == ["美国", "华"] and "驻华" in tagger.segment(inside["text"])


def test_only_a_model_whose_entities_came_with_words_heeds_them():
    tagger = Tagger.load(FOLDER)
    tagger._predictor.passages = replace(tagger._predictor.passages, heeds_words=False)
    assert names(tagger.tag(["马上海边见"])[0]) == ["马上海"]
    sentences = toy.sentences("zh", 10)
    assert Passages.of(sentences).heeds_words
    other_corpus = [replace(sentence, has_words=False) for sentence in sentences]
    assert not Passages.of(toy.without(sentences, "entities") + other_corpus).heeds_words
