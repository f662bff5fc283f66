"""An exported model finds the nested entities that its original does."""

from chaincrf import Tagger
from tests.tagger import toy
from tests.tagger.export.comparing import approximately
from tests.tagger.network.encoders.tiny import save_tiny


def test_nested_entities_are_kept(tmp_path):
    options = toy.QUICK | {"encoder": str(save_tiny("bert", tmp_path / "bert")), "lr": 0.01}
    original = Tagger.train(toy.nested("en", 120), tmp_path / "model", **options)
    original.export(tmp_path / "exported")
    exported, test = Tagger.load(tmp_path / "exported"), toy.nested("en", 20, seed=1)
    texts = [sentence.text for sentence in test]
    assert exported.tag(texts) == approximately(original.tag(texts))
    assert exported.evaluate(test)["ner"]["inner"]["recall"] > 0.9
