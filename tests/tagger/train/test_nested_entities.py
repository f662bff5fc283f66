from dataclasses import replace

from chaincrf.corpus import Entity
from chaincrf.tagger import Tagger
from tests.tagger import toy


def _nested(sentence):
    """Each entity with another inside it."""
    pairs = ((x, Entity(x.start, x.start + 1, "INITIAL")) for x in sentence.entities)
    return replace(sentence, entities=sum(pairs, ()))


def test_a_tagger_trains_on_the_outer_entities_and_is_scored_on_all(tmp_path):
    flat = toy.sentences("en", 120)
    nested = [*map(_nested, flat)]
    options = toy.QUICK | {"epochs": 1}
    taggers = [Tagger.train(x, tmp_path / str(id(x)), **options) for x in (flat, nested)]
    texts = [sentence.text for sentence in flat]
    outer, both = (taggers[1].evaluate(x)["ner"] for x in (flat, nested))
    assert taggers[0].tag(texts) == taggers[1].tag(texts)
    assert outer["correct"] == both["correct"] > 0
    assert both["gold"] == 2 * outer["gold"]
