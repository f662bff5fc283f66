"""An entity list beside the model's own entities."""

from pathlib import Path

import pytest

from chaincrf import Tagger
from tests.tagger.predict.test_native import TEXTS, random_model
from tests.tagger.test_saved import near


def test_asking_for_entropy_changes_no_entity_beside_a_listed_one():
    tagger = Tagger.load(Path(__file__).parents[1] / "saved/v3-nested-word")
    tagger, texts = tagger.with_terms(entities={"Grace": "LOC"}), ["15 New Grace Zürich Town"]
    assert tagger.tag(texts, entropy=True)[0]["entities"] == tagger.tag(texts)[0]["entities"]


@pytest.mark.parametrize("unit", ["char", "word"])
def test_asking_for_alternatives_changes_no_entity_and_the_first_is_the_result(unit):
    terms = dict.fromkeys(["北京", "朋友", "喜欢", "去", "书", "New York", "sees", "book"], "X")
    tagger = Tagger(random_model("linear", unit, types=3)).with_terms(entities=terms)
    plain, ranked = (tagger.tag(TEXTS[unit][:30], top_k=k) for k in (None, 4))
    for result, other in zip(plain, ranked, strict=True):
        options = [x["entities"] for x in other.pop("alternatives") if x["task"] == "ner"]
        assert other == near(result) and options[0] == other["entities"]
        assert len({str([(x["start"], x["end"], x["label"]) for x in y]) for y in options}) == 4
