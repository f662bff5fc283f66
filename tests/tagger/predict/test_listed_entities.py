"""An entity list beside the model's own entities."""

from pathlib import Path

from chaincrf import Tagger


def test_asking_for_entropy_changes_no_entity_beside_a_listed_one():
    tagger = Tagger.load(Path(__file__).parents[1] / "saved/v3-nested-word")
    tagger, texts = tagger.with_terms(entities={"Grace": "LOC"}), ["15 New Grace Zürich Town"]
    assert tagger.tag(texts, entropy=True)[0]["entities"] == tagger.tag(texts)[0]["entities"]
