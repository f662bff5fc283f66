"""A pipeline that an earlier release pickled, with the tagger `v1-cnn-word` in it."""

import gzip
import pickle
from pathlib import Path

import pytest


def test_a_pickled_pipeline_tags_as_it_did():
    pytest.importorskip("spacy")
    nlp = pickle.loads(gzip.decompress(Path(__file__).with_name("saved.pickle.gz").read_bytes()))
    doc = pickle.loads(pickle.dumps(nlp))("Julia Turner flew from Dublin to Nairobi on Friday.")
    assert [entity.text for entity in doc.ents] == ["Julia Turner", "Dublin", "Nairobi"]
    assert [token.tag_ for token in doc[:3]] == ["NAME", "NAME", "OTHER"]
