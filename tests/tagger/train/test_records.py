from chaincrf.tagger import Tagger
from tests.tagger import toy


class Frame:
    """What matters of a DataFrame: it has columns, gives records, and has no truth value."""

    columns = ("tokens", "text", "spans")

    def __init__(self, records):
        self.records = records

    def __bool__(self):
        raise ValueError("The truth value of a DataFrame is ambiguous")

    def to_dicts(self):
        return self.records


def test_records_train_the_same_tagger_as_their_sentences(tmp_path):
    sentences = toy.sentences("en", 60)
    records = [{"tokens": x.tokens, "text": x.text, "spans": x.entities} for x in sentences]
    options = toy.QUICK | {"epochs": 1, "tasks": "ner"}
    first = Tagger.train(sentences, tmp_path / "first", **options)
    second = Tagger.train(Frame(records), tmp_path / "second", **options)
    texts = [sentence.text for sentence in sentences]
    assert first.tag(texts) == second.tag(texts)
    assert second.evaluate(iter(records))["ner"] == first.evaluate(sentences)["ner"]
