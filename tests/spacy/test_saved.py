"""Pipelines that commit 471d7cb saved, each with the tagger `v1-cnn-word`."""

import gzip
import pickle
import shutil
from pathlib import Path

import pytest


def test_a_pickled_pipeline_tags_as_it_did():
    pytest.importorskip("spacy")
    nlp = pickle.loads(gzip.decompress(Path(__file__).with_name("saved.pickle.gz").read_bytes()))
    doc = pickle.loads(pickle.dumps(nlp))("Julia Turner flew from Dublin to Nairobi on Friday.")
    assert [entity.text for entity in doc.ents] == ["Julia Turner", "Dublin", "Nairobi"]
    assert [token.tag_ for token in doc[:3]] == ["NAME", "NAME", "OTHER"]


def test_a_saved_pipeline_reads_the_folder_that_it_names(tmp_path, monkeypatch):
    spacy = pytest.importorskip("spacy")
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(Path(__file__).with_name("saved.zip"))
    shutil.copytree(Path(__file__).parents[1] / "tagger/saved/v1-cnn-word", "model")
    nlp = spacy.load("pipeline")
    from_bytes = type(nlp).from_config(nlp.config).from_bytes(Path("pipeline.bin").read_bytes())
    for pipeline in (nlp, from_bytes):
        doc = pipeline("Julia Turner flew from Dublin to Nairobi on Friday.")
        assert [entity.text for entity in doc.ents] == ["Julia Turner", "Dublin", "Nairobi"]
